// Edits of a scenario that are not saved yet. They stay in this tab through reloads, and survive another's saving.
//
// A draft has the `fields` as edited, their `base` as it was read, and that reading's `version`. The variants are one field.
// `sent` has the fields of a save whose outcome has not been read. After a refused save, `isRefused` keeps even an unedited draft.
// `conflicts` has another editor's values, where both have changed one field.

const PREFIX = "draft:";
const COMBINED = ["pins", "boosts", "exclude", "fields", "caps", "context"]; // two editors' entries can stand together in these

const sorted = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value);
const isSame = (a, b) => JSON.stringify(a, sorted) === JSON.stringify(b, sorted);
const fieldsOf = ({ settings, variants }) => structuredClone({ ...settings, variants });

export const newDraft = () => ({ fields: { variants: [] }, base: { variants: [] }, version: "", conflicts: [] });
export const contentOf = ({ fields: { variants, ...settings } }) => structuredClone({ settings, variants });
export const isEdited = (draft) => !draft.version || Boolean(draft.sent || draft.isRefused) || draft.conflicts.length > 0 || !isSame(draft.fields, draft.base);
export const draftNames = () => Object.keys(sessionStorage).filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length));
export const discard = (name) => sessionStorage.removeItem(PREFIX + name);
export const keep = (name, draft) => (isEdited(draft) ? sessionStorage.setItem(PREFIX + name, JSON.stringify(draft)) : discard(name));

/** The kept edits, on top of the scenario as it is saved now. Null if there is neither. */
export function draftOf(name, saved) {
  const kept = JSON.parse(sessionStorage.getItem(PREFIX + name));
  if (!saved) return kept?.version ? { ...newDraft(), fields: kept.fields, news: "Someone has deleted this scenario. Saving brings it back." } : kept;
  if (kept?.version === saved.version) return kept;
  const draft = { fields: fieldsOf(saved), base: fieldsOf(saved), version: saved.version, conflicts: [] };
  if (!kept) return draft;
  const theirs = fieldsOf(saved);
  for (const field of Object.keys({ ...kept.fields, ...kept.base, ...kept.sent })) {
    const hasArrived = kept.sent && isSame(kept.sent[field], theirs[field]);
    const base = hasArrived ? theirs[field] : kept.base[field];
    const [value, isSettled] = merged(field, base, kept.fields[field], theirs[field]);
    setField(draft.fields, field, value);
    if (isSettled) continue;
    draft.conflicts.push({ field, theirs: theirs[field] });
    setField(draft.base, field, base); // so that it is still a conflict after their next save
  }
  if (isEdited(draft) && isSame(kept.sent, theirs)) draft.news = "Your last save has arrived. What you have changed since is not saved yet.";
  else if (isEdited(draft)) draft.news = "Someone else has saved this scenario. The form now has their changes too. Check it, and save.";
  return draft;
}

/** Ends a conflict, with this value in its field. */
export function settle(draft, conflict, value) {
  setField(draft.fields, conflict.field, structuredClone(value));
  setField(draft.base, conflict.field, conflict.theirs);
  draft.conflicts = draft.conflicts.filter((other) => other !== conflict);
}

export function setField(fields, name, value) {
  if (value === undefined) delete fields[name];
  else fields[name] = value;
}

/** The field's value with both editors' changes, and true; or else ours, and false. */
function merged(field, base, ours, theirs) {
  if (isSame(ours, base) || isSame(ours, theirs)) return [theirs, true];
  if (isSame(theirs, base)) return [ours, true];
  const both = COMBINED.includes(field) && combined(field, base, ours, theirs);
  return both ? [both, true] : [ours, false];
}

/** Their entries, with ours added and removed. Null if both have changed one entry. */
function combined(field, ...values) {
  const isObject = ["caps", "context"].includes(field);
  if (values.some((value) => typeof value === "string")) return null;
  const [base, ours, theirs] = values.map((value) => (isObject ? Object.entries(value ?? {}) : structuredClone(value ?? [])));
  const without = (entries, others) => entries.filter((entry) => !others.some((other) => isSame(entry, other)));
  const removed = without(base, ours);
  if (without(removed, theirs).length) return null;
  const all = without(theirs, removed);
  for (const entry of without(ours, [...base, ...theirs])) {
    const keyOf = (one) => (isObject ? one[0] : field === "pins" ? one.item : one);
    if (all.some((other) => keyOf(other) === keyOf(entry))) return null;
    while (field === "pins" && all.some((pin) => Number.isInteger(pin.position) && pin.position === entry.position)) entry.position += 1;
    all.push(entry);
  }
  return isObject ? Object.fromEntries(all) : all;
}
