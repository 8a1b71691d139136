"""What MOPO, MOBILE and COMBO share: short rollouts in the learned dynamics, and batches that mix them with data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from rlx.algorithms.base import TRANSITION, Setup
from rlx.algorithms.components.soft import SoftParams
from rlx.core.settings import Count, Positive, Range
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.buffer import mixed
from rlx.data.batches.sampling import Batch
from rlx.dynamics.ensemble import Prediction
from rlx.nets.actors import SquashedGaussian

_CHUNK = 2000
"""Rollouts made side by side. Changing it changes the results."""


@dataclass(frozen=True, kw_only=True)
class ImaginationParams(SoftParams):
    rollout_length: Annotated[int, Range(at_least=1, at_most=1000)] = 5
    """h, the steps of each rollout."""
    rollout_size: Annotated[int, Range(at_least=1, at_most=10_000_000)] = 50_000
    """How many rollouts are made at a time, from states of the data. The last five such rounds are kept."""
    rollout_freq: Count = 1000
    """Updates between rounds."""
    real_share: Annotated[float, Range(at_least=0, at_most=1)] = 0.05
    """The share of each batch that is the data's."""
    actor_decay_steps: Count | None = 1_000_000
    """The actor's rate falls to 0 on a cosine over this many updates, or over the run if that is longer."""
    actor_learning_rate: Positive = 1e-4
    temperature_learning_rate: Positive = 1e-4


class Imagination(Stateful):
    def __init__(self, params: ImaginationParams, setup: Setup) -> None:
        self._params, self._setup, self._ensemble = params, setup, setup.models["d"]
        self.noise = {"imagined": Noise((), "uniform")}
        observation, action = setup.observation_size, setup.action_size
        widths = {"observations": observation, "actions": action, "next_observations": observation}
        self.buffer = setup.buffer(
            5 * params.rollout_size * params.rollout_length,
            {**widths, "rewards": None, "continues": None, "uncertainty": None},
        )

    @torch.no_grad()
    def roll_out(
        self,
        step: int,
        policy: Callable[[Tensor], SquashedGaussian],
        uncertainty: Callable[[Prediction], Tensor] | None = None,
    ) -> None:
        """Add a round, if one is due. `uncertainty` is given every model's prediction, and is stored with the row."""
        params, members, ensemble = self._params, self._setup.members, self._ensemble
        if step % params.rollout_freq:
            return
        data = self._setup.data()
        world = data.world(ensemble)
        for first in range(0, params.rollout_size, _CHUNK):
            count, name = min(_CHUNK, params.rollout_size - first), f"rollout/{first}"
            starts = data.transitions.draw(members, name, step, count, ("observations", "past_actions"))
            observations, past = starts.observations, starts.past_actions
            alive = torch.ones_like(observations[:, 0], dtype=torch.bool)
            for depth in range(params.rollout_length):
                actions, _ = policy(observations).sample(members.normal(f"{name}/{depth}/action", step, past.shape[1:]))
                prediction = ensemble.predict(observations, actions, ensemble.models if uncertainty else None)
                elites = members.choices(f"{name}/{depth}/elite", step, ensemble.elites, count)
                noise = members.normal(f"{name}/{depth}/outcome", step, prediction.mean.shape[2:])
                following, rewards, continues, _ = world.step(observations, actions, past, prediction, elites, noise)
                row = {
                    "observations": observations,
                    "actions": actions,
                    "next_observations": following,
                    "rewards": rewards * self._setup.reward_scale + self._setup.reward_shift,
                    "continues": continues,
                    "uncertainty": uncertainty(prediction) if uncertainty else torch.zeros_like(rewards),
                }
                self.buffer.add(row, alive)
                observations, past, alive = following, actions, alive & (continues > 0.5)

    def mix(self, batch: Batch) -> tuple[Batch, Tensor]:
        """The batch with all but its first rows replaced by imagined ones, and each row's uncertainty."""
        real = round(self._params.real_share * batch.rewards.shape[1])
        made = self.buffer.sample(batch.noise["imagined"][:, real:])
        made["discounts"] = self._setup.discount[:, None] * made["continues"]
        uncertainty = torch.nn.functional.pad(made["uncertainty"], (real, 0))
        return mixed(batch, {name: made[name] for name in TRANSITION}, real), uncertainty
