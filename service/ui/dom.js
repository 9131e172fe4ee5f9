// Building the page. Text only ever becomes text nodes, so no title or id is read as markup.

export const byId = (id) => document.getElementById(id);

/** Properties are set as they are, but for `aria` (attributes) and `vars` (CSS variables). */
export function make(tag, { aria = {}, vars = {}, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const [name, value] of Object.entries(aria)) element.setAttribute(`aria-${name}`, value);
  for (const [name, value] of Object.entries(vars)) element.style.setProperty(`--${name}`, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const quiet = (...children) => make("span", { className: "quiet" }, ...children);

/** Isolated, so that right-to-left text does not reorder its neighbors. */
export const nameOf = (thing) => make("bdi", {}, thing.title || thing.item);

/** A thread is known by its number as well as its color. */
export const badge = (lane) => make("span", { className: `badge ${lane?.color ?? "none"}` }, lane?.number ?? "·");

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const formatter = (options) => new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", dateStyle: "medium", ...options });
const DAY = formatter({});
const MOMENT = formatter({ timeStyle: "medium" });
export const day = (time) => DAY.format(new Date(time));
export const moment = (time) => `${MOMENT.format(new Date(time))} UTC`;
