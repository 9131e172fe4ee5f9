// The piece of a shop's page that shows a scenario's list.

import { serviceUrl } from "./api.js";
import { code, paragraph } from "./dom.js";

const FIELDS = ["url", "image", "price"];

/** A value as JavaScript that cannot end its script element. */
const literal = (value) => JSON.stringify(value).replaceAll("<", "\\u003c");

/** `asked` has what the page adds to the request: its `item`, `query` or `context`. */
export function widgetSnippet(scenario, service, asked = {}) {
  const fields = FIELDS.filter((name) => !service.is_locked || service.token_fields.some((allowed) => [name, "*"].includes(allowed)));
  const request = Object.entries({ scenario, ...asked, fields }).filter(([, value]) => value).map(([name, value]) => `${name}: ${literal(value)}`);
  const who = service.is_locked ? "TOKEN" : "USER";
  const text = `<div id="splitrec-${scenario}"></div>
<script type="module">
  import { Splitrec } from "/splitrec.js";

  const shop = new Splitrec({ url: ${literal(serviceUrl())}, ${who.toLowerCase()}: "${who}" });
  const list = await shop.recommend({ ${request.join(", ")} });
  const box = document.getElementById("splitrec-${scenario}");
  for (const { item, title, attributes } of list.items) {
    const { url, image, price } = attributes ?? {};
    const link = Object.assign(document.createElement("a"), { href: url ?? "#" });
    link.dataset.splitrecItem = item;
    if (image) link.append(Object.assign(new Image(120), { src: image, alt: "" }));
    link.append(\`\${title ?? item} \${price ?? ""}\`);
    box.append(link);
  }
  shop.watch(box, list); // reports what comes into view, and each click
</script>`;
  return [paragraph(`Copy client-js/splitrec.js to your site, and put this in the page, with the visitor's ${service.is_locked ? "token" : "id"} for ${who}.`), code(text)];
}
