// Whether the service is well: its health, its events, its model, and what is trending.

import { ask } from "./api.js";
import { itemLink } from "./catalog.js";
import { card, div, facts, fill, make, note, quiet } from "./dom.js";
import { panel } from "./panel.js";
import { linkTo } from "./place.js";
import { clock, count, day, number } from "./words.js";

const FOLLOW_MS = 10000;
const DAY_MS = 86400000;
const OUTCOMES = {
  joined_thread: "Added to an interest",
  new_thread: "Began an interest",
  imported: "Imported",
  archived: "Archived: older than the history",
  negative: "Negative, such as a return",
  unknown_item: "Not usable: the item is unknown",
  ignored_type: "Not used: the type is ignored",
  expired: "Not stored: erased, or too old",
  duplicate: "Sent before",
};

const total = (reply) => Object.values(reply.events).reduce((sum, own) => sum + own, 0);
const paragraph = (...children) => make("p", {}, ...children);

export function overview() {
  let first = null;
  const loaded = panel(
    () => ask("ui/overview"),
    (body, reply) => {
      if (!first || total(reply) < total(first)) first = reply;
      const cards = [health(reply), events(reply, first), model(reply), reply.trending && trending(reply.trending.items)];
      fill(body, reply.users?.length === 0 && nextSteps(), div("cards", cards));
    },
  );
  const timer = setInterval(() => {
    if (!loaded.element.isConnected) clearInterval(timer);
    else if (!document.hidden && loaded.element.ariaBusy !== "true") loaded.refresh();
  }, FOLLOW_MS);
  return { element: loaded.element, show: () => loaded.show() };
}

function nextSteps() {
  const step = (text, command) => make("li", {}, text, make("pre", {}, command));
  const event = `'{"user": "u1", "item": "AN ITEM"}'`;
  const url = new URL(".", location.href).href.slice(0, -1);
  return card(
    "No user has events yet",
    make(
      "ol",
      { className: "steps" },
      step("Load the log that you trained on, so that returning users are known:", `splitrec import events.csv --url ${url}`),
      step("Send each new event as it happens:", `curl ${url}/events -H 'Content-Type: application/json' -d ${event}`),
      make("li", {}, "Meanwhile, ", make("a", { id: "try-playground", href: linkTo({ view: "playground" }) }, "click items in the playground"), "."),
    ),
  );
}

function health({ problem, workers_behind: behind }) {
  const troubles = [problem && `Lists and events fail: ${problem}.`, behind > 0 && `${count(behind, "worker")} could not load the newest model. The log says why.`];
  return card("Health", troubles.some(Boolean) ? troubles.map((text) => text && note(text)) : paragraph("Healthy: the model is loaded, and the store answers."));
}

function events(reply, first) {
  const [all, lately] = [total(reply), total(reply) - total(first)];
  const since = `since ${clock(first.now)}, when you opened this view`;
  return card(
    "Events",
    paragraph(`${count(all, "event")} reached this server since it started.`),
    reply !== first && paragraph(lately ? `${number(lately)} arrived ${since}.` : `None has arrived ${since}.`),
    facts(Object.entries(OUTCOMES).map(([name, text]) => [text, reply.events[name] ? number(reply.events[name]) : null])),
    reply.events.unknown_item > all / 10 && note("Many events name items that are not in the catalog. Check their ids, or send the items to PUT /items."),
    reply.refused > 0 && note(`${count(reply.refused, "request")} with events failed. Each reply says why.`),
  );
}

function model({ model: { id, items, live_items: live, device, training }, now }) {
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
  const entry = (own, at) => make("li", {}, itemLink(own, { id: `trending-${at}` }), own.reason === "popular" && quiet(" popular in the training log"));
  return card("Trending", make("ol", {}, items.map(entry)));
}
