// The page's frame: its views, the key and the theme.

import { setKey, storedKey } from "./api.js";
import { catalog } from "./catalog.js";
import { byId, fill, make } from "./dom.js";
import { draftNames } from "./drafts.js";
import { overview } from "./overview.js";
import { lastPlaceOf, rememberPlace, viewName } from "./place.js";
import { playground } from "./playground.js";
import { results } from "./results.js";
import { scenarios } from "./scenarios.js";
import { setup } from "./setup.js";
import { users } from "./users.js";

// Each makes `{element, show}`. `show` draws what the URL names.
const VIEWS = { overview, users, playground, catalog, scenarios, results, setup };

const links = Object.keys(VIEWS).map((name) => make("a", { id: `to-${name}` }, name[0].toUpperCase() + name.slice(1)));
byId("views").append(...links);

let open = null;

function show() {
  const name = Object.hasOwn(VIEWS, viewName()) ? viewName() : "overview";
  rememberPlace();
  for (const own of Object.keys(VIEWS)) {
    Object.assign(byId(`to-${own}`), { href: lastPlaceOf(own), ariaCurrent: own === name ? "page" : null });
  }
  const isSigningIn = !byId("key-form").hidden;
  byId("key-form").hidden = true;
  byId("sign-out").hidden = !storedKey();
  if (isSigningIn) byId(`to-${name}`).focus();
  if (open?.name !== name) {
    open = { name, ...VIEWS[name]() };
    fill(byId("content"), open.element);
  }
  open.show();
}

addEventListener("keyrefused", () => {
  open = null;
  byId("content").replaceChildren();
  byId("key-form").hidden = false;
  byId("key-reason").textContent = storedKey()
    ? "That is not an admin key of this service."
    : "The console shows users' histories, so it takes an admin key. It stays in this tab.";
  byId("key").focus();
});
byId("key-form").onsubmit = (event) => {
  event.preventDefault();
  setKey(byId("key").value);
  byId("key").value = "";
  show();
};

byId("sign-out").onclick = () => {
  if (draftNames().length && !confirm(`Your edits of ${draftNames().join(", ")} are not saved. Sign out, and lose them?`)) return;
  sessionStorage.clear();
  location.replace("ui");
};

const root = document.documentElement;
root.style.colorScheme = localStorage.getItem("theme") ?? "";
byId("theme").onclick = () => {
  const isDark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.style.colorScheme = isDark ? "light" : "dark"));
};

addEventListener("hashchange", show);
show();
