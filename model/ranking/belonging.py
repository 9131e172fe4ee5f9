"""Which items belong in a thread's row: those that have its name, whether that is a category or a phrase."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from splitrec.model.arrays import NO_ITEMS
from splitrec.model.attributes.filters import among
from splitrec.model.attributes.values import CATEGORY
from splitrec.model.inference.query import QueryBatch
from splitrec.model.ranking.ranker import Ranker
from splitrec.model.ranking.rows import Heading
from splitrec.model.ranking.rules import RuleContext, search_for
from splitrec.model.ranking.visible_links import VisibleLinks
from splitrec.model.retrieval.batch_rules import BatchRules
from splitrec.model.retrieval.search import Search


class Belonging:
    def __init__(self, ranker: Ranker, links: VisibleLinks) -> None:
        self._nearest = ranker.nearest
        self._catalog = ranker.knowledge.catalog
        self._policy = ranker.knowledge.runtime.policy
        self._links = links

    def narrowed(
        self,
        searches: Sequence[Search],
        headings: Sequence[Heading],
        contexts: Sequence[RuleContext],
        batch: QueryBatch,
    ) -> list[Search]:
        """Each row's search. Titles have no index, so they are looked at among the thread's nearest items."""
        found, by_title = list(searches), []
        for row, (heading, context) in enumerate(zip(headings, contexts, strict=True)):
            if heading.name and heading.name.category:
                found[row] = self._in_category(searches[row], heading.name.category, context)
            elif heading.title:
                by_title.append(row)
        if by_title:
            some = [searches[row] for row in by_title]
            pools = self._nearest.find(batch.take(by_title), some, BatchRules.of(some), self._policy.row_pool)
            for row, pool in zip(by_title, pools, strict=True):
                items = pool[pool < self._catalog.rows.blank].tolist()
                found[row] = self._by_title(searches[row], headings[row], items, contexts[row])
        return found

    def _in_category(self, search: Search, category: str, context: RuleContext) -> Search:
        """The row of a kind whose need has been met has no items."""
        rule, request = among(CATEGORY, [category]), context.request
        if request.in_rows and any(met.filter == rule and met.factor < self._policy.met_row for met in request.by_kind):
            return search._replace(mask=search.mask.among(NO_ITEMS))
        return search._replace(mask=search_for(context.narrowed(rule)).mask)

    def _by_title(self, search: Search, heading: Heading, items: list[int], context: RuleContext) -> Search:
        """Those with a visible link to the row's `because` come first. A row with no name has only those."""
        catalog, request = self._catalog, context.request
        if phrase := heading.name and heading.name.phrase:
            items = list(compress(items, catalog.lexicon().are_named(map(catalog.titles.__getitem__, items), phrase)))
        anchor = catalog.find(heading.because or "")
        assert anchor is not None
        members, is_linked = np.array(items, np.int64), np.array(self._links.to(anchor, items), bool)
        if request.in_rows and is_linked.sum() < min(request.k, self._policy.fewest_in_row):
            members = NO_ITEMS
        elif phrase:
            search = search.lowering(members[~is_linked], self._policy.unlinked_penalty)
        else:
            members = members[is_linked]
        return search._replace(mask=search.mask.among(members), is_reranking=True)
