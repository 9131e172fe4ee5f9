"""The allocator's four rewards, the returns that REINFORCE weights its actions by, and its supervised target."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from splitrec.model.inference.query import NEVER
from splitrec.model.settings import Settings
from splitrec.model.state_layout import COUNT
from splitrec.training.loop.rollout import Rollout


def shaping_rewards(rollout: Rollout, items: Tensor, settings: Settings) -> Tensor:
    """Return the sum [S] of the coherence, orthogonality and curriculum rewards.

    Only the direction of a thread's mean vector matters, so the sum of its vectors is used instead.
    """
    state, directions = rollout.states, normalize(rollout.sums[:, : settings.width])
    opens = rollout.actions == settings.max_threads
    chosen = directions[rollout.sources.gather(1, rollout.slots[:, None])[:, 0]]

    reference = torch.where(opens[:, None], normalize(state.user_vector), chosen)
    coherence = (reference * normalize(items)).sum(-1)

    others = state.active & (one_hot(rollout.slots, settings.max_threads) == 0)
    overlap = _to_each_slot(directions[rollout.results], directions, rollout).abs()
    orthogonality = -(overlap * others).sum(1) / others.sum(1).clamp(min=1)

    progress = {"threads": state.active.sum(1), "step": state.counters[:, -1, COUNT] + 1}.get(settings.curriculum, 0)
    curriculum = opens * (settings.w1 * progress + settings.w2) * (settings.curriculum != "none")
    return settings.coherence_reward * coherence + settings.orthogonality_reward * orthogonality + curriculum


def responsibilities(log_likelihoods: Tensor, rollout: Rollout, topics: Tensor, settings: Settings) -> Tensor:
    """Return the allocator's soft target [S, K + 1]: a thread that predicts the item or has its topic, or a new one.

    The slots' gates are left out. With them, a thread that has absorbed two interests would never split.
    """
    shared = _to_each_slot(topics, normalize(rollout.sums[:, settings.width :]), rollout)
    has_room = (log_likelihoods <= NEVER).any(1, keepdim=True)
    opening = torch.where(has_room, settings.opening_margin, float(settings.retiring_margin))
    return (log_likelihoods + torch.cat([settings.topicality * shared, opening], 1)).softmax(1)


def _to_each_slot(of_samples: Tensor, of_threads: Tensor, rollout: Rollout) -> Tensor:
    """Return the inner products [S, K] of each sample's vector with those of the threads in its slots."""
    in_slots = of_threads.index_select(0, rollout.sources.flatten()).unflatten(0, rollout.sources.shape)
    return in_slots.mul_(of_samples[:, None]).sum(-1)


def fit_rewards(losses: Tensor, continues: Tensor) -> Tensor:
    """Return the negated loss [T, B] of predicting the next event, centered so that having no next event is neutral."""
    centred = (losses[continues].mean() - losses) * continues
    return torch.cat([centred[1:], torch.zeros_like(centred[:1])])


def returns(rewards: Tensor, continues: Tensor, gamma: float) -> Tensor:
    """Return the discounted sum of rewards [T, B] from each action to the end of its history or of the window."""
    total = rewards.clone()
    for t in reversed(range(len(rewards) - 1)):
        total[t] += gamma * total[t + 1] * continues[t + 1]
    return total
