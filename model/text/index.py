"""A full-text index of the catalog, in memory. It is built when it is first needed, and then follows the catalog."""

from collections import OrderedDict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from tantivy import Document, Index, IndexWriter, Query, SchemaBuilder

from splitrec.model.arrays import NO_FLOATS, NO_ITEMS, Floats, Ints
from splitrec.model.attributes.values import ADDED_AT, CATEGORY, GROUP, IMAGE, URL
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.text import queries
from splitrec.model.text.analysis import Language, analyzers_for
from splitrec.model.text.queries import GRADE_UNIT, ID, LONG, MAIN, ROW, TITLE, WORDS, TextQuery

GRADE_GAP = 100  # between the scores of two grades. No taste or popularity makes up for it
_BM25_WEIGHT = 1.0  # a ranker's score is a logarithm of odds, and BM25 is about one too
_FEWEST_MATCHES, _MOST_PARTIAL = 10, 50  # with fewer, a query of several words also takes items that lack some
_SHORT_LENGTH = 64  # of an attribute that names the item as much as its title does, such as a brand
_NOT_TEXT = (CATEGORY, GROUP, URL, IMAGE, ADDED_AT)
_FIELDS_OF_TEXTS = (TITLE, MAIN), (queries.CATEGORY, MAIN), (MAIN,), (LONG,)
_WRITER_BYTES = 30_000_000
_FIRST_LIMIT = 30_000
_ITEMS_KEPT, _ITEMS_FOR_A_QUERY = 2_000_000, 100  # in the cache of matches, which then takes about 40 MB
_ITEMS_IN_A_STEP, _TEXTS_KEPT = 20, 2048


class Matches(NamedTuple):
    items: Ints  # ascending
    penalties: Floats  # how far each one's match lies below the best
    best_first: Ints
    is_partial: bool = False  # whether some lack a word


NO_MATCHES = Matches(NO_ITEMS, NO_FLOATS, NO_ITEMS)


