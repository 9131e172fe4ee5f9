"""The Python client of splitrec. These names are public; the modules that hold them are not."""

from splitrec_client._client import Client
from splitrec_client._connection import ClientError
from splitrec_client._shapes import (
    Event,
    EventsReply,
    Item,
    ItemChange,
    ItemsReply,
    MergeReply,
    ModelReply,
    RecommendReply,
    RowsReply,
    SimilarReply,
    ThreadsReply,
    VisitorEvent,
)

__all__ = [
    "Client",
    "ClientError",
    "Event",
    "EventsReply",
    "Item",
    "ItemChange",
    "ItemsReply",
    "MergeReply",
    "ModelReply",
    "RecommendReply",
    "RowsReply",
    "SimilarReply",
    "ThreadsReply",
    "VisitorEvent",
]
