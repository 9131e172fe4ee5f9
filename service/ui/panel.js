// The one way to load data, and the one way to show an error.

import { Refusal } from "./api.js";
import { button, div, fill, make } from "./dom.js";
import { clock } from "./words.js";

export function problem(error, retry) {
  if (!(error instanceof Refusal)) reportError(error);
  const mayPass = ![404, 422].includes(error.status);
  return make("div", { className: "problem", role: "alert" }, make("span", {}, error.message), mayPass && retry && button("Try again", retry));
}

/**
 * A part of the page that shows what `load(...request)` gives, and says when it was read.
 *
 * `draw(body, loaded)` fills it. While it loads again it is marked as busy, and an error replaces all that it showed.
 * `show`'s first argument is the subject: when that changes, the last one's data goes at once.
 */
export function panel(load, draw) {
  const [status, body, trouble] = [make("span", { className: "quiet" }), div("body"), div("")];
  const refresher = button("Refresh", refresh, { className: "link" });
  const element = div("panel", div("read-at", status, refresher), trouble, body);
  let [request, newest] = [[], 0];

  async function refresh() {
    const mine = ++newest;
    if (trouble.contains(document.activeElement)) refresher.focus();
    fill(trouble);
    element.ariaBusy = "true";
    status.textContent = "Loading…";
    try {
      const loaded = await load(...request);
      if (mine !== newest) return;
      status.textContent = `Read at ${clock(Date.now())}`;
      draw(body, loaded);
    } catch (error) {
      if (mine !== newest) return;
      status.textContent = "";
      fill(body);
      fill(trouble, problem(error, refresh));
    }
    element.ariaBusy = "false";
  }

  function show(...wanted) {
    if (wanted[0] !== request[0]) fill(body);
    request = wanted;
    return refresh();
  }

  return { element, show, refresh };
}

/** Calls `act` once the typing pauses. */
export function afterTyping(act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, 200);
  };
}
