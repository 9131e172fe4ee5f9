// From a reply of /threads to what the page draws: named lanes, and every event in order.

const COLORS = 7;
const FILLER = new Set("the and for with set from pack".split(" "));

function commonest(lists) {
  const counts = new Map();
  for (const list of lists) for (const value of new Set(list)) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

/** The category that most of its items share, else the words that recur in their titles, else its first item. */
function nameFor(events) {
  const items = [...new Map(events.map((event) => [event.item, event])).values()];
  const [first, second] = commonest(items.map((item) => item.categories));
  if (first) return 2 * first[1] > items.length || !second ? first[0] : `${first[0]}, ${second[0]}`;
  const words = items.map(({ title }) => title?.toLowerCase().match(/\p{L}{3,}/gu) ?? []);
  const shared = commonest(words).filter(([word, times]) => times > 1 && !FILLER.has(word)).map(([word]) => word);
  const name = shared.filter((word) => !shared.includes(`${word}s`)).slice(0, 3).join(", ");
  return name ? name[0].toUpperCase() + name.slice(1) : items[0].title || items[0].item;
}

export function layOut(reply) {
  // Active threads take the colors first, so that no two of them share one.
  const byColor = reply.threads.toSorted((a, b) => b.active - a.active);
  const lanes = reply.threads.map((thread, at) => ({
    ...thread,
    number: at + 1,
    name: nameFor(thread.events),
    color: thread.active ? `color-${byColor.indexOf(thread) % COLORS}` : "none",
  }));
  const byThread = new Map(lanes.map((lane) => [lane.id, lane]));
  lanes.sort((a, b) => b.active - a.active);
  if (reply.unallocated.length) lanes.push({ name: "Unallocated", color: "none", events: reply.unallocated });
  const events = lanes.flatMap((lane) => lane.events.map((event) => Object.assign(event, { lane })));
  return { lanes, byThread, events: events.sort((a, b) => a.position - b.position) };
}
