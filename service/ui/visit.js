// The playground's visit. Its steps are in the URL, as `click:ITEM` and `wait:LENGTH`, from a start time.

import { go, place } from "./place.js";

const CLICK_GAP_S = 60;
export const WAITS = new Map([
  ["3600", "An hour"],
  ["86400", "A day"],
  ["month", "A month"],
  ["year", "A year"],
]);

/** A month after 31 January is the last day of February. */
function afterWait(at, length) {
  const months = length === "year" ? 12 : length === "month" ? 1 : 0;
  if (!months) return at + (Number(length) || 0);
  const date = new Date(at * 1000);
  const dayOfMonth = date.getUTCDate();
  date.setUTCMonth(date.getUTCMonth() + months + 1, 0);
  date.setUTCDate(Math.min(dayOfMonth, date.getUTCDate()));
  return date / 1000;
}

/** Each step has its time `at`, and an `item` or a `wait`. The visit's own `at` is when it ends. */
export function visit() {
  let at = Number(place().get("start")) || Math.floor(Date.now() / 1000);
  const [steps, events] = [[], []];
  for (const step of place().getAll("step")) {
    if (step.startsWith("wait:")) {
      at = afterWait(at, step.slice(5));
      steps.push({ at, wait: WAITS.get(step.slice(5)) ?? "A while" });
    } else {
      steps.push({ at, item: step.slice(6) });
      events.push({ item: step.slice(6), timestamp: at, id: `click-${events.length}` });
      at += CLICK_GAP_S;
    }
  }
  return { steps, events, at };
}

export function takeStep(step) {
  const start = place().get("start") ?? Math.floor(Date.now() / 1000);
  go({ start, step: [...place().getAll("step"), step], event: null });
}

export const undoStep = (at) => go({ step: place().getAll("step").toSpliced(at, 1), event: null });
export const startOver = () => go({ step: null, start: null, event: null });
