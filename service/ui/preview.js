// The products that each variant of a scenario shows, as it is being edited, and the snippet that shows them on a page.

import { ask } from "./api.js";
import { contextInput, textInput } from "./controls.js";
import { card, details, div, facts, fill, isolated, isWebAddress, labelled, make, nameOf, note, paragraph, quiet } from "./dom.js";
import { inShopWords } from "./labels.js";
import { reasonFor } from "./list.js";
import { afterTyping, panel } from "./panel.js";
import { itemPicker } from "./pickers.js";
import { go, place } from "./place.js";
import { widgetSnippet } from "./snippet.js";
import { count } from "./words.js";

const PRICE = new Intl.NumberFormat("en", { minimumFractionDigits: 2 });

const given = (field) => place().get(field) || null;
const givenContext = () => (place().has("context") ? Object.fromEntries(new URLSearchParams(given("context") ?? "")) : null);

/** `scenario()` gives the settings and variants as they stand. */
export function preview(name, scenario, { service }) {
  const load = () => {
    const visitor = { user: given("for"), item: given("item"), query: given("search"), context: givenContext(), why_not: given("why") };
    return ask("ui/preview", { name, scenario: scenario(), ...visitor }).catch((error) => Promise.reject(inShopWords(error)));
  };
  const loaded = panel(load, (body, { item, needs_item: needsItem, lists, products }) => {
    const byId = new Map(products.map((one) => [one.item, one]));
    const page = item && [make("h3", {}, given("item") ? "On the page of" : "On the page of a popular item"), make("ul", { className: "products" }, product(byId.get(item)))];
    const snippet = widgetSnippet(name, service, { item: needsItem && item, query: given("search"), context: givenContext() });
    const ownValues = (needsItem || given("search") || givenContext()) && paragraph(quiet("Give each page's own item, search or context in place of the ones above."));
    fill(body, page, lists.map((one) => variantList(one, byId, scenario())), details("snippet", "The snippet for your page", snippet, ownValues));
  });

  const update = () => loaded.show(given("for"));
  const updateSoon = afterTyping(() => element.isConnected && update());
  function changed() {
    loaded.element.ariaBusy = "true";
    updateSoon();
  }
  const setter = (field) => (value) => {
    go({ [field]: value || null }, { quietly: true });
    changed();
  };
  const inputs = [
    labelled("For the user", textInput(given("for"), setter("for"), { placeholder: "A new visitor" })),
    labelled("Who searches for", textInput(given("search"), setter("search"), { placeholder: "Nothing", maxLength: 256 })),
    itemPicker("Item on the page", given("item"), setter("item")),
    itemPicker("Why not this item?", given("why"), setter("why")),
  ];
  const context = contextInput(givenContext(), (values) => setter("context")(values && String(new URLSearchParams(values))));
  const element = Object.assign(card("Preview", div("fields", inputs), context, loaded.element), { id: "preview" });
  update();

  /** Whether some variant shows nothing. If that cannot be told, saving says why. */
  const isEmpty = () => load().then(({ lists }) => lists.some((one) => !one.list.items.length), () => false);
  return { element, changed, isEmpty };
}

function variantList({ variant, list, why_not: verdict }, byId, scenario) {
  const titles = new Map([...byId.values()].map((one) => [one.item, one.title]));
  // The attributes that the rules name are shown too, so that the rules can be checked by eye.
  const rules = JSON.stringify(scenario);
  const entry = (listed) => product(byId.get(listed.item), (name) => rules.includes(JSON.stringify(name)), reasonFor(listed, titles));
  return make(
    "section",
    { className: "variant" },
    make("h3", {}, variant ? ["Variant ", isolated(variant)] : "The list", list.total !== null && quiet(` of ${count(list.total, "matching item")}`)),
    verdict && whyNot(verdict),
    list.warnings.map((text) => note(text)),
    list.items.length ? make("ol", { className: "products" }, list.items.map(entry)) : note("No item is left to show."),
  );
}

function product(found, isNamed = () => false, reason = "") {
  const { image, url, price, brand, ...others } = found.fields;
  const picture = isWebAddress(image) ? make("img", { src: image, alt: "", loading: "lazy" }) : make("span", { className: "no-image", ariaHidden: true });
  const named = Object.entries(others).filter(([name]) => isNamed(name)).map(([name, value]) => `${name}: ${[value].flat().join(", ")}`);
  const lines = [`id: ${found.item}`, ...named].map((text) => quiet(isolated(text)));
  const offer = div("offer", price !== undefined && make("strong", {}, typeof price === "number" ? PRICE.format(price) : String(price)), brand && isolated([brand].flat().join(", ")));
  return make("li", {}, picture, div("", div("title", nameOf(found)), offer, lines, reason));
}

function whyNot({ item, explanation, listed, rank, score, parts }) {
  const figures = facts([...Object.entries(parts), ["The score", score]].map(([name, value]) => [name, value?.toFixed(3)]));
  const text = `: ${explanation}${rank && !listed ? ", so it is not shown" : ""}.`;
  return div("note why-not", make("strong", {}, isolated(item)), text, score !== null && details("", "The parts of its score", figures));
}
