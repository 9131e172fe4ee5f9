// The form for a scenario's settings and variants. It changes only the fields that are edited, and keeps the rest.

import { contextInput, entriesInput, jsonInput, numberInput, rowsInput, textInput, valuesInput } from "./controls.js";
import { details, div, labelled, make, quiet, select } from "./dom.js";
import { setField } from "./drafts.js";
import { filterInput } from "./filter-form.js";
import { LABELS } from "./labels.js";
import { attributePicker, itemPicker, valuePicker } from "./pickers.js";

const STRATEGIES = [
  ["personal", "What suits the user"],
  ["trending", "What is trending"],
  ["bestsellers", "What sells best"],
  ["newest", "What is new"],
  ["recent", "What the user has just looked at"],
  ["similar", "Alternatives to the item on the page"],
  ["together", "What goes with the item on the page"],
];
const SHARES = ["variety", "diversity", "rotate", "explore"];

const group = (legend, hint, ...children) => make("fieldset", {}, make("legend", {}, legend), hint && quiet(hint), ...children);
const isRows = (value) => Array.isArray(value) && value.every((row) => row?.constructor === Object);

/** It edits `settings` in place, and then calls `changed`. `fields` are the catalog's. A variant's empty fields take the scenario's values. */
export function settingsForm(settings, changed, fields, variantId = "") {
  const setter = (name) => (value) => {
    setField(settings, name, value === "" ? undefined : value);
    changed();
  };
  const usual = (text) => (variantId ? "As the scenario" : text);
  const text = (name, placeholder) => labelled(LABELS[name], textInput(settings[name], setter(name), { placeholder: usual(placeholder) }));
  const number = (name, placeholder) => labelled(LABELS[name], numberInput(settings[name], setter(name), { placeholder: usual(placeholder) }));
  const choice = (name, choices, read) => {
    const all = [["", usual(`Default: ${choices[0][1].toLowerCase()}`)], ...choices];
    return labelled(LABELS[name], select(all, String(settings[name] ?? ""), (value) => setter(name)(value && read(value))));
  };
  /** A setting that was saved as JSON text is edited as that. */
  const section = (name, hint, control) => {
    const input = typeof settings[name] === "string" ? jsonInput(LABELS[name], settings[name], setter(name)) : control(settings[name], setter(name));
    return group(LABELS[name], hint, input);
  };
  const values = (name, noun, control) => section(name, "", (given, set) => valuesInput(given, set, noun, control));
  const typeInput = (value, set) => labelled("Event type", textInput(value, set, { placeholder: "purchase" }));
  const categories = fields.find((field) => field.name === "category");
  const numeric = fields.filter((field) => field.has_numbers && field.name !== "added_at");

  const main = [
    choice("strategy", STRATEGIES, String),
    number("k", "10"),
    choice("include_seen", [["false", "Leave out"], ["true", "Allow"]], JSON.parse),
    text("query", "Any, or the page's search"),
    attributePicker(LABELS.weigh_by, settings.weigh_by, setter("weigh_by"), numeric, { placeholder: usual("Nothing. Try the price"), ifNone: () => "No item has a number there" }),
    number("weigh_power", "1, and down to 0"),
  ];
  const more = [
    div("fields", SHARES.map((name) => number(name, "0, and up to 1")), text("goal", "Any")),
    values("category", "category", (value, set) => valuePicker("Category", value, set, categories)),
    values("exclude", "item", (value, set) => itemPicker("Item", value, set)),
    values("hide_type", "event type", typeInput),
    values("only_type", "event type", typeInput),
    values("fields", "attribute", (value, set) => attributePicker("Attribute", value, set, [...fields, { name: "url" }, { name: "image" }, { name: "*" }])),
  ];
  return div(
    "settings",
    div("fields", main),
    section("filter", "Only items that meet every condition.", (given, set) => filterInput(given, set, fields)),
    section("boosts", "A factor over 1 raises the items that match, and one under 1 lowers them.", (given, set) => boostsInput(given, set, fields)),
    section("pins", "These items go at fixed positions.", pinsInput),
    section("caps", "At most so many items with one value of an attribute.", (given, set) => capsInput(given, set, fields)),
    section("context", "What holds for every visitor here, unless the page says otherwise.", contextInput),
    details(`more${variantId}`, "More settings", more),
  );
}

function objectsInput(label, given, set, shape) {
  return isRows(given ?? []) ? rowsInput(given ?? [], (all) => set(all.length ? all : undefined), shape) : jsonInput(label, given, set);
}

function boostsInput(boosts, set, fields) {
  return objectsInput(LABELS.boosts, boosts, set, {
    noun: "boost",
    blank: () => ({ filter: { "": "" }, factor: 2 }),
    controls: (row, edit) => [filterInput(row.filter, (filter) => edit({ filter: filter ?? {} }), fields), labelled(LABELS.factor, numberInput(row.factor, (factor) => edit({ factor })))],
  });
}

function pinsInput(pins, set) {
  return objectsInput(LABELS.pins, pins, set, {
    noun: "pin",
    blank: (at) => ({ item: "", position: at + 1 }),
    controls: (row, edit) => [itemPicker(LABELS.item, row.item, (item) => edit({ item })), labelled(LABELS.position, numberInput(row.position, (position) => edit({ position })))],
  });
}

function capsInput(caps, set, fields) {
  return entriesInput(caps, set, {
    noun: "limit",
    blank: () => ({ key: "", value: 2 }),
    controls: (row, edit) => [attributePicker("Attribute", row.key, (key) => edit({ key }), fields), labelled("At most", numberInput(row.value, (value) => edit({ value })))],
  });
}

export function variantsForm(variants, set, fields) {
  const percent = (share) => (typeof share === "number" ? Number((100 * share).toPrecision(10)) : share);
  let drawn = 0;
  const controls = (row, edit) => {
    const id = `-variant-${drawn++}`;
    return [
      labelled(LABELS.name, textInput(row.name, (name) => edit({ name }))),
      labelled(`${LABELS.share}, %`, numberInput(percent(row.share), (given) => edit({ share: typeof given === "number" ? given / 100 : given }))),
      details(`settings${id}`, "How it differs", settingsForm(row.settings, () => edit({}), fields, id)),
    ];
  };
  const rows = rowsInput(variants, set, { noun: "variant", blank: (at) => ({ name: String.fromCharCode(65 + at), share: 0.5, settings: {} }), controls });
  return group(LABELS.variants, "Users are split between the variants, and each is compared with the first. Finish an experiment under Results.", rows);
}
