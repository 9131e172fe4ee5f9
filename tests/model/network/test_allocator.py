import math

import pytest
import torch

from splitrec.model.network.network import Network
from splitrec.model.network.time_encoding import TimeEncoding
from splitrec.model.settings import make_settings
from splitrec.model.state_layout import COUNT, FIRST_STEP

CLOCK = TimeEncoding(scale_s=100.0, cap_s=1000.0)


def network(**changes):
    torch.manual_seed(0)
    return Network(
        make_settings(width=8, sharpness=8, dropout=0, **{"kappa3": 0.2} | changes), CLOCK, users=1, items=5, features=0
    ).eval()


def after(net, actions):
    state = net.tracker.start(torch.tensor([0]))
    for action in actions:
        state, _ = net.take(state, torch.ones(1, 8), torch.tensor([0]), torch.tensor([0]), torch.tensor([action]))
    return state


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"tau": "exponential", "kappa3": 0.5}, [1, math.exp(-0.5), math.exp(-5)]),
        ({"tau": "linear", "kappa1": 0.5, "kappa2": 1.2}, [1, 0.7, 0]),
        ({"tau": "none"}, [1, 1, 1]),
    ],
)
def test_tau(changes, expected):
    assert CLOCK.tau(torch.tensor([0.0, 100, 1000]), make_settings(**changes)).tolist() == pytest.approx(expected)


def test_epsilon_softmax_worked_by_hand():
    allocator = network(max_threads=3, epsilon=0.5, zeta=0.1).allocator
    similarity, tau, active = (
        torch.tensor([row])[..., None] for row in ([0.8, 0.8, 0.9], [1, 0.5, 1], [True, True, False])
    )
    weights = [math.exp(8), math.exp(4), 0, math.exp(5)]
    policy = allocator.logits(similarity, tau, active).softmax(1).flatten()
    assert policy.tolist() == pytest.approx([weight / sum(weights) for weight in weights], abs=1e-6)


def test_once_tau_is_below_epsilon_no_item_rejoins():
    net = network(kappa3=1.0)
    state = after(net, [6])
    assert net.allocator(state, torch.ones(1, 8), torch.tensor([0])).argmax() == 0
    assert net.allocator(state, torch.ones(1, 8), torch.tensor([100 * 10**6])).argmax() == 6


def test_a_new_thread_retires_the_longest_idle_even_when_times_tie():
    counters = after(network(max_threads=2), [2, 2, 0, 2]).counters[0]
    assert counters[:2, FIRST_STEP].tolist() == [0, 3]
    assert counters[:, COUNT].tolist() == [2, 1, 4]


def test_a_stray_item_is_retired_before_an_interest_unless_that_is_long_idle():
    def first_steps(strays):
        return after(network(max_threads=2), [2, 0, 0, 0, *[2] * strays]).counters[0, :2, FIRST_STEP].tolist()

    assert first_steps(5) == [0, 8]
    assert 0 not in first_steps(25)


def test_fixed_threads_are_never_retired():
    net = network(max_threads=2, fixed_threads=True)
    opening = [
        net.allocator(after(net, [2] * n), torch.ones(1, 8), torch.tensor([0])).softmax(1)[0, 2] for n in range(3)
    ]
    assert opening[0] == 1
    assert 0 < opening[1] < 1
    assert opening[2] == 0


@pytest.mark.parametrize("cosine_prior", [False, True])
def test_similarity_to_all_items_equals_that_of_each_pair(cosine_prior):
    allocator = network(cosine_prior=cosine_prior).allocator
    contexts, items = torch.randn(2, 3, 8), torch.randn(5, 8)
    expected = allocator.similarity(contexts[:, :, None], items)
    torch.testing.assert_close(allocator.similarity_to_all(contexts, items), expected)
