"""The Python client of splitrec. These names are public; the modules that hold them are not.

Its imports are relative, because `splitrec import` uses these same files as the package `splitrec.client`.
"""

from ._client import Client
from ._connection import ClientError
from ._shapes import (
    Boost,
    Candidate,
    Event,
    EventColumns,
    EventsReply,
    Filter,
    ImportReply,
    Item,
    ItemChange,
    ItemsReply,
    MergeReply,
    ModelReply,
    Pin,
    RecommendReply,
    ResultsReply,
    RowsReply,
    Scenario,
    SimilarReply,
    ThreadsReply,
    UserReply,
    Variant,
    Verdict,
    VisitorEvent,
)

__all__ = [
    "Boost",
    "Candidate",
    "Client",
    "ClientError",
    "Event",
    "EventColumns",
    "EventsReply",
    "Filter",
    "ImportReply",
    "Item",
    "ItemChange",
    "ItemsReply",
    "MergeReply",
    "ModelReply",
    "Pin",
    "RecommendReply",
    "ResultsReply",
    "RowsReply",
    "Scenario",
    "SimilarReply",
    "ThreadsReply",
    "UserReply",
    "Variant",
    "Verdict",
    "VisitorEvent",
]
