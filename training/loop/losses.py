"""The next-item prediction loss: a full or sampled softmax, or the paper's binary cross-entropy."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from splitrec.model.history import HISTORY_LIMIT
from splitrec.model.inference.event_inputs import NO_TYPES, KnownTypes
from splitrec.model.inference.query import NEVER
from splitrec.model.network.encoders import halves
from splitrec.model.network.heads import SlotFeatures, SoftmaxHead
from splitrec.model.network.network import Network
from splitrec.model.network.repeats import Repeats
from splitrec.model.network.time_encoding import gap_s
from splitrec.model.settings import Settings
from splitrec.model.state_layout import COUNT, LAST_ITEM, LAST_STEP
from splitrec.model.times import SECOND_US
from splitrec.training.data.histories import Histories
from splitrec.training.loop.embeddings import BatchItems
from splitrec.training.loop.logsumexp import LogSumExp
from splitrec.training.loop.rollout import Events, Rollout

_PAPER_POOL = 1024  # each sample draws its negatives from so many items, so that one product scores them all
_SAFE_SHARPNESS = 32  # up to here, no exponential of a product can overflow
# An event is predicted from 1 s to this long after the one before it, or at its own time if that is later. Otherwise
# the network would lean on gaps of zero, which no live request has.
_LONGEST_DELAY_S = 180
_GOAL_SHARE = 0.5  # of the events, which are predicted given their type. The others teach the list with no goal


@dataclass(frozen=True)
class Prediction:
    losses: Tensor  # [S]
    # What the loss would be without threads. The allocator cannot move it, so it is a baseline for r1.
    baseline: Tensor
    # [S, K + 1] the log-likelihood of the target under each thread alone and, last, under none.
    log_likelihoods: Tensor


class Candidates(NamedTuple):
    """The C items that a window's targets are told from."""

    items: Tensor
    log_inclusion: Tensor  # the logarithm of each one's probability of being among them


class _Cells(NamedTuple):
    """The few pairs of a sample and a candidate whose score has a gain of its own. They are sorted by sample."""

    sample: Tensor
    column: Tensor
    gains: Tensor


