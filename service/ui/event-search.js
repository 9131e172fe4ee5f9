// Finding an event in a long history, by its title, its ids, its type or its date.

import { ask } from "./api.js";
import { button, div, fill, make, nameOf, quiet } from "./dom.js";
import { afterTyping, problem } from "./panel.js";
import { go, place } from "./place.js";
import { count, day } from "./words.js";

const AT_ONCE = 20;
const MONTHS = ["january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november", "december"];
const DATES = [
  /^(?<year>\d{4})-(?<month>\d\d)(-(?<day>\d\d))?$/,
  /^(?<day>\d\d?)(st|nd|rd|th|\.)? (?<month>[a-z]{3,}),?( (?<year>\d{4}))?$/,
  /^(?<month>[a-z]{3,})( (?<day>\d\d?),?)?( (?<year>\d{4}))?(?<=\d)$/,
];

/** If the text is a day or a month, such as "6 Dec" or "2010-12", this gives the test of an event's time. */
function dateTest(text) {
  const { year, month, day: dayOfMonth } = DATES.map((form) => form.exec(text.toLowerCase())).find(Boolean)?.groups ?? {};
  const monthNumber = month && (Number(month) || 1 + MONTHS.findIndex((name) => name.startsWith(month)));
  if (!monthNumber) return null;
  const wanted = [year, monthNumber, dayOfMonth];
  return (time) => time.slice(0, 10).split("-").every((part, at) => wanted[at] === undefined || Number(part) === Number(wanted[at]));
}

async function eventsMatching(text, events) {
  const isOnDate = dateTest(text);
  if (isOnDate) return events.filter((event) => isOnDate(event.timestamp));
  const items = new Set(await ask("ui/matching", { query: text, items: [...new Set(events.map((event) => event.item))] }));
  return events.filter((event) => items.has(event.item) || [event.id, event.item, event.type].some((name) => name?.toLowerCase() === text.toLowerCase()));
}

export function eventSearch(events, onSelect) {
  const input = make("input", { id: "event-search", type: "search", maxLength: 256, placeholder: "Title, id, or 14 Mar", value: place().get("find") ?? "" });
  const box = make("div", { id: "events-found", className: "chips found" });
  const summary = make("span", { className: "quiet", role: "status" });

  let found = [];

  async function search() {
    const text = input.value.trim();
    try {
      const matching = text ? await eventsMatching(text, events) : [];
      if (text !== input.value.trim()) return;
      found = matching.toReversed();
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
