// The client of splitrec, for Node and browsers. splitrec.d.ts describes it.
/** @import * as declared from "./splitrec.d.ts" */

const BATCH_EVENTS = 100; // the most that a user's token may send at once
const BATCH_BYTES = 30_000; // a page that is closing may have 64 KiB on their way, for events and impressions together
const MOST_WAITING = 10_000;
const MOST_STORED = 500;
const KEPT_MS = 7 * 86_400_000; // an event that cannot be delivered is dropped after so long
const OWNERLESS_MS = 1_800_000; // one whose page never had a token goes to the next page's user for so long
const FRESH_MS = 2000; // the service's time of arrival is close enough for so young an event
const ARRIVAL_MS = 60_000; // a view so soon after a click on its item is that click's
const RENEW_BEFORE_MS = 60_000;
const LONGEST_PAUSE_MS = 30_000;
const MOST_WAITING_LISTS = 100;
const LIST_ITEMS = 100;
const IN_VIEW = { share: 0.5, forMs: 250 }; // an item that flies past has not been seen
const ITEM = "[data-splitrec-item]";
const TEMPORARY = [null, 408, 429, 502, 503, 504];

/** @implements {declared.SplitrecError} */
export class SplitrecError extends Error {
  constructor(status, detail, retryAfterMs = 0) {
    super(`${status ?? "no answer"}: ${typeof detail === "string" ? detail : JSON.stringify(detail)}`);
    this.name = "SplitrecError";
    this.status = status;
    this.detail = detail;
    this.retryAfterMs = retryAfterMs;
    this.events = [];
  }
}

/** @implements {declared.Splitrec} */
export class Splitrec {
  #options;
  #service;
  #outbox;
  #shown = []; // impressions, which wait apart, so that they never hold up or crowd out an event
  #timer;
  #failures = 0; // in a row, of sending events
  #sending = Promise.resolve();
  #isLeaving = false;
  #listening = new AbortController();

