"""Searching an index: estimating the scores of the items in the likeliest lists only.

A list's level says how far its center's score lies below the best list's. An item's level is its list's, less its
boosts, so a boosted item is found from any depth. The items on the best levels get a first estimate from one product,
with a blend of the user's queries that suits their list. The best of those get one with every query.

A narrow mask has an item or two in each list, so its items are taken from `Members`. Half as many are looked at, each
with every query.
"""

from typing import Any, NamedTuple

import numpy as np

from splitrec.model.arrays import Bytes, Codes, Floats, Ints, TieBreaks
from splitrec.model.attributes.masks import has
from splitrec.model.compiling import ByteMatrix, FloatMatrix, IntMatrix, helper, inlined, kernel
from splitrec.model.elementwise import rough_exp, rough_log, rough_logsumexp
from splitrec.model.entries import Marks
from splitrec.model.retrieval.batch_rules import BatchRules, gains_for
from splitrec.model.retrieval.scan import Slots
from splitrec.model.topk import best_places, leading_places

_LEVELS, _LEVELS_PER_NAT = 1024, 32
_LARGEST_QUERY_CODE = 4095  # a product with a vector of codes then fits 32 bits


class Members(NamedTuple):
    """Where a file has the items of a batch's narrow masks, one mask after another."""

    spans: IntMatrix  # [B, 2] each user's start and end in the next two, or -1 if their mask is not narrow
    positions: Codes
    lists: Codes


class InvertedFile(NamedTuple):
    """Its items are stored list by list, and a *position* is a place in that order."""

    starts: Ints  # [L + 1]
    centers: FloatMatrix
    center_biases: Floats
    items: Codes  # by position, as are the next two
    codes: ByteMatrix
    biases: Floats
    step: float
    code_of_zero: int

    def search(
        self, slots: Slots, rules: BatchRules, members: Members, depths: Ints, count: int, ties: TieBreaks, marks: Marks
    ) -> tuple[Ints, Floats]:
        """[B, count] the best eligible items and their scores, from among about so many for each user."""
        products = slots.queries @ self.centers.T
        list_scores = rough_logsumexp(products, slots.gates, slots.bounds, slots.bias_weight * self.center_biases)
        return _search(list_scores, products, self, slots, rules, members, depths, count, ties, marks)


