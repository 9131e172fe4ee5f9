// The client of splitrec, for Node and browsers. splitrec.d.ts describes it.

const BATCH_EVENTS = 100; // the most that a user's token may send at once
const BATCH_BYTES = 60_000; // a beacon may have 64 KiB
const MOST_WAITING = 10_000;
const LONGEST_PAUSE_MS = 30_000;
const MOST_WAITING_LISTS = 100;
const LIST_ITEMS = 100;
const IN_VIEW = { share: 0.5, forMs: 250 }; // an item that flies past has not been seen
const ITEM = "[data-splitrec-item]";
const TEMPORARY = [null, 408, 429, 502, 503, 504];

export class SplitrecError extends Error {
  constructor(status, detail, retryAfterMs = 0) {
    super(`${status ?? "no answer"}: ${typeof detail === "string" ? detail : JSON.stringify(detail)}`);
    Object.assign(this, { name: "SplitrecError", status, detail, retryAfterMs, events: [] });
  }
}

export class Splitrec {
  #options;
  #token;
  #fetchingToken; // callers that wait together share one call of `token`
  #waiting = []; // events stay here until the service has answered for them
  #shown = []; // impressions, which wait apart, so that they never hold up or crowd out an event
  #timer;
  #sending = Promise.resolve();
  #listening = new AbortController();

