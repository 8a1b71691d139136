"""Fitted Q evaluation (Le, Voloshin and Yue 2019), for all members at once."""

import dataclasses
from collections.abc import Sequence

import torch

from rlx.algorithms.base import Algorithm
from rlx.core.cpu import updating
from rlx.core.errors import ConfigError
from rlx.core.members import Members
from rlx.data.batches.sampling import BatchSource, Sampler
from rlx.data.batches.transitions import Transitions
from rlx.dynamics.frames import Frames
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.settings import FQESettings
from rlx.evaluation.valuation import Valuation, valuations
from rlx.nets import fitted_q

_MAX_STARTS = 10_000
_SAMPLE = 20_000
_START_DRAWS = 16
"""The fewest first actions that are averaged at each start, if the policy draws them."""


def interval(settings: FQESettings, discount: float) -> int:
    return settings.update_freq or fitted_q.backup_interval(settings.train_steps, discount)


def unreached(settings: FQESettings, discount: float) -> float:
    """The share of the starting error that the backups leave, if no episode has a terminal."""
    return (1 - settings.update_rate * (1 - discount)) ** (settings.train_steps // interval(settings, discount))


def check_policy(algorithm: type[Algorithm]) -> None:
    name = algorithm.name
    if algorithm.plans:
        raise ConfigError(f"fqe asks a policy for millions of actions, too many for the planner {name}. Use mb_ope.")
    if algorithm.has_memory():
        raise ConfigError(
            f"fqe values a policy that acts on its observation alone, and {name} remembers earlier steps. Use mb_ope."
        )


def fitted_q_evaluation(
    policy: StackPolicy, data: Transitions, settings: FQESettings, discounts: Sequence[float], seed: int
) -> list[Valuation]:
    """Costs are valued as rewards are, by a second fit."""
    check_policy(type(policy.algorithm))
    with policy.seeded(seed):
        values, dataset = _fit(policy, data, settings, discounts, seed), data.dataset
    if data.units.cost_rate is None:
        return values
    costly = Transitions(dataclasses.replace(dataset, rewards=dataset.costs), data.units, policy.device)
    with policy.seeded(seed):
        costs = _fit(policy, costly, settings, discounts, seed)
    return [value._replace(cost=cost.value) for value, cost in zip(values, costs, strict=True)]


def _fit(
    policy: StackPolicy, data: Transitions, settings: FQESettings, discounts: Sequence[float], seed: int
) -> list[Valuation]:
    """Every member gets the same starting weights and batches, so that their differences are the policies' own."""
    members, units, frames = (
        Members((seed,) * len(discounts), policy.device),
        data.units,
        Frames(data.units, policy.device),
    )

    def act(observations: torch.Tensor) -> torch.Tensor:
        return frames.as_deployed(observations, policy.choose(observations))

    q = fitted_q.ScaledQ(members, units.input_size, units.spaces.action_size, settings.hidden_sizes, settings.critics)
    for discount in set(discounts):
        sample = Transitions(data.dataset, units, policy.device, discount=discount).sample(
            _SAMPLE, fitted_q.sample_fields(discount)
        )
        for member in (member for member, member_discount in enumerate(discounts) if member_discount == discount):
            q.calibrate(member, sample, discount, data.dataset)
    intervals = [interval(settings, discount) for discount in discounts]
    backups = fitted_q.Backups(q, members.values(settings.learning_rate), intervals, settings.update_rate)
    source = BatchSource(data.dataset, units, None, fitted_q.FIELDS, tuple(discounts))
    sampler = Sampler(source, members, noise={}, batch_size=settings.batch_size, total_steps=settings.train_steps)
    with updating():
        for batch in map(sampler.batch, range(settings.train_steps)):
            with torch.no_grad():
                next_actions = act(batch.next_observations)
            backups.step(batch, next_actions)

    starts = data.at(data.start_rows(_MAX_STARTS)[None], ["observations"]).observations.repeat(len(members), 1, 1)
    with torch.no_grad():
        draws = max(_START_DRAWS, _MAX_STARTS // starts.shape[2] // 10) if policy.algorithm.acting_noise else 1
        return valuations(torch.stack([q.possible(q(starts, act(starts))) for _ in range(draws)]).mean(dim=0))
