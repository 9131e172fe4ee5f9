// The history: a lane for each thread, and a column for each event, so that events at one time never overlap.

import { badge, make, nameOf, quiet } from "./dom.js";
import { count, day, moment } from "./words.js";

const STEPS = [0, 20, 112]; // pixels for an event at each zoom; 0 fits all in
const TICK_PX = 96;
const RETIRED_SHOWN = 4;

export function drawTimeline(box, { lanes, events }, { zoom, showRetired, onSelect, onShowRetired }) {
  const labelPx = box.clientWidth < 560 ? 116 : 200;
  const roomPx = box.clientWidth - labelPx - 28;
  const stepPx = Math.max(STEPS[zoom], Math.min(roomPx / events.length, STEPS[2]));
  // A title may run on to its lane's next event.
  const titled = stepPx >= 20;
  const retired = lanes.filter((lane) => lane.active === false);
  const folded = showRetired || retired.length <= RETIRED_SHOWN + 1 ? [] : retired.slice(0, -RETIRED_SHOWN);
  const rows = lanes.filter((lane) => !folded.includes(lane));
  if (folded.length) {
    const together = folded.flatMap((lane) => lane.events).sort((a, b) => a.position - b.position);
    const unfold = make("button", { type: "button", className: "link", onclick: onShowRetired }, count(folded.length, "older interest"));
    rows.splice(rows.indexOf(retired.at(-1)) + 1, 0, { label: unfold, color: "none", active: false, events: together });
  }

  const marks = new Map();
  const mark = (event, at, inLane) => {
    const span = (inLane[at + 1]?.position ?? events.length) - event.position;
    const label = `${event.title || event.item}, ${moment(event.timestamp)}, ${event.lane.name}`;
    const opens = event.lane.id && event === event.lane.events[0];
    const properties = { type: "button", className: `mark${opens ? " opens" : ""}`, title: label, tabIndex: -1 };
    const button = make(
      "button",
      { ...properties, aria: { label, pressed: false }, vars: { at: event.position, span }, onclick: () => onSelect(event) },
      make("i"),
      titled && span * stepPx >= 36 && nameOf(event),
    );
    marks.set(event, button);
    return button;
  };
  const row = (lane) => {
    const [from, to] = [lane.events[0].position, lane.events.at(-1).position];
    const state = lane.active === false ? " · past" : "";
    const label = lane.label ?? make("bdi", { title: lane.name }, lane.name);
    return make(
      "div",
      { className: `lane ${lane.color}${state ? " retired" : ""}`, role: "group", aria: { label: lane.name ?? "Older interests" } },
      make("div", { className: "label" }, badge(lane), make("div", {}, label, quiet(count(lane.events.length, "event"), state))),
      make("div", { className: "track" }, lane.id && make("hr", { vars: { at: from, span: to - from } }), lane.events.map(mark)),
    );
  };

  const axis = make("div", { className: "lane axis" }, make("div", { className: "label" }), ticks(events, stepPx));
  const vars = { step: `${stepPx}px`, label: `${labelPx}px`, events: events.length };
  const grid = make("div", { className: `grid${stepPx < 8 ? " dense" : ""}${titled ? " titled" : ""}`, vars }, axis, rows.map(row));
  box.replaceChildren(grid);
  box.onkeydown = (press) => {
    const from = events.find((event) => marks.get(event) === press.target);
    const to = from && neighbor(press.key, from, events, rows);
    if (!to || press.altKey || press.ctrlKey || press.metaKey) return;
    press.preventDefault();
    onSelect(to);
    marks.get(to).focus({ preventScroll: true });
  };

  let shown;
  /** With no event, the keyboard starts from the newest. */
  return function showSelected(event) {
    if (shown) Object.assign(shown, { tabIndex: -1, ariaPressed: "false" });
    shown = Object.assign(marks.get(event ?? events.at(-1)), { tabIndex: 0, ariaPressed: String(Boolean(event)) });
    if (!event) return;
    const [lane, frame] = [shown, box].map((own) => own.getBoundingClientRect());
    box.scrollTop += Math.min(0, lane.top - frame.top - axis.offsetHeight) + Math.max(0, lane.bottom - frame.top - box.clientHeight);
    const leftPx = event.position * stepPx;
    const fromPx = leftPx + Math.min(stepPx, roomPx) - roomPx;
    box.scrollLeft = Math.min(leftPx, Math.max(box.scrollLeft, fromPx));
  };
}

/** A date stands over the events up to the next one. Where those are of several days, it names the last too. */
function ticks(events, stepPx) {
  const dateOf = (event) => event.timestamp.slice(0, 10);
  const starts = [events[0]];
  for (const event of events.slice(1)) {
    const hasRoom = Math.min(event.position - starts.at(-1).position, events.length - event.position) * stepPx >= TICK_PX;
    if (hasRoom && dateOf(event) !== dateOf(events[event.position - 1])) starts.push(event);
  }
  const tick = (first, at) => {
    const last = events[(starts[at + 1]?.position ?? events.length) - 1];
    return make("time", { vars: { at: first.position } }, day(first.timestamp), dateOf(last) !== dateOf(first) && `\nto ${day(last.timestamp)}`);
  };
  return make("div", { className: "track" }, starts.map(tick));
}

function neighbor(key, from, events, rows) {
  const sideways = { ArrowLeft: from.position - 1, ArrowRight: from.position + 1, Home: 0, End: events.length - 1 };
  if (key in sideways) return events[sideways[key]];
  const row = rows[rows.findIndex((row) => row.events.includes(from)) + { ArrowUp: -1, ArrowDown: 1 }[key]];
  const distance = (event) => Math.abs(event.position - from.position);
  return row?.events.reduce((best, event) => (distance(event) < distance(best) ? event : best));
}
