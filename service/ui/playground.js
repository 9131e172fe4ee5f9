// Clicking items as a visitor, and letting time pass. Nothing is stored.

import { ask } from "./api.js";
import { button, div, fill, make, nameOf, quiet } from "./dom.js";
import { drawHistory, listOptions } from "./history.js";
import { itemSearch } from "./item-search.js";
import { panel } from "./panel.js";
import { startOver, takeStep, undoStep, visit, WAITS } from "./visit.js";
import { day } from "./words.js";

const click = (item) => takeStep(`click:${item}`);

export function playground() {
  const [titles, steps] = [new Map(), make("ol", { id: "steps", className: "chips", aria: { label: "The visit" } })];
  let flaws = new Map();
  const search = itemSearch(click);
  const loaded = panel(
    ({ events, at } = visit()) => ask("ui/history", { events, at, ...listOptions() }),
    (body, reply) => {
      const { threads, unallocated } = reply.threads;
      for (const event of [...threads.flatMap((thread) => thread.events), ...unallocated]) titles.set(event.item, event.title ?? titles.get(event.item));
      flaws = new Map(reply.flaws);
      drawSteps();
      drawHistory(body, reply, { onPick: click });
    },
  );

  function drawSteps() {
    const entry = ({ at, item, wait }, place) => {
      const what = wait ? `${wait} passes, to ${day(at * 1000)}` : nameOf({ item, title: titles.get(item) });
      const undo = button("×", () => undoStep(place), { id: `undo-${place}`, aria: { label: `Undo step ${place + 1}` } });
      return make("li", { className: wait ? "wait" : "" }, what, flaws.has(item) && make("em", { className: "flaw" }, flaws.get(item)), undo);
    };
    fill(steps, visit().steps.map(entry));
  }

  const waits = [...WAITS].map(([length, text]) => button(text, () => takeStep(`wait:${length}`)));
  const undoing = [button("Undo", () => undoStep(-1)), button("Start over", startOver)];
  const controls = div("line", div("chips", quiet("Let time pass"), waits), div("chips", undoing));
  function show() {
    for (const own of undoing) own.ariaDisabled = !visit().steps.length;
    drawSteps();
    search.show();
    loaded.show();
  }
  return { element: div("view playground", search.element, controls, steps, loaded.element), show };
}
