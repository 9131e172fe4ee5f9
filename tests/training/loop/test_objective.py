"""The batches, rewards and losses that training is made of."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from splitrec.model.catalog.catalog import Catalog
from splitrec.model.catalog.tables import NO_LOG
from splitrec.model.history import History
from splitrec.model.network.heads import drop
from splitrec.model.network.items import Items
from splitrec.model.network.network import Network
from splitrec.model.network.tracker import State
from splitrec.model.ranker.weights import network_alone
from splitrec.model.settings import make_settings
from splitrec.model.state_layout import COUNT, FIELDS
from splitrec.training.auto_settings import time_encoding_of
from splitrec.training.data.windows import windows
from splitrec.training.features.content import content_of, shared_features
from splitrec.training.features.cooccurrence import no_neighbors
from splitrec.training.loop.embeddings import BatchItems, Embeddings
from splitrec.training.loop.losses import PredictionLoss
from splitrec.training.loop.rewards import fit_rewards, returns, shaping_rewards
from splitrec.training.loop.rollout import Events, LaneState, Rollout, policy_logits, roll_out
from splitrec.training.trained import Trained, tabulate
from tests.support.data import histories_from
from tests.support.reference import queries_for, ranker_scores

CPU = torch.device("cpu")


@given(st.lists(st.integers(2, 60), min_size=1, max_size=20), st.integers(1, 8), st.integers(1, 3))
def test_windows_hold_every_event_and_look_back_only_within_a_history(lengths, lanes, processes):
    histories = histories_from([[0] * length for length in lengths])
    batches = list(windows(histories, make_settings(lanes=lanes, window_events=3), np.random.default_rng(0), processes))
    events, steps = (
        np.block([[getattr(window, part) for window in shares] for shares in batches]) for part in ("events", "steps")
    )
    assert set(events.ravel()) == set(range(len(histories)))
    assert events.size < len(histories) + lanes * processes
    assert (steps <= histories.steps[events]).all()
    goes_on = steps[1:] > 0
    assert not steps[0].any()
    assert (np.diff(events, axis=0)[goes_on] == 1).all()
    assert (np.diff(steps, axis=0)[goes_on] == 1).all()


@pytest.mark.parametrize(
    ("changes", "joining", "opening"),
    [
        ({"orthogonality_reward": 0, "curriculum": "none"}, 0.6, -0.8),
        ({"coherence_reward": 0, "curriculum": "none"}, -0.8 / math.hypot(1.6, 0.8), -0.7),
        ({"coherence_reward": 0, "orthogonality_reward": 0, "curriculum": "threads"}, 0, 0.1),
        ({"coherence_reward": 0, "orthogonality_reward": 0, "curriculum": "step"}, 0, -0.3),
        ({"coherence_reward": 0, "orthogonality_reward": 0, "curriculum": "constant"}, 0, 0.3),
    ],
)
def test_rewards_worked_by_hand(changes, joining, opening):
    """Two threads lie along the axes. The item (0.6, 0.8) joins the first, or opens a third."""

    def wide(*rows):
        return torch.nn.functional.pad(torch.tensor(rows), (0, 6)).expand(2, -1, -1)

    counters = torch.zeros(2, 4, FIELDS, dtype=torch.long)
    counters[..., COUNT] = torch.tensor([1, 4, 0, 5])
    state = State(wide([0.0, -1], [0, 0]).flatten(1), torch.empty(0), counters)
    sums = wide([1.0, 0], [0, 4], [9, 9], [1.6, 0.8], [0.6, 0.8])[0]
    sources, results, actions, slots = map(torch.tensor, ([[0, 1, 2]] * 2, [3, 4], [0, 3], [0, 2]))
    rollout = Rollout(None, state, sources, results, sums, None, actions, slots)
    rewards = shaping_rewards(rollout, wide([0.6, 0.8])[:, 0], make_settings(width=8, max_threads=3, **changes))
    assert rewards.tolist() == pytest.approx([joining, opening], abs=1e-6)


def test_an_action_is_credited_with_what_follows_it_in_its_own_history():
    goes_on = torch.tensor([False, True, True, False])[:, None]
    assert fit_rewards(torch.tensor([9.0, 1, 3, 9])[:, None], goes_on).flatten().tolist() == [1, -1, 0, 0]
    assert returns(torch.tensor([1.0, 2, 4, 8])[:, None], goes_on, 0.5).flatten().tolist() == [3, 4, 4, 8]


def network_for(histories, preset="default", **changes):
    torch.manual_seed(0)
    settings = make_settings(
        preset, **{"width": 8, "kappa3": 0.2, "sharpness": 6, "dropout": 0, "sparse_updates": False} | changes
    )
    return Network(settings, time_encoding_of(histories), len(histories.user_ids), len(histories.item_ids), 0)


def events_of(histories, window, by_id=False):
    at = window.events
    fields = (at, window.steps, (histories.users[at] + 1) * by_id, histories.items[at], histories.time_us[at])
    return Events(*map(torch.tensor, fields), torch.ones(at.shape))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"encoder": "lstm", "thread_vector": "mean"},
        {"encoder": "transformer", "attention_events": 2},
        {"fixed_threads": True, "user_vector": "id", "cosine_prior": False},
    ],
    ids=str,
)
def test_a_rollout_has_the_states_and_gradients_of_taking_its_actions_one_at_a_time(changes):
    rng = np.random.default_rng(0)
    histories = histories_from([rng.integers(9, size=length) for length in (2, 19, 3, 30, 7, 12)])
    network = network_for(histories, max_threads=2, memory_events=3, zeta=1, lanes=3, window_events=5, **changes)
    settings, tracker, table, lanes = network.settings, network.tracker, torch.randn(9, 8, requires_grad=True), None
    for (window,) in windows(histories, settings, rng):
        events = events_of(histories, window, settings.user_vector == "id")
        lanes = lanes or LaneState.blank(network, events, 8)
        state, sums, items = lanes.state, lanes.sums.clone(), table[events.items]
        rollout, lanes = roll_out(network, events, items.flatten(0, 1), items.detach().flatten(0, 1), lanes)
        continues, before = events.steps > 0, []
        actions = torch.full_like(events.steps, 2).masked_scatter(continues, rollout.actions)
        for t, goes_on in enumerate(continues):
            user = torch.where(
                goes_on[:, None] & (tracker.g_u is not None), state.user, tracker.start(events.user_rows[t]).user
            )
            state = State(user, state.threads, state.counters * goes_on[:, None, None])
            before.append((*state, sums.clone(), network.allocator(state, items[t], events.time_us[t])))
            state, slot = network.take(state, items[t], events.items[t], events.time_us[t], actions[t])
            sums[range(3), slot] = sums[range(3), slot] * (actions[t, :, None] < 2) + items[t].detach()
        user, threads, counters, all_sums, logits = (torch.stack(part)[continues] for part in zip(*before, strict=True))
        active, found = rollout.states.active, rollout.states
        expected = (user, threads[active], logits)
        got = (found.user, found.threads[rollout.sources[active]], policy_logits(network, rollout))
        torch.testing.assert_close((*got, found.counters), (*expected, counters))
        torch.testing.assert_close(rollout.sums[rollout.sources[active]], all_sums[active])
        weights, directions = [table, *tracker.parameters()], [torch.randn_like(part) for part in got]
        gradients = (torch.autograd.grad(parts, weights, directions, retain_graph=True) for parts in (got, expected))
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("changes", [{}, {"unit_vectors": False}, {"repeats": False}], ids=str)
def test_the_training_loss_and_its_gradient_are_those_of_the_served_scores(changes):
    histories = histories_from([[3, 1, 3, 0, 2, 3], [4, 5, 6, 5]])
    network = network_for(
        histories, zeta=1e-4, epsilon=0.3, lanes=1, **changes
    ).eval()  # with so low a ζ, no action is by chance
    catalog = Catalog(histories.item_ids, [None] * 7, [[]] * 7)
    content, predict = content_of(catalog, [], CPU), PredictionLoss(histories, CPU)
    tables = tabulate(network, content, histories, no_neighbors(histories))
    pipeline = Trained(network, catalog, [], [], tables, NO_LOG, ranker=network_alone()).pipeline
    runtime = pipeline.runtime
    ((window,),) = windows(histories, network.settings, np.random.default_rng(0))
    events, at = events_of(histories, window), window.events[window.steps > 0]
    pasts = [
        History(histories.items[a:b], histories.time_us[a:b]) for a, b in zip(at - histories.steps[at], at, strict=True)
    ]
    states, _ = runtime.advance(runtime.start([""] * len(at)), pasts)
    served = torch.tensor(ranker_scores(pipeline, queries_for(runtime, states, pasts, histories.time_us[at])))

    def losses(vectors, bias):
        table, items = BatchItems(torch.arange(7), vectors, bias, 7), vectors[events.items.flatten()]
        rollout, _ = roll_out(network, events, items, items.detach(), LaneState.blank(network, events, 8))
        candidates = predict.candidates(network.settings)
        return predict(network, rollout, policy_logits(network, rollout), candidates, table).losses

    tables = [part.detach().requires_grad_() for part in network.items(content)]
    expected = -served.log_softmax(1)[range(len(at)), histories.items[at]]
    torch.testing.assert_close(losses(*tables), expected, atol=1e-4, rtol=0)
    weights = tables + ([network.repeats.net[0].weight] if network.repeats else [])
    for weight, gradient in zip(weights, torch.autograd.grad(losses(*tables).sum(), weights), strict=True):
        step, totals = 2e-4 * torch.randn_like(weight), []  # a longer one can change an action
        for change in (step, -2 * step, step):
            weight.data += change
            totals.append(losses(*tables).sum().item())
        assert (totals[0] - totals[1]) / 2 == pytest.approx((gradient * step).sum().item(), rel=0.03, abs=1e-5)


def test_a_sampled_items_stated_chance_of_being_a_candidate_is_its_real_one():
    torch.manual_seed(0)
    histories = histories_from([np.arange(40).repeat(1 + np.arange(40) % 4 * 20)])
    predict, times, stated = PredictionLoss(histories, CPU), torch.zeros(40), torch.zeros(40)
    for _ in range(2000):
        items, log_inclusion = predict.candidates(make_settings(negatives=8))
        times[items] += 1
        stated[items] = log_inclusion.exp()
    torch.testing.assert_close(times / 2000, stated, atol=0.04, rtol=0)


@pytest.mark.parametrize("rate", [0.08, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = drop(torch.ones(333, 301), rate, training=True)
    assert ((dropped == 0).float().mean().item(), dropped.mean().item()) == pytest.approx((rate, 1), abs=0.01)


def test_sparse_rows_give_the_whole_tables_vectors_and_move_against_its_gradient():
    torch.manual_seed(0)
    catalog = Catalog(list("abcd"), ["red hat", None, "red cap", "hat"], [["x"], [], [], ["x"]])
    features = shared_features(catalog)
    content = content_of(catalog, features, CPU)
    items = Items(make_settings(width=8, id_dropout=0, weight_decay=0, sparse_updates=True), 4, len(features))
    sparse, wanted = Embeddings(items, content), torch.tensor([2, 1, 2, 0])
    table = sparse.look_up(wanted)
    results = [(table.vectors(wanted), table.biases(wanted)), tuple(part[wanted] for part in items(content))]
    torch.testing.assert_close(*results)
    for vectors, biases in results:
        (vectors.sum() + biases.sum()).backward()
    for table, weight in zip(sparse.tables, (items.ids, items.features), strict=True):
        expected = weight.detach() - 0.01 * weight.grad.sign()
        table.step(1, 0.01)
        torch.testing.assert_close(weight.detach(), expected)
