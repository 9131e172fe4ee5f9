"""The leading items for each value of the context, and how far each key's values can be trusted.

An item's share for a value is its count there plus a *prior* times its share of the whole. Each event is first foreseen
under several priors, and a key takes the one that has done best. A key that does no better than the whole is not
*telling*, and is not used at all. Nor is a user's or a visit's id, as nobody's first event on an item comes twice.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from splitrec.model.arrays import Bools, Codes, Floats, Ints
from splitrec.model.compiling import WRITTEN, FloatMatrix, IntMatrix, inlined, kernel
from splitrec.model.context_values import key_of_label
from splitrec.model.counts.clicks import usual_views
from splitrec.model.counts.counting import CountBatch, CountedList
from splitrec.model.counts.item_table import Arrays, ItemTable, as_array, decay_in_place, keep_rows

# Events of the last days, events of the last months, views in the shop's own lists, and goals.
KINDS = ("recent", "lasting", "shown", "goals")
RECENT, LASTING, SHOWN, GOALS = range(len(KINDS))
MAX_VALUES = 8192  # of all keys together. When there are more, a quarter is dropped, most from the key that has most
MEMBERS = 256  # items kept for each value
_PRIORS = 4.0 ** np.arange(-1, 9)
_TELLING_NATS = 7  # a key that means nothing gets so far about once in a thousand times
_CLAIMS = np.array([0, 1, 0.2, 1], np.float32)  # what each kind adds to an item's claim to a place

Doubles = NDArray[np.float64]


class _Columns(NamedTuple):
    """Each but the first two has a row for each value."""

    amounts: Annotated[Floats, 2, WRITTEN]  # [items, kinds] of all that had a context
    whole: Annotated[Doubles, 1, WRITTEN]  # [kinds] their sums
    members: Annotated[Codes, 2, WRITTEN]  # [values, MEMBERS]
    counts: Annotated[Floats, 3, WRITTEN]  # [values, MEMBERS, kinds]
    claims: Annotated[Floats, 2, WRITTEN]  # [values, MEMBERS]
    totals: Annotated[Doubles, 2, WRITTEN]  # [values, kinds] with the items that have no place
    kept: Annotated[Doubles, 2, WRITTEN]  # the same, without them
    gains: Annotated[Doubles, 2, WRITTEN]  # [values, priors] the log likelihood beyond the whole's


_BY_VALUE = _Columns._fields[2:]


class ContextCounts(ItemTable):
    half_lives_s = np.array([1, 60, 60, 60], np.float32) * 86_400

    def __init__(self) -> None:
        super().__init__()
        self.labels = [""]  # row 0 is blank
        self._value_rows: dict[str, int] = {}
        size, kinds = 1 + MAX_VALUES, len(KINDS)
        self.columns = _Columns(
            amounts=self.amounts,
            whole=np.zeros(kinds),
            members=np.zeros((size, MEMBERS), np.int32),
            counts=np.zeros((size, MEMBERS, kinds), np.float32),
            claims=np.zeros((size, MEMBERS), np.float32),
            totals=np.zeros((size, kinds)),
            kept=np.zeros((size, kinds)),
            gains=np.zeros((size, len(_PRIORS))),
        )
        self._key_numbers: dict[str, int] = {}
        self._keys = np.zeros(size, np.int64)  # each value's
        self._priors: tuple[int, dict[str, float]] = (0, {})  # with the version that they are of

    def add_events(self, batch: CountBatch, is_counted: Bools) -> None:
        """An event that is not counted may still be a goal."""
        labels: dict[int, list[str]] = {}
        for label, places in batch.contexts.items():
            for place in places:
                labels.setdefault(place, []).append(label)
        events = np.array(sorted(labels), np.int64)
        kinds = np.zeros((len(batch.items), len(KINDS)), np.float32)
        kinds[:, RECENT] = kinds[:, LASTING] = is_counted
        kinds[[place for places in batch.goals.values() for place in places], GOALS] = 1
        events = events[kinds[events].any(1) & (batch.time_s[events] > self.trained_until_s)]
        if len(events):
            items = [batch.ids[item] for item in batch.items[events].tolist()]
            amounts = kinds[events] * self._weights(batch.time_s[events])
            self._add(items, amounts, [labels[event] for event in events.tolist()], np.arange(len(events)))

    def add_shown(self, lists: Sequence[CountedList]) -> None:
        lists = [shown for shown in lists if shown.labels and shown.time_s > self.trained_until_s]
        if not lists:
            return
        owners = np.arange(len(lists)).repeat([len(shown.items) for shown in lists])
        views = usual_views(np.array([position for shown in lists for position in shown.positions], np.int64))
        amounts = np.zeros((len(owners), len(KINDS)), np.float32)
        amounts[:, SHOWN] = views * self._weights(np.array([shown.time_s for shown in lists]))[owners, SHOWN]
        self._add([item for shown in lists for item in shown.items], amounts, [shown.labels for shown in lists], owners)

    @property
    def priors(self) -> Mapping[str, float]:
        """Of the telling keys."""
        if self._priors[0] != self.version:
            size = len(self.labels)
            gains = np.stack([np.bincount(self._keys[:size], column) for column in self.columns.gains[:size].T], 1)
            best = _PRIORS[gains.argmax(1)].tolist()
            is_telling = (gains.max(1) > _TELLING_NATS).tolist()
            self._priors = self.version, {key: best[at] for key, at in self._key_numbers.items() if is_telling[at]}
        return self._priors[1]

    def telling(self, labels: Sequence[str]) -> list[tuple[int, float]]:
        """The row and the prior of each of these values that has counts and a telling key."""
        priors, rows = self.priors, self._value_rows
        return [
            (rows[label], priors[key]) for label in labels if label in rows and (key := key_of_label(label)) in priors
        ]

    def _add(self, items: Sequence[str], amounts: Floats, labels: Sequence[Sequence[str]], owners: Ints) -> None:
        """Each item has the labels that its entry of `owners` points to."""
        distinct = dict.fromkeys(label for some in labels for label in some)
        if len(self.labels) + len(distinct) > MAX_VALUES:
            self._drop_values()
        for label in distinct:
            if label not in self._value_rows and len(self.labels) <= MAX_VALUES:
                self._add_label(label)
        values = np.zeros((len(labels), max(map(len, labels))), np.int64)
        for row, some in zip(values, labels, strict=True):
            row[: len(some)] = [self._value_rows.get(label, 0) for label in some]
        _count(self._rows_for(items), amounts, values[owners], self.columns)

    def _add_label(self, label: str) -> None:
        self._keys[len(self.labels)] = self._key_numbers.setdefault(key_of_label(label), len(self._key_numbers))
        self._value_rows[label] = len(self.labels)
        self.labels.append(label)

    def _set_labels(self, labels: Sequence[str]) -> None:
        self.labels, self._value_rows, self._key_numbers = [""], {}, {}
        for label in labels[1:]:
            self._add_label(label)

    def _drop_values(self) -> None:
        size = len(self.labels)
        keys = self._keys[1:size]
        worth = self.columns.totals[1:size] @ _CLAIMS / np.bincount(keys)[keys]
        kept = np.r_[0, 1 + np.sort((-worth).argsort(kind="stable")[: 3 * MAX_VALUES // 4])]
        for name in _BY_VALUE:
            keep_rows(getattr(self.columns, name), kept, size)
        self._set_labels([self.labels[row] for row in kept.tolist()])

    def _decay(self, left: Floats) -> None:
        super()._decay(left)
        columns, size = self.columns, len(self.labels)
        for counts in (columns.whole, columns.totals[:size], columns.kept[:size]):
            decay_in_place(counts, left)
        decay_in_place(columns.gains[:size], left[LASTING])
        _decay_members(left, columns, size)

    def _renumber(self, new_rows: NDArray[np.int32]) -> None:
        """The members that are left move to the front of their lists."""
        columns, size = self.columns, len(self.labels)
        members = new_rows[columns.members[:size]]
        order = np.arange(size)[:, None], (members == 0).argsort(1, kind="stable")
        columns.members[:size] = members = members[order]
        columns.claims[:size] = columns.claims[order] * (members > 0)
        columns.counts[:size] = columns.counts[order] * (members > 0)[..., None]
        columns.kept[:size] = columns.counts[:size].sum(1)
        columns.whole[:] = self.amounts[: len(self.ids)].sum(0)

    def _stored(self) -> Arrays:
        stored = {name: getattr(self.columns, name)[: len(self.labels)] for name in _BY_VALUE}
        is_filled = stored["members"] > 0
        stored |= {name: stored[name][is_filled] for name in ("members", "counts", "claims")}
        others = {"labels": as_array(self.labels), "lengths": is_filled.sum(1), "whole": self.columns.whole}
        return super()._stored() | stored | others

    def _load(self, stored: Arrays) -> None:
        super()._load(stored)
        self._set_labels(orjson.loads(stored["labels"].tobytes()))
        is_filled = np.arange(MEMBERS) < stored["lengths"][:, None]
        if not 0 <= stored["members"].min(initial=0) <= stored["members"].max(initial=0) < len(self.ids):
            raise ValueError("a member is no item")
        for name in _BY_VALUE:
            column = getattr(self.columns, name)[: len(self.labels)]
            column[is_filled if name in ("members", "counts", "claims") else ...] = stored[name]
        self.columns.whole[:] = stored["whole"]
        self.version += 1


@kernel
def _count(items: Ints, amounts: FloatMatrix, values: IntMatrix, columns: _Columns) -> None:
    """Adds each item's amounts to the whole, and to each of its values. A value of 0 is none."""
    for entry, item in enumerate(items):
        amount = amounts[entry]
        for value in values[entry]:
            if value:
                place = _place_of(columns.members[value], item)
                if amount[LASTING] > 0 and columns.amounts[item, LASTING] > 0:
                    _foresee(columns, value, place, item, amount[LASTING])
                _add_to_value(columns, value, place, item, amount)
        for kind in range(len(amount)):
            columns.amounts[item, kind] += amount[kind]
            columns.whole[kind] += amount[kind]