class TextIndex:
    def __init__(self, catalog: LiveCatalog, language: Language, fields: frozenset[str] | None) -> None:
        """It has the titles, the ids and these fields, or all."""
        self._catalog, self._visible, self._analyzers = catalog, fields, analyzers_for(language)
        builder = SchemaBuilder()
        for field in (TITLE, queries.CATEGORY, MAIN, LONG):
            builder.add_text_field(field, tokenizer_name="stems")
        builder.add_text_field(WORDS, tokenizer_name="words", index_option="freq")
        builder.add_text_field(ID, tokenizer_name="raw", index_option="basic")
        self._schema = builder.add_unsigned_field(ROW, indexed=True, fast=True).build()
        self._index = Index(self._schema)
        self._index.register_tokenizer("stems", self._analyzers.stems)
        self._index.register_tokenizer("words", self._analyzers.words)
        self._index.config_reader("manual")
        self._searcher = self._index.searcher()
        self._writer: IndexWriter | None = None  # it takes much memory, so there is one only while items change
        self._hashes = np.zeros(len(catalog.available), np.int64)  # of each row's texts
        self._fields: set[str] = set()
        self._prepared = lru_cache(_TEXTS_KEPT)(self._analyzers.prepared)
        self._changed = catalog.watch()
        self._changed.update(range(len(catalog.ids)))
        self._found: OrderedDict[str, Matches] = OrderedDict()
        self._room = _ITEMS_KEPT

    def catch_up(self) -> None:
        """A service does these three steps itself, so that it can answer requests meanwhile."""
        for _ in self.write_changes():
            pass
        self.commit()
        self.reopen()

    def write_changes(self) -> Iterator[None]:
        """Passes the changed items to the index, a few in each step."""
        rows = sorted(self._changed)
        self._changed.clear()
        for start in range(0, len(rows), _ITEMS_IN_A_STEP):
            for row in rows[start : start + _ITEMS_IN_A_STEP]:
                self._write(row)
            yield

    @property
    def has_writes(self) -> bool:
        return self._writer is not None

    def commit(self) -> None:
        """Any thread may call it."""
        if writer := self._writer:
            self._writer = None
            writer.commit()
            writer.wait_merging_threads()
            self._index.reload()

    def reopen(self) -> None:
        self._searcher, self._room = self._index.searcher(), _ITEMS_KEPT
        self._found.clear()

    def find(self, text: str) -> Matches:
        """Unavailable items are found too."""
        if (matches := self._found.get(text)) is not None:
            self._found.move_to_end(text)
            return matches
        matches = self._found[text] = self._search(text)
        self._room -= len(matches.items) + _ITEMS_FOR_A_QUERY
        while self._room < 0:
            self._room += len(self._found.popitem(last=False)[1].items) + _ITEMS_FOR_A_QUERY
        return matches

    def _search(self, text: str) -> Matches:
        query = TextQuery(text, self._analyzers, self._schema, self._searcher, self._fields)
        rows, scores = self._hits(query.built(len(query), forgives_all=False))
        if not len(rows):
            rows, scores = self._hits(query.built(len(query), forgives_all=True))
        whole = len(rows)
        if len(query) > 1 and whole < (_FEWEST_MATCHES if len(query) > 2 else 1):
            more, their_scores = self._hits(query.built((len(query) + 1) // 2, forgives_all=False), _MOST_PARTIAL)
            is_new = ~np.isin(more, rows)
            lower = their_scores[is_new] - GRADE_UNIT**2  # than any item that has every word
            rows, scores = np.append(rows, more[is_new]), np.append(scores, lower)
        return _graded(rows, scores, len(rows) > whole) if len(rows) else NO_MATCHES

    def _hits(self, query: Query, most: int | None = None) -> tuple[Ints, Floats]:
        hits = self._searcher.search(query, most or _FIRST_LIMIT, count=False).hits
        if len(hits) == _FIRST_LIMIT:
            hits = self._searcher.search(query, self._searcher.num_docs, count=False).hits
        rows = self._searcher.fast_field_values(ROW, [address for _, address in hits])
        return np.array(rows, np.int64), np.array([score for score, _ in hits], np.float64)

    def _write(self, row: int) -> None:
        texts = self._texts_of(row)
        if (digest := hash(texts) or 1) == self._hashes[row]:
            return
        writer = self._writer = self._writer or self._index.writer(_WRITER_BYTES, 1)
        if self._hashes[row]:
            writer.delete_documents_by_query(Query.term_query(self._schema, ROW, row))
        self._hashes[row] = digest
        item, title, categories, short, long = texts
        if not item:
            return
        document = Document()
        document.add_unsigned(ROW, row)
        document.add_text(ID, item.casefold())
        for fields, parts in zip(_FIELDS_OF_TEXTS, ([title], categories, short, long), strict=True):
            if parts:
                self._fields.update(fields)
            for part, singular in map(self._prepared, parts):
                for field in fields:
                    document.add_text(field, singular)
                if MAIN in fields:
                    document.add_text(WORDS, part)
        writer.add_document(document)

    def _texts_of(self, row: int) -> tuple[str, str, tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
        """Its id, title, categories, short attributes and long ones. An item with no title has its id for one."""
        catalog, visible, item = self._catalog, self._visible, self._catalog.ids[row]
        if catalog.find_current(item) != row:
            return "", "", (), (), ()
        short, long = list[str](), list[str]()
        for name, column in catalog.fields.columns.items():
            if column.other_count and name not in _NOT_TEXT and (visible is None or name in visible):
                value = column.get(row)
                parts = value if isinstance(value, tuple) else (value,) if isinstance(value, str) else ()
                if parts and not parts[0].startswith(("http://", "https://")):
                    (short if sum(map(len, parts)) <= _SHORT_LENGTH else long).extend(parts)
        categories = catalog.categories[row] if visible is None or CATEGORY in visible else ()
        return item, catalog.titles[row] or item, tuple(categories), tuple(short), tuple(long)


class TextIndexes:
    """Users' tokens search an index of their own, so that nothing in a result depends on a hidden field."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        self.language: Language = "english"
        self.by_fields: dict[frozenset[str] | None, TextIndex] = {}

    def new(self, fields: frozenset[str] | None) -> TextIndex:
        return TextIndex(self._catalog, self.language, fields)

    def of(self, fields: frozenset[str] | None) -> TextIndex:
        if fields not in self.by_fields:
            self.by_fields[fields] = self.new(fields)
            self.by_fields[fields].catch_up()
        return self.by_fields[fields]


def _graded(rows: Ints, scores: Floats, is_partial: bool) -> Matches:
    grades, bm25 = np.divmod(scores, GRADE_UNIT)
    places = np.unique(-grades, return_inverse=True)[1]
    shortfalls = np.minimum(_BM25_WEIGHT * (bm25.max() - bm25), GRADE_GAP / 2)
    penalties = (GRADE_GAP * places + shortfalls).astype(np.float32)
    order = rows.argsort()
    rows, penalties = rows[order], penalties[order]
    return Matches(rows, penalties, rows[penalties.argsort(kind="stable")], is_partial)
