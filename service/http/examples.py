"""The examples in the OpenAPI document, and the function that attaches them to a route."""

from typing import Any

from splitrec.model.ranking.explain import Recommendation, Row
from splitrec.model.ranking.why_not import Verdict
from splitrec.service import responses
from splitrec.service.experiments.reports import ResultsReply, VariantResult
from splitrec.service.http.request import JSON, NDJSON

_MODEL, _THREAD, _TIME = "3f9a1c07b2d4", "9c41e2a07f13", "2026-01-05T10:00:00Z"
_CONTEXT = {"country": "DE"}
_STOVE = Recommendation("stove", 4.2, _THREAD, "tent", "Camp stove", "history")
_TENT = responses.ThreadEvent("e-1", "tent", "Tent", ["Camping"], "view", _TIME, 0, None, 1.0)

EVENTS = [{"user": "u1", "item": "tent", "timestamp": _TIME, "id": "e-1", "type": "view"}]
COLUMNS = {"user": ["u1", "u1"], "item": ["tent", "stove"], "timestamp": [_TIME, 1767607260]}
IMPRESSIONS = [{"user": "u1", "items": ["tent", "tarp"], "timestamp": _TIME, "id": "i-1", "context": _CONTEXT}]
_VIEWED = {"type": "track", "event": "Product Viewed", "userId": "u1", "properties": {"product_id": "tent"}}
MESSAGES = {"batch": [_VIEWED | {"messageId": "m-1", "timestamp": _TIME}]}
CANDIDATES = {"user": "u1", "k": 2, "candidates": ["stove", "capo"]}
VISIT = {"events": [{"item": "tent", "timestamp": _TIME}]}
MERGE = {"from": "visitor-7", "into": "u1"}
ITEM_CHANGES = [{"item": "tent", "title": "Tent", "available": True, "attributes": {"price": 90, "stock": ["DE"]}}]
WHY_NOT = {"item": "tarp", "request": {"user": "u1", "filter": {"price": {"$lte": 50}}}}

EVENTS_REPLY = responses.EventsReply(1, 0, 0, _MODEL, [responses.EventResult("allocated", _THREAD, True)])
IMPRESSIONS_REPLY = responses.ImpressionsReply(1, 0, 0)
MESSAGES_REPLY = responses.MessagesReply(True, 1, 0, 0, 0, [])
IMPORT_REPLY = responses.ImportReply(2, 0, 0, 0, _MODEL)
LIST = responses.RecommendReply("u1", _MODEL, "threads", _TIME, [_STOVE])
ROWS = responses.RowsReply("u1", _MODEL, "threads", _TIME, [Row(_THREAD, "tent", "Tent", [_STOVE], "Camping", 1.0)])
PAGE = {"user": "u1", "item": ["tent"], "lists": [{"strategy": "similar", "k": 4}, {"strategy": "together", "k": 4}]}
PAGE_REPLY = responses.PageReply([LIST])
FACETS = responses.FacetsReply("u1", _MODEL, "threads", _TIME, [responses.FacetValue("Camping", 0.62, [_STOVE])])
SIMILAR = responses.SimilarReply("tent", _MODEL, [responses.Neighbor("tarp", 0.83, "Tarp")])
THREADS = responses.ThreadsReply("u1", _MODEL, [responses.Thread(_THREAD, True, [_TENT], "Camping")], [])
USER = responses.UserReply(
    "u1",
    [responses.UserEventReply("e-1", "tent", "view", _TIME, None)],
    [responses.Enrollment("home", "personal", _TIME, 3, 1, 0, 0)],
    [responses.ShownList(_TIME, ["stove", "tarp"])],
    [responses.ImpressionReply("i-1", _TIME, ["tent", "tarp"], [1, 2], None, _CONTEXT, ["tent"])],
    _CONTEXT,
)
USER_CHANGE, ATTRIBUTES = {"attributes": _CONTEXT}, responses.AttributesReply("u1", _CONTEXT)
DELETED = responses.DeleteReply("u1")
DELETED_ITEM = responses.DeleteItemReply("tent")
VERDICT = Verdict("tarp", 14, False, None, "It is at rank 14", 3.1, {"interests": 2.6, "history": 0.5})
SCENARIO_BODY: dict[str, Any] = {
    "settings": {"k": 8, "hide_type": ["purchase"]},
    "variants": [
        {"name": "personal", "share": 0.5},
        {"name": "trending", "share": 0.5, "settings": {"strategy": "trending"}},
    ],
}
SCENARIO = responses.ScenarioReply("home", "5be1f0c2a9d47e36", _TIME, **SCENARIO_BODY)
SCENARIOS, DELETED_SCENARIO = responses.ScenariosReply([SCENARIO]), responses.DeleteScenarioReply("home")
_FIRST = VariantResult("personal", 0.5, 12, 30, 4, 1, 35.0, None)
RESULTS = ResultsReply(_TIME, [_FIRST], "There is not enough data yet.", [], "home")
FINISH = {"keep": "personal"}
MERGED = responses.MergeReply("u1", 3)
ITEMS_REPLY = responses.ItemsReply(1, 0)
ITEM = responses.Item("tent", "Tent", ["Camping"], available=True, in_model=True)
ITEMS_PAGE = responses.ItemsPage([ITEM], "tent")
_ROLES = {"goal": ["purchase"], "negative": ["return"], "impression": ["impression"]}
MODEL = responses.ModelReply(_MODEL, "cpu", 120, 10**6, {"width": 64}, {"epochs": 8}, {"cases": 800}, 3, _ROLES, None)
HEALTH = responses.HealthReply(_MODEL)
_METRIC = 'splitrec_requests_total{route="POST /events",status="200"} 12.0'
METRICS = {"content": {"text/plain": {"schema": {"type": "string"}, "example": _METRIC}}}

