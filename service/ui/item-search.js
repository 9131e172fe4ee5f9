// Searching the catalog, a page at a time. The words and the page are in the URL.

import { ask } from "./api.js";
import { button, div, fill, isolated, make, nameOf, quiet } from "./dom.js";
import { afterTyping, panel } from "./panel.js";
import { go, place, setupLink } from "./place.js";
import { count, number } from "./words.js";

export const findItems = (q, offset = 0) => ask(`ui/items?${new URLSearchParams({ q, offset })}`);

export function itemSearch(onPick) {
  const input = make("input", { id: "search", type: "search", autocomplete: "off", maxLength: 256, placeholder: "Title, id, category or brand" });
  const found = panel(findItems, (body, { items, total, page, offset }) => {
    const entry = (own) => button([nameOf(own), own.title && quiet(" ", isolated(own.item)), !own.available && quiet(" unavailable")], () => onPick(own.item));
    const turn = (id, text, to) => button(text, () => change({ offset: to }), { id, ariaDisabled: to < 0 || to >= total });
    const range = total > page ? `${number(offset + 1)} to ${number(offset + items.length)} of ` : "";
    const summary = total ? `${range}${count(total, "item")}` : input.value.trim() ? "No item has those words." : ["The catalog is empty. ", setupLink("Load it"), "."];
    const pages = total > page && [turn("previous", "Previous", offset - page), turn("next", "Next", offset + page)];
    fill(body, make("div", { id: "found", className: "chips found" }, items.map(entry)), div("chips", make("span", { id: "found-count", className: "quiet", role: "status" }, summary), pages));
  });

  let shown;
  function show({ again = false } = {}) {
    const request = [place().get("q") ?? "", Math.max(0, parseInt(place().get("offset")) || 0)];
    if (document.activeElement !== input) input.value = request[0];
    if (again || shown !== String(request)) found.show(...request);
    shown = String(request);
  }
  function change(fields) {
    if (!input.isConnected) return;
    go(fields, { quietly: true });
    show();
  }
  const searchSoon = afterTyping(() => change({}));
  input.oninput = () => {
    go({ q: input.value || null, offset: null }, { quietly: true });
    searchSoon();
  };
  return { element: div("search", div("line", make("label", { htmlFor: "search" }, "Find an item"), input), found.element), show };
}
