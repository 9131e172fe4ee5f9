// What the page shows is all in its URL, after the `#`, so a link shares it and no server logs it.

const CLICK_GAP_S = 60;

export const place = () => new URLSearchParams(location.hash.slice(1));

/** Null removes a field. A quiet change is no step in the browser's history, and redraws nothing. */
export function go(changes, { quietly = false } = {}) {
  const fields = place();
  for (const [name, value] of Object.entries(changes)) {
    fields.delete(name);
    for (const one of [value ?? []].flat()) fields.append(name, one);
  }
  if (quietly) history.replaceState(null, "", `#${fields}`);
  else location.hash = fields;
}

/** The playground's steps are `click:ITEM` and `wait:SECONDS`, from a start time. */
export function visit() {
  let at = Number(place().get("start")) || Math.floor(Date.now() / 1000);
  const events = [];
  for (const step of place().getAll("step")) {
    if (step.startsWith("click:")) events.push({ item: step.slice(6), timestamp: at, id: `click-${events.length}` });
    at += step.startsWith("wait:") ? Number(step.slice(5)) || 0 : CLICK_GAP_S;
  }
  return { events, at };
}

export function takeStep(step) {
  const start = place().get("start") ?? Math.floor(Date.now() / 1000);
  go({ start, step: [...place().getAll("step"), step], event: null });
}
