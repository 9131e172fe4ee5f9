// Asking the service. The key lives in this tab alone, and never in the URL.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem("key") !== null;
export const setKey = (key) => sessionStorage.setItem("key", key.trim());

export function send(method, path, text, headers = {}) {
  // Behind a proxy that replaces Host, only the second header shows that this page is the service's own.
  const all = { "Content-Type": "application/json", "X-Requested-With": "splitrec", ...headers };
  if (hasKey()) all.Authorization = `Bearer ${sessionStorage.getItem("key")}`;
  return fetch(path, { method, headers: all, body: text, cache: "no-store", signal: AbortSignal.timeout(30000) });
}

/** A GET, or with a body a POST. It throws a `Refusal` that a person can read. */
export async function ask(path, body, { method = body ? "POST" : "GET", headers } = {}) {
  const unanswered = () => {
    throw new Refusal(0, "The service does not answer. Is it running?");
  };
  const reply = await send(method, path, JSON.stringify(body), headers).catch(unanswered);
  if (reply.ok) return reply.json().catch(unanswered);
  const { detail } = await reply.json().catch(() => ({ detail: reply.statusText }));
  if (reply.status === 401 || (reply.status === 403 && hasKey())) dispatchEvent(new Event("keyrefused"));
  if (Array.isArray(detail)) throw new Refusal(reply.status, [placeOf(detail[0].loc), detail[0].msg].filter(Boolean).join(": "));
  throw new Refusal(reply.status, `The service answered ${reply.status}: ${detail}`);
}

/** Where in a request a fault is, with lists counted from 1. */
function placeOf(steps) {
  const telling = steps.filter((step) => !["body", "query", "path", "scenario", "settings", "$and"].includes(step));
  return telling.map((step) => (Number.isInteger(step) ? step + 1 : step)).filter(Boolean).join(" › ");
}
