// Edits of a scenario that are not saved yet. They stay in this tab through reloads, and survive another's saving.
//
// A draft has `settings` and `variants` as edited, `base` with both as they were read, and that reading's `version`.

const PREFIX = "draft:";
const NOTHING = { settings: {}, variants: [], version: "" };

const sorted = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value);
const isSame = (a, b) => JSON.stringify(a, sorted) === JSON.stringify(b, sorted);

export const contentOf = ({ settings, variants }) => structuredClone({ settings, variants });
export const isEdited = (draft) => !draft.version || !isSame(contentOf(draft), draft.base);
export const draftNames = () => Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
export const discard = (name) => sessionStorage.removeItem(PREFIX + name);
export const keep = (name, draft) => (isEdited(draft) ? sessionStorage.setItem(PREFIX + name, JSON.stringify(draft)) : discard(name));

/**
 * The kept edits, on top of the scenario as it is saved now, if it is.
 *
 * Where both editors changed one field, the draft has ours, and its `conflicts` has theirs.
 */
export function draftOf(name, saved = NOTHING) {
  const kept = JSON.parse(sessionStorage.getItem(PREFIX + name));
  const draft = { ...contentOf(saved), base: contentOf(saved), version: saved.version, conflicts: [] };
  if (!kept || kept.version === saved.version) return kept ?? draft;
  if (saved === NOTHING) return { ...draft, ...contentOf(kept), news: "Someone has deleted this scenario. Saving brings it back." };
  const [ours, base, theirs] = [kept, kept.base, saved].map((own) => ({ ...own.settings, variants: own.variants }));
  for (const field of Object.keys({ ...ours, ...base })) {
    if (isSame(ours[field], base[field])) continue;
    if (!isSame(theirs[field], base[field]) && !isSame(theirs[field], ours[field])) draft.conflicts.push({ field, theirs: theirs[field] });
    setField(draft, field, ours[field]);
  }
  if (isEdited(draft)) draft.news = "Someone else has saved this scenario. Their changes and yours are both in the form. Check it, and save.";
  return draft;
}

export function setField(draft, field, value) {
  if (field === "variants") draft.variants = value;
  else if (value === undefined) delete draft.settings[field];
  else draft.settings[field] = value;
}
