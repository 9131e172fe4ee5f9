// Choosing a scenario to edit, or naming a new one.

import { ask } from "./api.js";
import { button, div, empty, fill, form, make } from "./dom.js";
import { draftNames, draftOf, keep, newDraft } from "./drafts.js";
import { editor } from "./editor.js";
import { panel } from "./panel.js";
import { go, linkTo, place } from "./place.js";

const NAME = { pattern: "[A-Za-z0-9_][A-Za-z0-9_.\\-]{0,63}", title: "Letters, digits, dots, dashes and underscores" };

export function scenarios() {
  let messages = [];
  let savedNames = [];
  const reload = (...texts) => {
    messages = texts;
    return loaded.refresh();
  };
  const load = async (name) => {
    const [{ scenarios: saved }, fields, service] = await Promise.all([ask("scenarios"), name && ask("ui/fields"), name && ask("ui/setup")]);
    return { name, saved, shop: { fields, service } };
  };
  const loaded = panel(load, (body, { name, saved, shop }) => {
    savedNames = saved.map((one) => one.name);
    const draft = name && draftOf(name, saved.find((one) => one.name === name));
    const hint = empty("A scenario holds the rules for one place on your site, such as “home” or “cart”. Pick one, or name a new one.");
    const missing = empty(`There is no scenario “${name}”. It may have been deleted. `, button("Create it", () => create(name)));
    const content = draft ? editor(name, draft, shop, messages.splice(0), reload) : name ? missing : hint;
    const link = (one) => make("a", { href: linkTo({ view: "scenarios", name: one }), ariaCurrent: one === name ? "page" : null }, one);
    fill(body, div("chips", [...new Set([...savedNames, ...draftNames()])].map(link)), content);
  });

  function create(name) {
    if (![...savedNames, ...draftNames()].includes(name)) keep(name, newDraft());
    if (name === place().get("name")) reload();
    else go({ name });
  }
  const input = make("input", { id: "new-name", required: true, autocomplete: "off", placeholder: "home", ...NAME });
  const naming = form(() => create(input.value), "line", make("label", { htmlFor: "new-name" }, "New scenario"), input, make("button", {}, "Create"));
  return { element: div("view", naming, loaded.element), show: () => loaded.show(place().get("name")) };
}
