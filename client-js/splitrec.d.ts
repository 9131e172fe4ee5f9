export type Id = string | number;
export type Attribute = string | number | boolean | string[];
/** Such as `{price: {$lte: 50}, stock: "DE"}`. */
export type Filter = Record<string, unknown>;

/** Short texts, such as `{country: "DE", device: "phone"}`. */
export type Context = Record<string, string | number | null>;

export interface Options {
  url: string;
  /** On a server. Never put a key in a page. */
  key?: string;
  /** In a page: the user's token, or a function that fetches one, which is called again before that expires. */
  token?: string | (() => string | Promise<string>);
  /** Whom events and lists are for, unless they say. By default it is the token's user. */
  user?: Id;
  /** It goes with every event, impression and request for a list. Their own keys win. */
  context?: Context;
  /** In a page, undelivered events are kept in `localStorage`. False stores nothing in the browser. */
  storage?: boolean;
  /** How long an event waits for others to share its request. 500 by default. */
  flushAfterMs?: number;
  /** How often a request is repeated after a temporary failure. 4 by default. */
  retries?: number;
  /** 10,000 by default. */
  timeoutMs?: number;
  /** It is told of failures in the background, and of each refused event. By default it logs a warning. */
  onError?: (error: SplitrecError) => void;
}

export interface UserEvent {
  item: Id;
  user?: Id;
  type?: string;
  value?: number;
  /** By default, when it was tracked, corrected to the service's clock. */
  timestamp?: Date | string | number;
  id?: Id;
  /** The `id` of the list that led to it. */
  recommendation?: string;
  context?: Context;
}

export interface Impression {
  /** In the order in which they stood. */
  items: Id[];
  /** For a part of a list: each item's, from 1. */
  positions?: number[];
  user?: Id;
  timestamp?: Date | string | number;
  id?: Id;
  /** The reply's `id`, if the list is one of splitrec's. */
  recommendation?: string;
  context?: Context;
}

export interface RowsRequest {
  user?: Id;
  /** An anonymous visitor's history, in place of `user`. It needs a key. */
  events?: Omit<UserEvent, "user">[];
  scenario?: string;
  /** For an admin: this variant of the scenario, which no result counts. */
  variant?: string;
  k?: number;
  at?: Date | string | number;
  strategy?: "personal" | "trending" | "bestsellers" | "newest" | "recent" | "similar" | "together";
  item?: Id | Id[];
  goal?: string;
  include_seen?: boolean;
  hide_type?: string[];
  only_type?: string[];
  exclude?: Id[];
  category?: string[];
  filter?: Filter;
  boosts?: { filter: Filter; factor: number }[];
  caps?: Record<string, number>;
  candidates?: (Id | { item: Id; score?: number })[];
  candidate_weight?: number;
  variety?: number;
  explore?: number;
  rotate?: number;
  weigh_by?: string;
  weigh_power?: number;
  /** Only items that match this text, the best matches first. */
  query?: string | null;
  context?: Context;
  fields?: string[];
}

export interface ListRequest extends RowsRequest {
  offset?: number;
  thread?: string;
  diversity?: number;
  pins?: { item: Id; position: number }[];
  keep_candidates?: boolean;
}

export interface PageRequest extends Pick<RowsRequest, "user" | "events" | "item" | "context" | "query"> {
  /** No product is in two. The earlier ones choose first. */
  lists: Omit<ListRequest, "user" | "events">[];
}

export interface FacetsRequest extends Omit<RowsRequest, "events" | "candidates" | "candidate_weight"> {
  /** Such as `brand`, and `category` by default. `k` is how many of its values. */
  field?: string;
  per_value?: number;
}

export interface Recommendation {
  item: string;
  title: string | null;
  score: number;
  thread: string | null;
  because: string | null;
  reason: string;
  /** Those of the request's `fields` that the item has. */
  attributes: Record<string, Attribute> | null;
}

export interface Reply {
  id: string;
  user: string | null;
  scenario: string | null;
  variant: string | null;
  model: string;
  source: string;
  at: string;
  warnings: string[];
}

export interface List extends Reply {
  /** With a `query`: how many items match it. */
  total: number | null;
  items: Recommendation[];
}

export interface Row {
  thread: string | null;
  name: string | null;
  strength: number;
  because: string | null;
  because_title: string | null;
  items: Recommendation[];
}

export interface Rows extends Reply {
  rows: Row[];
}

export interface Facets extends Reply {
  total: number | null;
  values: { value: string | number | boolean; score: number; items: Recommendation[] }[];
}

