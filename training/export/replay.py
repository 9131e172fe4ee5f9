"""The `replay` graph, which takes one user through T events in one call. The `step` graph is its readable twin.

Both take and give the same arrays, but here the state has a batch of 1 and the events have a batch of T. The events
must be in time order, and none may be earlier than an event that the state has seen.

A small graph's time goes on starting each node, so the loop over events holds only what the next decision needs:
the similarities, τ, the choice of a slot, and one cell of g_s. The user encoder and all that depends on an event alone
run before the loop, for all events at once. The probabilities, the counters and g_x run after it.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from splitrec.model.arrays import Floats
from splitrec.model.inference.query import NEVER
from splitrec.model.network.allocator import COSINE_OFFSET, COSINE_WEIGHT, RETAINING_EVENTS
from splitrec.model.network.time_encoding import TimeEncoding
from splitrec.model.settings import Settings
from splitrec.model.state_layout import COUNT, FIELDS, FIRST_STEP, LAST_STEP, LAST_TIME_US
from splitrec.model.times import SECOND_US
from splitrec.training.export.graph_builder import GraphBuilder, Value

_HUGE = 1e30


class _Slots(NamedTuple):
    """The columns of the matrix that the loop carries, with a row for each slot. Each is [K, 1] unless it is marked.

    Steps and counts are floats here, which are exact up to 2**24 events.
    """

    context: Value  # [K, D] the mean of g_s's outputs
    decay: Value  # τ before its exponential or its clamp. It falls with time, and is hugely negative in a free slot
    last_step: Value  # -1 in a free slot
    first_step: Value  # -1 in a free slot
    hidden: Value  # [K, D] g_s's cell
    clock: Value  # 1 plus the seconds since the thread's last event
    events: Value


class _Decisions(NamedTuple):
    """What the loop notes at each event. The first three are [T, K + 1, 1], and the others [T, 1, 1, 1]."""

    open_threads: Value  # each slot's first step, as the event found it
    similarity: Value
    tau: Value
    thread: Value  # the first step of the thread that the event went to
    log_gap: Value  # the gap in that thread before the event
    span: Value  # how many events that thread's running means now cover


def can_replay(settings: Settings) -> bool:
    """Whether a model gets the graph. Any other is replayed with `step`."""
    return settings.encoder == "gru" and not settings.fixed_threads and settings.epsilon > 0


def replay_graph(weights: Mapping[str, Floats], settings: Settings, time_encoding: TimeEncoding) -> bytes:
    """Build the graph from the network's weights, named as in its `state_dict`."""
    return _Replay(weights, settings, time_encoding).build()


