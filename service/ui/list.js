// The recommendations, each with the thread that it serves.

import { badge, make, nameOf, quiet } from "./dom.js";

const REASONS = { taste: "general taste", repeat: "had before", explore: "little known" };

/** Given `onPick`, each can be clicked. */
export function drawList(box, items, byThread, onPick) {
  const events = [...byThread.values()].flatMap((lane) => lane.events);
  const entries = items.map((entry) => {
    const lane = byThread.get(entry.thread);
    const cause = events.find((event) => event.item === entry.because) ?? { item: entry.because };
    const reason = entry.because ? quiet("because of ", nameOf(cause)) : quiet(REASONS[entry.reason] ?? entry.reason);
    const parts = [badge(lane), make("div", {}, nameOf(entry), reason)];
    const whole = onPick ? make("button", { type: "button", onclick: () => onPick(entry.item) }, parts) : make("div", {}, parts);
    return make("li", { className: lane?.color ?? "none" }, whole);
  });
  const focused = [...box.querySelectorAll("button")].indexOf(document.activeElement);
  box.replaceChildren(...(entries.length ? entries : [make("li", { className: "empty" }, "No item is left to recommend.")]));
  box.querySelectorAll("button")[focused]?.focus();
}
