// Why one event went where it did.

import { badge, div, fill, isolated, make, nameOf, quiet } from "./dom.js";
import { moment } from "./words.js";

const SYMBOLS =
  "An interest is a thread. Likeness is the allocator's similarity, freshness is the time decay τ, and fit is their " +
  "product, the coherence. The bar is ε: the ε-softmax opens a thread when no coherence reaches it.";

// The service gives four places, and rounds a fit down, so a figure is on the same side of the bar as the verdict.
const figure = (value) => value.toFixed(4);
const laneName = (lane) => [badge(lane), isolated(lane.name)];

export function drawDecision(box, event, byThread) {
  const facts = [moment(event.timestamp), event.title && event.item, event.type].filter(Boolean);
  const details = quiet(facts.map((fact, at) => [at ? " · " : "", isolated(fact)]));
  fill(box, div("line", make("h2", {}, nameOf(event)), event.flaw && make("em", { className: "flaw" }, event.flaw), details), reasons(event, byThread));
  box.scrollTop = 0;
}

function reasons(event, byThread) {
  if (!event.explain) {
    return make("p", {}, "It is stored, but in no interest: the item is unknown, or the event is negative or of an ignored type.");
  }
  const { epsilon, threads } = event.explain;
  const opened = event === event.lane.events[0];
  const verdict = make("p", { className: "verdict" }, opened ? "Began" : "Joined", laneName(event.lane));
  if (!threads.length) return [verdict, make("p", { className: "quiet" }, "There was no interest yet for it to join.")];
  const rule = opened ? "no interest's fit reached the bar" : "it fitted best there, and reached the bar";
  if (epsilon !== null) verdict.append(quiet(`because ${rule}, `, make("span", { id: "bar" }, `ε = ${epsilon}`)));

  const line = epsilon === null ? {} : { epsilon };
  const heads = ["Interest", "Likeness", "× Fresh\u00adness", "= Fit"].map((text, at) => make("th", { className: at ? "number" : "" }, text));
  const scale = make("th", { className: "scale", vars: line }, epsilon !== null && make("span", {}, "The bar"));
  const row = ({ thread, similarity, tau, coherence }) => {
    const lane = byThread.get(thread);
    const bar = make("div", { className: `bar ${lane.color}`, vars: { value: coherence, ...line } });
    const cells = [similarity, tau, coherence].map((value) => make("td", { className: "number" }, figure(value)));
    const name = make("td", {}, div("named", laneName(lane)));
    return make("tr", { className: lane === event.lane ? "chosen" : "" }, name, cells, make("td", { className: "scale" }, bar));
  };
  const rows = threads.toSorted((a, b) => b.coherence - a.coherence).map(row);
  const symbols = `${SYMBOLS} It gave this choice the probability ${figure(event.probability)}.`;
  return [
    verdict,
    make("table", {}, make("thead", {}, make("tr", {}, heads, scale)), make("tbody", {}, rows)),
    make("details", { className: "quiet" }, make("summary", {}, "In the paper's symbols"), make("p", {}, symbols)),
  ];
}
