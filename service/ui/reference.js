// The API reference, drawn from the OpenAPI document. Each route can be tried, with a key that only this page keeps.

import { ask, send } from "./api.js";
import { byId, details, div, facts, fill, form, labelled, make, paragraph, quiet } from "./dom.js";
import { panel, problem } from "./panel.js";

const DEEPEST = 3;

const json = (value) => JSON.stringify(value, null, 2);
const key = make("input", { type: "password", autocomplete: "off", pattern: "\\s*[!-~]*\\s*" });
let shapes;

/** Text whose `names` are set as code. */
const marked = (text = "") => text.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));
const resolved = (schema) => (schema.$ref ? { ...shapes[schema.$ref.split("/").at(-1)], ...schema, $ref: undefined } : schema);
const alternatives = (schema) => (resolved(schema).anyOf ?? [schema]).map(resolved).filter((one) => one.type !== "null");

function kindOf(schema) {
  const name = (one) => {
    if (one.enum) return one.enum.join(" | ");
    if (one.type === "array") return `list of ${kindOf(one.items ?? {})}`;
    if (one.additionalProperties?.constructor === Object) return `object from names to ${kindOf(one.additionalProperties)}`;
    const range = one.minimum !== undefined && one.maximum !== undefined ? ` from ${one.minimum} to ${one.maximum}` : "";
    return one["x-help"] ? "filter" : [one.type ?? "any"].flat().join(" or ") + range;
  };
  return [...new Set(alternatives(schema).map(name))].join(" or ");
}

/** The schema of the object that a value is, or is a list of. */
const objectIn = (schema) => alternatives(schema).map((one) => (one.items ? objectIn(one.items) : one)).find((one) => one?.properties || one?.["x-help"]);

function described(schema, isRequired, depth = 0) {
  const object = objectIn(schema);
  const kind = [kindOf(schema), isRequired && "required", (schema.default ?? "") !== "" && `${JSON.stringify(schema.default)} by default`].filter(Boolean).join(", ");
  const filter = object?.["x-help"] && details("", "How to write one", paragraph(marked(object["x-help"])), make("pre", {}, JSON.stringify(object.examples[0])));
  const inner = object?.properties && depth < DEEPEST && details("", "Its fields", fieldsOf(object, depth + 1));
  return make("div", {}, marked(schema.description), " ", quiet(kind), filter || inner);
}

function fieldsOf(schema, depth) {
  const { properties = {}, required = [] } = objectIn(schema) ?? {};
  return facts(Object.entries(properties).map(([name, field]) => [name, described(field, required.includes(name), depth)]));
}

function formatted(text) {
  try {
    return json(JSON.parse(text));
  } catch {
    return text; // the metrics are plain text
  }
}

function tryIt(method, path, example) {
  const [address, outcome] = [make("input", { value: path }), div("")];
  const body = example !== undefined && make("textarea", { value: json(example), rows: 6, spellcheck: false });
  const submit = async () => {
    fill(outcome, quiet("Loading…"));
    try {
      const reply = await send(method, `./${address.value.replace(/^\/+/, "")}`, body ? body.value : undefined, { key: key.value.trim() });
      fill(outcome, make("pre", { role: "status" }, `${reply.status}\n${formatted(await reply.text())}`));
    } catch (error) {
      fill(outcome, problem(error, submit));
    }
  };
  return form(submit, "view", labelled("Path and query", address), body && labelled("Body", body), div("", make("button", { className: "primary" }, "Send")), outcome);
}

function contents(method, path, { description = "", parameters = [], requestBody, responses: { 200: success, ...errors } }) {
  const body = requestBody?.content["application/json"];
  const reply = success.content?.["application/json"];
  const inUrl = parameters.map((one) => [`${one.name} (${one.in})`, described({ description: one.description, ...one.schema }, one.required)]);
  const part = (title, ...children) => [make("h3", {}, title), children];
  return [
    paragraph(marked(description.split("\n").slice(1).join(" "))),
    inUrl.length > 0 && part("Parameters", facts(inUrl)),
    body && part("Body", fieldsOf(body.schema, 0)),
    reply && part("Reply", make("pre", {}, json(reply.example)), details("", "Its fields", fieldsOf(reply.schema, 0))),
    Object.keys(errors).length > 0 && part("Errors", facts(Object.entries(errors).map(([status, error]) => [status, marked(error.description)]))),
    part("Try it", tryIt(method, path, body && (body.example ?? {}))),
  ];
}

/** Its contents are drawn when it is first opened. */
function route(method, path, operation) {
  const summary = make("summary", {}, make("strong", {}, `${method} ${path} `), quiet(marked(operation.description?.split("\n")[0])));
  const element = make("details", { className: "card" }, summary);
  element.addEventListener("toggle", () => element.append(div("view", contents(method, path, operation))), { once: true });
  return element;
}

const loaded = panel(
  () => ask("openapi.json"),
  (body, { info, paths, components }) => {
    shapes = components.schemas;
    const routes = Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, operation]) => route(method.toUpperCase(), path, operation)));
    fill(body, paragraph(info.summary), routes);
  },
);
fill(byId("content"), div("fields", labelled("Key, where the service has keys", key)), loaded.element);
loaded.show();
