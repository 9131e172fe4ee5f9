// Building the page. Text only ever becomes text nodes, so no title or id is read as markup.

import { number } from "./words.js";

export const byId = (id) => document.getElementById(id);

const shown = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Properties are set as they are, but for `aria` (attributes) and `vars` (CSS variables). */
export function make(tag, { aria = {}, vars = {}, ...properties } = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...shown(children));
  for (const [name, value] of Object.entries(aria)) element.setAttribute(`aria-${name}`, value);
  for (const [name, value] of Object.entries(vars)) element.style.setProperty(`--${name}`, value);
  return Object.assign(element, properties);
}

const labelOf = (control) => `${control.tagName} ${control.id || control.ariaLabel || (control.labels?.[0]?.firstChild ?? control).textContent}`;
const withLabel = (box, label) => [...box.querySelectorAll("a, button, input, select, textarea, summary, [tabindex]")].filter((one) => labelOf(one) === label);

/** Replaces what a box holds. Open details stay open. The focus goes to the same control, or else to the box. */
export function fill(box, ...children) {
  const focused = box.contains(document.activeElement) && document.activeElement;
  const label = focused && labelOf(focused);
  const place = focused && withLabel(box, label).indexOf(focused);
  const opened = [...box.querySelectorAll("details[id][open]")].map((details) => details.id);
  box.replaceChildren(...shown(children));
  for (const details of box.querySelectorAll("details[id]")) details.open ||= opened.includes(details.id);
  if (!focused) return;
  const heir = withLabel(box, label)[place];
  heir?.focus({ preventScroll: true });
  if (heir && heir === document.activeElement) return focused.selectionStart && heir.setSelectionRange?.(focused.selectionStart, focused.selectionEnd);
  box.tabIndex = -1;
  box.focus({ preventScroll: true });
}

export const div = (className, ...children) => make("div", { className }, ...children);
export const quiet = (...children) => make("span", { className: "quiet" }, ...children);
export const note = (...children) => make("p", { className: "note", role: "status" }, ...children);
export const empty = (...children) => make("p", { className: "empty" }, ...children);
export const paragraph = (...children) => make("p", {}, ...children);
export const details = (id, summary, ...children) => make("details", id ? { id } : {}, make("summary", {}, summary), ...children);
export const card = (title, ...children) => make("section", { className: "card" }, make("h2", {}, title), ...children);
export const labelled = (text, control) => make("label", { className: "field" }, make("span", {}, text), control);

/** Turn it off with `ariaDisabled`, as one that is `disabled` would drop the focus. */
export const button = (text, act, more) => make("button", { type: "button", onclick: (click) => click.currentTarget.ariaDisabled !== "true" && act(), ...more }, text);

/** Columns whose first cell is a number are set to the right. On a narrow screen it scrolls sideways. */
export function table(heads, rows) {
  const kind = (column) => (typeof rows[0]?.[column] === "number" ? "number" : "");
  const cell = (value, column) => make("td", { className: kind(column) }, typeof value === "number" ? number(value) : value);
  const head = make("tr", {}, heads.map((text, column) => make("th", { className: kind(column) }, text)));
  return make("div", { className: "scrolls", tabIndex: 0 }, make("table", { className: "counts" }, head, rows.map((row) => make("tr", {}, row.map(cell)))));
}

/** A command or a piece of a page, to copy. */
export function code(text) {
  const shownText = make("pre", {}, text);
  const copy = async () => {
    getSelection().selectAllChildren(shownText);
    await navigator.clipboard?.writeText(text).then(() => (copier.textContent = "Copied"), () => {}); // or else it is selected
  };
  const copier = button("Copy", copy);
  return div("code", shownText, copier);
}

export function form(onSubmit, className, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    onSubmit();
  };
  return make("form", { onsubmit, className }, ...children);
}

/** Each choice is `[value, text]`. */
export function select(choices, value, onChange, more) {
  const options = choices.map(([own, text]) => make("option", { value: own }, text));
  return make("select", { value, onchange: (event) => onChange(event.target.value), ...more }, options);
}

/** Pairs of a name and a value. A pair with no value is left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => (value ?? "") !== "");
  return make("dl", {}, given.map(([name, value]) => [make("dt", {}, isolated(name)), make("dd", {}, isolated(value))]));
}

/** So that right-to-left text does not reorder its neighbors. */
export const isolated = (text) => make("bdi", {}, text);
export const nameOf = (thing) => isolated(thing.title || thing.item);

/** Any other address, such as `javascript:`, is shown as text. */
export const isWebAddress = (text) => /^https?:\/\//i.test(text ?? "");

/** A thread is known by its number as well as its color. */
export const badge = (lane) => make("span", { className: `badge ${lane?.color ?? "none"}` }, lane?.number ?? "·");
