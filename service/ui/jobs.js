// The latest retrainings and catalog syncs, with their outcomes.

import { card, details, isolated, make, paragraph, quiet } from "./dom.js";
import { setupLink } from "./place.js";
import { count, moment, number } from "./words.js";

const SHOWN = 3;
const VERDICTS = {
  running: ["Running", ""],
  published: ["Published", "better"],
  not_better: ["Not better, so not published", ""],
  too_few_events: ["Too few new events", ""],
  synced: ["Synced", "better"],
  refused: ["Changed nothing", "worse"],
  failed: ["Failed", "worse"],
};

function runs(id, title, all, describe) {
  const entry = (run) => {
    const [verdict, className] = VERDICTS[run.verdict];
    const lines = [...describe(run), run.message].filter(Boolean).map((text) => make("div", {}, quiet(isolated(text))));
    return make("li", {}, make("strong", { className }, verdict), quiet(` ${moment(run.started_at)}`), lines);
  };
  const list = (some) => make("ol", { className: "runs" }, some.map(entry));
  const earlier = all.length > SHOWN && details(id, `${all.length - SHOWN} earlier`, list(all.slice(SHOWN)));
  return card(title, all.length ? list(all.slice(0, SHOWN)) : paragraph(quiet("None has run. ", setupLink("How to start one"))), earlier);
}

export function retrainings(all) {
  const compared = (run) => run.ndcg !== null && run.serving_ndcg !== null && `Accuracy ${run.ndcg.toFixed(3)}, against the serving model's ${run.serving_ndcg.toFixed(3)}`;
  return runs("earlier-retrainings", "Retrainings", all, (run) => [compared(run), run.start && `Started ${run.start}: ${run.reason}`]);
}

export function syncs(all) {
  const changes = (run) => `${count(run.items, "item")} in the feed: ${number(run.new)} new, ${number(run.changed)} changed, ${number(run.missing)} missing`;
  return runs("earlier-syncs", "Catalog syncs", all, (run) => [run.items > 0 && changes(run)]);
}