class PredictionLoss:
    def __init__(self, histories: Histories, device: torch.device, types: KnownTypes = NO_TYPES) -> None:
        """It lasts for one epoch, and draws when each event is asked for, and whether with its type as the goal."""
        counts = histories.counts
        self.items, self.time_us = (
            torch.as_tensor(column, device=device) for column in (histories.items, histories.time_us)
        )
        delays_us = (SECOND_US * _LONGEST_DELAY_S ** torch.rand(len(histories), device=device)).long()
        self._asked_us = torch.maximum(self.time_us, self.time_us.roll(1) + delays_us)
        self._types = self._values = self._goals = self.items.new_zeros(1).expand(len(histories))
        if types:
            encoded = types.encode(*histories.events.types_and_values())
            self._types, self._values = (torch.as_tensor(column, device=device) for column in encoded)
            self._goals = (self._types + 1) * (torch.rand(len(histories), device=device) < _GOAL_SHARE)
        self._steps = torch.as_tensor(histories.steps % HISTORY_LIMIT, device=device)
        self._log_counts = torch.tensor(np.log1p(counts), dtype=torch.float32, device=device)
        proposal = torch.tensor((counts + 1.0) ** 0.75, device=device)
        self._proposal, self._cumulative = (proposal / proposal.sum()).float(), proposal.cumsum(0) / proposal.sum()

    def inputs(self, network: Network, vectors: Tensor, positions: Tensor) -> Tensor:
        """Return what the network takes in for the events at these positions, given their items' vectors."""
        if network.events is None:
            return vectors
        return network.events(vectors, self._types[positions], self._values[positions])

    def candidates(self, settings: Settings) -> Candidates:
        size, device, is_paper = len(self._proposal), self._proposal.device, settings.scoring == "paper"
        draws = _PAPER_POOL if is_paper else 2 * settings.negatives
        if size <= 2 * draws:
            return Candidates(torch.arange(size, device=device), torch.zeros_like(self._proposal))
        if is_paper:
            return Candidates(torch.randint(size, (draws,), device=device), self._proposal.new_zeros(draws))
        points = torch.rand(draws, dtype=torch.float64, device=device)
        items = torch.searchsorted(self._cumulative[:-1], points).unique()
        return Candidates(items, torch.log(-torch.expm1(draws * torch.log1p(-self._proposal[items]))))

    def __call__(
        self, network: Network, rollout: Rollout, policy: Tensor, candidates: Candidates, table: BatchItems
    ) -> Prediction:
        """`policy` [S, K + 1] has the log-probabilities of allocating each target."""
        states, head, (sample, slot) = rollout.states, network.head, rollout.in_use()
        thread_vectors = network.tracker.thread_vectors(states)
        if not isinstance(head, SoftmaxHead):
            vectors = rollout.of_slots(thread_vectors, states.user_vector, sample, slot)
            hits = (vectors * table.vectors(rollout.events.items[sample])).sum(1)
            drawn = torch.randint(len(candidates.items), (len(policy), network.settings.negatives), device=slot.device)
            misses = (vectors @ table.vectors(candidates.items).T).gather(1, drawn[sample])
            by_slot = torch.zeros_like(policy).index_put((sample, slot), softplus(-hits) + softplus(misses).sum(1))
            log_likelihoods = torch.where(policy > NEVER / 2, -by_slot.detach(), NEVER)
            return Prediction((policy.exp() * by_slot).sum(1), by_slot[:, -1].detach(), log_likelihoods)
        hidden, mean = halves(states.user)
        positions = rollout.events.positions
        features = head.features(states.counters, self._asked_us[positions])
        last_events = (positions - states.counters[:, -1, COUNT])[sample] + states.counters[sample, slot, LAST_STEP]
        rows = sample * policy.shape[1] + slot
        queries, gates = head.of_slots(
            rollout.of_slots(thread_vectors, hidden, sample, slot),
            self.inputs(network, table.vectors(states.counters[sample, slot, LAST_ITEM]), last_events),
            SlotFeatures(*(part.flatten(0, 1).index_select(0, rows) for part in features)),
            head.context(states.user_vector, features, self._goals[positions]).index_select(0, sample),
            mean.index_select(0, sample),
        )
        return self._cross_entropy(network, rollout.events, (sample, slot), queries, gates, candidates, table)

    def _cross_entropy(
        self,
        network: Network,
        events: Events,
        slots: tuple[Tensor, Tensor],
        queries: Tensor,
        gates: Tensor,
        candidates: Candidates,
        table: BatchItems,
    ) -> Prediction:
        """The sum over items is taken slot by slot. `queries` and `gates` have a row for each of `slots`."""
        settings, (sample, _), targets = network.settings, slots, events.items
        columns = targets.new_full(self._proposal.shape, -1)
        columns[candidates.items] = torch.arange(len(candidates.items), device=columns.device)
        offsets = table.biases(candidates.items) - candidates.log_inclusion
        cells, target_gains = self._cells(network.repeats, events, columns, len(offsets))
        target_offsets = table.biases(targets) + target_gains

        is_bounded = settings.unit_vectors and float(settings.sharpness) <= _SAFE_SHARPNESS
        entries = _for_each_slot(cells, sample, len(targets))
        hits = (queries * table.vectors(targets[sample])).sum(1) + target_offsets.index_select(0, sample)
        others = LogSumExp.apply(queries, table.vectors(candidates.items), offsets, *entries, is_bounded)
        totals = torch.logaddexp(hits, others)

        def by_sample(values: Tensor) -> Tensor:
            return values.new_full((len(targets), settings.max_threads + 1), NEVER).index_put(slots, values)

        losses = by_sample(totals + gates).logsumexp(1) - by_sample(hits + gates).logsumexp(1)
        with torch.no_grad():
            weights = offsets.double().exp()
            changes = weights[cells.column] * cells.gains.double().expm1()
            rest = weights.sum().repeat(len(targets)).index_add_(0, cells.sample, changes).clamp(min=0).log().float()
            common = self._log_counts[targets] - math.log(len(self.items) + len(self._proposal))
            base_rate = torch.maximum(common, target_offsets - torch.logaddexp(target_offsets, rest))
            likelihoods = torch.cat([by_sample(hits - totals)[:, :-1], base_rate[:, None]], 1)
        return Prediction(losses, -base_rate, likelihoods)

    def _cells(self, repeats: Repeats | None, events: Events, columns: Tensor, count: int) -> tuple[_Cells, Tensor]:
        """Return the cells of the candidates in each sample's history, and the gain [S] of each sample's target.

        The target is counted apart from the candidates. If it is among them too, its cell takes it out.
        """
        samples, target_columns = torch.arange(len(events.items), device=columns.device), columns[events.items]
        drawn = (target_columns >= 0).nonzero()[:, 0]
        if repeats is None:
            blank = self._proposal.new_zeros(len(samples))
            return _Cells(drawn, target_columns[drawn], blank[drawn] + NEVER), blank
        sample, column, mass = self._masses(repeats, events, columns, count)
        # Each sample has a row of numbered cells: one for each candidate, and a last one for its target.
        numbers = torch.cat([sample * (count + 1) + column, drawn * (count + 1) + target_columns[drawn]])
        is_used = torch.zeros(len(samples), count + 1, dtype=torch.bool, device=columns.device)
        is_used[:, -1] = True
        cells = is_used.view(-1).index_fill_(0, numbers, True).nonzero()[:, 0]
        places = cells.new_empty(is_used.numel()).index_copy_(0, cells, torch.arange(len(cells), device=cells.device))
        of_past, of_drawn = places.index_select(0, numbers).split([len(sample), len(drawn)])
        masses = mass.new_zeros(len(cells)).index_add(0, of_past, mass)
        gains = torch.where(masses > 0, masses, 1).log().index_fill(0, of_drawn, NEVER)
        kept = (cells % (count + 1) < count).nonzero()[:, 0]
        found = _Cells(cells[kept] // (count + 1), cells[kept] % (count + 1), gains.index_select(0, kept))
        return found, gains.index_select(0, places.view_as(is_used)[:, -1])

    def _masses(self, repeats: Repeats, events: Events, columns: Tensor, last: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sample, the column and the mass of each past event on a candidate or, in `last`, on the target."""
        lengths = self._steps[events.positions]
        sample = torch.repeat_interleave(lengths)
        past = (events.positions - lengths.cumsum(0)).index_select(0, sample)
        past += torch.arange(len(sample), device=sample.device)
        items = self.items.index_select(0, past)
        column = columns.index_select(0, items).masked_fill_(items == events.items.index_select(0, sample), last)
        wanted = (column >= 0).nonzero()[:, 0]
        sample, past, items, column = (part.index_select(0, wanted) for part in (sample, past, items, column))
        at, length = events.positions.index_select(0, sample), lengths.index_select(0, sample)
        time_us = self._asked_us.index_select(0, at)
        typed = () if repeats.of_pair is None else (self._types[past], self._values[past], self._goals[at])
        age_s, log_counts = gap_s(time_us, self.time_us.index_select(0, past)), self._log_counts.index_select(0, items)
        return sample, column, repeats(age_s, (at - past).float(), length.float(), log_counts, *typed)


def _for_each_slot(cells: _Cells, sample: Tensor, samples: int) -> tuple[Tensor, Tensor, Tensor]:
    """Repeat each cell for every slot of its sample. Return the slots' rows, the columns and the gains."""
    sizes = cells.sample.bincount(minlength=samples)
    counts = sizes[sample]
    row = torch.repeat_interleave(counts)
    cell = (sizes.cumsum(0)[sample] - counts.cumsum(0)).index_select(0, row) + torch.arange(len(row), device=row.device)
    return row, cells.column.index_select(0, cell), cells.gains.index_select(0, cell)