@inlined
def _place_of(members: Codes, item: int) -> int:
    """Its own place, or else the first free one, or else -1."""
    for place in range(len(members)):
        if members[place] == item or members[place] == 0:
            return place
    return -1


@inlined
def _foresee(columns: _Columns, value: int, place: int, item: int, weight: float) -> None:
    count = columns.counts[value, place, LASTING] if place >= 0 else 0
    share = columns.amounts[item, LASTING] / columns.whole[LASTING]
    total = columns.totals[value, LASTING]
    rest = max(total - columns.kept[value, LASTING], 0)
    for at, prior in enumerate(_PRIORS):
        columns.gains[value, at] += weight * np.log((count / share + prior + rest) / (total + prior))


@inlined
def _add_to_value(columns: _Columns, value: int, place: int, item: int, amount: Floats) -> None:
    """A newcomer to a full list takes the weakest's place, less often the stronger that is (Ben Basat et al., 2017)."""
    claim = 0.0
    for kind in range(len(amount)):
        columns.totals[value, kind] += amount[kind]
        claim += amount[kind] * _CLAIMS[kind]
    if place < 0:
        place = int(columns.claims[value].argmin())
        draw = (item * 0.7548776662 + columns.totals[value].sum() * 569.8402909980) % 1  # the same on every worker
        if draw * (columns.claims[value, place] + claim) >= claim:
            return
        for kind in range(len(amount)):
            columns.kept[value, kind] -= columns.counts[value, place, kind]
            columns.counts[value, place, kind] = 0
    columns.members[value, place] = item
    columns.claims[value, place] += claim
    for kind in range(len(amount)):
        columns.counts[value, place, kind] += amount[kind]
        columns.kept[value, kind] += amount[kind]


@kernel
def _decay_members(left: Floats, columns: _Columns, size: int) -> None:
    for value in range(size):
        for place in range(MEMBERS):
            if not columns.members[value, place]:
                break
            columns.claims[value, place] *= left[LASTING]
            for kind in range(len(left)):
                count = columns.counts[value, place, kind] * left[kind]
                columns.counts[value, place, kind] = count if count > 1e-15 else 0
