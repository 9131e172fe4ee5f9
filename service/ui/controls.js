// Form controls that edit JSON. Each takes a value and `set`, which it calls with the new one, or undefined for none.

import { button, div, fill, labelled, make } from "./dom.js";

export const textInput = (value, set, more) => make("input", { value: value ?? "", oninput: (event) => set(event.target.value), ...more });

/** `19,99` is 19.99. What is no number stays text, so it is not lost, and the service says what is wrong with it. */
export function readNumber(text) {
  const bare = text.trim().replace(/^(-?\d+),(\d\d?)$/, "$1.$2");
  return bare === "" ? undefined : Number.isFinite(Number(bare)) ? Number(bare) : text;
}

export const numberInput = (value, set, more) => textInput(value, (text) => set(readNumber(text)), { inputMode: "decimal", ...more });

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
  const add = button(`Add ${/^[aeiou]/.test(noun) ? "an" : "a"} ${noun}`, () => {
    rows.push(blank(rows.length));
    add.before(drawRow(rows.at(-1)));
    add.previousElementSibling.querySelector("input").focus();
    set([...rows]);
  });
  fill(box, rows.map(drawRow), add);
  return box;
}

/** A list of plain values, one in each row. `control(value, set)` draws one. */
export function valuesInput(values, set, noun, control) {
  const rows = (values ?? []).map((value) => ({ value }));
  const setRows = (all) => set(all.length ? all.map((row) => row.value) : undefined);
  return rowsInput(rows, setRows, { noun, blank: () => ({ value: "" }), controls: (row, edit) => control(row.value, (value) => edit({ value })) });
}

/** An object, with a row for each key. `controls` gets rows of `key` and `value`. */
export function entriesInput(object, set, shape) {
  const rows = Object.entries(object ?? {}).map(([key, value]) => ({ key, value }));
  return rowsInput(rows, (all) => set(all.length ? Object.fromEntries(all.map(({ key, value }) => [key, value ?? null])) : undefined), shape);
}

export function contextInput(context, set) {
  return entriesInput(context, set, {
    noun: "context value",
    blank: () => ({ key: "", value: "" }),
    controls: (row, edit) => [
      labelled("Key", textInput(row.key, (key) => edit({ key: key.trim() }), { placeholder: "country" })),
      labelled("Value", textInput(row.value, (value) => edit({ value }), { placeholder: "DE" })),
    ],
  });
}
