// Scenarios: choosing one, editing it beside its preview, and saving it.

import { Refusal, ask } from "./api.js";
import { button, card, div, empty, fill, form, isolated, make, note, quiet } from "./dom.js";
import { contentOf, discard, draftNames, draftOf, isEdited, keep, setField } from "./drafts.js";
import { panel, problem } from "./panel.js";
import { go, linkTo, place } from "./place.js";
import { preview } from "./preview.js";
import { settingsForm, variantsForm } from "./settings-form.js";

const NAME = { pattern: "[A-Za-z0-9_][A-Za-z0-9_.\\-]{0,63}", title: "Letters, digits, dots, dashes and underscores" };

export function scenarios() {
  let messages = [];
  const reload = (...texts) => {
    messages = texts;
    return loaded.refresh();
  };
  const loaded = panel(
    async (name) => ({ name, ...(await ask("scenarios")) }),
    (body, { name, scenarios: saved }) => {
      const names = [...new Set([...saved.map((own) => own.name), ...draftNames(), ...(name ? [name] : [])])];
      const link = (own) => make("a", { href: linkTo({ view: "scenarios", name: own }), ariaCurrent: own === name ? "page" : null }, own);
      const hint = empty("A scenario holds the rules for one place on your site, such as “home” or “cart”. Pick one, or name a new one.");
      const draft = name && draftOf(name, saved.find((own) => own.name === name));
      fill(body, div("chips", names.map(link)), name ? editor(name, draft, messages.splice(0), reload) : hint);
    },
  );
  const input = make("input", { id: "new-name", required: true, autocomplete: "off", placeholder: "home", ...NAME });
  const create = form(() => go({ name: input.value }), "line", make("label", { htmlFor: "new-name" }, "New scenario"), input, make("button", {}, "Create"));
  return { element: div("view", create, loaded.element), show: () => loaded.show(place().get("name")) };
}

function editor(name, draft, messages, reload) {
  const path = `scenarios/${encodeURIComponent(name)}`;
  const [state, outcome] = [make("span", { id: "state", className: "quiet", role: "status" }), div("", messages.map((text) => note(text)))];
  const shown = preview(name, () => contentOf(draft));
  const remember = () => {
    keep(name, draft);
    state.textContent = isEdited(draft) ? "Not saved yet" : "Saved, and live";
  };
  const changed = () => {
    remember();
    shown.changed();
  };

  /** The form is locked meanwhile, so that nothing is typed that the reply would then replace. */
  const writing = (write) => async () => {
    fields.disabled = true;
    try {
      const said = await write();
      discard(name);
      await reload(...said);
    } catch (error) {
      if (error.status === 409 && (await isOutdated())) await reload();
      else fill(outcome, problem(error, writing(write)));
    }
    fields.disabled = false;
    document.getElementById("save")?.focus();
  };
  const isOutdated = () => ask(path).then((saved) => saved.version !== draft.version, (error) => error.status === 404 && draft.version);
  const put = (restart) => ask(path, { ...contentOf(draft), version: draft.version, restart }, { method: "PUT" });
  const putIfAgreed = (error) => {
    if (!(error.status === 409 && error.message.includes("`restart`"))) throw error;
    if (confirm("This ends the running experiment. Its results are kept, and the new ones start from nothing. Go on?")) return put(true);
    throw new Refusal(0, "Nothing was saved, and the experiment goes on.");
  };
  const save = writing(async () => (await put(false).catch(putIfAgreed)).warnings);
  const remove = writing(async () => {
    await ask(path, undefined, { method: "DELETE", headers: { "If-Match": `"${draft.version}"` } });
    discard(name);
    go({ name: null });
    return [];
  });
  const undo = () => {
    discard(name);
    return draft.version ? reload() : go({ name: null });
  };

  const conflict = (own) => {
    const take = () => {
      setField(draft, own.field, own.theirs);
      draft.conflicts = draft.conflicts.filter((other) => other !== own);
      remember();
      reload();
    };
    const theirs = make("code", {}, JSON.stringify(own.theirs) ?? "nothing");
    return note("You both changed ", isolated(own.field), ". The form has yours. Theirs is ", theirs, " ", button("Take theirs", take));
  };
  const actions = div(
    "line",
    make("button", { id: "save", className: "primary" }, "Save"),
    button("Discard edits", undo),
    draft.version && button("Delete", () => confirm(`Delete “${name}” and its results? Requests that name it will fail.`) && remove()),
    state,
  );
  const setVariants = (variants) => {
    draft.variants = variants;
    changed();
  };
  const fields = make(
    "fieldset",
    { className: "whole" },
    settingsForm(draft.settings, changed),
    variantsForm(draft.variants, setVariants),
    div("actions", draft.news && note(draft.news), draft.conflicts.map(conflict), outcome, actions),
  );
  remember();
  const usage = make("p", {}, quiet("Your site asks for it with ", make("code", {}, `/recommend/USER?scenario=${name}`)));
  return div("columns wide", card(name, usage, form(save, "", fields)), shown.element);
}
