// The form for a scenario's settings and variants. It changes only the fields that are edited, and keeps the rest.

import { idsInput, jsonInput, numberInput, rowsInput, textInput } from "./controls.js";
import { div, labelled, make, quiet, select } from "./dom.js";
import { filterInput } from "./filter-form.js";

const STRATEGIES = [
  ["personal", "What suits the user"],
  ["trending", "What is trending"],
  ["bestsellers", "What sells best"],
  ["newest", "What is new"],
  ["recent", "What the user has just looked at"],
  ["similar", "Alternatives to the item on the page"],
  ["together", "What goes with the item on the page"],
];
const SHARES = {
  variety: "Avoid look-alikes",
  diversity: "Spread over interests",
  rotate: "Lower what was passed over",
  explore: "Places for little-known items",
};
const ID_LISTS = { category: "Only these categories", exclude: "Never these items", hide_type: "Only these event types count as had", only_type: "Only items had with these event types" };

const group = (legend, hint, ...children) => make("fieldset", {}, make("legend", {}, legend), hint && quiet(hint), ...children);
const orNone = (rows) => (rows.length ? rows : undefined);
const isRows = (value) => Array.isArray(value) && value.every((row) => row?.constructor === Object);

/** It edits `settings` in place, and then calls `changed`. A variant's empty fields take the scenario's values. */
export function settingsForm(settings, changed, { isVariant = false } = {}) {
  const setter = (name) => (value) => {
    if (value === undefined) delete settings[name];
    else settings[name] = value;
    changed();
  };
  const usual = (text) => (isVariant ? "As the scenario" : text);
  const number = (name, label, placeholder) => labelled(label, numberInput(settings[name], setter(name), { placeholder: usual(placeholder) }));
  const choice = (name, label, choices, read) => {
    const set = (value) => setter(name)(value ? read(value) : undefined);
    return labelled(label, select([["", usual(`Default: ${choices[0][1].toLowerCase()}`)], ...choices], String(settings[name] ?? ""), set));
  };
  const rows = (name, label, shape) =>
    isRows(settings[name] ?? []) ? rowsInput(settings[name] ?? [], (all) => setter(name)(orNone(all)), shape) : jsonInput(label, settings[name], setter(name));

  const boosts = rows("boosts", "Boosts", {
    noun: "boost",
    blank: () => ({ filter: { "": "" }, factor: 2 }),
    controls: (row, edit) => [filterInput(row.filter, (filter) => edit({ filter: filter ?? {} })), labelled("Factor", numberInput(row.factor, (factor) => edit({ factor })))],
  });
  const pins = rows("pins", "Pins", {
    noun: "pin",
    blank: (at) => ({ item: "", position: at + 1 }),
    controls: (row, edit) => [labelled("Item's id", textInput(row.item, (item) => edit({ item }))), labelled("Position", numberInput(row.position, (position) => edit({ position })))],
  });
  const more = [
    Object.entries(SHARES).map(([name, label]) => number(name, label, "0, and up to 1")),
    Object.entries(ID_LISTS).map(([name, label]) => labelled(label, idsInput(settings[name], setter(name)))),
    labelled("Aim for this event type", textInput(settings.goal, (text) => setter("goal")(text || undefined))),
    labelled("Attributes to return", idsInput(settings.fields, setter("fields"))),
  ];
  return div(
    "settings",
    div("fields", choice("strategy", "Show", STRATEGIES, String), number("k", "How many items", "10"), choice("include_seen", "Items had before", [["false", "Leave out"], ["true", "Allow"]], JSON.parse)),
    group("Filter", 'Only items that meet every condition. Put a number in "quotes" to match it as text.', filterInput(settings.filter, setter("filter"))),
    group("Boosts", "A factor over 1 raises the items that match, and one under 1 lowers them.", boosts),
    group("Pins", "These items go at fixed positions.", pins),
    group("Limits", "At most so many items with one value of an attribute.", capsInput(settings.caps, setter("caps"))),
    make("details", {}, make("summary", {}, "More settings"), div("fields", more)),
  );
}

function capsInput(caps, set) {
  if (typeof caps === "string") return jsonInput("Limits", caps, set);
  const given = Object.entries(caps ?? {}).map(([name, most]) => ({ name, most }));
  return rowsInput(given, (all) => set(orNone(all) && Object.fromEntries(all.map(({ name, most }) => [name, most ?? null]))), {
    noun: "limit",
    blank: () => ({ name: "", most: 2 }),
    controls: (row, edit) => [labelled("Attribute", textInput(row.name, (name) => edit({ name: name.trim() }))), labelled("At most", numberInput(row.most, (most) => edit({ most })))],
  });
}

export function variantsForm(variants, set) {
  const percent = (share) => (typeof share === "number" ? Number((100 * share).toPrecision(10)) : share);
  const rows = rowsInput(variants, set, {
    noun: "variant",
    blank: (at) => ({ name: String.fromCharCode(65 + at), share: 0.5, settings: {} }),
    controls: (row, edit) => [
      labelled("Name", textInput(row.name, (name) => edit({ name }))),
      labelled("Share of users, %", numberInput(percent(row.share), (given) => edit({ share: typeof given === "number" ? given / 100 : given }))),
      make("details", {}, make("summary", {}, "How it differs"), settingsForm(row.settings, () => edit({}), { isVariant: true })),
    ],
  });
  return group("Experiment", "Users are split between the variants, and each is compared with the first. Changing them ends the experiment, whose results are kept.", rows);
}
