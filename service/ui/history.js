// A history as the users' view and the playground show it: its threads, one event's decision, and the list.

import { drawDecision } from "./decision.js";
import { card, div, empty, fill, make, note, quiet } from "./dom.js";
import { eventSearch } from "./event-search.js";
import { layOut } from "./lanes.js";
import { recommendations } from "./list.js";
import { go, place } from "./place.js";
import { drawTimeline } from "./timeline.js";
import { count, moment } from "./words.js";

const SOURCE_NOTES = { popular: "Trending and popular, for want of a history. " };

export const listOptions = () => ({ k: 12, diversity: Number(place().get("diversity")) || 0 });

function slider(id, text, properties) {
  const input = make("input", { id, type: "range", min: 0, ...properties });
  return make("label", { className: "end quiet" }, text, input);
}

/** Given `onPick`, it is a visitor's, and the list's items can be clicked. */
export function drawHistory(body, { threads, list, flaws }, { notice, onPick }) {
  const layout = layOut(threads, new Map(flaws));
  const { events, byThread } = layout;
  const timeline = make("div", { id: "timeline" });
  const decision = make("section", { id: "decision", className: "card", tabIndex: 0, aria: { label: "The decision", live: "polite" } });
  const named = () => events.find((event) => event.id === place().get("event"));
  const gone = place().has("event") && !named() && note("The event in this link is gone: it was trimmed from the history, or erased.");
  // A visit is drawn wide enough for each of its days to be dated.
  const zoomed = () => (["0", "1", "2"].includes(place().get("zoom")) ? Number(place().get("zoom")) : onPick ? 2 : 0);
  let showSelected;

  function select(event) {
    go({ event: event.id }, { quietly: true });
    if (gone) gone.remove();
    show(event);
    stack.scrollIntoView({ block: "nearest" });
  }
  function show(event) {
    decision.hidden = !event;
    if (event) drawDecision(decision, event, byThread);
    showSelected(event);
  }
  function redraw(changes) {
    go(changes, { quietly: true });
    const onShowRetired = () => {
      redraw({ retired: 1 });
      timeline.querySelector("[tabindex='0']").focus();
    };
    showSelected = drawTimeline(timeline, layout, { zoom: zoomed(), showRetired: place().has("retired"), onShowRetired, onSelect: select });
    show(place().has("event") ? named() : events.at(-1));
  }

  const summary = make("span", { id: "summary", className: "quiet" }, `${count(events.length, "event")} in ${count(byThread.size, "interest")}`);
  const zoom = events.length > 0 && slider("zoom", "Zoom", { max: 2, value: zoomed(), oninput: (input) => redraw({ zoom: input.target.value }) });
  const lanes = make("section", { className: "card lanes" }, div("line", make("h2", {}, "Interests"), summary, zoom), timeline);
  const stack = div("stack", lanes, events.length > 0 && decision);
  const search = !onPick && events.length > 0 && eventSearch(events, select);
  fill(body, notice, threads.warnings.map((text) => note(text)), gone, search, div("columns", stack, listCard(list, layout, onPick)));
  if (!events.length) return fill(timeline, empty(onPick ? "Click a few items, and watch interests form. Nothing is stored." : "This user has no events."));

  redraw({});
  let widthPx = innerWidth;
  onresize = () => {
    if (timeline.isConnected && innerWidth !== widthPx) redraw({});
    widthPx = innerWidth;
  };
}

function listCard(list, { events, byThread }, onPick) {
  const then = make("input", { id: "then", type: "checkbox", checked: place().has("then"), onchange: () => go({ then: then.checked ? 1 : null }) });
  const spread = slider("diversity", "Spread over interests", { max: 1, step: 0.25, value: listOptions().diversity, onchange: (input) => go({ diversity: input.target.value }) });
  return card(
    "Recommended",
    make("p", {}, make("span", { id: "list-note", className: "quiet" }, `${SOURCE_NOTES[list.source] ?? ""}For ${moment(list.at)}`), quiet(`, by model ${list.model}`)),
    div("line", !onPick && make("label", { className: "check quiet" }, then, "Just after the last event"), spread),
    recommendations(list.items, new Map(events.map((event) => [event.item, event.title])), byThread, onPick),
  );
}
