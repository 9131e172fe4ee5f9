// Uses the installed package against a real service, through a proxy that loses every other reply to events.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { Splitrec, SplitrecError } from "splitrec-client";

const [url, key, user, expired, token] = process.argv.slice(2);
const batches = [];
const proxy = createServer(async (request, response) => {
  const body = Buffer.concat(await request.toArray());
  const reply = await fetch(url + request.url, { method: request.method, headers: { Authorization: request.headers.authorization }, body: body.length ? body : undefined });
  const text = await reply.text();
  if (request.url === "/events" && reply.ok && batches.push(JSON.parse(body).length) % 2) return request.socket.destroy();
  response.writeHead(reply.status).end(text);
});
await new Promise((resume) => proxy.listen(0, "127.0.0.1", resume));

const errors = [];
const shop = new Splitrec({ url: `http://127.0.0.1:${proxy.address().port}/`, key, user, onError: (error) => errors.push(error) });
for (let count = 0; count < 120; count++) shop.track({ item: "tent" });
await shop.flush();
assert.deepEqual(batches, [100, 100, 20, 20]);

shop.track({ item: "capo" });
shop.track({ item: "" });
const list = await shop.recommend({ scenario: "node", k: 3 });
await shop.flush();
assert.deepEqual([list.items.length, errors.map((error) => [error.status, error.events[0].item])], [3, [[422, ""]]]);
shop.click(list, list.items[0].item);
shop.track({ item: "tent", type: "purchase", value: 9.5, timestamp: new Date() });
await shop.close();
await assert.rejects(shop.rows({ k: 0 }), (error) => error instanceof SplitrecError && error.status === 422);
proxy.close();
proxy.closeAllConnections();

const tokens = [token, expired];
assert.equal((await new Splitrec({ url, token: async () => tokens.pop() }).rows()).user, user);

let tokensFetched = 0;
const page = new Splitrec({ url, token: async () => ++tokensFetched && token });
await Promise.all([page.recommend(), page.rows()]);
assert.equal(tokensFetched, 1);

const { lists } = await page.page({ item: "tent", lists: [{ k: 3 }, { strategy: "similar", k: 3 }] });
assert.equal(new Set(lists.flatMap(({ items }) => items.map(({ item }) => item))).size, 6);
const { values } = await page.facets({ category: ["Dogs", "Coffee"], filter: { item: { $ne: "a&b" } }, at: new Date() });
assert.deepEqual(values.map(({ value }) => value).sort(), ["Coffee", "Dogs"]);

AbortSignal.timeout = undefined; // React Native has none
const admin = new Splitrec({ url, key });
assert.ok((await admin.storedAbout(user)).events.some((event) => event.value === 9.5));
assert.deepEqual((await admin.results("node")).days.at(-1).attributed, (await admin.stats(1)).days[0].attributed);
const ids = [];
for await (const { item } of admin.items()) ids.push(item);
assert.ok(ids.includes("tent") && ids.length === new Set(ids).size);
