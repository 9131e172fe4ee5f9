"""How busy the service is at each request's time, beside the traffic that its ranker was fitted on."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.counts.live_counts import LiveCounts
from splitrec.model.counts.trends import DAYS_7, HALF_LIVES_S, HOURS_12, MINUTES_30, decay
from splitrec.model.policy import Policy

_KEPT = 64


class Traffic(NamedTuple):
    clock_s: Ints  # [B, 1] the time that counts are decayed to. It is never before the latest of them
    totals: Floats  # [B, half-lives, 1] the sum of all items' counts
    scales: Floats  # the same shape: what brings the counts of a far busier service within the ranker's range
    trust: Floats  # [B] from 0 to 1: how far the counts count. They fade where there are few events, or only old ones
    is_trusted: bool  # whether that is 1 for all


class TrafficMeter:
    """Batches of one size within one second get the same answer, so it keeps the latest."""

    def __init__(self, counts: LiveCounts, policy: Policy, usual_totals: Floats) -> None:
        self._counts = counts
        self._enough = np.maximum(policy.enough_traffic * usual_totals, policy.enough_events)
        self._most = np.where(usual_totals > 0, policy.most_traffic * usual_totals, np.float32(1e30))
        self._kept = lru_cache(_KEPT)(self._measure)

    def at(self, at_s: Ints) -> Traffic | None:
        """None if nothing has been counted."""
        return self._kept(at_s.tobytes(), self._counts.version) if self._counts.has_counts else None

    def _measure(self, times: bytes, version: int) -> Traffic:
        trends = self._counts.trends
        clock_s = np.maximum(np.frombuffer(times, np.int64), trends.newest_s)
        totals = trends.totals * decay(clock_s - trends.newest_s, HALF_LIVES_S)
        trust = np.minimum((totals / self._enough)[:, MINUTES_30 : DAYS_7 + 1].max(1), 1)
        scales = self._most / np.maximum(totals, self._most)
        scales[:, :HOURS_12] = scales[:, HOURS_12, None]  # a burst of minutes is no sign of a busier service
        return Traffic(clock_s[:, None], totals[..., None], scales[..., None], trust, bool(trust.min() == 1))
