// One figure for each day, as bars.

import { div, make, quiet } from "./dom.js";
import { day, number } from "./words.js";

export function chart(title, days, figureOf) {
  const figures = days.map(figureOf);
  const highest = Math.max(...figures);
  const total = figures.reduce((sum, figure) => sum + figure, 0);
  const bar = (figure, at) => make("i", { title: `${day(days[at].date)}: ${number(figure)}`, vars: { height: `${figure > 0 ? Math.max(2, (100 * figure) / highest) : 0}%` } });
  const label = `${title} on each of ${days.length} days, at most ${number(highest)}`;
  return make(
    "figure",
    { className: "card chart" },
    make("figcaption", {}, quiet(title), make("strong", {}, number(total)), quiet(`${number(figures.at(-1))} today`)),
    make("div", { className: "bars", role: "img", aria: { label } }, figures.map(bar)),
    div("ends", quiet(day(days[0].date)), quiet(`Highest: ${number(highest)}`)),
  );
}