class _Replay:
    def __init__(self, weights: Mapping[str, Floats], settings: Settings, time_encoding: TimeEncoding) -> None:
        self.weights, self.settings, self.time_encoding = weights, settings, time_encoding
        self.width, self.slots = settings.width, settings.max_threads
        self.columns = [self.width, 1, 1, 1, self.width, 1, 1]  # the widths of `_Slots`
        self.x_size = self.width * (2 if settings.thread_vector == "mean" else 1)
        # A slot's decay is `first_decay + decay_per_s * gap`, and `opening_decay` gives a τ of ε.
        self.first_decay, rate, self.opening_decay = {
            "exponential": (0.0, settings.kappa3, math.log(settings.epsilon)),
            "linear": (settings.kappa2, settings.kappa1, settings.epsilon),
            "none": (1.0, 0.0, settings.epsilon),
        }[settings.tau]
        self.decay_per_s = -float(rate) / time_encoding.scale_s

    def build(self) -> bytes:
        g, width, slots = GraphBuilder(), self.width, self.slots
        inputs: dict[Value, tuple[int, list[int | str]]] = {
            "user": (TensorProto.FLOAT, [1, 2 * width]),
            "threads": (TensorProto.FLOAT, [1, slots, 2 * width + self.x_size]),
            "marks": (TensorProto.INT64, [1, slots + 1, FIELDS]),
            "item": (TensorProto.FLOAT, ["T", width]),
            "index": (TensorProto.INT64, ["T"]),
            "time_us": (TensorProto.INT64, ["T"]),
        }
        user, threads, counters, items, indexes, time_us = inputs
        contexts, hiddens, old_x = g.split(g.Squeeze(threads, [0]), [width, width, self.x_size])
        slot_counters, user_counters = g.split(g.Squeeze(counters, [0]), [slots, 1], axis=0)
        before = g.split(user_counters, [1] * FIELDS)  # each is [1, 1]
        time_us, start = g.Unsqueeze(time_us, [1]), g.Squeeze(before[COUNT])
        steps = g.Unsqueeze(g.Range(start, g.Add(start, g.Squeeze(g.Shape(indexes))), 1), [1])
        gaps_s = _seconds(g, g.Sub(time_us, _shifted(g, before[LAST_TIME_US], time_us)))
        # Every column that an event gives the counters, in their order: [T, FIELDS].
        event_counters = g.join(g.Add(steps, 1), time_us, g.Unsqueeze(indexes, [1]), steps, steps)
        steps = g.to_float(steps)

        user, user_vectors = self._track_user(g, user, items, gaps_s, steps)
        first_rows = self._first_rows(g, contexts, hiddens, slot_counters, before[LAST_TIME_US])
        after, decisions = self._allocate(g, first_rows, items, gaps_s, steps, user_vectors)
        x = self._thread_vectors(g, old_x, after, decisions, items, user_vectors, start)
        slot_counters = self._slot_counters(g, slot_counters, after, event_counters, start)
        user_counters = g.join(g.Slice(g.Gather(event_counters, [-1]), [0], [FIRST_STEP], [1]), before[FIRST_STEP])
        outputs = [
            user,
            g.Unsqueeze(g.join(after.context, after.hidden, x), [0]),
            g.Unsqueeze(g.join(slot_counters, user_counters, axis=0), [0]),
            *self._allocations(g, decisions, time_us),
        ]
        return g.serialize("replay", inputs, outputs)

    def _track_user(self, g: GraphBuilder, user: Value, items: Value, gaps_s: Value, steps: Value) -> list[Value]:
        """Give the user's last state [1, 2D], and their vector as each event finds it [T, D]."""
        hidden, mean = g.split(user, [self.width, self.width])
        if self.settings.user_vector == "id":
            return [g.Identity(user), g.Expand(g.Add(hidden, mean), g.Shape(items))]
        log_gaps = g.Mul(self._log_gap(g, g.Add(gaps_s, 1.0)), g.Sign(steps))  # a user's first event has no gap
        hiddens, last_hidden = self._encode(g, "g_u", g.join(items, log_gaps), hidden)
        last_mean, means = _running_mean(g, mean, items, self._span(g, g.Add(steps, 1.0)))
        return [g.join(last_hidden, last_mean), _shifted(g, g.Add(hidden, mean), g.Add(hiddens, means))]

    def _first_rows(self, g: GraphBuilder, contexts: Value, hiddens: Value, counters: Value, now_us: Value) -> Value:
        fields = g.split(counters, [1] * FIELDS)
        is_active, idle_s = g.Greater(fields[COUNT], 0), _seconds(g, g.Sub(now_us, fields[LAST_TIME_US]))
        rows = _Slots(
            context=contexts,
            decay=g.Where(is_active, self._decay(g, idle_s), -_HUGE),
            last_step=g.Where(is_active, g.to_float(fields[LAST_STEP]), -1.0),
            first_step=g.Where(is_active, g.to_float(fields[FIRST_STEP]), -1.0),
            hidden=hiddens,
            clock=g.Add(idle_s, 1.0),
            events=g.to_float(fields[COUNT]),
        )
        return g.join(*rows)

    def _allocate(
        self, g: GraphBuilder, rows: Value, items: Value, gaps_s: Value, steps: Value, user_vectors: Value
    ) -> tuple[_Slots, _Decisions]:
        """Run the loop, after computing all that it needs of each event."""

        def filled(value: float) -> Value:
            return g.Expand(value, g.Shape(steps))

        # The row of the thread that an event would open. It competes as slot K, and is never the least recent.
        new_rows = _Slots(
            user_vectors, filled(self.opening_decay), filled(_HUGE), steps, user_vectors, filled(1.0), filled(0.0)
        )
        zeros = np.zeros(self.width)
        change_per_s = np.hstack([zeros, self.decay_per_s, 0, 0, zeros, 1, 0])
        _, of_item, _ = self._first_layer()
        sequences = [
            g.Mul(gaps_s, change_per_s),
            g.Unsqueeze(g.join(*new_rows), [1]),
            g.Unsqueeze(items, [1, 2]),
            items,
            g.Unsqueeze(g.Mul(g.LpNormalization(items), float(COSINE_WEIGHT)), [2]),
            g.Gemm(items, of_item, self.weights["allocator.dist.0.bias"]),
            g.Unsqueeze(g.join(filled(self.first_decay), steps), [1, 2]),
        ]
        rows, *decisions = g.scan(self._take_event, [rows], sequences)
        return _Slots(*g.split(rows, self.columns)), _Decisions(*decisions)

    def _take_event(
        self,
        g: GraphBuilder,
        rows: Value,
        time_passed: Value,
        new_row: Value,
        item_3d: Value,
        item: Value,
        item_direction: Value,
        item_term: Value,
        decay_and_step: Value,
    ) -> list[Value]:
        """The loop's body. Each node here adds about 2% to the cost of a replay."""
        width, slots = self.width, self.slots
        rows = g.Add(rows, time_passed)
        candidates = g.join(rows, new_row, axis=0)
        contexts, decays, last_steps, first_steps, _, counts = g.split(candidates, [width, 1, 1, 1, width + 1, 1])
        similarity, tau = self._similarity(g, contexts, item, item_direction, item_term), self._tau(g, decays)
        action = g.ArgMax(g.Mul(similarity, tau))
        # The slot to fill, by the action and by the slot that a new thread would take.
        slot_table = np.vstack([np.indices((slots, slots))[0], np.arange(slots)])
        retention = np.full((1, 1), self.weights.get("allocator.retention_steps", 0), np.float32)
        priorities = g.Gemm(g.Clip(counts, "", float(RETAINING_EVENTS)), retention, last_steps)
        slot = g.Gather(g.Gather(slot_table, action), g.ArgMin(priorities, keepdims=0), axis=2)

        context, _, first_step, hidden, clock, events = g.split(
            g.Gather(candidates, action), [width, 2, 1, width, 1, 1]
        )
        log_gap, events = self._log_gap(g, clock), g.Add(events, 1.0)
        _, hidden = self._gru(g, "g_s", g.join(item_3d, log_gap), hidden)
        output, span = g.Add(hidden, item_3d) if self.settings.cosine_prior else hidden, self._span(g, events)
        context = g.Add(context, g.Div(g.Sub(output, context), span))
        row = g.join(context, decay_and_step, first_step, hidden, np.ones((1, 1, 1)), events)
        return [g.ScatterND(rows, slot, row), *_Decisions(first_steps, similarity, tau, first_step, log_gap, span)]

    def _similarity(self, g: GraphBuilder, contexts: Value, item: Value, direction: Value, item_term: Value) -> Value:
        """Give the allocator's similarities [K + 1, 1]. The last is 1, so that opening a thread scores ε."""
        weights, (of_context, _, of_product) = self.weights, self._first_layer()
        first = g.Relu(g.Gemm(g.Mul(contexts, item), of_product, g.Gemm(contexts, of_context, item_term)))
        second = g.Relu(g.Gemm(first, weights["allocator.dist.2.weight"].T, weights["allocator.dist.2.bias"]))
        bias = np.vstack([*[weights["allocator.dist.4.bias"]] * self.slots, -NEVER])
        prior: Value | Floats = bias
        if self.settings.cosine_prior:
            prior = g.Gemm(g.LpNormalization(contexts), direction, bias - COSINE_WEIGHT * COSINE_OFFSET)
        return g.Sigmoid(g.Gemm(second, weights["allocator.dist.4.weight"].T, prior))

    def _thread_vectors(
        self,
        g: GraphBuilder,
        old_x: Value,
        after: _Slots,
        decisions: _Decisions,
        items: Value,
        user_vectors: Value,
        start: Value,
    ) -> Value:
        """Give g_x's states [K, size]. No decision needs them, so only the threads that are still open are encoded."""
        width, start, is_averaged = self.width, g.to_float(start), self.settings.thread_vector == "mean"
        inputs = g.join(items, g.Reshape(decisions.log_gap, [-1, 1]))
        event_threads, spans = g.Reshape(decisions.thread, [-1]), g.Reshape(decisions.span, [-1, 1])
        opened_at = g.to_int(g.Relu(g.Sub(g.Squeeze(after.first_step, [1]), start)))
        initial = g.Tile(g.Gather(user_vectors, opened_at), [1, self.x_size // width])
        states = g.Where(g.GreaterOrEqual(after.first_step, start), initial, old_x)

        def encode(g: GraphBuilder, thread: Value, state: Value) -> list[Value]:
            is_own, state = g.Equal(event_threads, thread), g.Unsqueeze(state, [0])
            mean, hidden = g.split(state, [width, width]) if is_averaged else (state, state)
            outputs, state = self._encode(g, "g_x", g.Compress(inputs, is_own, axis=0), hidden)
            if is_averaged:
                state = g.join(_running_mean(g, mean, outputs, g.Compress(spans, is_own, axis=0))[0], state)
            return [state]

        grown = g.Reshape(g.NonZero(g.GreaterOrEqual(g.Squeeze(after.last_step, [1]), start)), [-1])
        (encoded,) = g.scan(encode, [], [g.Gather(after.first_step, grown), g.Gather(states, grown)])
        return g.ScatterND(old_x, g.Unsqueeze(grown, [1, 2]), encoded)

    def _slot_counters(self, g: GraphBuilder, old: Value, after: _Slots, event_counters: Value, start: Value) -> Value:
        last_event = g.Sub(g.to_int(after.last_step), start)
        fields = g.split(g.GatherND(event_counters, g.Max(last_event, 0)), [1] * FIELDS)
        fields[COUNT], fields[FIRST_STEP] = g.to_int(after.events), g.to_int(after.first_step)
        return g.Where(g.Less(last_event, 0), old, g.join(*fields))

    def _allocations(self, g: GraphBuilder, decisions: _Decisions, time_us: Value) -> list[Value]:
        """Give the arrays of the runtime's `Allocations`."""
        open_threads, similarity, tau = decisions[:3]
        is_free = g.Less(open_threads, 0.0)
        logits = g.Where(is_free, NEVER, g.Div(g.Mul(similarity, tau), self.settings.zeta))
        probabilities = g.ReduceMax(g.Softmax(g.Squeeze(logits, [2])), [1], keepdims=0)
        # `step` reports a free slot's τ as if its last event had been at time 0.
        tau = g.Where(is_free, g.Unsqueeze(self._tau(g, self._decay(g, _seconds(g, time_us))), [2]), tau)
        weighings = g.Slice(g.join(open_threads, similarity, tau), [0], [self.slots], [1])
        return [g.to_int(g.Reshape(decisions.thread, [-1])), probabilities, weighings]

    def _encode(self, g: GraphBuilder, encoder: str, inputs: Value, hidden: Value) -> tuple[Value, Value]:
        """Run an encoder's cell over inputs [T, D + 1] from a state [1, D]. Give its outputs, and its last state."""
        outputs, hidden = self._gru(g, encoder, g.Unsqueeze(inputs, [1]), g.Unsqueeze(hidden, [0]))
        return g.Squeeze(outputs, [1, 2]), g.Squeeze(hidden, [0])

    def _gru(self, g: GraphBuilder, encoder: str, inputs: Value, hidden: Value) -> list[Value]:
        """The inputs are an item and a `_log_gap`. The gap's scale and projection are folded into the weights."""

        def weight(name: str) -> Floats:
            return self.weights[f"tracker.{encoder}.{name}"]

        def reordered(gates: Floats) -> Floats:
            reset, update, new = np.split(gates, 3)
            return np.concatenate([update, reset, new])[None]

        of_item, of_gap = np.hsplit(weight("cell.cell.weight_ih"), [self.width])
        of_log_gap = of_gap @ weight("gap.weight") / math.log1p(self.time_encoding.cap_s)
        biases = [weight("cell.cell.bias_ih") + of_gap @ weight("gap.bias"), weight("cell.cell.bias_hh")]
        matrices = [np.hstack([of_item, of_log_gap]), weight("cell.cell.weight_hh")]
        arguments = [inputs, *map(reordered, matrices), np.hstack([*map(reordered, biases)]), "", hidden]
        return g.node("GRU", arguments, 2, hidden_size=self.width, linear_before_reset=1)

    def _first_layer(self) -> list[Floats]:
        """The first layer of `dist` as three matrices: for the context, for the item and for their product."""
        return np.split(self.weights["allocator.dist.0.weight"].T, 3)

    def _log_gap(self, g: GraphBuilder, clock: Value) -> Value:
        return g.Log(g.Clip(clock, "", 1.0 + self.time_encoding.cap_s))

    def _span(self, g: GraphBuilder, events: Value) -> Value:
        return g.Clip(events, "", float(self.settings.memory_events))

    def _decay(self, g: GraphBuilder, gap_s: Value) -> Value:
        return g.Add(g.Mul(gap_s, self.decay_per_s), self.first_decay)

    def _tau(self, g: GraphBuilder, decay: Value) -> Value:
        return g.Exp(decay) if self.settings.tau == "exponential" else g.Clip(decay, 0.0, 1.0)


def _seconds(g: GraphBuilder, span_us: Value) -> Value:
    return g.Div(g.to_float(span_us), float(SECOND_US))


def _shifted(g: GraphBuilder, first: Value, rows: Value) -> Value:
    """Give the row before each of these rows."""
    return g.Slice(g.join(first, rows, axis=0), [0], [-1])


def _running_mean(g: GraphBuilder, mean: Value, values: Value, spans: Value) -> tuple[Value, Value]:
    """Add values [T, D] to a mean [1, D], each with a weight of 1 / span. Give the last mean, and every mean."""

    def add(g: GraphBuilder, mean: Value, kept: Value, share: Value) -> list[Value]:
        mean = g.Gemm(kept, mean, share)
        return [mean, g.Identity(mean)]

    kept = g.Unsqueeze(g.Sub(1.0, g.Reciprocal(spans)), [2])
    mean, means = g.scan(add, [mean], [kept, g.Div(values, spans)])
    return mean, g.Squeeze(means, [1])