export interface StoredUser {
  user: string;
  events: { id: string; item: string; type: string | null; timestamp: string; value: number | null; context: Record<string, string> }[];
  experiments: { scenario: string | null; variant: string | null; since: string; lists: number; clicks: number; goals: number; value: number }[];
  shown: { timestamp: string; items: string[] }[];
  impressions: { id: string; timestamp: string; items: string[]; positions: number[]; recommendation: string | null; context: Record<string, string>; clicked: string[] }[];
  attributes: Record<string, string>;
  warnings: string[];
}

export interface Item {
  item: string;
  title: string | null;
  categories: string[];
  available: boolean;
  in_model: boolean;
  attributes: Record<string, Attribute>;
  group: string | null;
  url: string | null;
  image: string | null;
  added_at: string | null;
}

export interface Figures {
  users: number;
  lists: number;
  clicks: number;
  goals: number;
  value: number;
  attributed: { goals: number; value: number };
}

export interface Lift {
  estimate: number | null;
  low: number | null;
  high: number | null;
  finding: string;
}

export interface Results {
  started_at: string;
  variants: (Figures & { name: string; share: number; lift: Record<"clicks" | "goals" | "value", Lift> | null })[];
  verdict: string;
  warnings: string[];
}

export interface Finished extends Results {
  ended_at: string;
  kept: string | null;
}

export interface ScenarioResults extends Results {
  scenario: string;
  previous: Finished | null;
  finished: Finished[];
  days: (Figures & { date: string })[];
}

export interface Stats {
  days: (Figures & { date: string; unknown_items: number } & Record<"events" | "refused" | "failed_requests", Record<string, number>>)[];
  retrainings: Record<string, unknown>[];
  syncs: Record<string, unknown>[];
}

export class SplitrecError extends Error {
  /** Null if the service was out of reach. */
  status: number | null;
  detail: unknown;
  retryAfterMs: number;
  /** The events that were dropped because of it, if any. */
  events: UserEvent[];
}

/** The parts of an element that `watch` uses, so that these types need no DOM library. */
export interface Watchable {
  addEventListener(type: string, listener: (event: any) => void, options?: any): void;
  querySelectorAll(selector: string): any;
}

export class Splitrec {
  constructor(options: Options);
  /** Queues an event. It is sent with others, within `flushAfterMs`, before the next list, or when the page is hidden. */
  track(event: UserEvent): void;
  /** Queues a `view` that is attributed to this list. In a page, the view that the product's page then tracks is left out. */
  click(list: Pick<Reply, "id" | "user">, item: Id, event?: Partial<UserEvent>): void;
  /** Queues a list that was shown. One that cannot be delivered is dropped, and `onError` is told. */
  shown(impression: Impression): void;
  /**
   * Reports the element's children that have `data-splitrec-item` as they come into view, and attributes clicks on them.
   * For a list of the shop's own, give `{}`. It returns a function that stops all that.
   */
  watch(element: Watchable, list: Partial<Pick<Reply, "id" | "user">>, options?: { impressions?: boolean }): () => void;
  /** Sends the queued events and impressions. If it rejects, the events are still queued. */
  flush(): Promise<void>;
  recommend(request?: ListRequest): Promise<List>;
  rows(request?: RowsRequest): Promise<Rows>;
  page(request: PageRequest): Promise<{ lists: List[]; warnings: string[] }>;
  facets(request: FacetsRequest): Promise<Facets>;
  /** Moves a visitor's history into an account's, by default this client's user. */
  merge(from: Id, into?: Id): Promise<{ user: string; moved: number }>;
  /** Sets defaults for the user's `context`, key by key. Null removes one. It needs a write key. */
  putUser(user: Id, attributes: Context): Promise<{ user: string; attributes: Record<string, string> }>;
  /** All that is stored about a user. It needs an admin key. */
  storedAbout(user: Id): Promise<StoredUser>;
  /** These three need an admin key. */
  results(scenario: string, days?: number): Promise<ScenarioResults>;
  finish(scenario: string, keep: string): Promise<{ name: string; version: string; settings: Record<string, unknown> }>;
  stats(days?: number): Promise<Stats>;
  /** The whole catalog, in the order of its ids. It needs an admin key. */
  items(): AsyncGenerator<Item>;
  /** Any other route, with retries. Percent-encode the ids in `path`. */
  request<T = unknown>(method: "GET" | "POST" | "PUT" | "DELETE", path: string, body?: unknown): Promise<T>;
  /** Flushes, and stops listening to the page. */
  close(): Promise<void>;
}
