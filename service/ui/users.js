// One user's history and list.

import { ask } from "./api.js";
import { div, empty, fill, form, isolated, make, note, quiet } from "./dom.js";
import { drawHistory, listOptions } from "./history.js";
import { panel } from "./panel.js";
import { linkTo, place, setupLink } from "./place.js";

const userLink = (user) => make("a", { href: linkTo({ user }) }, isolated(user));
const hasEvents = ({ threads, unallocated }) => threads.length + unallocated.length > 0;

async function load(user) {
  if (!user) return { suggested: await ask("ui/users") };
  const reply = await ask("ui/history", { user, ...listOptions(), after_last_event: place().has("then") });
  const trimmed = user.trim();
  const isMeant = !hasEvents(reply.threads) && trimmed && trimmed !== user && hasEvents(await ask("threads", { user: trimmed }));
  return { reply, meant: isMeant && trimmed };
}

function draw(body, { suggested, reply, meant }) {
  if (reply) return drawHistory(body, reply, { notice: meant && note("That id has spaces around it. Did you mean ", userLink(meant), "?") });
  if (!suggested.length) return fill(body, empty("No user has events yet. ", setupLink("Send some"), "."));
  fill(body, div("chips", quiet("Type a user's id, or try"), suggested.map(userLink)));
}

export function users() {
  const loaded = panel(load, draw);
  const input = make("input", { id: "user", autocomplete: "off", spellcheck: false, maxLength: 256, placeholder: "A user's id" });
  const open = () => (input.value === place().get("user") ? loaded.refresh() : (location.hash = linkTo({ user: input.value })));
  const controls = form(open, "line", make("label", { htmlFor: "user" }, "User"), input, make("button", { className: "primary" }, "Show"));
  return {
    element: div("view", controls, loaded.element),
    show: () => loaded.show((input.value = place().get("user") ?? "")),
  };
}
