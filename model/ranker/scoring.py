"""The score of a candidate, and its parts. This is the score's only definition."""

from functools import cached_property

import numpy as np

from splitrec.model.arrays import Bools, Floats
from splitrec.model.inference.context import Context, Knowledge
from splitrec.model.inference.query import QueryBatch
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.features import ABOUT_USER, GROUPS, LIVE_GROUPS, features_of, plain_item
from splitrec.model.ranker.weights import RankerWeights

PARTS = list(GROUPS)[1:]  # the user's own features are in every part


class Scorer:
    def __init__(self, knowledge: Knowledge, weights: RankerWeights) -> None:
        self.knowledge = knowledge
        self.weights = weights
        self.groups = set(weights.groups)
        if not knowledge.runtime.settings.live:
            self.groups -= set(LIVE_GROUPS)
        self._places: dict[str, dict[str, int]] = {group: {} for group in weights.groups}
        for place, name in enumerate(weights.names):
            group, _, feature = name.partition(": ")
            self._places[group][feature] = place
        self._is_live = np.isin(weights.groups, LIVE_GROUPS)

    def context(self, batch: QueryBatch) -> Context:
        takes_counts = not self.groups.isdisjoint(LIVE_GROUPS)
        return Context(self.knowledge, batch, self.weights.usual_totals if takes_counts else None)

    def features(self, candidates: Candidates) -> Floats:
        """[B, C, F] in the order of the weights' names."""
        users, count = candidates.items.shape
        context, values = candidates.context, np.zeros((users, len(self.weights.names), count), np.float32)
        if context.batch.focus and not context.batch.focus.weight:
            return values.mT
        for group, features in features_of(candidates, self.groups).items():
            places = self._places[group]
            for name, feature in features.items():
                if name in places:
                    values[:, places[name]] = feature
        if context.is_live and context.trust.min() < 1:
            values *= np.where(self._is_live, context.trust[:, None], 1)[:, :, None]
        return values.mT

    def scores(self, candidates: Candidates, features: Floats) -> Floats:
        """[B, C]"""
        scores, focus = self.weights.layers.scores(features), candidates.context.batch.focus
        return focus.weight * scores + focus_gains(candidates) if focus else scores

    def totals(self, features: Floats) -> Floats:
        """[B, 1 + parts, N] the scores of a plain item, as one group after another gives it the features [B, N, F].

        The differences are a score's parts.
        """
        users, count, width = features.shape
        mixed = np.where(self._is_in_first_groups, features[:, None], self._plain_item)
        return self.weights.layers.scores(mixed.reshape(users, -1, width)).reshape(users, len(GROUPS), count)

    @cached_property
    def _is_in_first_groups(self) -> Bools:
        """[groups, 1, F]"""
        places = [
            0 if name.startswith(ABOUT_USER) else list(GROUPS).index(group)
            for name, group in zip(self.weights.names, self.weights.groups, strict=True)
        ]
        return np.array(places) <= np.arange(len(GROUPS))[:, None, None]

    @cached_property
    def _plain_item(self) -> Floats:
        """[F] the features of an item of middling popularity, which has nothing to do with the user."""
        features = plain_item(self.knowledge.runtime.tables)
        return np.array([features.get(name, 0) for name in self.weights.names], np.float32)


def focus_gains(candidates: Candidates) -> Floats:
    """[B, C] what a batch's focus adds to the ranker's scores."""
    focus = candidates.context.batch.focus
    assert focus
    gains = np.vecdot(candidates.vectors, focus.toward[:, None]) * candidates.inverse_lengths
    found, columns = candidates.columns.find(focus.gains.rows, focus.gains.items)
    gains[focus.gains.rows.take(found), columns] += focus.gains.scores.take(found)
    return gains
