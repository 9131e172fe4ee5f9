// The page's controls, and loading what its URL names.

import { ask, hasKey, Refusal, setKey } from "./api.js";
import { drawDecision } from "./decision.js";
import { byId, count, make, moment, nameOf, quiet } from "./dom.js";
import { layOut } from "./lanes.js";
import { drawList } from "./list.js";
import { go, place, takeStep, visit } from "./place.js";
import { drawTimeline } from "./timeline.js";

const SOURCE_NOTES = { popular: "Trending and popular, for want of a history. ", recent: "From the newest events, while the state is rebuilt. " };

const isPlayground = () => place().get("view") === "playground";
const click = (item) => takeStep(`click:${item}`);

/** A task whose answer is dropped if it has been started again meanwhile, and whose failure is shown. */
function latest(load, draw) {
  let newest = 0;
  return async () => {
    const mine = ++newest;
    try {
      const loaded = await load();
      if (mine === newest) draw(loaded);
    } catch (error) {
      if (mine === newest) showProblem(error);
    }
  };
}

function showProblem(error) {
  const needsKey = error.status === 401 || error.status === 403;
  byId("key-form").hidden = !needsKey;
  byId("content").hidden = needsKey;
  byId("problem").hidden = needsKey;
  byId("problem-text").textContent = error.message;
  byId("views").hidden = true;
  byId("key-reason").textContent = hasKey()
    ? "That is not an admin key of this service."
    : "The inspector shows users' histories, so it takes an admin key. It stays in this tab.";
  if (needsKey) byId("key").focus();
  if (!(error instanceof Refusal)) throw error;
}

let layout = null;

function drawHistory() {
  const events = layout?.events ?? [];
  byId("decision").hidden = byId("zoom-label").hidden = !events.length;
  if (!events.length) {
    const text = isPlayground() ? "Click a few items, and watch threads open. Nothing is stored." : "This user has no events.";
    return byId("timeline").replaceChildren(make("p", { className: "empty" }, text));
  }
  const zoom = (byId("zoom").value = ["1", "2"].includes(place().get("zoom")) ? place().get("zoom") : 0);
  const select = (event) => {
    showSelected(event);
    drawDecision(byId("decision"), event, layout.byThread);
  };
  const showSelected = drawTimeline(byId("timeline"), layout, {
    zoom: Number(zoom),
    showRetired: place().has("retired"),
    onShowRetired: () => redrawWith({ retired: 1 }),
    onSelect: (event) => {
      go({ event: event.id }, { quietly: true });
      select(event);
    },
  });
  select(events.find((event) => event.id === place().get("event")) ?? events.at(-1));
}

function redrawWith(changes) {
  go(changes, { quietly: true });
  drawHistory();
}

const showViews = latest(
  async () => {
    const { events, at } = visit();
    const who = isPlayground() ? { events } : { user: place().get("user") };
    if (!isPlayground() && !who.user) return null;
    const laidOut = layOut(await ask("threads", { ...who, explain: true }));
    const then = byId("then").checked ? laidOut.events.at(-1)?.timestamp : undefined;
    const options = { k: 12, diversity: Number(byId("diversity").value), at: isPlayground() ? at : then };
    return [laidOut, await ask("recommend", { ...who, ...options })];
  },
  (replies) => {
    byId("views").hidden = !replies;
    if (!replies) return;
    const [laidOut, list] = replies;
    layout = laidOut;
    byId("model").textContent = `model ${list.model}`;
    byId("summary").textContent = `${count(layout.events.length, "event")} in ${count(layout.byThread.size, "thread")}`;
    byId("list-note").textContent = `${SOURCE_NOTES[list.source] ?? ""}For ${moment(list.at)}`;
    drawHistory();
    drawList(byId("list"), list.items, layout.byThread, isPlayground() ? click : null);
  },
);

const showSuggestions = latest(
  () => ask("ui/users"),
  (users) => {
    const link = (user) => make("a", { href: `#${new URLSearchParams({ user })}` }, make("bdi", {}, user));
    byId("suggestions").replaceChildren(...(users.length ? [quiet("Try"), ...users.map(link)] : []));
    if (users.length && !location.hash) location.replace(link(users[0]).href);
    byId("welcome").hidden = isPlayground() || Boolean(place().get("user"));
    byId("welcome").textContent = users.length
      ? "Pick a user to see their threads."
      : "No user has events yet. Send some to /events, or try the playground.";
  },
);

const showFound = latest(
  () => ask(`ui/items?${new URLSearchParams({ q: byId("search").value })}`),
  (items) => {
    const chip = (item) => make("button", { type: "button", title: item.categories.join(", "), onclick: () => click(item.item) }, nameOf(item));
    byId("found").replaceChildren(...(items.length ? items.map(chip) : [quiet("No item has those words.")]));
  },
);

function show() {
  const [playing, wasPlaying] = [isPlayground(), !byId("playground").hidden];
  byId("key-form").hidden = byId("problem").hidden = byId("welcome").hidden = true;
  byId("content").hidden = false;
  byId("playground").hidden = !playing;
  byId("user-form").hidden = byId("then-label").hidden = playing;
  byId("then").checked = place().has("then");
  byId("to-playground").ariaCurrent = playing ? "page" : null;
  byId("to-users").ariaCurrent = playing ? null : "page";
  byId("user").value = place().get("user") ?? "";
  byId("diversity").value = place().get("diversity") ?? 0;
  byId("undo").disabled = byId("clear").disabled = !place().has("step");
  if (!playing) showSuggestions();
  else if (!wasPlaying || !byId("found").children.length) showFound();
  showViews();
}

function onSubmit(id, act) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

onSubmit("key-form", () => {
  setKey(byId("key").value);
  byId("key").value = "";
  show();
});
onSubmit("user-form", () => {
  const user = byId("user").value;
  if (user === place().get("user")) show();
  else location.hash = new URLSearchParams({ user });
});
byId("retry").onclick = show;
byId("search").oninput = showFound;
byId("zoom").oninput = () => redrawWith({ zoom: byId("zoom").value });
byId("diversity").onchange = () => go({ diversity: byId("diversity").value });
byId("then").onchange = () => go({ then: byId("then").checked ? 1 : null });
byId("undo").onclick = () => go({ step: place().getAll("step").slice(0, -1), event: null });
byId("clear").onclick = () => go({ step: null, start: null, event: null });
for (const button of document.querySelectorAll("[data-wait]")) button.onclick = () => takeStep(`wait:${button.dataset.wait}`);

const root = document.documentElement;
root.style.colorScheme = localStorage.getItem("theme") ?? "";
byId("theme").onclick = () => {
  const isDark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.style.colorScheme = isDark ? "light" : "dark"));
};

let widthPx = innerWidth;
addEventListener("resize", () => {
  if (layout && innerWidth !== widthPx) drawHistory();
  widthPx = innerWidth;
});
addEventListener("hashchange", show);
show();
