// The list that a scenario gives one user, as it is being edited, and why an item is or is not in it.

import { ask } from "./api.js";
import { textInput } from "./controls.js";
import { card, div, facts, fill, isolated, labelled, make, note, select } from "./dom.js";
import { recommendations } from "./list.js";
import { afterTyping, panel } from "./panel.js";
import { go, place } from "./place.js";

/** `scenario()` gives the settings and variants as they stand. */
export function preview(name, scenario) {
  const given = (field) => place().get(field) || null;
  const load = () => {
    const who = { user: given("for"), variant: given("variant"), item: given("item") ? [given("item")] : [] };
    return ask("ui/preview", { name, scenario: scenario(), why_not: given("why"), ...who });
  };
  const loaded = panel(load, (body, { variant, list, why_not: verdict, titles }) => {
    const heading = variant && make("p", {}, "In the variant ", isolated(variant), ":");
    fill(body, verdict && whyNot(verdict), list.warnings.map((text) => note(text)), heading, recommendations(list.items, new Map(titles)));
  });
  const variants = div("");
  const setter = (field) => (value) => {
    go({ [field]: value || null }, { quietly: true });
    changed();
  };

  function update() {
    const choices = [["", "The user's own"], ...scenario().variants.map((own) => [own.name, own.name])];
    const chosen = choices.some(([own]) => own === given("variant")) ? given("variant") : "";
    fill(variants, choices.length > 1 && labelled("Variant", select(choices, chosen, setter("variant"), { id: "variant" })));
    loaded.show(given("for"));
  }
  const updateSoon = afterTyping(() => element.isConnected && update());
  function changed() {
    loaded.element.ariaBusy = "true";
    updateSoon();
  }

  const input = (field, label, placeholder) => labelled(label, textInput(given(field), setter(field), { placeholder }));
  const inputs = [input("for", "For the user", "A new visitor"), input("item", "Item on the page", "Its id"), input("why", "Why not this item?", "Its id"), variants];
  const element = card("Preview", div("fields", inputs), loaded.element);
  update();
  return { element, changed };
}

function whyNot({ item, explanation, listed, rank, score, parts }) {
  const figures = facts([...Object.entries(parts), ["The score", score]].map(([name, value]) => [name, value?.toFixed(3)]));
  const text = `: ${explanation}${rank && !listed ? ", so it is not shown" : ""}.`;
  const details = score !== null && make("details", {}, make("summary", {}, "The parts of its score"), figures);
  return make("div", { id: "why-not", className: "note" }, make("strong", {}, isolated(item)), text, details);
}
