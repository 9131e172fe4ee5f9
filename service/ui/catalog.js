// The catalog: a search, and one item's details, availability and similar items.

import { ask } from "./api.js";
import { button, card, div, empty, facts, fill, isWebAddress, make, nameOf, quiet } from "./dom.js";
import { itemSearch } from "./item-search.js";
import { panel, problem } from "./panel.js";
import { go, linkTo, place } from "./place.js";
import { day } from "./words.js";

export const itemLink = (own, more) => make("a", { href: linkTo({ view: "catalog", item: own.item }), ...more }, nameOf(own));

export function catalog() {
  const search = itemSearch((item) => go({ item }));
  const details = panel((item) => ask("ui/item", { item }), draw);
  const hint = empty("Pick an item to see its details.");

  function draw(body, { item, similar }) {
    const trouble = div("");
    const toggle = async () => {
      try {
        await ask("ui/availability", { item: item.item, available: !item.available });
      } catch (error) {
        if (error.status !== 404) return fill(trouble, problem(error, toggle));
      }
      details.refresh();
      search.show({ again: true });
    };
    const availability = div(
      "line",
      make("strong", { id: "availability" }, item.available ? "Available" : "Unavailable: it is in no list"),
      button(item.available ? "Mark as unavailable" : "Mark as available", toggle, { id: "toggle" }),
    );
    const image = isWebAddress(item.image) && make("img", { src: item.image, alt: "The item's image", className: "product" });
    const alike = similar.length ? make("ol", { id: "similar" }, similar.map((own) => make("li", {}, itemLink(own)))) : quiet("None is known yet.");
    fill(body, div("cards", card(nameOf(item), image, availability, trouble, described(item)), card("Similar items", alike)));
    body.scrollIntoView({ block: "nearest" });
  }

  function show() {
    const item = place().get("item");
    search.show();
    [hint.hidden, details.element.hidden] = [Boolean(item), !item];
    if (item) details.show(item);
  }
  return { element: div("view", search.element, hint, details.element), show };
}

function described(item) {
  return facts([
    ["Id", item.item],
    ["Categories", item.categories.join(", ")],
    ["Variant of", item.group],
    ["Added", item.added_at && day(item.added_at)],
    ["Known by", item.in_model ? "Training" : "Its description and its events, until the next training"],
    ["Page", isWebAddress(item.url) ? make("a", { href: item.url, rel: "noreferrer", target: "_blank" }, item.url) : item.url],
    ["Image", item.image],
    ...Object.entries(item.attributes).map(([name, value]) => [name, [value].flat().join(", ")]),
  ]);
}
