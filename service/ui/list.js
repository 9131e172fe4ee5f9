// Recommendations, each with its reason and the interest that it serves.

import { badge, button, div, make, nameOf, quiet } from "./dom.js";

const CAUSES = { history: "because of ", similar: "like ", together: "goes with " };
const REASONS = { taste: "general taste", repeat: "had before", explore: "little known", related: "fills the list", search: "matches the search" };

/** `titles` has those of the items that are causes. */
export function reasonFor(entry, titles) {
  return entry.because ? quiet(CAUSES[entry.reason], nameOf({ item: entry.because, title: titles.get(entry.because) })) : quiet(REASONS[entry.reason] ?? entry.reason);
}

/** Given `onPick`, each entry can be clicked. */
export function recommendations(items, titles, byThread, onPick) {
  const entries = items.map((entry, at) => {
    const lane = byThread.get(entry.thread);
    const parts = [badge(lane), div("", nameOf(entry), reasonFor(entry, titles))];
    return make("li", { className: lane?.color ?? "none" }, onPick ? button(parts, () => onPick(entry.item), { id: `pick-${at}` }) : div("", parts));
  });
  return make("ol", { id: "list" }, entries.length ? entries : make("li", { className: "empty" }, "No item is left to recommend."));
}
