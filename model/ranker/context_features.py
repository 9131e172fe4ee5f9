"""The features that come from the request's context. They do not name its keys, so they suit any that is telling."""

from splitrec.model.counts.contexts import GOALS, KINDS
from splitrec.model.elementwise import log1p
from splitrec.model.ranker.candidates import Candidates
from splitrec.model.ranker.names import Features, named

# Goals are left out, as a replay does not count them.
_USED = slice(GOALS)
_NAMES = KINDS[_USED]


def context(candidates: Candidates) -> Features:
    """The item's share for the values of the context, and how far that exceeds its share of the whole."""
    counts, values = candidates.context.facts.contexts, candidates.context.batch.values
    if not (counts and values):
        return {}
    shares = candidates.value_shares.sum(2)[:, _USED]
    overall = ((counts.whole.of(candidates.items).mT + 0.5) / (values.whole[:, :, None] + 1))[:, _USED]
    return {
        named("share", _NAMES): log1p(shares, 300),
        named("lift", _NAMES): log1p(shares / overall),
        named("trust", _NAMES): values.trust[:, _USED, None],
    }
