"""Fading the interests that a user has left for many months, and followed others since.

The network cannot learn this from most logs, which span less than a year. Time counts up to the user's newest event and
not up to the request, so someone who has merely been away keeps their interests.
"""

from collections.abc import Callable

import numpy as np

from splitrec.model.arrays import Floats, Ints
from splitrec.model.inference.query import QueryBatch
from splitrec.model.policy import Policy
from splitrec.model.state_layout import LAST_TIME_US
from splitrec.model.times import DAY_US

_MEAN_EVENTS = np.arange(1, 21)  # the user's mean vector is about that of so many of the newest


class Fading:
    """The weights of a batch's events."""

    def __init__(self, time_us: Ints, lengths: Ints, policy: Policy) -> None:
        """`time_us` has the histories' times end to end."""
        self._policy = policy
        ends = lengths.cumsum()
        self._time_us, self._newest_us = time_us, time_us.take(ends - 1)
        self._events = ends[:, None] - np.minimum(_MEAN_EVENTS, lengths[:, None].clip(min=1))  # [B, E] the newest first
        self._is_event = lengths[:, None] >= _MEAN_EVENTS
        left_us = self._newest_us[:, None] - time_us.take(self._events)
        since = (left_us[:, : policy.fading_events] < policy.fading_after_days * DAY_US).sum(1, dtype=np.float32)
        self._powers = since[:, None] / policy.fading_events
        self._weights = self._weights_after(left_us, self._powers) * self._is_event

    @staticmethod
    def of(time_us: Ints, lengths: Ints, policy: Policy) -> "Fading | None":
        """None if no history is long enough for anything to fade."""
        if not len(time_us):
            return None
        ends = lengths.cumsum()
        longest_us = (time_us.take(ends - 1) - time_us.take(ends - lengths, mode="clip")).max()
        return Fading(time_us, lengths, policy) if longest_us > policy.fading_after_days * DAY_US else None

    def user_states(self, user: Floats, items: Ints, vectors_of: Callable[[Ints], Floats]) -> Floats:
        """The users' states [B, 2D], with their mean vectors moved toward the events that have not faded."""
        counts = self._is_event.sum(1, np.float32, keepdims=True).clip(min=1)
        changes = self._weights / self._weights.sum(1, keepdims=True).clip(min=1) - self._is_event / counts
        user = user.copy()
        user[:, user.shape[1] // 2 :] += (changes[:, None] @ vectors_of(items.take(self._events)))[:, 0]
        return user

    def faded(self, batch: QueryBatch) -> QueryBatch:
        """Lowers the gates of idle threads and of the general taste, and old events' weights and repeat masses."""
        of_slots = self._weights_after(self._newest_us[:, None] - batch.counters[..., LAST_TIME_US], self._powers) ** 2
        of_slots[:, -1] = self._weights[:, :10].sum(1).clip(min=1) / self._is_event[:, :10].sum(1).clip(min=1)
        history = batch.history
        left_us = self._newest_us.take(history.rows) - self._time_us
        of_events = self._weights_after(left_us, self._powers.take(history.rows))
        history = history._replace(weights=history.weights * of_events, masses=history.masses * of_events)
        return batch._replace(gates=batch.gates + np.log(of_slots), history=history)

    def _weights_after(self, left_us: Ints, powers: Floats) -> Floats:
        """It is exactly 1 for what is recent, so a user's list does not depend on who else is in the batch."""
        policy, days = self._policy, left_us.astype(np.float32) / DAY_US
        squares = np.square(days / policy.fading_half_days) * (left_us > policy.fading_after_days * DAY_US)
        return np.maximum((1 + squares * squares * squares) ** -powers, policy.fading_floor)