  /** @param {declared.Options} options */
  constructor(options) {
    const isPage = typeof document !== "undefined";
    const defaults = { flushAfterMs: 500, retries: 4, timeoutMs: 10_000, storage: true, onError: (error) => console.warn(error) };
    this.#options = { ...defaults, ...options, url: options.url.replace(/\/+$/, "") };
    this.#service = new Service(this.#options);
    this.#outbox = new Outbox(`splitrec ${this.#options.url} `, isPage && this.#options.storage);
    if (!isPage) return;
    const { signal } = this.#listening;
    document.addEventListener("visibilitychange", () => this.#setLeaving(document.hidden), { signal });
    addEventListener("pagehide", () => this.#setLeaving(true), { signal });
    addEventListener("pageshow", () => this.#setLeaving(false), { signal });
    addEventListener("online", () => this.#flushOrReport(), { signal });
    this.#service.keepRenewed(signal); // a page that is closing cannot wait for a token
    this.#setLeaving(false);
  }

  track(event) {
    const user = event.user ?? this.#service.user;
    const isPlainView = (event.type ?? "view") === "view" && !event.recommendation && !event.id && !event.timestamp;
    if (isPlainView && this.#outbox.takeClick(user, event.item)) return;
    if (this.#outbox.size >= MOST_WAITING) {
      this.#options.onError(Object.assign(new SplitrecError(null, "too many events are waiting"), { events: [event] }));
      return;
    }
    // The id is fixed before the first try, so that no retry stores the event twice.
    this.#outbox.add(JSON.parse(JSON.stringify({ ...this.#withContext(event), user, id: event.id ?? randomId() })));
    if (this.#isLeaving) queueMicrotask(() => this.#sendAtOnce());
    this.#flushIn(this.#options.flushAfterMs);
  }

  click(list, item, event = {}) {
    const whole = { user: list.user ?? undefined, type: "view", ...event, item, recommendation: list.id };
    this.track(whole);
    if (typeof document === "undefined") return;
    if (whole.type === "view") this.#outbox.noteClick(whole.user ?? this.#service.user, item);
    this.#sendAtOnce(); // its answer may then come before the page has gone
  }

  shown(impression) {
    this.#queueShown(JSON.parse(JSON.stringify(impression)));
  }

  watch(element, list, { impressions = true } = {}) {
    const stop = new AbortController();
    const report = impressions ? this.#reporter(element, list) : () => {};
    if (impressions && typeof IntersectionObserver !== "undefined") onComingIntoView(element, report, stop.signal);
    const onClick = (event) => {
      const path = event.composedPath();
      const clicked = path.slice(0, path.indexOf(element) + 1).find((node) => node.matches?.(ITEM));
      if (!clicked || event.button > 1) return;
      report(clicked);
      this.click(list, clicked.dataset.splitrecItem);
    };
    // On its way down, no handler of the page's has stopped the click yet.
    for (const name of ["click", "auxclick"]) element.addEventListener(name, onClick, { signal: stop.signal, capture: true });
    return () => stop.abort();
  }

  flush() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const shown = this.#sendShown();
    return this.#flushEvents().then(() => shown);
  }

  recommend(request = {}) {
    return this.#list("/recommend", request);
  }

  rows(request = {}) {
    return this.#list("/rows", request);
  }

  page(request) {
    return this.#list("/page", request);
  }

  async facets(request) {
    await this.#catchUp();
    const { user = await this.#service.currentUser(), ...parameters } = this.#withContext(request);
    return this.request("GET", `/facets/${encodeURIComponent(user)}?${queryOf(parameters)}`);
  }

  async merge(from, into) {
    await this.flush();
    return this.request("POST", "/users/merge", { from, into: into ?? (await this.#service.currentUser()) });
  }

  putUser(user, attributes) {
    return this.request("PUT", `/users/${encodeURIComponent(user)}`, { attributes });
  }

  storedAbout(user) {
    return this.request("GET", `/users/${encodeURIComponent(user)}`);
  }

  results(scenario, days = 30) {
    return this.request("GET", `/scenarios/${encodeURIComponent(scenario)}/results?days=${days}`);
  }

  finish(scenario, keep) {
    return this.request("POST", `/scenarios/${encodeURIComponent(scenario)}/finish`, { keep });
  }

  stats(days = 30) {
    return this.request("GET", `/stats?days=${days}`);
  }

  async *items() {
    for (let after = ""; after !== null; ) {
      const page = await this.request("GET", `/items?${queryOf({ after, limit: 1000 })}`);
      yield* page.items;
      after = page.next;
    }
  }

  request(method, path, body) {
    return this.#service.request(method, path, body);
  }

  async close() {
    this.#listening.abort();
    await this.flush();
  }

  /** Waiting events go first, so that a list reflects them. A failure to send them does not hold it up for long. */
  async #catchUp() {
    let timer;
    const patience = new Promise((resume) => (timer = setTimeout(resume, 1000)));
    await Promise.race([this.#flushOrReport(), patience]);
    clearTimeout(timer);
  }

  async #list(path, request) {
    await this.#catchUp();
    const user = request.user ?? (request.events ? undefined : await this.#service.currentUser());
    return this.request("POST", path, { ...this.#withContext(request), user });
  }

  #withContext(body) {
    return this.#options.context ? { ...body, context: { ...this.#options.context, ...body.context } } : body;
  }

  #queueShown(impression) {
    const whole = { ...this.#withContext(impression), id: impression.id ?? randomId() };
    if (this.#shown.push(whole) >= MOST_WAITING_LISTS) this.#sendShown();
    else if (this.#isLeaving) queueMicrotask(() => this.#sendAtOnce());
    else this.#flushIn(this.#options.flushAfterMs);
    return whole;
  }

  /** Gives a function that reports a child once. Those that wait together make one impression. */
  #reporter(element, list) {
    const reported = new Set();
    let waiting;
    return (child) => {
      const item = child.dataset.splitrecItem;
      if (!item || reported.has(item)) return;
      reported.add(item);
      const inPage = Array.from(element.querySelectorAll(ITEM), (other) => other.dataset.splitrecItem);
      const position = [...new Set(inPage)].indexOf(item) + 1;
      if (this.#shown.includes(waiting) && waiting.items.length < LIST_ITEMS) {
        waiting.items.push(item);
        waiting.positions.push(position);
      } else {
        waiting = this.#queueShown({ user: list.user ?? undefined, recommendation: list.id, items: [item], positions: [position] });
      }
    };
  }

  /** Impressions that cannot be delivered are dropped. */
  async #sendShown() {
    for (let rest = this.#shown.splice(0); rest.length; ) {
      const lists = rest.splice(0, batchSize(rest));
      try {
        await this.#service.currentUser();
        await this.request("POST", "/impressions", lists.map((list) => this.#withUser(list)));
      } catch (error) {
        this.#options.onError(error);
      }
    }
  }

  #flushEvents() {
    const sent = this.#sending.then(() => this.#sendWaiting());
    this.#sending = sent.catch(() => {});
    return sent;
  }

  #flushIn(delayMs) {
    this.#timer ??= setTimeout(() => this.#flushOrReport(), delayMs);
  }

  /** Events that could not be delivered are tried again later, unless that alone would keep Node running. */
  async #flushOrReport() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#sendShown();
    try {
      await this.#flushEvents();
      this.#failures = 0;
    } catch (error) {
      this.#options.onError(error);
      if (this.#timer === undefined && !this.#listening.signal.aborted) {
        this.#flushIn(Math.min(1000 * 2 ** this.#failures++, LONGEST_PAUSE_MS));
        this.#timer.unref?.();
      }
    }
  }

  async #sendWaiting() {
    await Promise.all(this.#outbox.entries.map((entry) => entry.onItsWay));
    while (this.#outbox.size) {
      await this.#service.currentUser();
      if (!this.#deliverable().length) return;
      await this.#service.readClock();
      await this.#send(this.#nextBatch(this.#deliverable()));
    }
  }

  /** The service refuses a batch for one bad event, so a refused batch is halved until that one is found. */
  async #send(entries) {
    const events = entries.map((entry) => this.#asSent(entry));
    try {
      if (events.length) await this.request("POST", "/events", events);
    } catch (error) {
      if (error.status === 403 && entries.some((entry) => this.#awaitsItsUser(entry))) return; // the token has changed
      if (![403, 413, 422].includes(error.status)) throw error;
      if (entries.length > 1) {
        await this.#send(entries.slice(0, entries.length >> 1));
        return this.#send(entries.slice(entries.length >> 1));
      }
      this.#options.onError(Object.assign(error, { events }));
    }
    this.#outbox.remove(entries);
  }

  /** A page that comes back, as by Back, also takes up what other pages have left. */
  #setLeaving(isLeaving) {
    this.#isLeaving = isLeaving;
    if (isLeaving) return this.#sendAtOnce();
    this.#outbox.load();
    if (this.#outbox.size) this.#flushIn(this.#options.flushAfterMs);
  }

  /** It waits for nothing, and its requests outlive the page. Events stay in the outbox until they are answered. */
  #sendAtOnce() {
    if (!this.#service.isReady) return;
    const canBeTimed = (entry) => this.#service.knowsClock || entry.event.timestamp || Date.now() - entry.at < FRESH_MS;
    const entries = this.#nextBatch(this.#deliverable().filter((entry) => !entry.onItsWay && canBeTimed(entry)));
    if (entries.length) {
      const sent = this.#service.fetch("POST", "/events", entries.map((entry) => this.#asSent(entry)), true);
      const forget = () => entries.forEach((entry) => delete entry.onItsWay);
      const ended = sent.then(() => this.#outbox.remove(entries), forget);
      for (const entry of entries) entry.onItsWay = ended;
    }
    if (this.#isLeaving && this.#shown.length) {
      const lists = this.#shown.splice(0, batchSize(this.#shown)).map((list) => this.#withUser(list));
      this.#service.fetch("POST", "/impressions", lists, true).catch(this.#options.onError);
    }
  }

  #deliverable() {
    this.#outbox.prune();
    return this.#outbox.entries.filter((entry) => !this.#awaitsItsUser(entry));
  }

  /** In a page, another user's event waits for that user's next token. */
  #awaitsItsUser(entry) {
    return typeof document !== "undefined" && !this.#service.maySendFor(entry.event.user);
  }

  #nextBatch(entries) {
    return entries.slice(0, batchSize(entries.slice(0, BATCH_EVENTS).map((entry) => entry.event)));
  }

  /** Its time is fixed at the first try, so that a retry is the very same event. */
  #asSent(entry) {
    const { event, at } = entry;
    if (!event.timestamp && this.#service.knowsClock) event.timestamp = at + this.#service.clockBehindMs;
    event.user ??= this.#service.user;
    this.#outbox.save(entry);
    return this.#withUser(event);
  }

  #withUser(body) {
    return { ...body, user: this.#service.accountOf(body.user) };
  }
}

/** Requests to the service, with its key or a token that is renewed in time, and how its clock differs from ours. */
class Service {
  clockBehindMs = 0;
  knowsClock = false;
  #options;
  #token;
  /** @type {{sub?: string, merge_from?: string, exp?: number}} */
  #claims = {};
  #renewAtMs = 0;
  #renewing; // callers that wait together share one call of `token`

  constructor(options) {
    this.#options = options;
    if (typeof options.token === "string") this.#take(options.token);
  }

  get user() {
    return this.#options.user ?? this.#claims.sub;
  }

  /** Whether a request can go out without waiting for a token. */
  get isReady() {
    return !this.#options.token || (Boolean(this.#token) && !(1000 * this.#claims.exp <= Date.now() + this.clockBehindMs));
  }

  async currentUser() {
    await this.#renewIfDue();
    return this.user;
  }

  /** After a login, a token whose `merge_from` names the visitor sends their events as the account's. */
  accountOf(user) {
    return user === undefined ? this.user : String(user) === this.#claims.merge_from ? this.#claims.sub : user;
  }

  maySendFor(user) {
    return !this.#claims.sub || Boolean(this.#options.key) || String(this.accountOf(user)) === this.#claims.sub;
  }

  keepRenewed(signal) {
    if (signal.aborted || typeof this.#options.token !== "function") return;
    const again = () => setTimeout(() => this.keepRenewed(signal), clamp(this.#renewAtMs - Date.now(), 1000, LONGEST_PAUSE_MS));
    this.#renewIfDue().then(again, (error) => {
      this.#options.onError(error);
      setTimeout(() => this.keepRenewed(signal), LONGEST_PAUSE_MS);
    });
  }

  /** Every reply tells the service's time, so this asks only if there has been none. */
  async readClock() {
    if (this.knowsClock) return;
    try {
      await this.request("GET", "/health/live");
    } catch (error) {
      if (!this.knowsClock) throw error;
    }
  }

  async request(method, path, body) {
    for (let retried = 0, isRenewed = false; ; retried++) {
      try {
        await this.#renewIfDue();
        return await this.fetch(method, path, body);
      } catch (error) {
        if (error.status === 401 && typeof this.#options.token === "function" && !isRenewed) {
          [this.#renewAtMs, isRenewed] = [0, true];
        } else if (TEMPORARY.includes(error.status) && retried < this.#options.retries) {
          const pauseMs = Math.min(Math.max(100 * 2 ** retried, error.retryAfterMs), LONGEST_PAUSE_MS);
          await new Promise((resume) => setTimeout(resume, pauseMs * (1 + Math.random() / 2)));
        } else throw error;
      }
    }
  }

  async fetch(method, path, json, keepalive = false) {
    const credential = this.#options.key ?? this.#token;
    const headers = { "Content-Type": "application/json", ...(credential && { Authorization: `Bearer ${credential}` }) };
    const patience = new AbortController();
    const timer = setTimeout(() => patience.abort(), this.#options.timeoutMs);
    const startedMs = Date.now();
    let reply, text;
    try {
      reply = await fetch(this.#options.url + path, { method, headers, body: JSON.stringify(json), signal: patience.signal, keepalive });
      text = await reply.text();
    } catch (error) {
      throw new SplitrecError(null, error.message);
    } finally {
      clearTimeout(timer);
    }
    const answer = parsed(text);
    this.#setClock(Date.parse(reply.headers.get("Date")), startedMs);
    if (reply.ok && answer) return answer;
    throw new SplitrecError(reply.status, answer?.detail ?? text, 1000 * Number(reply.headers.get("Retry-After")) || 0);
  }

  /** The header is in whole seconds, and up to one more behind. Our clock is moved no further than it must be. */
  #setClock(dateMs, startedMs) {
    if (dateMs) this.clockBehindMs = clamp(this.clockBehindMs, dateMs - Date.now(), dateMs + 2000 - startedMs);
    this.knowsClock = true;
  }

  async #renewIfDue() {
    if (typeof this.#options.token !== "function" || Date.now() < this.#renewAtMs) return;
    const renew = async () => this.#take(await this.#options.token());
    try {
      await (this.#renewing ??= renew().finally(() => (this.#renewing = undefined)));
    } catch (error) {
      if (!this.isReady) throw error;
    }
  }

  #take(token) {
    this.#token = token;
    this.#claims = claimsOf(token);
    const leftMs = 1000 * (this.#claims.exp ?? Infinity) - Date.now() - this.clockBehindMs;
    this.#renewAtMs = Date.now() + Math.max(leftMs - RENEW_BEFORE_MS, leftMs / 2, 1000);
  }
}

/** The events that the service has not yet answered for. In a page they are in `localStorage` too, each under a key. */
class Outbox {
  #prefix;
  #isStored;
  #entries = new Map(); // by key. Each has an `event`, and when it happened by our clock, `at`
  #clicks = {}; // when each item was clicked, and by whom

  constructor(prefix, isStored) {
    this.#prefix = prefix;
    this.#isStored = isStored;
  }

  get size() {
    return this.#entries.size;
  }

  get entries() {
    return [...this.#entries.values()];
  }

  add(event) {
    const entry = { key: this.#prefix + randomId(), event, at: Date.now(), isStored: this.size < MOST_STORED };
    this.#entries.set(entry.key, entry);
    this.save(entry);
  }

  save(entry) {
    const { key, event, at } = entry;
    entry.isStored &&= this.#stored((storage) => storage.setItem(key, JSON.stringify({ event, at })) ?? true);
  }

  /** Forgets those that another page has delivered. */
  prune() {
    this.remove(this.entries.filter(({ key, isStored }) => isStored && this.#stored((storage) => !storage.getItem(key))));
  }

  remove(entries) {
    for (const { key } of entries) {
      this.#entries.delete(key);
      this.#stored((storage) => storage.removeItem(key));
    }
  }

  /** Takes up those of earlier pages, the oldest first. Two pages may send one, which the service stores once. */
  load() {
    const keys = this.#stored((storage) => Object.keys(storage)) ?? [];
    const found = keys
      .filter((key) => key.startsWith(this.#prefix) && key !== this.#clicksKey && !this.#entries.has(key))
      .map((key) => ({ ...parsed(localStorage.getItem(key)), key, isStored: true }));
    const isKept = ({ event, at }) => event && Date.now() - at < (event.user === undefined ? OWNERLESS_MS : KEPT_MS);
    this.remove(found.filter((entry) => !isKept(entry)));
    const all = [...found.filter(isKept), ...this.entries].sort((first, second) => first.at - second.at);
    this.#entries = new Map(all.map((entry) => [entry.key, entry]));
  }

  noteClick(user, item) {
    this.#setClicks({ ...this.#recentClicks(), [`item ${item}`]: { user, at: Date.now() } });
  }

  /** Whether the user has just clicked the item, which then no longer counts as just clicked. */
  takeClick(user, item) {
    const { [`item ${item}`]: click, ...others } = this.#recentClicks();
    if (!click || (user !== undefined && click.user !== undefined && String(user) !== String(click.user))) return false;
    this.#setClicks(others);
    return true;
  }

  get #clicksKey() {
    return `${this.#prefix}clicks`;
  }

  #recentClicks() {
    const clicks = this.#stored((storage) => parsed(storage.getItem(this.#clicksKey)) ?? {}) ?? this.#clicks;
    return Object.fromEntries(Object.entries(clicks).filter(([, click]) => Date.now() - click.at < ARRIVAL_MS));
  }

  #setClicks(clicks) {
    this.#clicks = clicks;
    const key = this.#clicksKey;
    this.#stored((storage) => (Object.keys(clicks).length ? storage.setItem(key, JSON.stringify(clicks)) : storage.removeItem(key)));
  }

  /** A browser may refuse its storage, or have no room in it. Events then wait in memory alone. */
  #stored(use) {
    try {
      return this.#isStored ? use(localStorage) : undefined;
    } catch {
      return undefined;
    }
  }
}

/** Calls back for each marked child, also one that is added later, that stays in view for a moment. */
function onComingIntoView(element, callback, signal) {
  const timers = new Map();
  const onChange = (entries) => {
    for (const { target, intersectionRatio, intersectionRect } of entries) {
      const isInView = intersectionRatio >= IN_VIEW.share || intersectionRect.height >= innerHeight * IN_VIEW.share;
      if (isInView && !timers.has(target)) timers.set(target, setTimeout(() => signal.aborted || callback(target), IN_VIEW.forMs));
      if (isInView) continue;
      clearTimeout(timers.get(target));
      timers.delete(target);
    }
  };
  const inView = new IntersectionObserver(onChange, { threshold: [0, IN_VIEW.share / 2, IN_VIEW.share] });
  const observe = () => element.querySelectorAll(ITEM).forEach((child) => inView.observe(child));
  const added = new MutationObserver(observe);
  observe();
  added.observe(element, { childList: true, subtree: true });
  signal.addEventListener("abort", () => [inView, added].forEach((observer) => observer.disconnect()));
}

/** How many of these go into one request. No character takes over three bytes. */
function batchSize(bodies) {
  let [count, bytes] = [0, 0];
  for (const body of bodies.slice(0, BATCH_EVENTS)) {
    const text = JSON.stringify(body);
    bytes += text.length + 2 * text.replace(/[\0-\x7f]/g, "").length + 100; // with room for a time and a user
    if (count && bytes > BATCH_BYTES) break;
    count++;
  }
  return count;
}

/** A list is repeated, and an object is JSON text. */
function queryOf(parameters) {
  const text = (value) => encodeURIComponent(typeof value === "object" ? JSON.stringify(value) : value);
  const entries = Object.entries(JSON.parse(JSON.stringify(parameters))).filter(([, value]) => value !== null);
  return entries.flatMap(([name, value]) => [value].flat().map((entry) => `${name}=${text(entry)}`)).join("&");
}

function clamp(value, lowest, highest) {
  return Math.min(Math.max(value, lowest), highest);
}

/** It need only differ from the user's other ids. Not every platform has `crypto`. */
function randomId() {
  return (Date.now().toString(16).slice(-6) + Math.random().toString(16).slice(2)).padEnd(16, "0").slice(0, 16);
}

/** Ids come as text, as a large integer would lose its last digits. */
function claimsOf(token) {
  try {
    const bytes = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    const json = decodeURIComponent(Array.from(bytes, (byte) => `%${byte.charCodeAt(0).toString(16).padStart(2, "0")}`).join(""));
    return JSON.parse(json.replace(/([{,]\s*"(?:sub|merge_from)"\s*:\s*)(-?\d+)/g, '$1"$2"'));
  } catch {
    return {}; // the service says what is wrong with a token
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined; // a proxy's page, say
  }
}
