"""What a message of Segment's or RudderStack's protocol means. The service, files and queues all read it by this."""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, get_args

from splitrec.model.context_values import MAX_VALUE_LENGTH
from splitrec.model.event_types import MAX_VALUE, usual_role
from splitrec.model.ids import derived_id, parse_id, timed_event_id
from splitrec.model.impressions import MAX_LIST_ITEMS, MAX_POSITION
from splitrec.model.times import SECOND_US, parse_time

Message = Mapping[str, Any]
Cause = Literal["malformed", "no_user", "no_item", "bad_item", "bad_time", "not_allowed"]

CAUSES: tuple[Cause, ...] = get_args(Cause)
ITEM_KEYS = ("product_id", "productId", "item_id", "sku")
CALLS = ("track", "page", "screen", "group", "identify", "alias", "delete")
MAX_PRODUCTS = 1000

# Other traits, such as a name or an address, are never kept.
_TRAITS = ("country", "region", "language", "locale", "plan", "tier", "segment")
_SAME_AS = {
    "product list filtered": "Product List Viewed",
    "order cancelled": "Order Refunded",
    "completed order": "Order Completed",
}
_CLOCKS_AGREE_US = 60 * SECOND_US  # a smaller difference may be the time that a request was on its way


class UnusableError(ValueError):
    def __init__(self, cause: Cause) -> None:
        super().__init__(cause)
        self.cause = cause


class Line(NamedTuple):
    id: str  # of its event
    item: str
    value: float | None
    position: int | None


class Track(NamedTuple):
    """What a user did with some products, or was shown."""

    user: str
    time_us: int | None
    type: str
    lines: list[Line]  # by their positions
    context: dict[str, str]
    recommendation: str | None


class Identify(NamedTuple):
    user: str
    time_us: int | None
    visitor: str | None  # whose events are now the user's
    attributes: dict[str, str]


class Delete(NamedTuple):
    user: str
    time_us: int | None


Meaning = Track | Identify | Delete


def is_message(record: Message) -> bool:
    return record.get("type") in CALLS and ("userId" in record or "anonymousId" in record)


def meaning_of(message: object, item_keys: Sequence[str] = ITEM_KEYS, received_us: int | None = None) -> Meaning:
    """Raises UnusableError. `received_us` is the time now, for a message that has come straight from its sender."""
    if not isinstance(message, dict) or (call := message.get("type")) not in CALLS:
        raise UnusableError("malformed")
    account, visitor = _id(message.get("userId")), _id(message.get("previousId" if call == "alias" else "anonymousId"))
    if not (user := account or (None if call == "alias" else visitor)):
        raise UnusableError("no_user")
    time_us = _time_us(message, received_us)
    if call == "delete":
        return Delete(user, time_us)
    context = _object(message, "context")
    if call in ("identify", "alias"):
        traits = _object(message, "traits") or _object(context, "traits")
        traits = {**_object(traits, "address"), **traits}
        attributes = _short_texts({name: traits.get(name) for name in _TRAITS})
        return Identify(user, time_us, visitor if visitor != user else None, attributes)
    if not (kind := _id(message.get("event")) if call == "track" else call):
        raise UnusableError("malformed")
    kind, properties = _SAME_AS.get(kind.lower(), kind), _object(message, "properties") or message
    lines = _lines(properties, kind, item_keys, _id(message.get("messageId")), time_us)
    place, device = _object(context, "location"), _object(context, "device")
    known = {"country": place.get("country"), "locale": context.get("locale"), "device": device.get("type")}
    return Track(user, time_us, kind, lines, _short_texts(known), _id(properties.get("recommendation")))


def line_value(product: Message) -> float | None:
    """Price times quantity."""
    price, quantity = _number(product.get("price")), _number(product.get("quantity"))
    return None if price is None else _number(round(price * (1 if quantity is None else quantity), 6))


def _lines(
    properties: Message, kind: str, keys: Sequence[str], message_id: str | None, time_us: int | None
) -> list[Line]:
    listed, role = properties.get("products"), usual_role(kind)
    products = listed if isinstance(listed, list) and listed else [properties]
    keys = (*keys, "id") if products is listed and keys == ITEM_KEYS else keys
    lines: list[Line] = []
    cause: Cause = "no_item"
    for number, product in enumerate(products[:MAX_PRODUCTS]):
        product = product if isinstance(product, dict) else {keys[0]: product}
        given = next((product[key] for key in keys if product.get(key) not in (None, "")), None)
        if not (item := _id(given)):
            cause = cause if given is None else "bad_item"
            continue
        value = line_value(product) if role or products is listed or "quantity" in product else None
        value = _number(product.get("value", product.get("rating"))) if value is None else value
        if message_id:
            event_id = derived_id(message_id, number) if number else message_id
        elif time_us:
            is_repeat = any(line.item == item for line in lines)
            event_id = derived_id(item, kind, time_us, number) if is_repeat else timed_event_id(item, kind, time_us)
        else:
            event_id = secrets.token_hex(8)
        lines.append(Line(event_id, item, value, _position(product.get("position"))))
    if not lines:
        raise UnusableError(cause)
    return _by_position(lines)[:MAX_LIST_ITEMS] if role == "impression" else lines


def _by_position(lines: list[Line]) -> list[Line]:
    """Positions count from 1. Unless each product has one, the order is theirs."""
    positions = [line.position for line in lines if line.position is not None]
    positions = [position + (0 in positions) for position in positions]
    positions = positions if len(positions) == len(lines) else list(range(1, 1 + len(lines)))
    placed = (line._replace(position=position, value=None) for line, position in zip(lines, positions, strict=True))
    return sorted(placed, key=lambda line: line.position or 0)


def _time_us(message: Message, received_us: int | None) -> int | None:
    """A message that has passed through Segment has `receivedAt`, and a `timestamp` that is corrected already."""
    try:
        received_us = parse_time(message["receivedAt"]) if message.get("receivedAt") else received_us
        if not (stated := message.get("timestamp") or message.get("originalTimestamp")):
            return received_us if message.get("receivedAt") else None
        time_us = parse_time(stated)
        if received_us and message.get("sentAt") and not (message.get("receivedAt") and message.get("timestamp")):
            behind_us = received_us - parse_time(message["sentAt"])
            time_us += behind_us if abs(behind_us) > _CLOCKS_AGREE_US else 0
        return parse_time(time_us // 1000) + time_us % 1000  # which checks its range
    except ValueError:
        raise UnusableError("bad_time") from None


def _object(parent: Message, key: str) -> Message:
    return child if isinstance(child := parent.get(key), dict) else {}


def _id(value: object) -> str | None:
    """JavaScript writes a missing id as `null` or `undefined`."""
    if value is None or value in ("", "null", "undefined"):
        return None
    try:
        return parse_id(int(value) if isinstance(value, float) and value % 1 == 0 and abs(value) < MAX_VALUE else value)
    except ValueError:
        return None


def _number(value: Any) -> float | None:
    if value is not None and not isinstance(value, bool):
        with suppress(TypeError, ValueError, OverflowError):
            return number if abs(number := float(value)) <= MAX_VALUE else None
    return None


def _position(value: object) -> int | None:
    number = _number(value)
    return int(number) if number is not None and 0 <= number < MAX_POSITION else None


def _short_texts(values: Message) -> dict[str, str]:
    return {key: text for key, text in values.items() if isinstance(text, str) and 0 < len(text) <= MAX_VALUE_LENGTH}
