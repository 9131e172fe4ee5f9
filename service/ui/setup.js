// The steps from an empty service to a widget, as commands for this very service.

import { ask, serviceUrl, storedKey } from "./api.js";
import { textInput } from "./controls.js";
import { code, details, div, fill, labelled, make, paragraph, quiet } from "./dom.js";
import { panel } from "./panel.js";
import { go, linkTo, place } from "./place.js";
import { widgetSnippet } from "./snippet.js";

const STEPS = { catalog: "Load your catalog", events: "Send events", model: "Train a model", widget: "Show a widget" };
const SIGN = `python -c 'import os, time, jwt; print(jwt.encode({"sub": "test-user", "exp": int(time.time()) + 3600}, os.environ["SPLITREC_TOKEN_SECRETS"].split(",")[0], "HS256"))'`;

export const nextStep = (done) => STEPS[Object.keys(STEPS).find((step) => !done[step])];

/** One word to a shell, whatever it holds. */
const word = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`);

export function setup() {
  const loaded = panel(
    () => ask("ui/setup"),
    (body, service) => {
      const contents = { catalog: catalog(), events: events(service), model: model(service), widget: widget(service) };
      const step = ([name, title], at) => {
        const heading = make("h2", {}, `${at + 1}. ${title} `, service.done[name] && make("span", { className: "better" }, "✓ Done"));
        return make("section", { id: `step-${name}`, className: "card" }, heading, contents[name]);
      };
      fill(body, introduction(service), Object.entries(STEPS).map(step));
    },
  );
  return { element: div("view narrow", loaded.element), show: () => loaded.show() };
}

/** A field, and the commands that its text goes into. */
function commandWith(name, label, usual, commandOf) {
  const box = div("");
  const draw = () => fill(box, code(commandOf(word(place().get(name) || usual))));
  const set = (text) => {
    go({ [name]: text || null }, { quietly: true });
    draw();
  };
  draw();
  return [div("fields", labelled(label, textInput(place().get(name), set, { placeholder: usual }))), box];
}

function introduction(service) {
  const key = service.is_locked && details("own-key", "First run this line, which has your admin key", code(`export SPLITREC_KEY=${word(storedKey())}`));
  return make("section", { id: "step-key", className: "card" }, paragraph("Run these in one terminal where splitrec is installed, and press Refresh after each step."), key);
}

function curl(service, method, path, body) {
  const key = service.is_locked ? ' -H "Authorization: Bearer $SPLITREC_KEY"' : "";
  return `curl -X ${method} ${word(serviceUrl() + path)}${key} -d ${word(JSON.stringify(body))}`;
}

function catalog() {
  return [
    paragraph("Give a product feed, or your shop's export of products. Run it again whenever they change."),
    commandWith("feed", "Its file", "products.csv", (feed) => `splitrec import --items ${feed} --replace --url ${word(serviceUrl())}`),
    paragraph(quiet("A feed's URL works in place of the file.")),
  ];
}

function events(service) {
  const event = { user: "test-user", item: service.item, type: "view" };
  return [
    paragraph("If you have a log with a user, an item and a time on each row, load it."),
    commandWith("log", "Its file", "events.csv", (log) => `splitrec import ${log} --url ${word(serviceUrl())}`),
    service.item && [paragraph("Then send each new event as it happens, like this view."), code(curl(service, "POST", "/events", event))],
    paragraph(quiet(`Or point Segment's or RudderStack's SDK at ${serviceUrl()}, with a write key.`)),
  ];
}

function model({ models, store, key_prefix: prefix }) {
  const flags = `--models ${word(models ?? "models")} --store ${store ? word(store) : '"$SPLITREC_STORE"'}${prefix === "splitrec" ? "" : ` --key-prefix ${prefix}`}`;
  return [
    paragraph("Run this on the service's machine, and then every night. It needs at least ten users with three events each."),
    code(`splitrec retrain ${flags}`),
    !store && paragraph(quiet("Set SPLITREC_STORE to the store's URL first. It may hold a password, so it is not shown.")),
    paragraph(quiet(models ? "The service takes up the model by itself." : "This service keeps to one bundle. Start it with --model models to follow what is published.")),
  ];
}

function widget(service) {
  const lacksSecret = service.is_locked && !service.takes_tokens;
  const lines = (origin) => [lacksSecret && "export SPLITREC_TOKEN_SECRETS=$(openssl rand -hex 32)", `export SPLITREC_CORS_ORIGINS=${origin}`].filter(Boolean).join("\n");
  const allowing = [paragraph("Let your site's pages call the service: run this where you start it, and start it again."), commandWith("origin", "Your site", "https://shop.example", lines)];
  const editor = make("a", { href: linkTo({ view: "scenarios", name: "home" }) }, "edit it here");
  return [
    lacksSecret || !service.origins.length ? allowing : paragraph(`Pages of ${service.origins.join(", ")} may call the service.`),
    paragraph("Save a scenario, which holds the rules for one place on your site. Afterwards you can ", editor, "."),
    code(curl(service, "PUT", "/scenarios/home", { settings: { k: 8 }, version: "" })),
    service.is_locked && [paragraph("Your server signs a token for each visitor, with any JWT library. This prints one to try, given the service's secret."), code(SIGN)],
    widgetSnippet("home", service),
  ];
}
