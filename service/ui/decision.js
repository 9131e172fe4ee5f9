// Why one event went where it did.

import { badge, make, moment, nameOf, quiet } from "./dom.js";

const figure = (value) => value.toFixed(2);
const laneName = (lane) => [badge(lane), make("bdi", {}, lane.name)];

export function drawDecision(box, event, byThread) {
  const facts = [moment(event.timestamp), event.title && event.item, event.type].filter(Boolean);
  const details = quiet(facts.flatMap((fact, at) => [at ? " · " : "", make("bdi", {}, fact)]));
  box.replaceChildren(make("div", { className: "line" }, make("h2", {}, nameOf(event)), details), ...reasons(event, byThread));
}

function reasons(event, byThread) {
  if (!event.explain) {
    return [make("p", {}, "It is stored, but in no thread: the item is unknown, or the event is negative or of an ignored type.")];
  }
  const { epsilon, threads } = event.explain;
  const opened = event === event.lane.events[0];
  const verdict = make("p", { className: "verdict" }, opened ? "Opened" : "Joined", laneName(event.lane));
  if (!threads.length) return [verdict, make("p", { className: "quiet" }, "There was no thread yet for it to join.")];
  const rule = opened ? "no thread's coherence reached ε" : "it had the highest coherence, and that reached ε";
  verdict.append(quiet(epsilon === null ? "" : `because ${rule}. `, `Probability ${figure(event.probability)}`));

  const rivals = threads.toSorted((a, b) => b.coherence - a.coherence);
  const line = epsilon === null ? {} : { epsilon };
  const cell = (text) => make("td", { className: "number" }, text);
  const heads = ["Thread", "Similarity", "× τ, decay", "= Coherence"].map((text, at) => make("th", { className: at ? "number" : "" }, text));
  const scale = make("th", { className: "scale", vars: line }, epsilon !== null && make("span", {}, `ε = ${epsilon}`));
  const rows = rivals.map(({ thread, similarity, tau, coherence }) => {
    const lane = byThread.get(thread);
    const bar = make("div", { className: `bar ${lane.color}`, vars: { value: coherence, ...line } });
    const name = make("td", {}, make("div", { className: "named" }, laneName(lane)));
    const cells = [similarity, tau, coherence].map(figure).map(cell);
    return make("tr", { className: lane === event.lane ? "chosen" : "" }, name, cells, make("td", { className: "scale" }, bar));
  });
  return [verdict, make("table", {}, make("thead", {}, make("tr", {}, heads, scale)), make("tbody", {}, rows))];
}
