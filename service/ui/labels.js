// What the form calls a scenario's settings, and the service's objections in those words.

import { Refusal } from "./api.js";

export const LABELS = {
  strategy: "Show",
  k: "How many items",
  include_seen: "Items had before",
  query: "Only items that match these words",
  weigh_by: "Favor items by",
  weigh_power: "How strongly",
  filter: "Filter",
  boosts: "Boosts",
  factor: "Factor",
  pins: "Pins",
  position: "Position",
  item: "Item",
  caps: "Limits",
  context: "Context",
  variety: "Avoid look-alikes",
  diversity: "Spread over interests",
  rotate: "Lower what was passed over",
  explore: "Places for little-known items",
  category: "Only these categories",
  exclude: "Never these items",
  hide_type: "Only these event types count as had",
  only_type: "Only items had with these event types",
  goal: "Aim for this event type",
  fields: "Attributes to return",
  variants: "Experiment",
  share: "Share of users",
  name: "Name",
  $times: "Times",
};

const UNTELLING = /^(body|scenario|settings|\[key\]|\$(?!times).*|)$/;
const EMPTY = "something here is empty. Fill it in, or remove its row";
const OBJECTIONS = [
  [/^(String should have at least 1|a field's name has 1|is empty|must not be empty|takes a name of 1|Field required)/, EMPTY],
  [/^Input should be a valid integer/, "give a whole number"],
  [/^Input should be a valid number/, "give a number, such as 1.5"],
  [/^Input should be greater than or equal to (.*)/, "give at least $1"],
  [/^Input should be less than or equal to (.*)/, "give at most $1"],
  [/^String should have at most (\d+).*/, "use at most $1 characters"],
];

/** A refusal that names the field by its label, and counts rows from 1. */
export function inShopWords(error) {
  if (!error.problems?.length) return error;
  const [{ loc, msg }] = error.problems;
  const isAttribute = (at) => ["filter", "caps", "context"].includes(loc[at - 1]) || loc[at - 2] === "$and";
  const steps = loc.map((step, at) => (Number.isInteger(step) ? `row ${step + 1}` : UNTELLING.test(step) ? "" : isAttribute(at) ? step : (LABELS[step] ?? step)));
  const [pattern, words] = OBJECTIONS.find(([one]) => one.test(msg)) ?? [];
  const objection = pattern ? msg.match(pattern)[0].replace(pattern, words) : msg;
  return new Refusal(error.status, `${[steps.filter(Boolean).join(", "), objection].filter(Boolean).join(": ")}.`);
}
