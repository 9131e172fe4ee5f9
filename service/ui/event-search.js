// Finding an event in a long history, by its title, its ids, its type or its date.

import { button, div, fill, make, nameOf, quiet } from "./dom.js";
import { go, place } from "./place.js";
import { count, day } from "./words.js";

const AT_ONCE = 20;
const LONG_DAY = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", dateStyle: "long" });

const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/[^\p{L}\p{N}\s]/gu, "");

function matches(event, text) {
  const date = new Date(event.timestamp);
  // A date is matched from its start, so that "5 Jan" does not find the 15th.
  if ([day(date), LONG_DAY.format(date), event.timestamp].some((own) => own.toLowerCase().startsWith(text.toLowerCase()))) return true;
  if (/^\d{1,2} \p{L}+ \d{4}$/u.test(text) && Date.parse(text)) return false;
  event.words ??= folded([event.title, event.item, event.type, LONG_DAY.format(date), event.timestamp.slice(0, 10)].join(" "));
  return event.id === text || text.split(/\s+/).every((word) => event.words.includes(folded(word)));
}

export function eventSearch(events, onSelect) {
  const input = make("input", { id: "event-search", type: "search", placeholder: "Title, id, or 2025-03-14", value: place().get("find") ?? "" });
  const box = make("div", { id: "events-found", className: "chips found" });
  const summary = make("span", { className: "quiet", role: "status" });

  function draw(most = AT_ONCE) {
    const text = input.value.trim();
    const found = text ? events.filter((event) => matches(event, text)).reverse() : [];
    const entry = (event, at) => button([nameOf(event), quiet(` ${day(event.timestamp)}`)], () => onSelect(event), { id: `event-${at}` });
    summary.textContent = text && `${count(found.length, "event")} found`;
    // "More" has the id of the entry that takes its place, which then gets the focus.
    fill(box, found.slice(0, most).map(entry), found.length > most && button("More", () => draw(most + AT_ONCE), { id: `event-${most}` }));
  }
  input.oninput = () => {
    go({ find: input.value || null }, { quietly: true });
    draw();
  };
  draw();
  return div("search", div("line", make("label", { htmlFor: "event-search" }, "Find an event"), input, summary), box);
}
