// Asking the service. The key lives in this tab alone, and never in the URL.

export class Refusal extends Error {
  /** `problems` are those of a 422, each with its `loc`, `msg` and `type`. */
  constructor(status, message, problems = []) {
    super(message);
    this.status = status;
    this.problems = problems;
  }
}

export const storedKey = () => sessionStorage.getItem("key");
export const setKey = (key) => sessionStorage.setItem("key", key.trim());

/** The service's address, as this page reaches it. */
export const serviceUrl = () => new URL(".", location.href).href.slice(0, -1);

function unanswered() {
  throw new Refusal(0, "The service does not answer. Is it running?");
}

export function send(method, path, text, { headers = {}, key = storedKey() } = {}) {
  // Behind a proxy that replaces Host, only the second header shows that this page is the service's own.
  const all = { "Content-Type": "application/json", "X-Requested-With": "splitrec", ...headers };
  if (key) all.Authorization = `Bearer ${key}`;
  return fetch(path, { method, headers: all, body: text, cache: "no-store", signal: AbortSignal.timeout(30000) }).catch(unanswered);
}

/** A GET, or with a body a POST. It throws a `Refusal` that a person can read. */
export async function ask(path, body, { method = body ? "POST" : "GET", headers } = {}) {
  const reply = await send(method, path, JSON.stringify(body), { headers });
  if (reply.ok) return reply.json().catch(unanswered);
  const { detail } = await reply.json().catch(() => ({ detail: reply.statusText }));
  if (reply.status === 401 || (reply.status === 403 && storedKey())) dispatchEvent(new Event("keyrefused"));
  if (Array.isArray(detail)) throw new Refusal(reply.status, `${detail[0].loc.slice(1).join(" › ")}: ${detail[0].msg}`, detail);
  throw new Refusal(reply.status, reply.status === 404 ? `${detail[0].toUpperCase()}${detail.slice(1)}.` : `The service answered ${reply.status}: ${detail}`);
}
