"""The model-based estimate: discounted rollouts in the learned dynamics, for all members at once."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from rlx.core.members import Members
from rlx.data.batches.transitions import Transitions
from rlx.data.dataset import Dataset
from rlx.dynamics.world import World
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.settings import ModelBasedSettings
from rlx.evaluation.valuation import Valuation, valuations


def natural_horizon(dataset: Dataset, discount: float) -> int:
    """The data's longest episode, or as many steps as carry 99% of the discount's weight."""
    enough = math.ceil(math.log(0.01) / math.log(max(discount, 0.01))) if discount < 1 else math.inf
    return int(min(np.diff(dataset.episode_starts).max(), enough, 100_000))


@torch.no_grad()
def model_based_estimate(
    policy: StackPolicy,
    world: World,
    data: Transitions,
    settings: ModelBasedSettings,
    discounts: Sequence[float],
    seed: int,
) -> list[Valuation]:
    """Each rollout stays in one elite, and samples from it. Every member meets the same starts and the same noise."""
    ensemble, members, common = world.ensemble, len(discounts), Members((seed,), policy.device)
    rows = data.start_rows(settings.rollouts)
    repeats = settings.rollouts // len(rows)
    starts = data.at(np.tile(rows, ensemble.elites * repeats)[None], ["observations"]).observations
    observations, past, applied = starts.repeat(members, 1, 1), None, None
    horizons = [settings.episode_steps or natural_horizon(data.dataset, discount) for discount in discounts]
    gamma, ends = (starts.new_tensor(values)[:, None] for values in (discounts, horizons))
    returns, weights = torch.zeros_like(observations[:, 0]), torch.ones_like(observations[:, 0])
    alive, costs = weights, returns.new_zeros(3, members)  # discounted, undiscounted, and the steps

    with policy.seeded(seed):
        for depth in range(max(horizons)):
            actions = policy.choose(observations, applied)
            prediction = ensemble.predict(
                *(part.unflatten(2, (ensemble.elites, -1)).transpose(1, 2) for part in (observations, actions))
            )
            mean, std = (part.transpose(1, 2).flatten(2) for part in prediction[:2])
            outcome = ensemble.sample(mean, std, common.normal("mb_ope", depth, mean.shape[1:]))
            step = world.settle(
                observations, actions, actions if past is None else past, outcome, prediction.continues.flatten(1)
            )
            if policy.algorithm.has_memory():
                applied = ensemble.frames.as_deployed(observations, actions)
                policy.pay(step.rewards.cpu().numpy())
            returns += weights * step.rewards
            if step.costs is not None:
                costs += torch.stack([weights * step.costs, alive * step.costs, alive]).mean(dim=2)
                alive = alive * step.continues * (depth + 1 < ends)
            weights = weights * gamma * step.continues * (depth + 1 < ends)
            observations, past = step.observations, actions
            if not (weights > 1e-6).any():
                break
    values = valuations(returns.view(members, ensemble.elites, repeats, -1).mean(dim=2))
    if world.units.cost_rate is None:
        return values
    paid = zip(values, costs[0].tolist(), (costs[1] / costs[2]).tolist(), strict=True)
    return [value._replace(cost=cost, cost_rate=rate) for value, cost, rate in paid]
