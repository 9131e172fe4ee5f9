// A filter as rows of conditions that must all hold. One that says more than that is edited as JSON.

import { jsonInput, readValue, readValues, rowsInput, textInput, writeValue, writeValues } from "./controls.js";
import { button, div, fill, labelled, select } from "./dom.js";

const OPERATORS = {
  $eq: "is",
  $ne: "is not",
  $in: "is one of",
  $nin: "is none of",
  $lt: "is under",
  $lte: "is at most",
  $gt: "is over",
  $gte: "is at least",
  $exists: "is set (true or false)",
};

const isObject = (value) => value?.constructor === Object;
const takesList = (operator) => operator === "$in" || operator === "$nin";
const takesIds = ({ field, operator }) => ["item", "group", "category"].includes(field) && operator !== "$exists";

/** A null among them stands for what no row can show. */
function conditionsOf(filter) {
  if (!isObject(filter)) return [null];
  return Object.entries(filter).flatMap(([field, test]) => {
    if (field === "$and" && Array.isArray(test)) return test.flatMap(conditionsOf);
    if (field.startsWith("$")) return [null];
    return Object.entries(isObject(test) ? test : { $eq: test }).map(([operator, value]) => {
      if (!Object.hasOwn(OPERATORS, operator) || takesList(operator) !== Array.isArray(value)) return null;
      return { field, operator, text: (takesList(operator) ? writeValues : writeValue)(value, takesIds({ field, operator })) };
    });
  });
}

function filterOf(conditions) {
  const parts = conditions.map((own) => {
    const value = (takesList(own.operator) ? readValues : readValue)(own.text, takesIds(own));
    return { [own.field]: { [own.operator]: value } };
  });
  return parts.length > 1 ? { $and: parts } : parts[0];
}

export function filterInput(given, set) {
  let filter = given;
  const change = (value) => set((filter = value));
  const conditions = conditionsOf(filter ?? {});
  if (conditions.includes(null)) return jsonInput("Conditions", filter, change);
  const rows = rowsInput(conditions, (all) => change(filterOf(all)), {
    noun: "condition",
    blank: () => ({ field: "", operator: "$eq", text: "" }),
    controls: (row, edit) => [
      labelled("Attribute", textInput(row.field, (field) => edit({ field: field.trim() }), { placeholder: "price, category, …" })),
      labelled("Test", select(Object.entries(OPERATORS), row.operator, (operator) => edit({ operator }))),
      labelled("Value", textInput(row.text, (text) => edit({ text }))),
    ],
  });
  const asJson = () => {
    fill(box, jsonInput("Conditions", filter, change));
    box.querySelector("textarea").focus();
  };
  const box = div("conditions", rows, button("Edit as JSON", asJson, { className: "link quiet" }));
  return box;
}
