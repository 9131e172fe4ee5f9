// Each experiment's variants, with their intervals and the service's verdict.

import { ask } from "./api.js";
import { card, div, empty, fill, isolated, make, note, quiet } from "./dom.js";
import { panel } from "./panel.js";
import { linkTo } from "./place.js";
import { moment, number } from "./words.js";

const COUNTS = { users: "Users", lists: "Lists", clicks: "Clicks", goals: "Goals", value: "Value" };
const FINDINGS = { not_enough_data: "Not enough data yet", unclear: "Could be chance", better: "Better", worse: "Worse" };
const METHOD =
  "Each line spans the changes that the data still allows, for an average user. While it crosses the dashed line at zero, " +
  "there may be no difference. The lines are 95% confidence sequences, so they hold however often you look.";

/** Two significant digits, so that a bound just above zero does not read as zero. */
const percent = (value) => value.toLocaleString("en", { style: "percent", signDisplay: "exceptZero", maximumFractionDigits: 1, maximumSignificantDigits: 2, roundingPriority: "morePrecision" });

export function results() {
  const load = async () => {
    const { scenarios } = await ask("scenarios");
    const experimentsFirst = scenarios.toSorted((a, b) => (b.variants.length > 1) - (a.variants.length > 1));
    return Promise.all(experimentsFirst.map(({ name }) => ask(`scenarios/${name}/results`)));
  };
  const loaded = panel(load, (body, all) => {
    const start = make("a", { href: linkTo({ view: "scenarios" }) }, "give a scenario two variants");
    const earlier = (own) => make("details", {}, make("summary", {}, "Before the variants last changed"), report(own));
    fill(body, all.length ? all.map((own) => card(own.scenario, report(own), own.previous && earlier(own.previous))) : empty("There are no results yet. To run an experiment, ", start, "."));
  });
  return { element: loaded.element, show: () => loaded.show() };
}

function report({ started_at: startedAt, variants, verdict, warnings }) {
  const heads = make("tr", {}, make("th", {}, "Variant"), Object.values(COUNTS).map((text) => make("th", { className: "number" }, text)));
  const row = (own) => make("tr", {}, make("td", {}, isolated(own.name), quiet(` ${number(100 * own.share)}%`)), Object.keys(COUNTS).map((name) => make("td", { className: "number" }, number(own[name]))));
  // With a faulty split of users, the lifts mean nothing.
  const compared = verdict.startsWith("No verdict") ? [] : variants.slice(1);
  const lifts = (own) => [
    make("h3", {}, isolated(own.name), " against ", isolated(variants[0].name)),
    Object.entries(own.lift).map(([figure, lift]) => interval(COUNTS[figure], lift)),
  ];
  return [
    make("p", { className: "verdict" }, verdict),
    warnings.map((text) => note(text)),
    make("p", { className: "quiet" }, `Since ${moment(startedAt)}`),
    make("div", { className: "scrolls", tabIndex: 0 }, make("table", { className: "counts" }, heads, variants.map(row))),
    compared.map(lifts),
    compared.length > 0 && make("p", { className: "quiet" }, METHOD),
  ];
}

function interval(name, { estimate, low, high, finding }) {
  if (low === null) return div("lift", make("span", {}, name), quiet(FINDINGS[finding]));
  // Each line has a scale of its own, or a wide one would squeeze the others onto the zero.
  const reach = Math.max(-low, high);
  const at = (value) => `${50 + (50 * value) / reach}%`;
  const text = `${percent(estimate)}, between ${percent(low)} and ${percent(high)}`;
  const line = make("div", { className: `interval ${finding}`, role: "img", aria: { label: text }, vars: { low: at(low), high: at(high), estimate: at(estimate) } }, make("b"), make("i"));
  return div("lift", make("span", {}, name), line, make("span", {}, make("strong", {}, FINDINGS[finding]), quiet(` ${text}`)));
}
