// Recommendations, each with its reason and the interest that it serves.

import { badge, button, div, make, nameOf, quiet } from "./dom.js";

const CAUSES = { history: "because of ", similar: "like ", together: "goes with " };
const REASONS = { taste: "general taste", repeat: "had before", explore: "little known" };

/** `titles` has those of the items that are causes. Given `onPick`, each entry can be clicked. */
export function recommendations(items, titles, byThread, onPick) {
  const entries = items.map((entry, at) => {
    const lane = byThread?.get(entry.thread);
    const cause = nameOf({ item: entry.because, title: titles.get(entry.because) });
    const reason = entry.because ? quiet(CAUSES[entry.reason], cause) : quiet(REASONS[entry.reason] ?? entry.reason);
    const parts = [badge(byThread ? lane : { number: at + 1 }), div("", nameOf(entry), reason)];
    return make("li", { className: lane?.color ?? "none" }, onPick ? button(parts, () => onPick(entry.item), { id: `pick-${at}` }) : div("", parts));
  });
  return make("ol", { id: "list" }, entries.length ? entries : make("li", { className: "empty" }, "No item is left to recommend."));
}
