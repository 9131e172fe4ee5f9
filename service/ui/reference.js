// The API reference, drawn from the OpenAPI document. Each route can be tried.

import { ask, Refusal, send, setKey } from "./api.js";
import { byId, div, facts, fill, form, labelled, make, quiet } from "./dom.js";
import { panel, problem } from "./panel.js";

const json = (value) => JSON.stringify(value, null, 2);

/** The fields of a body, which may be one object or a list of them. */
function fieldsOf(schema, shapes) {
  if (schema.$ref) return fieldsOf(shapes[schema.$ref.split("/").at(-1)], shapes);
  const inner = schema.items ?? schema.anyOf?.[0];
  return inner ? fieldsOf(inner, shapes) : Object.entries(schema.properties ?? {});
}

function described(schema) {
  const own = schema.anyOf?.[0] ?? schema;
  const kind = own.enum?.join(" | ") ?? [own.type ?? "object"].flat().join(" or ");
  return make("span", {}, schema.description, " ", quiet(kind, schema.default !== undefined && `, ${JSON.stringify(schema.default)} by default`));
}

function tryIt(method, path, example) {
  const [address, outcome] = [make("input", { value: path }), div("")];
  const body = example !== undefined && make("textarea", { value: json(example), rows: 6, spellcheck: false });
  const submit = async () => {
    fill(outcome, quiet("Loading…"));
    try {
      const reply = await send(method, `./${address.value.replace(/^\/+/, "")}`, body ? body.value : undefined);
      fill(outcome, make("pre", { role: "status" }, `${reply.status}\n${await reply.text()}`));
    } catch {
      fill(outcome, problem(new Refusal(0, "The service does not answer."), submit));
    }
  };
  return form(submit, "view", labelled("Path and query", address), body && labelled("Body", body), div("", make("button", { className: "primary" }, "Send")), outcome);
}

function route(method, path, operation, shapes) {
  const body = operation.requestBody?.content["application/json"];
  const inUrl = (operation.parameters ?? []).map((own) => [`${own.name} (${own.in})`, described({ ...own.schema, ...own })]);
  const inBody = body ? fieldsOf(body.schema, shapes).map(([name, schema]) => [name, described(schema)]) : [];
  const reply = operation.responses[200]?.content?.["application/json"]?.example;
  return make(
    "details",
    { className: "card" },
    make("summary", {}, make("strong", {}, `${method} ${path} `), quiet(operation.description?.split("\n")[0])),
    make("p", {}, operation.description?.split("\n").slice(1).join(" ")),
    facts([...inUrl, ...inBody]),
    reply && [make("h3", {}, "A reply"), make("pre", {}, json(reply))],
    tryIt(method, path, body && (body.example ?? {})),
  );
}

const loaded = panel(
  () => ask("openapi.json"),
  (body, { info, paths, components }) => {
    const routes = Object.entries(paths).flatMap(([path, methods]) => Object.entries(methods).map(([method, own]) => route(method.toUpperCase(), path, own, components.schemas)));
    fill(body, make("p", {}, info.summary), routes);
  },
);
const key = make("input", { type: "password", autocomplete: "off", oninput: () => setKey(key.value) });
fill(byId("content"), div("fields", labelled("Key, where the service has keys", key)), loaded.element);
loaded.show();
