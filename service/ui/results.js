// Each experiment's variants, with their intervals and the service's verdict.

import { ask } from "./api.js";
import { card, div, empty, fill, isolated, make, note, quiet } from "./dom.js";
import { panel } from "./panel.js";
import { linkTo } from "./place.js";
import { moment, number } from "./words.js";

const COUNTS = { users: "Users", lists: "Lists", clicks: "Clicks", goals: "Goals", value: "Value" };
const FINDINGS = { not_enough_data: "Not enough data yet", unclear: "Could be chance", better: "Better", worse: "Worse" };
const ATTRIBUTION =
  "A goal is attributed to the list in which its product was last clicked. A verdict rests on all of a user's goals, " +
  "as moving a sale from one list to another earns nothing.";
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
    const earlier = (past) => make("details", {}, make("summary", {}, `Finished on ${moment(past.ended_at)}`, past.kept && [", keeping ", isolated(past.kept)]), report(past));
    fill(body, all.length ? all.map((own) => card(own.scenario, report(own), own.finished.map(earlier))) : empty("There are no results yet. To run an experiment, ", start, "."));
  });
  return { element: loaded.element, show: () => loaded.show() };
}

function report({ started_at: startedAt, variants, verdict, warnings }) {
  const heads = make("tr", {}, make("th", {}, "Variant"), [...Object.values(COUNTS), "Attributed goals", "Attributed value"].map((text) => make("th", { className: "number" }, text)));
  const figuresOf = (variant) => [...Object.keys(COUNTS).map((name) => variant[name]), variant.attributed.goals, variant.attributed.value];
  const row = (own) => make("tr", {}, make("td", {}, isolated(own.name), quiet(` ${number(100 * own.share)}%`)), figuresOf(own).map((figure) => make("td", { className: "number" }, number(figure))));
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
    make("p", { className: "quiet" }, ATTRIBUTION),
    compared.map(lifts),
    compared.length > 0 && make("p", { className: "quiet" }, METHOD),
  ];
}

function interval(name, { estimate, low, high, finding }) {
  if (low === null) return div("lift", make("span", {}, name), quiet(FINDINGS[finding]));
  // Each line has a scale of its own, or a wide one would squeeze the others onto the zero.
  const reach = Math.max(-low, Math.min(high, 10));
  const at = (value) => `${50 + (50 * Math.min(value, reach)) / reach}%`;
  const text = `${percent(estimate)}, between ${percent(low)} and ${percent(high)}`;
  const line = make("div", { className: `interval ${finding}`, role: "img", aria: { label: text }, vars: { low: at(low), high: at(high), estimate: at(estimate) } }, make("b"), make("i"));
  return div("lift", make("span", {}, name), line, make("span", {}, make("strong", {}, FINDINGS[finding]), quiet(` ${text}`)));
}
