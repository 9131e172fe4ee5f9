// One scenario's form beside its preview: saving, deleting, and settling conflicts with another editor.

import { ask, Refusal } from "./api.js";
import { button, card, div, fill, form, make, note } from "./dom.js";
import { contentOf, discard, isEdited, keep, settle } from "./drafts.js";
import { LABELS, inShopWords } from "./labels.js";
import { problem } from "./panel.js";
import { go } from "./place.js";
import { preview } from "./preview.js";
import { settingsForm, variantsForm } from "./settings-form.js";

/** `shop` has the catalog's `fields`, and the `service`'s set-up. `reload` draws it anew, with some messages. */
export function editor(name, draft, shop, messages, reload) {
  const path = `scenarios/${encodeURIComponent(name)}`;
  const state = make("span", { id: "state", className: "quiet", role: "status" });
  const outcome = div("", messages.map((text) => note(text)));
  const shown = preview(name, () => contentOf(draft), shop);
  let isWriting = false;

  function remember() {
    // After a refresh or a look at another view, a newer form has the draft.
    if (state.isConnected || !state.textContent) keep(name, draft);
    state.textContent = isWriting ? "Saving…" : draft.sent ? "The last save may not have arrived" : isEdited(draft) ? "Not saved yet" : "Saved, and live";
  }
  function changed() {
    draft.isRefused = false;
    remember();
    shown.changed();
  }

  /** `write` gives the messages to show. `ifOutdated` is the one for when another editor has come first. */
  const writing = (write, ifOutdated) => async () => {
    if (isWriting) return;
    isWriting = true;
    remember();
    try {
      await reload(...(await write()));
    } catch (error) {
      if (error.status === 409 && (await isOutdated())) await reload(ifOutdated);
      else fill(outcome, problem(inShopWords(error), writing(write, ifOutdated)));
    }
    isWriting = false;
    remember();
  };
  const isOutdated = () => ask(path).then((saved) => saved.version !== draft.version, (error) => error.status === 404 && draft.version);

  async function put(fields, restart) {
    const earlier = draft.sent;
    draft.sent = fields;
    remember();
    try {
      const saved = await ask(path, { ...contentOf({ fields }), version: draft.version, restart }, { method: "PUT" });
      Object.assign(draft, { base: fields, version: saved.version, sent: undefined, isRefused: false, news: undefined });
      remember();
      return saved.warnings;
    } catch (error) {
      const wasRefused = error.status >= 400 && error.status < 500;
      if (wasRefused) Object.assign(draft, { sent: earlier, isRefused: true });
      remember();
      if (!(error.status === 409 && error.message.includes("`restart`"))) throw error;
      agree("This ends the running experiment. Its results are kept, and the new ones start from nothing. Go on?", "Nothing was saved, and the experiment goes on.");
      return put(fields, true);
    }
  }
  const save = writing(async () => {
    if (draft.conflicts.length) throw new Refusal(422, "Nothing was saved. First choose, for each conflict, whose change to keep.");
    const fields = structuredClone(draft.fields);
    if (await shown.isEmpty()) agree("These rules leave no item to show. Save them anyway?", "Nothing was saved.");
    return put(fields, false);
  }, "Nothing was saved just now, as the scenario had changed.");
  const remove = writing(async () => {
    await ask(path, undefined, { method: "DELETE", headers: { "If-Match": `"${draft.version}"` } });
    forget();
    go({ name: null });
    return [];
  }, "Nothing was deleted, as someone has saved this scenario since you read it. Look at it again.");
  function forget() {
    state.remove();
    discard(name);
  }
  const undo = () => {
    forget();
    return draft.version ? reload() : go({ name: null });
  };

  const conflict = (found) => {
    const choose = (value) => () => {
      settle(draft, found, value());
      remember();
      reload();
    };
    const theirs = make("code", {}, JSON.stringify(found.theirs) ?? "nothing");
    const choices = div("line", button("Keep mine", choose(() => draft.fields[found.field])), button("Take theirs", choose(() => found.theirs)));
    return div("note", `You both changed “${LABELS[found.field] ?? found.field}”. The form has yours. Theirs is `, theirs, choices);
  };
  const actions = div(
    "line",
    make("button", { id: "save", className: "primary" }, "Save"),
    button("Discard edits", undo),
    draft.version && button("Delete", () => confirm(`Delete “${name}” and all of its results? Requests that name it will fail.`) && remove()),
    state,
  );
  const setVariants = (variants) => {
    draft.fields.variants = variants;
    changed();
  };
  const whole = div(
    "whole",
    settingsForm(draft.fields, changed, shop.fields),
    variantsForm(draft.fields.variants, setVariants, shop.fields),
    div("actions", draft.news && note(draft.news), draft.conflicts.map(conflict), outcome, actions),
  );
  remember();
  return div("columns wide", card(name, form(save, "", whole)), shown.element);
}

function agree(question, ifNot) {
  if (!confirm(question)) throw new Refusal(422, ifNot);
}
