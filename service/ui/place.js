// What the page shows is all in its URL, after the `#`, so a link shares it and no server logs it.

import { make } from "./dom.js";

export const place = () => new URLSearchParams(location.hash.slice(1));
export const viewName = () => place().get("view") ?? (place().has("user") ? "users" : "overview");
export const linkTo = (fields) => `#${new URLSearchParams(fields)}`;
export const setupLink = (text) => make("a", { href: linkTo({ view: "setup" }) }, text);

/** Null removes a field. A quiet change is no step in the browser's history, and redraws nothing. */
export function go(changes, { quietly = false } = {}) {
  const fields = place();
  for (const [name, value] of Object.entries(changes)) {
    fields.delete(name);
    for (const one of [value ?? []].flat()) fields.append(name, one);
  }
  if (quietly) history.replaceState(null, "", `#${fields}`);
  else location.hash = fields;
  rememberPlace();
}

/** A view opens as it was left. */
export const rememberPlace = () => sessionStorage.setItem(`place:${viewName()}`, location.hash);
export const lastPlaceOf = (view) => sessionStorage.getItem(`place:${view}`) || linkTo({ view });
