// Building the page. Text only ever becomes text nodes, so no title or id is read as markup.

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

/** Replaces what a box holds. The focus stays, if an element has the id of the one that had it. */
export function fill(box, ...children) {
  const focused = box.contains(document.activeElement) && document.activeElement.id;
  box.replaceChildren(...shown(children));
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

export const div = (className, ...children) => make("div", { className }, ...children);
export const quiet = (...children) => make("span", { className: "quiet" }, ...children);
export const note = (...children) => make("p", { className: "note", role: "status" }, ...children);
export const empty = (...children) => make("p", { className: "empty" }, ...children);
export const button = (text, onclick, more) => make("button", { type: "button", onclick, ...more }, text);
export const card = (title, ...children) => make("section", { className: "card" }, make("h2", {}, title), ...children);
export const labelled = (text, control) => make("label", { className: "field" }, make("span", {}, text), control);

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

/** A thread is known by its number as well as its color. */
export const badge = (lane) => make("span", { className: `badge ${lane?.color ?? "none"}` }, lane?.number ?? "·");
