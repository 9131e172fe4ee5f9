"""Choosing a varied list by maximal marginal relevance (Carbonell and Goldstein, 1998)."""

from collections.abc import Sequence

import numpy as np

from splitrec.model.arrays import Bools, Ints
from splitrec.model.catalog.content import title_words
from splitrec.model.catalog.live_catalog import LiveCatalog
from splitrec.model.ranking.top_k import TopK

LOOKAHEAD = 100  # a place is filled from so many further items, whatever the list's length, so that pages agree


def varied(top: TopK, length: int, penalty: float, catalog: LiveCatalog) -> Ints:
    """The places in `top` of a list in which each item loses by its likeness to the nearest one before it.

    Likeness is the mean of two cosines, of the items' vectors and of their titles' words. Where a title is missing, it
    is the first alone. It is squared, so that variants of a product lose much and its relatives little.
    """
    vectors = catalog.rows.directions(top.items)
    words = _word_matrix([catalog.titles[item] for item in top.items.tolist()])
    word_counts, scores, chosen = words.sum(0), top.scores.copy(), []
    penalties = np.zeros_like(scores)
    for place in range(min(length, len(scores))):
        chosen.append(at := int((scores - penalties)[: place + 1 + LOOKAHEAD].argmax()))
        scores[at] = -np.inf
        likeness, sizes = np.vecdot(vectors, vectors[at]).clip(min=0), np.sqrt(word_counts * word_counts[at])
        shared = words[words[:, at]].sum(0) / sizes.clip(min=1)
        likeness = np.where(sizes > 0, (likeness + shared) / 2, likeness)
        penalties = np.maximum(penalties, penalty * likeness**2, dtype=np.float32)
    return np.array(chosen, np.int64)


def _word_matrix(titles: Sequence[str | None]) -> Bools:
    """[words, N] whether each title has each word."""
    numbers: dict[str, int] = {}
    pairs = [
        (numbers.setdefault(word, len(numbers)), at)
        for at, title in enumerate(titles)
        for word in title_words(title and title[:200])
    ]
    matrix = np.zeros((len(numbers), len(titles)), bool)
    matrix[tuple(np.array(pairs, np.int64).reshape(-1, 2).T)] = True
    return matrix
