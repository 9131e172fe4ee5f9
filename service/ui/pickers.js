// Fields whose values are picked from the catalog's: attributes, their values, and items.

import { readNumber, textInput } from "./controls.js";
import { div, fill, labelled, make } from "./dom.js";
import { findItems } from "./item-search.js";
import { afterTyping } from "./panel.js";

const SUGGESTED = 50;
let made = 0;

const plain = (value) => String(value).trim().toLowerCase();

/** A text field with suggestions, and a line under it. `look(text)` gives `{options, remark, isFault}`, perhaps later. */
function picker(label, text, set, look, more) {
  const options = make("datalist", { id: `choices-${made++}` });
  const remarks = make("small", { id: `remark-${made}`, role: "status" });
  async function suggest() {
    const typed = input.value;
    const found = await look(typed);
    if (typed !== input.value) return;
    fill(options, found.options.map(([value, name]) => make("option", { value }, name)));
    Object.assign(remarks, { textContent: (typed && found.remark) || "", className: found.isFault ? "worse" : "quiet" });
  }
  const suggestSoon = afterTyping(suggest);
  const onInput = (typed) => {
    set(typed);
    suggestSoon();
  };
  const input = textInput(text, onInput, { autocomplete: "off", onfocus: suggest, aria: { describedby: remarks.id }, ...more });
  input.setAttribute("list", options.id);
  if (input.value) suggest();
  return div("picker", labelled(label, input), options, remarks);
}

/** What is typed becomes the choice that it equals, letter case aside. `otherwise` reads any other text. */
function choicePicker(label, value, set, choices, { otherwise = (text) => text.trim(), ifNone, ...more }) {
  const choiceFor = (text) => choices.find((one) => String(one) === text) ?? choices.find((one) => plain(one) === plain(text));
  const look = (text) => {
    const options = choices.filter((one) => plain(one).includes(plain(text))).slice(0, SUGGESTED).map((one) => [String(one)]);
    const isKnown = text === String(value) ? choices.includes(value) : choiceFor(text) !== undefined;
    return { options, remark: !isKnown && ifNone?.(otherwise(text)), isFault: true };
  };
  return picker(label, value, (text) => set((value = choiceFor(text) ?? otherwise(text))), look, more);
}

/** `fields` are the catalog's, as `ui/fields` gives them. */
export function attributePicker(label, name, set, fields, more) {
  return choicePicker(label, name, set, fields.map((field) => field.name), { ifNone: () => "No item has this attribute", ...more });
}

/** `field` is one of those, or undefined if the catalog lacks it. */
export function valuePicker(label, value, set, field) {
  const takesNumbers = field?.has_numbers ?? true;
  const otherwise = (text) => (takesNumbers ? (readNumber(text) ?? "") : text.trim());
  const ifNone = (read) => field?.is_whole && !(field.has_numbers && typeof read === "number") && "No item has this value";
  return choicePicker(label, value, set, field?.values ?? [], { otherwise, ifNone });
}

/** It searches the catalog, and gives the item's id. */
export function itemPicker(label, item, set, placeholder = "Its title or id") {
  const look = async (text) => {
    const found = await findItems(text.slice(0, 256)).catch(() => null); // the preview shows why it failed
    const chosen = found?.items.find((one) => one.item === text);
    const remark = chosen ? [chosen.title, !chosen.available && "unavailable"].filter(Boolean).join(", ") : found && "Pick an item from the list";
    return { options: (found?.items ?? []).map((one) => [one.item, one.title]), remark, isFault: !chosen?.available };
  };
  return picker(label, item, set, look, { placeholder });
}
