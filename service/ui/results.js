// Each experiment's variants, with their intervals and the service's verdict, and finishing it.

import { ask } from "./api.js";
import { chart } from "./chart.js";
import { button, card, details, div, empty, fill, isolated, make, note, quiet, table } from "./dom.js";
import { panel, problem } from "./panel.js";
import { linkTo } from "./place.js";
import { moment, number } from "./words.js";

const COUNTS = { users: "Users", lists: "Lists", clicks: "Clicks", goals: "Goals", value: "Value" };
const FINDINGS = { not_enough_data: "Not enough data yet", unclear: "Could be chance", better: "Better", worse: "Worse" };
export const ATTRIBUTION =
  "A goal is attributed to the list in which its product was last clicked. An experiment's verdict rests on all of a user's goals, " +
  "as moving a sale from one list to another earns nothing.";
const METHOD =
  "Each line spans the changes that the data still allows, for an average user. While it crosses the dashed line at zero, " +
  "there may be no difference. The lines are 95% confidence sequences, so they hold however often you look.";

/** Two significant digits, so that a bound just above zero does not read as zero. */
const percent = (value) => value.toLocaleString("en", { style: "percent", signDisplay: "exceptZero", maximumFractionDigits: 1, maximumSignificantDigits: 2, roundingPriority: "morePrecision" });

export function results() {
  let news = {}; // by scenario, shown once
  const load = async () => {
    const { scenarios } = await ask("scenarios");
    const experimentsFirst = scenarios.toSorted((a, b) => (b.variants.length > 1) - (a.variants.length > 1));
    return Promise.all(experimentsFirst.map(async ({ name, version }) => ({ version, ...(await ask(`scenarios/${name}/results`)) })));
  };
  const loaded = panel(load, (body, all) => {
    const start = make("a", { href: linkTo({ view: "scenarios" }) }, "give a scenario two variants");
    const none = empty("There are no results yet. To run an experiment, ", start, ".");
    const cardOf = (found) => card(found.scenario, news[found.scenario] && note(news[found.scenario]), report(found), finishing(found), history(found));
    fill(body, all.length ? [make("p", { className: "quiet" }, ATTRIBUTION), all.map(cardOf)] : none);
    news = {};
  });

  function finishing({ scenario, version, variants, verdict }) {
    const trouble = div("");
    const finish = async (keep) => {
      if (!confirm(`Finish this experiment, and give every user “${keep}”? ${verdict} The results stay readable.`)) return;
      try {
        await ask(`scenarios/${scenario}/finish`, { keep, version });
        news[scenario] = `The experiment is finished, and every user gets “${keep}”.`;
      } catch (error) {
        if (![404, 409].includes(error.status)) return fill(trouble, problem(error, () => finish(keep)));
        news[scenario] = "Nothing was finished, as someone has changed this scenario. Look at it again.";
      }
      loaded.refresh();
    };
    return variants.length > 1 && [div("line", variants.map(({ name }) => button(["Finish, and keep ", isolated(name)], () => finish(name)))), trouble];
  }
  return { element: loaded.element, show: () => loaded.show() };
}

function history({ scenario, days, finished }) {
  const charts = [chart("Lists", days, (one) => one.lists), chart("Clicks", days, (one) => one.clicks), chart("Attributed value", days, (one) => one.attributed.value)];
  const earlier = (past, at) => {
    const title = [`Finished on ${moment(past.ended_at)}`, past.kept && [", keeping ", isolated(past.kept)]];
    const settings = past.given && details("", "Its settings", make("pre", {}, JSON.stringify(past.given, null, 2)));
    return Object.assign(details(`finished-${scenario}-${past.ended_at}`, title, report(past), settings), { open: at === 0 && Boolean(past.kept) });
  };
  return [days.length > 1 && details(`days-${scenario}`, "Each day", div("charts", charts)), finished.map(earlier)];
}

function report({ started_at: startedAt, variants, verdict, warnings }) {
  const heads = ["Variant", ...Object.values(COUNTS), "Attributed goals", "Attributed value"];
  const name = (variant) => [isolated(variant.name), quiet(` ${number(100 * variant.share)}%`)];
  const row = (variant) => [name(variant), ...Object.keys(COUNTS).map((figure) => variant[figure]), variant.attributed.goals, variant.attributed.value];
  // With a faulty split of users, the lifts mean nothing.
  const compared = verdict.startsWith("No verdict") ? [] : variants.slice(1);
  const lifts = (own) => [
    make("h3", {}, isolated(own.name), " against ", isolated(variants[0].name)),
    Object.entries(own.lift).map(([figure, lift]) => interval(COUNTS[figure], lift)),
  ];
  return [
    variants.length > 1 && make("p", { className: "verdict" }, verdict),
    warnings.map((text) => note(text)),
    make("p", { className: "quiet" }, `Since ${moment(startedAt)}`),
    table(heads, variants.map(row)),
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
  return div("lift", make("span", {}, name), line, make("span", {}, make("strong", { className: finding }, FINDINGS[finding]), quiet(` ${text}`)));
}