# For each status, its meaning and a `detail`.
_ERRORS: dict[int, tuple[str, object]] = {
    401: ("The key is missing or unknown", "send a valid key as 'Authorization: Bearer KEY'"),
    403: (
        "The key lacks the scope, or a browser's origin or host is not allowed",
        "this route needs a key with the scope 'admin'",
    ),
    404: ("There is no such item, scenario or active thread", "the model does not know this item"),
    408: ("The body came too slowly", "the body did not arrive within 30 s"),
    409: ("Someone else's change came first", "someone else has changed this scenario"),
    413: ("The body is too large", "a request body may be at most 4 MiB"),
    415: (
        "The body is compressed, but not with gzip, or a merge is not marked as JSON",
        "send 'Content-Type: application/json'",
    ),
    422: (
        "Something is invalid, and nothing was done",
        [{"loc": ["body", 0], "msg": "is empty", "type": "value_error"}],
    ),
    429: ("A user's token is over its rate. Wait for `Retry-After`", "this user's token is over its rate"),
    503: ("Send the request again, after `Retry-After`", "the service is overloaded: too many requests are waiting"),
}
_DAY = {"date": _TIME[:10], "users": 12, "lists": 30, "clicks": 4, "goals": 1, "value": 35.0}
_EARNED = {
    "attributed": {"goals": 1, "value": 35.0},
    "events": {"allocated": 90, "stored": 2, "duplicate": 0, "expired": 0},
    "refused": {"malformed": 0, "no_user": 0, "no_item": 40, "bad_item": 0, "bad_time": 0, "not_allowed": 0},
    "unknown_items": 2,
    "failed_requests": {"wrong_key": 0, "invalid": 1, "over_rate": 0, "unavailable": 0},
}
SYNC = {"started_at": _TIME, "verdict": "synced", "message": "", "items": 900, "new": 3, "changed": 12, "missing": 1}
STATS = {
    "days": [_DAY | _EARNED],
    "retrainings": [{"started_at": _TIME, "ended_at": _TIME, "verdict": "published", "model": _MODEL}],
    "syncs": [SYNC],
}


def docs(reply: object, *errors: int, body: object = None) -> dict[str, Any]:
    """The options that give a route its examples and its errors. A body that is a list may come as JSON Lines too."""
    statuses = [*errors, *([408, 413, 415, 422] if body else [])]
    options: dict[str, Any] = {"responses": {200: {"content": {JSON: {"example": reply}}}} | error_examples(*statuses)}
    if body:
        lines = {NDJSON: {"schema": {"type": "string", "description": "One on each line"}}}
        content = {JSON: {"example": body}} | (lines if isinstance(body, list) else {})
        options["openapi_extra"] = {"requestBody": {"content": content}}
    return options


def error_examples(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {
        status: {
            "model": responses.InvalidReply if status == 422 else responses.ErrorReply,
            "description": _ERRORS[status][0],
            "content": {JSON: {"example": {"detail": _ERRORS[status][1]}}},
        }
        for status in sorted(statuses)
    }
