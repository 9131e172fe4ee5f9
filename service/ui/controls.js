// Form controls that edit JSON. Each takes a value and `set`, which it calls with the new one, or undefined for none.

import { button, div, fill, labelled, make } from "./dom.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;

export const textInput = (value, set, more) => make("input", { value: value ?? "", oninput: (event) => set(event.target.value), ...more });

/** What is no number stays text, so it is not lost, and the service says what is wrong with it. */
export function numberInput(value, set, more) {
  const parsed = (text) => (text.trim() === "" ? undefined : Number.isFinite(Number(text)) ? Number(text) : text);
  return textInput(value, (text) => set(parsed(text)), { inputMode: "decimal", ...more });
}

/** `42` is a number, `true` is true, and anything in double quotes is text. Ids are always text. */
export function readValue(text, isId) {
  const bare = text.trim();
  if (/^".*"$/s.test(bare)) return bare.slice(1, -1).replaceAll('""', '"');
  return !isId && (NUMBER.test(bare) || bare === "true" || bare === "false") ? JSON.parse(bare) : bare;
}

export function writeValue(value, isId) {
  const isPlain = typeof value !== "string" || (readValue(value, isId) === value && !value.includes(","));
  return isPlain ? String(value) : `"${value.replaceAll('"', '""')}"`;
}

export const readValues = (text, isId) => (text.match(/\s*"(?:[^"]|"")*"|[^,]+/g) ?? []).filter((own) => own.trim()).map((own) => readValue(own, isId));
export const writeValues = (values, isId) => values.map((value) => writeValue(value, isId)).join(", ");

export function idsInput(ids, set) {
  return textInput(writeValues(ids ?? [], true), (text) => set(text.trim() ? readValues(text, true) : undefined), { placeholder: "With commas between" });
}

/** For what the form cannot show. Invalid JSON stays text, as in `numberInput`. */
export function jsonInput(label, value, set) {
  const oninput = ({ target }) => {
    try {
      set(JSON.parse(target.value));
    } catch {
      set(target.value.trim() ? target.value : undefined);
    }
  };
  const text = typeof value === "string" ? value : JSON.stringify(value ?? {}, null, 1);
  return labelled(`${label}, as JSON`, make("textarea", { value: text, rows: 5, spellcheck: false, oninput }));
}

/** A list of rows that grows and shrinks. `controls(row, edit)` draws one, and `edit` takes the fields that changed. */
export function rowsInput(given, set, { noun, blank, controls }) {
  const [rows, box] = [[...given], div("rows")];
  const drawRow = (row) => {
    const edit = (changes) => {
      Object.assign(row, changes);
      set([...rows]);
    };
    const remove = () => {
      rows.splice(rows.indexOf(row), 1);
      element.remove();
      add.focus();
      set([...rows]);
    };
    const element = div("row", controls(row, edit), button("Remove", remove, { aria: { label: `Remove this ${noun}` } }));
    return element;
  };
  const add = button(`Add a ${noun}`, () => {
    rows.push(blank(rows.length));
    add.before(drawRow(rows.at(-1)));
    add.previousElementSibling.querySelector("input").focus();
    set([...rows]);
  });
  fill(box, rows.map(drawRow), add);
  return box;
}
