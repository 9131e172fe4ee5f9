"""The training objective for one window: the prediction loss, the allocator's supervised loss and REINFORCE."""

import torch
from torch import Tensor

from splitrec.model.inference.query import NEVER
from splitrec.model.network.network import Network
from splitrec.model.state_layout import LAST_ITEM
from splitrec.training.loop.embeddings import Embeddings
from splitrec.training.loop.losses import PredictionLoss
from splitrec.training.loop.rewards import fit_rewards, responsibilities, returns, shaping_rewards
from splitrec.training.loop.rollout import Events, LaneState, policy_logits, roll_out


def window_loss(
    network: Network,
    embeddings: Embeddings,
    events: Events,
    topics: Tensor,
    predict: PredictionLoss,
    lanes: LaneState | None,
) -> tuple[Tensor, Tensor, LaneState]:
    """Return the loss, its prediction part, and the state for the next window. `topics` has a row for each item."""
    settings, continues, items = network.settings, events.steps > 0, events.items.flatten()
    lanes = lanes or LaneState.blank(network, events, settings.width + topics.shape[1])
    candidates = predict.candidates(settings)
    table = embeddings.look_up(torch.cat([items, candidates.items, lanes.state.counters[..., LAST_ITEM].flatten()]))
    vectors = table.vectors(items)
    inputs = predict.inputs(network, vectors, events.positions.flatten())
    rollout, lanes = roll_out(network, events, inputs, torch.cat([vectors.detach(), topics[items]], -1), lanes)
    policy = policy_logits(network, rollout).log_softmax(1)
    prediction = predict(network, rollout, policy, candidates, table)

    with torch.no_grad():
        targets, blank = rollout.events.items, vectors.new_zeros(continues.shape)
        rewards = blank.masked_scatter(continues, shaping_rewards(rollout, table.vectors(targets), settings))
        excess = blank.masked_scatter(continues, prediction.losses - prediction.baseline)
        rewards += settings.fit_reward * fit_rewards(excess, continues)
        gains = returns(rewards, continues, settings.gamma)[continues]
        advantages = (gains - gains.mean()) / (gains.std(correction=0) + 1e-6)
        target = responsibilities(prediction.log_likelihoods, rollout, topics[targets], settings)
    policy_loss = -(advantages * policy.gather(1, rollout.actions[:, None])[:, 0]).mean()
    responsibility = -(target * policy * (policy > NEVER / 2)).sum(1).mean()
    fit = prediction.losses @ rollout.events.weights / rollout.events.weights.sum()
    loss = settings.alpha * policy_loss + (1 - settings.alpha) * (fit + settings.responsibility * responsibility)
    return loss, fit.detach(), lanes