@kernel
def _search(
    list_scores: FloatMatrix,
    products: FloatMatrix,
    file: InvertedFile,
    slots: Slots,
    rules: BatchRules,
    members: Members,
    depths: Ints,
    count: int,
    ties: TieBreaks,
    marks: Marks,
) -> tuple[Ints, Floats]:
    best_items = np.full((len(depths), count), len(marks) - 1, np.int64)
    best_scores = np.full((len(depths), count), -np.inf, np.float32)
    positions, shortfalls = np.empty(len(file.items) + 1, np.uint32), np.empty(len(file.items) + 1, np.float32)
    for user in range(len(depths)):
        own = slice(slots.bounds[user], slots.bounds[user + 1])
        wanted = count + count // 4 + rules.own_bounds[user + 1] - rules.own_bounds[user]
        is_narrow = members.spans[user, 0] >= 0
        depth = max(depths[user] // 2 if is_narrow else depths[user], 4 * wanted)
        queries, unit = _in_code_units(slots.queries[own], file.step)
        gates, bias_weight = slots.gates[own], slots.bias_weight
        if not is_narrow:
            lists, ends = _walk(file, list_scores[user], rules, user, depth, positions, shortfalls)
            looked_at, scores = positions[: ends[-1]], shortfalls[: ends[-1]]
            _estimate(file, lists, ends, queries, unit, products[own], gates, bias_weight, looked_at, scores)
        else:
            looked_at = _in_likeliest_lists(file, list_scores[user], members, rules, user, depth)
            scores = _scores(file, looked_at, queries, unit, gates, bias_weight)
            _add_boosts(scores, file, looked_at, rules, user)

        shortlist = looked_at[leading_places(scores, wanted)]
        items = file.items[shortlist].astype(np.int64)
        scores = _scores(file, shortlist, queries, unit, gates, bias_weight)
        for at, gain in enumerate(gains_for(rules, user, items, marks)):
            scores[at] += gain
        for rank, at in enumerate(best_places(scores, items, ties, count)):
            best_items[user, rank], best_scores[user, rank] = items[at], scores[at]
    return best_items, best_scores


@inlined
def _in_likeliest_lists(
    file: InvertedFile, list_scores: Floats, members: Members, rules: BatchRules, user: int, depth: int
) -> Any:
    """The positions of about so many of the user's members, by their lists' scores and their boosts."""
    own = slice(members.spans[user, 0], members.spans[user, 1])
    positions, lists = members.positions[own].view(np.uint32), members.lists[own]
    scores = np.empty(len(lists), np.float32)
    for at in range(len(lists)):
        scores[at] = list_scores[np.uint32(lists[at])]
    _add_boosts(scores, file, positions, rules, user)
    return positions[leading_places(scores, depth)]


@inlined
def _add_boosts(scores: Floats, file: InvertedFile, positions: Any, rules: BatchRules, user: int) -> None:
    for boost, gain in enumerate(rules.boost_gains[user]):
        boosted = rules.bits[rules.masks[user, 1 + boost]]
        for at in range(len(positions) if gain else 0):
            scores[at] += gain * np.float32(has(boosted, file.items[positions[at]]))


@inlined
def _level(nats: Any) -> Any:
    return np.int64(min(max(nats * np.float32(_LEVELS_PER_NAT), np.float32(0)), np.float32(_LEVELS - 1)))


@inlined
def _by_level(list_scores: Floats) -> tuple[Ints, Ints]:
    """The lists from the likeliest, by a counting sort, and each list's level."""
    peak, levels, starts = list_scores.max(), np.empty(len(list_scores), np.int64), np.zeros(_LEVELS + 1, np.int64)
    for number in range(len(levels)):
        levels[number] = _level(peak - list_scores[number])
        starts[levels[number] + 1] += 1
    for level in range(_LEVELS):
        starts[level + 1] += starts[level]
    order = np.empty(len(levels), np.int64)
    for number, own in enumerate(levels):
        order[starts[own]] = number
        starts[own] += 1
    return order, levels


@helper
def _walk(
    file: InvertedFile,
    list_scores: Floats,
    rules: BatchRules,
    user: int,
    depth: int,
    positions: Any,
    shortfalls: Floats,
) -> tuple[Ints, Ints]:
    """Fills in the positions to look at, and what each lacks of the highest boost. Gives their lists and ends."""
    order, levels = _by_level(list_scores)
    eligible, boosts = rules.bits[rules.masks[user, 0]], rules.boost_gains[user]
    met, ends = np.zeros(_LEVELS, np.int64), np.zeros(len(order) + 1, np.int64)
    walked = cutoff = settled = (
        0  # so many items are on the levels before the cutoff, where no further list can add any
    )
    while walked < len(order):
        number, start = order[walked], ends[walked]
        while cutoff < levels[number] and settled < depth:
            settled += met[cutoff]
            cutoff += 1
        if settled >= depth:
            break
        end = np.uint64(start)
        for position in range(np.uint64(file.starts[number]), np.uint64(file.starts[number + 1])):
            positions[end], shortfalls[end] = position, 0
            end += np.uint64(has(eligible, file.items[position]))
        walked += 1
        ends[walked] = end
        if not boosts.any():
            met[levels[number]] += ends[walked] - start
            continue
        for boost, gain in enumerate(boosts):
            boosted = rules.bits[rules.masks[user, 1 + boost]]
            for at in range(np.uint64(start), end):
                shortfalls[at] += max(gain, np.float32(0)) - gain * np.float32(has(boosted, file.items[positions[at]]))
        for at in range(np.uint64(start), end):
            met[min(levels[number] + _level(shortfalls[at]), _LEVELS - 1)] += 1
    if boosts.any():
        while cutoff < _LEVELS and settled < depth:
            settled += met[cutoff]
            cutoff += 1
        _keep_before(cutoff, levels[order[:walked]], ends, positions, shortfalls)
    return order[:walked], ends[: walked + 1]


@inlined
def _keep_before(cutoff: int, list_levels: Ints, ends: Ints, positions: Any, shortfalls: Floats) -> None:
    kept, start = np.uint64(0), np.uint64(0)
    for place, level in enumerate(list_levels):
        for at in range(start, np.uint64(ends[place + 1])):
            positions[kept], shortfalls[kept] = positions[at], shortfalls[at]
            kept += np.uint64(min(level + _level(shortfalls[kept]), _LEVELS - 1) < cutoff)
        start, ends[place + 1] = np.uint64(ends[place + 1]), kept


@inlined
def _in_code_units(queries: Floats, step: float) -> tuple[Floats, Any]:
    """The queries, scaled to be rounded to whole numbers, and what one unit of their product with codes is worth."""
    largest = np.float32(1e-9)
    for value in queries.ravel():
        largest = max(largest, abs(value))
    return queries * (np.float32(_LARGEST_QUERY_CODE) / largest), np.float32(step * largest / _LARGEST_QUERY_CODE)


@inlined
def _rounded(query: Floats, codes: Any, code_of_zero: int) -> Any:
    """Fills in the query's codes, and gives their product with the codes of a vector of zeros."""
    total = np.int32(0)
    for axis in range(len(query)):
        codes[axis] = np.int32(np.rint(query[axis]))
        total = np.int32(total + codes[axis])
    return total * code_of_zero


@inlined
def _product(item: Bytes, query: Any) -> Any:
    total = np.int32(0)
    for axis in range(len(query)):
        total = np.int32(total + np.int32(np.int32(item[axis]) * np.int32(query[axis])))
    return total


@helper
def _estimate(
    file: InvertedFile,
    lists: Ints,
    ends: Ints,
    queries: Floats,
    unit: Any,
    products: Floats,
    gates: Floats,
    bias_weight: Any,
    positions: Any,
    scores: Floats,
) -> None:
    """Turns the shortfalls in `scores` into estimates, by the tangent of the logsumexp at each list's center."""
    shares, blend = np.empty(len(gates), np.float32), np.empty(queries.shape[1], np.float32)
    query, peak = np.empty(len(blend), np.int16), gates.max()
    for place, number in enumerate(lists):
        if ends[place] == ends[place + 1]:
            continue
        total = np.float32(0)
        for slot in range(len(gates)):
            shares[slot] = rough_exp(products[slot, number] + gates[slot] - peak)
            total += shares[slot]
        offset = rough_log(total)
        blend[:] = 0
        for slot in range(len(gates)):
            share, own = shares[slot] / total, queries[slot]
            offset -= share * products[slot, number]
            for axis in range(len(blend)):
                blend[axis] += share * own[axis]
        zero = _rounded(blend, query, file.code_of_zero)
        for at in range(np.uint64(ends[place]), np.uint64(ends[place + 1])):
            product = np.float32(_product(file.codes[positions[at]], query) - zero)
            scores[at] = unit * product + offset + bias_weight * file.biases[positions[at]] - scores[at]


@helper
def _scores(file: InvertedFile, positions: Any, queries: Floats, unit: Any, gates: Floats, bias_weight: Any) -> Floats:
    """As `rough_logsumexp` has them, with the biases."""
    sums, query, peak = np.zeros(len(positions), np.float32), np.empty(queries.shape[1], np.int16), gates.max()
    products = np.empty(len(positions), np.int32)
    for slot in range(len(gates)):
        zero = _rounded(queries[slot], query, file.code_of_zero)
        for at, position in enumerate(positions):
            products[at] = _product(file.codes[position], query) - zero
        for at in range(len(products)):
            sums[at] += rough_exp(unit * np.float32(products[at]) + gates[slot] - peak)
    for at, position in enumerate(positions):
        sums[at] = rough_log(sums[at]) + peak + bias_weight * file.biases[position]
    return sums
