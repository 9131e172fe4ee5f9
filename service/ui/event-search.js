// Finding an event in a long history, by its title, its ids, its type or its date.

import { ask } from "./api.js";
import { button, div, fill, make, nameOf, quiet } from "./dom.js";
import { afterTyping, problem } from "./panel.js";
import { go, place } from "./place.js";
import { count, day } from "./words.js";

const AT_ONCE = 20;
const LONG_DAY = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", dateStyle: "long" });

function matches(event, text, items) {
  const date = new Date(event.timestamp);
  const names = [event.id, event.item, event.type ?? ""].map((name) => name.toLowerCase());
  // A date is matched from its start, so that "5 Jan" does not find the 15th.
  const dates = [day(date), LONG_DAY.format(date), event.timestamp].map((spelling) => spelling.toLowerCase());
  return items.has(event.item) || names.includes(text.toLowerCase()) || dates.some((spelling) => spelling.startsWith(text.toLowerCase()));
}

export function eventSearch(events, onSelect) {
  const input = make("input", { id: "event-search", type: "search", maxLength: 256, placeholder: "Title, id, or 2025-03-14", value: place().get("find") ?? "" });
  const box = make("div", { id: "events-found", className: "chips found" });
  const summary = make("span", { className: "quiet", role: "status" });

  let found = [];

  async function search() {
    const text = input.value.trim();
    try {
      const isDate = /^\d{1,2} \p{L}+ \d{4}$|^\d{4}-\d\d/u.test(text) && Date.parse(text);
      const items = text && !isDate ? await ask("ui/matching", { query: text, items: [...new Set(events.map((event) => event.item))] }) : [];
      if (text !== input.value.trim()) return;
      const matching = new Set(items);
      found = text ? events.filter((event) => matches(event, text, matching)).reverse() : [];
      draw();
    } catch (error) {
      fill(box, problem(error, search));
    }
  }

  function draw(most = AT_ONCE) {
    const entry = (event, at) => button([nameOf(event), quiet(` ${day(event.timestamp)}`)], () => onSelect(event), { id: `event-${at}` });
    summary.textContent = input.value.trim() && `${count(found.length, "event")} found`;
    // "More" has the id of the entry that takes its place, which then gets the focus.
    fill(box, found.slice(0, most).map(entry), found.length > most && button("More", () => draw(most + AT_ONCE), { id: `event-${most}` }));
  }
  const searchSoon = afterTyping(search);
  input.oninput = () => {
    go({ find: input.value || null }, { quietly: true });
    searchSoon();
  };
  search();
  return div("search", div("line", make("label", { htmlFor: "event-search" }, "Find an event"), input, summary), box);
}
