"""Builds synthetic catalogs from a trained one, because none of the benchmarks' logs has a million items."""

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.tables import LOG_COUNT, Tables

CATEGORIES = 100
_ROWS_AT_ONCE = 1024


def grown(tables: Tables, size: int) -> tuple[Catalog, Tables]:
    """Grows a catalog to `size` with synthetic items. Item i's parent is trained item i modulo their number.

    A synthetic item is as far from its parent as the parent's nearest trained item is, in a direction drawn with the
    covariance of all the vectors, and is as popular. Only the trained items have neighbors, as only a large
    catalog's most common items do. Each item is in one of 100 categories, at random.
    """
    rng, trained = np.random.default_rng(0), len(tables.vectors)
    parents = np.arange(size) % trained
    lengths = np.linalg.norm(tables.vectors, axis=1, keepdims=True)
    units = tables.vectors / lengths
    spread = np.linalg.cholesky(np.cov(units.T) + 1e-9 * np.eye(units.shape[1])).astype(np.float32)
    aside = rng.standard_normal((size, units.shape[1]), np.float32) @ spread.T
    aside -= units[parents] * (aside * units[parents]).sum(1, keepdims=True)
    aside /= np.linalg.norm(aside, axis=1, keepdims=True)
    cosines = _nearest_cosines(units)[parents, None]
    cosines[:trained] = 1
    vectors = lengths[parents] * (cosines * units[parents] + np.sqrt(1 - cosines**2) * aside)
    terms = tables.terms[parents]
    terms[trained:, LOG_COUNT] = np.log(2)
    neighbor_rows = np.pad(tables.neighbor_rows, (0, size - trained))
    kinds = [[f"category-{number}"] for number in range(CATEGORIES)]
    catalog = Catalog(
        [item_id(item) for item in range(size)],
        [f"The title of the item {item}" for item in range(size)],
        [kinds[kind] for kind in rng.integers(CATEGORIES, size=size)],
    )
    popularity = tables.popularity[parents]
    return catalog, tables._replace(vectors=vectors, terms=terms, popularity=popularity, neighbor_rows=neighbor_rows)


def backwards(catalog: Catalog, tables: Tables) -> tuple[Catalog, Tables]:
    """Reverses the items' indexes. The lists stay the same, so a test can tell when two models' indexes are mixed."""
    by_item = {name: getattr(tables, name)[::-1].copy() for name in ("vectors", "terms", "popularity", "neighbor_rows")}
    turned = tables._replace(**by_item, neighbors=(len(catalog) - 1 - tables.neighbors).astype(np.int32))
    return Catalog(catalog.ids[::-1], catalog.titles[::-1], catalog.categories[::-1]), turned


def item_id(item: int) -> str:
    return f"item-{item}"


def half_to_offspring(items: Ints, trained: int, size: int) -> Ints:
    """Replaces about half of these trained items, each by a synthetic item whose parent it is."""
    rng = np.random.default_rng(0)
    return items + trained * rng.integers(size // trained, size=items.shape) * rng.integers(2, size=items.shape)


def _nearest_cosines(units: Floats) -> Floats:
    starts = range(0, len(units), _ROWS_AT_ONCE)
    # An item's highest cosine is with itself, so the second highest is taken.
    nearest = [np.partition(units[at : at + _ROWS_AT_ONCE] @ units.T, -2)[:, -2] for at in starts]
    return np.concatenate(nearest).clip(max=1)