  constructor(options) {
    const defaults = { flushAfterMs: 500, retries: 4, timeoutMs: 10_000, onError: (error) => console.warn(error) };
    this.#options = { ...defaults, ...options, url: options.url.replace(/\/+$/, "") };
    if (typeof options.token === "string") this.#token = options.token;
    if (typeof document !== "undefined") {
      const { signal } = this.#listening;
      document.addEventListener("visibilitychange", () => document.hidden && this.#leave(), { signal });
      addEventListener("pagehide", () => this.#leave(), { signal });
      this.#credential().catch(this.#options.onError); // a page that is closing cannot wait for a token
    }
  }

  track(event) {
    // The id is fixed before the first try, so that no retry stores the event twice.
    const whole = JSON.parse(JSON.stringify({ ...this.#withContext(event), id: event.id ?? randomId() }));
    if (this.#waiting.length >= MOST_WAITING) {
      this.#options.onError(Object.assign(new SplitrecError(null, "too many events are waiting"), { events: [whole] }));
      return;
    }
    this.#waiting.push(whole);
    this.#flushIn(this.#options.flushAfterMs);
  }

  click(list, item, event = {}) {
    this.track({ user: list.user ?? undefined, type: "view", ...event, item, recommendation: list.id });
  }

  shown(impression) {
    this.#queueShown(JSON.parse(JSON.stringify(impression)));
  }

  watch(element, list, { impressions = true } = {}) {
    const stop = new AbortController();
    const report = impressions ? this.#reporter(element, list) : () => {};
    if (impressions && typeof IntersectionObserver !== "undefined") onComingIntoView(element, report, stop.signal);
    const onClick = (event) => {
      const clicked = event.target.closest(ITEM);
      if (!clicked || !element.contains(clicked) || event.button > 1) return;
      report(clicked);
      this.click(list, clicked.dataset.splitrecItem);
    };
    for (const name of ["click", "auxclick"]) element.addEventListener(name, onClick, { signal: stop.signal });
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
    const { user = await this.#user(), ...parameters } = this.#withContext(request);
    return this.request("GET", `/facets/${encodeURIComponent(user)}?${queryOf(parameters)}`);
  }

  async merge(from, into) {
    await this.flush();
    return this.request("POST", "/users/merge", { from, into: into ?? (await this.#user()) });
  }

  putUser(user, attributes) {
    return this.request("PUT", `/users/${encodeURIComponent(user)}`, { attributes });
  }

  storedAbout(user) {
    return this.request("GET", `/users/${encodeURIComponent(user)}`);
  }

  async *items() {
    for (let after = ""; after !== null; ) {
      const page = await this.request("GET", `/items?${new URLSearchParams({ after, limit: 1000 })}`);
      yield* page.items;
      after = page.next;
    }
  }

  async request(method, path, body) {
    const text = JSON.stringify(body);
    for (let retried = 0, isRenewed = false; ; retried++) {
      try {
        return await this.#fetch(method, path, text);
      } catch (error) {
        if (error.status === 401 && typeof this.#options.token === "function" && !isRenewed) {
          [this.#token, isRenewed] = [undefined, true];
        } else if (TEMPORARY.includes(error.status) && retried < this.#options.retries) {
          const pauseMs = Math.min(Math.max(100 * 2 ** retried, error.retryAfterMs), LONGEST_PAUSE_MS);
          await new Promise((resume) => setTimeout(resume, pauseMs * (1 + Math.random() / 2)));
        } else throw error;
      }
    }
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
    const user = request.user ?? (request.events ? undefined : await this.#user());
    return this.request("POST", path, { ...this.#withContext(request), user });
  }

  #withContext(body) {
    return this.#options.context ? { ...body, context: { ...this.#options.context, ...body.context } } : body;
  }

  #queueShown(impression) {
    const whole = { ...this.#withContext(impression), id: impression.id ?? randomId() };
    if (this.#shown.push(whole) >= MOST_WAITING_LISTS) this.#sendShown();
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
      if (this.#shown.includes(waiting) && !beaconed.has(waiting) && waiting.items.length < LIST_ITEMS) {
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
      const lists = rest.splice(0, firstBatch(rest).length);
      try {
        await this.request("POST", "/impressions", withUser(lists, await this.#user()));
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
    } catch (error) {
      this.#options.onError(error);
      if (this.#timer === undefined && !this.#listening.signal.aborted) {
        this.#flushIn(LONGEST_PAUSE_MS);
        this.#timer.unref?.();
      }
    }
  }

  async #sendWaiting() {
    while (this.#waiting.length) await this.#send(firstBatch(this.#waiting));
  }

  /** The service refuses a batch for one bad event, so a refused batch is halved until that one is found. */
  async #send(events) {
    try {
      const user = await this.#user();
      await this.request("POST", "/events", withUser(events, user));
    } catch (error) {
      if (![403, 413, 422].includes(error.status)) throw error;
      if (events.length > 1) {
        await this.#send(events.slice(0, events.length >> 1));
        return this.#send(events.slice(events.length >> 1));
      }
      this.#options.onError(Object.assign(error, { events }));
    }
    const done = new Set(events);
    this.#waiting = this.#waiting.filter((event) => !done.has(event));
  }

  /** A beacon outlives the page, but has no answer. So its events stay waiting, in case the page is shown again. */
  #leave() {
    if (this.#options.key) return void this.#flushOrReport(); // a key cannot go in a URL
    this.#beacon("/events", this.#waiting); // first, as all of a page's beacons share one allowance
    this.#beacon("/impressions", this.#shown);
  }

  #beacon(path, waiting) {
    const { url, user } = this.#options;
    const target = `${url}${path}${this.#token ? `?token=${encodeURIComponent(this.#token)}` : ""}`;
    for (let rest = waiting.filter((event) => !beaconed.has(event)); rest.length; ) {
      const events = firstBatch(rest);
      if (!navigator.sendBeacon(target, JSON.stringify(withUser(events, user ?? subjectOf(this.#token))))) return;
      for (const event of events) beaconed.add(event);
      rest = rest.slice(events.length);
    }
  }

  async #credential() {
    const { key, token } = this.#options;
    if (typeof token === "function" && !this.#token) {
      const fetchToken = async () => (this.#token = await token());
      await (this.#fetchingToken ??= fetchToken().finally(() => (this.#fetchingToken = undefined)));
    }
    return key ?? this.#token;
  }

  async #user() {
    await this.#credential();
    return this.#options.user ?? subjectOf(this.#token);
  }

  async #fetch(method, path, body) {
    const credential = await this.#credential();
    const headers = { "Content-Type": "application/json", ...(credential && { Authorization: `Bearer ${credential}` }) };
    const signal = AbortSignal.timeout(this.#options.timeoutMs);
    let reply, text;
    try {
      reply = await fetch(this.#options.url + path, { method, headers, body, signal });
      text = await reply.text();
    } catch (error) {
      throw new SplitrecError(null, error.message);
    }
    const json = parsed(text);
    if (reply.ok && json) return json;
    throw new SplitrecError(reply.status, json?.detail ?? text, 1000 * Number(reply.headers.get("Retry-After")) || 0);
  }
}

const beaconed = new WeakSet();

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

function firstBatch(events) {
  let [count, bytes] = [0, 0];
  for (const event of events.slice(0, BATCH_EVENTS)) {
    bytes += new TextEncoder().encode(JSON.stringify(event)).length + 300; // with room for the user
    if (count && bytes > BATCH_BYTES) break;
    count++;
  }
  return events.slice(0, count);
}

/** A list is repeated, and an object is JSON text. */
function queryOf(parameters) {
  const text = (value) => (typeof value === "object" ? JSON.stringify(value) : value);
  const entries = Object.entries(JSON.parse(JSON.stringify(parameters))).filter(([, value]) => value !== null);
  return new URLSearchParams(entries.flatMap(([name, value]) => [value].flat().map((entry) => [name, text(entry)])));
}

function withUser(events, user) {
  return events.map((event) => ({ ...event, user: event.user ?? user }));
}

/** `crypto.randomUUID` is missing on pages that are not served over HTTPS. */
function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function subjectOf(token) {
  try {
    const bytes = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)))).sub;
  } catch {
    return undefined; // the service says what is wrong with a token
  }
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined; // a proxy's page, say
  }
}
