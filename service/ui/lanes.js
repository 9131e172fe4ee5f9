// From a reply of /threads to what the page draws: named lanes, and every event in order.

const COLORS = 7;

/** `flaws` says of some items why no list can have them. */
export function layOut(reply, flaws) {
  // Active threads take the colors first, so that no two of them share one.
  const byColor = reply.threads.toSorted((a, b) => b.active - a.active);
  const lanes = reply.threads.map((thread, at) => ({
    ...thread,
    number: at + 1,
    name: thread.name ?? thread.events[0].item,
    color: thread.active ? `color-${byColor.indexOf(thread) % COLORS}` : "none",
  }));
  const byThread = new Map(lanes.map((lane) => [lane.id, lane]));
  lanes.sort((a, b) => b.active - a.active);
  if (reply.unallocated.length) lanes.push({ name: "In no interest", color: "none", events: reply.unallocated });
  const events = lanes.flatMap((lane) => lane.events.map((event) => Object.assign(event, { lane, flaw: flaws.get(event.item) })));
  return { lanes, byThread, events: events.sort((a, b) => a.position - b.position) };
}
