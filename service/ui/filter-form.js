// A filter as rows of conditions that must all hold. One that says more than that is edited as JSON.

import { jsonInput, numberInput, rowsInput, textInput, valuesInput } from "./controls.js";
import { button, div, fill, labelled, select } from "./dom.js";
import { attributePicker, itemPicker, valuePicker } from "./pickers.js";

const OPERATORS = {
  $eq: "is",
  $ne: "is not",
  $in: "is one of",
  $nin: "is none of",
  $lt: "is under",
  $lte: "is at most",
  $gt: "is over",
  $gte: "is at least",
  $exists: "is set",
};
const SOURCES = { value: "A value", $item: "The page's item", $context: "The context" };

const isObject = (value) => value?.constructor === Object;
const takesList = (operator) => operator === "$in" || operator === "$nin";
const isBound = (operator) => /^\$[lg]te?$/.test(operator);
const sourceOf = (value) => (isObject(value) && ["$item", "$context"].find((key) => key in value)) || "value";

/** A null among them stands for what no row can show. */
function conditionsOf(filter) {
  if (!isObject(filter)) return [null];
  return Object.entries(filter).flatMap(([field, test]) => {
    if (field === "$and" && Array.isArray(test)) return test.flatMap(conditionsOf);
    if (field.startsWith("$")) return [null];
    return Object.entries(isObject(test) ? test : { $eq: test }).map(([operator, value]) => {
      const fits = Object.hasOwn(OPERATORS, operator) && takesList(operator) === Array.isArray(value) && isObject(value) === (sourceOf(value) !== "value");
      return fits ? { field, operator, value } : null;
    });
  });
}

function filterOf(conditions) {
  const parts = conditions.map(({ field, operator, value }) => ({ [field]: { [operator]: value } }));
  return parts.length > 1 ? { $and: parts } : parts[0];
}

/** The nearest value that another test can take. */
function valueFor(operator, value) {
  if (operator === "$exists") return true;
  if (takesList(operator)) return isObject(value) ? [""] : [value].flat();
  if (!isObject(value)) return [value].flat()[0] ?? "";
  return isBound(operator) ? value : { [sourceOf(value)]: value[sourceOf(value)] };
}

/** The controls for what the attribute is compared with. `redraw` takes a change that calls for others. */
function operand(row, edit, redraw, fields) {
  const set = (value) => edit({ value });
  const field = fields.find((one) => one.name === row.field);
  const picker = (value, setOne) => (row.field === "item" ? itemPicker("Value", value, setOne) : valuePicker("Value", value, setOne, field));
  if (row.operator === "$exists") return labelled("Value", select([["true", "Yes"], ["false", "No"]], String(row.value), (text) => set(text === "true")));
  if (takesList(row.operator)) return valuesInput(row.value, (values) => set(values ?? []), "value", picker);
  const source = sourceOf(row.value);
  const setSource = (chosen) => redraw({ value: { value: "", $item: { $item: row.field }, $context: { $context: "" } }[chosen] });
  const setPart = (key) => (part) => set(JSON.parse(JSON.stringify({ ...row.value, [key]: part })));
  return [
    labelled("Compared with", select(Object.entries(SOURCES), source, setSource)),
    source === "value" && (isBound(row.operator) ? labelled("Value", numberInput(row.value, (bound) => set(bound ?? ""))) : picker(row.value, set)),
    source === "$item" && attributePicker("The item's", row.value.$item, setPart("$item"), fields),
    source === "$context" && labelled("Key", textInput(row.value.$context, setPart("$context"), { placeholder: "country" })),
    source !== "value" && isBound(row.operator) && labelled("Times", numberInput(row.value.$times, setPart("$times"), { placeholder: "1" })),
  ];
}

function condition(row, edit, fields) {
  const box = div("operand");
  const redraw = (changes) => {
    if (changes) edit(changes);
    fill(box, operand(row, edit, redraw, fields));
  };
  const setField = (field) => redraw({ field, value: row.value?.$item === row.field ? { ...row.value, $item: field } : row.value });
  redraw();
  return [
    attributePicker("Attribute", row.field, setField, [...fields, { name: "item" }]),
    labelled("Test", select(Object.entries(OPERATORS), row.operator, (operator) => redraw({ operator, value: valueFor(operator, row.value) }))),
    box,
  ];
}

export function filterInput(given, set, fields) {
  let filter = given;
  const change = (value) => set((filter = value));
  const conditions = conditionsOf(filter ?? {});
  if (conditions.includes(null)) return jsonInput("Conditions", filter, change);
  const rows = rowsInput(conditions, (all) => change(filterOf(all)), {
    noun: "condition",
    blank: () => ({ field: "", operator: "$eq", value: "" }),
    controls: (row, edit) => condition(row, edit, fields),
  });
  const asJson = () => {
    fill(box, jsonInput("Conditions", filter, change));
    box.querySelector("textarea").focus();
  };
  const box = div("conditions", rows, button("Edit as JSON", asJson, { className: "link quiet" }));
  return box;
}
