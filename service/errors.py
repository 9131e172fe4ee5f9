"""The failure that the service answers with 503."""

from splitrec.model.errors import SplitrecError


class UnavailableError(SplitrecError):
    """The store is out of reach or the worker is overloaded. The client should send the request again."""


class ConflictError(Exception):
    """A change does not fit what is stored, as when someone else has changed that first."""
