// Whether the service is working, and what it earns.

import { ask } from "./api.js";
import { itemLink } from "./catalog.js";
import { chart } from "./chart.js";
import { card, details, div, facts, fill, labelled, make, note, paragraph, quiet, select, table } from "./dom.js";
import { retrainings, syncs } from "./jobs.js";
import { panel } from "./panel.js";
import { go, place, setupLink } from "./place.js";
import { ATTRIBUTION } from "./results.js";
import { nextStep } from "./setup.js";
import { count, day, number } from "./words.js";

const FOLLOW_MS = 10000;
const DAY_MS = 86400000;
const PERIODS = ["7", "30", "90", "180"];
const FIGURES = {
  Events: ({ events }) => events.allocated + events.stored,
  Lists: ({ lists }) => lists,
  Clicks: ({ clicks }) => clicks,
  "Attributed value": ({ attributed }) => attributed.value,
};
const LOSSES = {
  "Requests with no valid key": (one) => one.failed_requests.wrong_key,
  "Requests that were invalid": (one) => one.failed_requests.invalid,
  "Requests over a token's rate": (one) => one.failed_requests.over_rate,
  "Requests during an overload or an outage": (one) => one.failed_requests.unavailable,
  "Events on items that were not in the catalog": (one) => one.unknown_items,
  "Events in no interest: negative, ignored or old": (one) => one.events.stored - one.unknown_items,
  "Events that were sent before": (one) => one.events.duplicate,
  "Events of erased users, or too old to keep": (one) => one.events.expired,
  "Segment's messages with no product, such as page views": (one) => one.refused.no_item,
  "Segment's messages with a bad product id": (one) => one.refused.bad_item,
  "Segment's messages with no user": (one) => one.refused.no_user,
  "Segment's messages with a bad time": (one) => one.refused.bad_time,
  "Segment's messages that were malformed": (one) => one.refused.malformed,
  "Segment's messages that a public key may not send": (one) => one.refused.not_allowed,
};

const period = () => PERIODS.find((days) => days === place().get("days")) ?? "30";

export function overview() {
  const loaded = panel(() => ask(`ui/overview?days=${period()}`), draw);
  const timer = setInterval(() => {
    if (!loaded.element.isConnected) clearInterval(timer);
    else if (!document.hidden && loaded.element.ariaBusy !== "true" && getSelection().isCollapsed) loaded.refresh();
  }, FOLLOW_MS);
  return { element: loaded.element, show: () => loaded.show() };
}

function draw(body, reply) {
  if (!reply.days) return fill(body, health(reply.troubles), model(reply));
  const next = nextStep(reply.done);
  const cards = [losses(reply.days), model(reply), retrainings(reply.retrainings), syncs(reply.syncs), trending(reply.trending.items)];
  fill(body, health(reply.troubles), next && note("The next step: ", setupLink(next), "."), earnings(reply.days), div("cards", cards));
}

function health(troubles) {
  const entry = ({ problem, advice }) => make("p", { className: "trouble" }, make("strong", {}, problem), " ", advice);
  const well = paragraph(make("strong", { className: "better" }, "Healthy."), " The store takes events, and lists are served.");
  return make("section", { id: "health", className: "card", aria: { label: "Health" } }, troubles.length ? troubles.map(entry) : well);
}

function earnings(days) {
  const choices = PERIODS.map((length) => [length, `The last ${length} days`]);
  const heads = ["Day, in UTC", "Users", ...Object.keys(FIGURES), "Attributed goals", "All goals", "Their value"];
  const row = (one) => [day(one.date), one.users, ...Object.values(FIGURES).map((figureOf) => figureOf(one)), one.attributed.goals, one.goals, one.value];
  return [
    div("fields", labelled("Period", select(choices, period(), (length) => go({ days: length })))),
    div("charts", Object.entries(FIGURES).map(([title, figureOf]) => chart(title, days, figureOf))),
    details("each-day", "Each day's figures", table(heads, days.toReversed().map(row))),
    paragraph(quiet(ATTRIBUTION)),
  ];
}

function losses(days) {
  const rows = Object.entries(LOSSES).map(([cause, figureOf]) => [cause, figureOf(days.at(-1)), days.reduce((sum, one) => sum + figureOf(one), 0)]);
  const occurring = rows.filter(([, , total]) => total > 0);
  return card("Refused or unusable", occurring.length ? table(["Cause", "Today", "Period"], occurring) : paragraph(quiet("Nothing, in this period.")));
}

function model({ model: { id, items, live_items: live, device, training }, now }) {
  if (id === "untrained") return card("Model", paragraph("There is none yet, so lists come from trends and from the items' text. ", setupLink("Train one"), "."));
  const until = training.last_event;
  const days = Math.floor((Date.parse(now) - Date.parse(until)) / DAY_MS);
  const age = until && `${day(until)}, ${days > 0 ? count(days, "day") : "less than a day"} ago`;
  return card(
    "Model",
    facts([
      ["Serving", id],
      ["Learned up to", age ?? "This bundle does not say"],
      ["Learned from", training.events && `${count(training.events, "event")} of ${count(training.users, "user")}`],
      ["Items", `${number(items)}, and ${number(live)} added since`],
      ["Runs on", device],
    ]),
  );
}

function trending(items) {
  const entry = (own) => make("li", {}, itemLink(own), own.reason === "popular" && quiet(" popular in the training log"));
  return items.length > 0 && card("Trending", make("ol", { id: "trending" }, items.map(entry)));
}
