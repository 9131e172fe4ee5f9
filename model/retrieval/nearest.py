"""Finding the items nearest to users' threads on a CPU: by the bundle's index, by the worker's own, or by a scan."""

from collections.abc import Iterator, Sequence

import numpy as np

from splitrec.model.arrays import NO_ITEMS, Floats, Ints
from splitrec.model.catalog.tables import BIAS, Tables
from splitrec.model.entries import marks_for
from splitrec.model.inference.knowledge import Knowledge
from splitrec.model.inference.query import QueryBatch
from splitrec.model.retrieval.batch_rules import BatchRules, gains_of
from splitrec.model.retrieval.index import CODE_OF_ZERO, Index, decoded
from splitrec.model.retrieval.inverted_file import InvertedFile
from splitrec.model.retrieval.members import MemberFinder
from splitrec.model.retrieval.own_index import OwnIndex
from splitrec.model.retrieval.scan import Slots, unbounded_scan
from splitrec.model.retrieval.search import Search, by_rules
from splitrec.model.topk import best_of_rows

# With fewer items allowed, a depth reaches further down the lists, so less of it is needed: down to this share.
_LEAST_DEPTH = 0.25
# In so large a catalog with no index, a mask with under one in so many of the items is scanned by itself.
_LARGE, _NARROW = 50_000, 128

Found = tuple[Ints, Floats]  # [B, count] items and their scores, as `best_of_rows` gives them
Files = dict[
    str, tuple[InvertedFile, int]
]  # the stored one and the worker's own, if they are in use, with their depths


class Nearest:
    """An item's score is about the logsumexp of its affinities, plus its bias and its gain by the rules."""

    def __init__(self, knowledge: Knowledge, index: Index | None) -> None:
        settings = knowledge.runtime.settings
        self._knowledge = knowledge
        self._rows = rows = knowledge.catalog.rows
        self._marks = marks_for(rows.blank)
        self._is_bounded = settings.has_bounded_products
        self._index = index
        self._stored = index and stored_file(index, rows.tables)
        self._stored_items = self._stored.items if self._stored else NO_ITEMS
        self._replaced = NO_ITEMS  # the items that the stored file has been cleared of
        self._checked_version = 0
        self._finders: dict[str, MemberFinder] = {}  # of the stored file and of the worker's own
        self._own = OwnIndex(rows, index is None, float(settings.sharpness)) if self._is_bounded else None
        self.is_exhaustive = False  # whether to scan every item, to measure what the indexes miss

    def find(self, batch: QueryBatch, searches: Sequence[Search], rules: BatchRules, count: int) -> Ints:
        """[B, count] the best first. It may miss some, but gives `count` if there are so many. Workers agree."""
        used = self._rows.used
        if any(len(search.by_match) for search in searches):  # it would look one item deeper for each that is lowered
            searches = [search.without_match_order() for search in searches]
            rules = BatchRules.of(searches)
        files = self._files()
        groups = by_rules(searches) if used > _LARGE and not files else {}
        if not (narrow := [rows for (mask, _), rows in groups.items() if mask.count * _NARROW < used]):
            return self._merged(list(self._in_catalog(batch, searches, rules, files, count)), count)
        found = np.full((batch.size, count), self._rows.blank)
        if others := sorted(set(range(batch.size)).difference(*narrow)):
            some = [searches[row] for row in others]
            found[others] = self.find(batch.take(others), some, BatchRules.of(some), count)
        for rows in narrow:
            if len(items := searches[rows[0]].mask.items):
                own_rules = BatchRules.of([searches[row] for row in rows])
                found[rows] = self._scanned(batch.take(rows), own_rules, items, self._rows.vectors(items), count)[0]
        return found

    def _files(self) -> Files:
        if self.is_exhaustive or not (own := self._own):
            return {}
        files = {"stored": (self._stored_file(), self._index.depth)} if self._index else {}
        return files | {"own": (own.file(), own.depth)} if own.is_useful else files

    def _in_catalog(
        self, batch: QueryBatch, searches: Sequence[Search], rules: BatchRules, files: Files, count: int
    ) -> Iterator[Found]:
        rows = self._rows
        if "own" not in files:
            if rows.trained and not files:
                yield self._scanned(batch, rules, rows.bundled_items.astype(np.int64), rows.tables.vectors, count)
            if rows.own_size > 1:
                in_use = slice(1, rows.own_size)
                yield self._scanned(batch, rules, rows.own_items[in_use], rows.all_vectors.own[in_use], count)
        if files:
            slots, masks = Slots.of(batch), [search.mask for search in searches]
            shares = [min(max(mask.count / rows.used, _LEAST_DEPTH), 1) for mask in masks]
            for name, (file, depth) in files.items():
                if name not in self._finders or self._finders[name].file is not file:
                    self._finders[name] = MemberFinder(file, rows.blank)
                members = self._finders[name].of(masks, rows.used)
                depths = np.array([int(depth * share) for share in shares])
                yield file.search(slots, rules, members, depths, count, rows.tie_breaks, self._marks)

    def _scanned(self, batch: QueryBatch, rules: BatchRules, items: Ints, vectors: Floats, count: int) -> Found:
        rows, biases = self._rows, self._rows.biases.take(items)
        if self._is_bounded:
            scores = Slots.of(batch).scan(vectors, biases)
        else:
            scores = unbounded_scan(self._knowledge.facts(), batch, vectors, biases)
        scores += gains_of(items[None], rules, self._marks)
        return best_of_rows(scores, items[None], rows.tie_breaks, count, rows.blank)[:2]

    def _merged(self, parts: Sequence[Found], count: int) -> Ints:
        if len(parts) == 1:
            return parts[0][0]
        items, scores = (np.concatenate(columns, 1) for columns in zip(*parts, strict=True))
        return best_of_rows(scores, items, self._rows.tie_breaks, count, self._rows.blank)[0]

    def _stored_file(self) -> InvertedFile:
        """With blanks for the items whose ids have gone to other products."""
        rows = self._rows
        assert self._stored
        if self._checked_version != rows.version:
            self._checked_version, own = rows.version, rows.own_items[: rows.own_size]
            if not np.array_equal(replaced := own[own < rows.trained], self._replaced):
                items = rows.bundled_items.take(self._stored_items)
                self._stored, self._replaced = self._stored._replace(items=items), replaced
        return self._stored


def stored_file(index: Index, tables: Tables) -> InvertedFile:
    lists, codes, center_codes, center_terms = index.arrays
    items = lists.argsort(kind="stable").astype(np.int32)
    starts = np.append(0, np.bincount(lists, minlength=len(center_codes)).cumsum())
    centers = decoded(center_codes, index.step), center_terms[:, BIAS].copy()
    return InvertedFile(starts, *centers, items, codes, tables.terms[items, BIAS], index.step, CODE_OF_ZERO)
