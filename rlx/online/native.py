"""What the two strategies that drive rlx's own algorithms share: units, exploration, plugins and state."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from rlx.algorithms.base import Metrics
from rlx.config.tree import Config
from rlx.core.cpu import updating
from rlx.core.errors import ConfigError
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.buffer import load_into
from rlx.data.batches.sampling import Batch, Sampler
from rlx.envs.rollout import TransitionBatch
from rlx.evaluation.policies import ONLINE, StackPolicy
from rlx.nets.optimizer import Adam
from rlx.nets.precision import precision
from rlx.online.interfaces import Context, Strategy
from rlx.training.data import TrainingData

ROLLOUT = f"{ONLINE}rollout."
"""Starts the names of an unfinished rollout's tensors, whose shapes differ from one checkpoint to the next."""


class NativeStrategy(Strategy):
    """Rows are member by member. The algorithm sees them scaled, as [member, feature, environment]."""

    refused_hooks: ClassVar[Mapping[str, str]] = {}

    def __init__(self, policy: StackPolicy, config: Config, data: TrainingData | None) -> None:
        """`data` is the dataset, if there is one."""
        if policy.algorithm.takes_cues() or policy.algorithm.has_memory():
            raise ConfigError(
                f"{policy.algorithm.name} has an `act_on` or a `reset`, and online only a plain `act` is called. "
                "Train it offline, or write it as a strategy."
            )
        self.algorithm, self._units, self._device = policy.algorithm, policy.units, policy.device
        self._config, self._data = config, data
        self._metrics: list[Metrics] = []
        self._memory: dict[str, Stateful] = {}
        """What a checkpoint holds besides the algorithm."""
        self._steps = self._updates = 0

    def build(self, context: Context) -> None:
        self._context, self._members = context, context.members
        self._sound = np.ones(len(self._members), dtype=bool)
        self.set_num_envs(context.num_envs)
        for optimizer in self.algorithm.parts_of(Adam):
            optimizer.editors = [plugin.edit_gradient for plugin in context.plugins if plugin.uses("edit_gradient")]

    def set_num_envs(self, count: int) -> None:
        size = self._units.spaces.action_size
        noise = {"explore": Noise((size,)), "chance": Noise((), "uniform"), "random": Noise((size,), "uniform")}
        self._exploration = Sampler(None, self._members, noise=noise, batch_size=count)

    @abstractmethod
    def _explore(self, observations: Tensor, draws: Batch) -> Tensor: ...

    @torch.no_grad()
    def choose_actions(self, observations: np.ndarray) -> np.ndarray:
        scaled = self._stacked(self._units.observations.scale(observations))
        if self.training:
            draws = self._exploration.batch(self._steps)
            draws.progress = scaled.new_tensor(self.progress)
            self._chosen = actions = self._explore(scaled, draws)
            self._steps += 1
        else:
            actions = self.algorithm.act(scaled)
        space = self._context.action_space
        unscaled = self._units.unscale_actions(actions.mT.flatten(0, 1).cpu().numpy()).reshape(-1, *space.shape)
        if self.training and not self._sound.all():  # the best of NaN scores would look like any other choice
            unscaled = unscaled.astype(np.float64)
            unscaled[~np.repeat(self._sound, self._context.num_envs)] = np.nan
            return unscaled
        return unscaled.astype(space.dtype)

    def _stacked(self, rows: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(rows.astype(np.float32)).to(self._device).unflatten(0, (len(self._members), -1))
        return tensor.mT.contiguous() if rows.ndim == 2 else tensor

    def _fields(self, batch: TransitionBatch) -> dict[str, Tensor]:
        units = self._units
        return {
            "observations": self._stacked(units.observations.scale(batch.observations)),
            "actions": self._chosen,
            "next_observations": self._stacked(units.observations.scale(batch.next_observations)),
            "rewards": self._stacked(batch.rewards * units.reward_scale + units.reward_shift),
            "continues": self._stacked(~batch.terminated),
            "tasks": self._stacked(batch.tasks),
        }

    def _update(self, batch: Batch) -> None:
        self._context.call("before_update")
        for plugin in self._context.plugins:
            batch = plugin.edit_batch(batch)
        with updating(), precision(self._config.train.precision):
            self._metrics.append({name: value.detach() for name, value in self.algorithm.update(batch).items()})
        if self._metrics[-1]:
            self._sound &= np.isfinite(sum(self._metrics[-1].values()).cpu().numpy())  # type: ignore[union-attr]
        self._updates += 1
        self._context.call("after_update")

    def reset_optimizer(self) -> None:
        for optimizer in self.algorithm.parts_of(Adam):
            for tensor in optimizer.state().values():
                tensor.zero_()

    def take_metrics(self) -> list[Metrics]:
        metrics, self._metrics = self._metrics, []
        return metrics

    def state(self) -> dict[str, Tensor]:
        memory = {f"{ONLINE}{name}.{k}": v for name, part in self._memory.items() for k, v in part.state().items()}
        counts = torch.tensor([self._steps, self._updates]).repeat(len(self._members), 1)
        return {**self.algorithm.state(), **memory, f"{ONLINE}counts": counts}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        load_into({key: tensor for key, tensor in self.state().items() if not key.startswith(ROLLOUT)}, state)
        self._sound = np.array(self.finite())
        self._steps, self._updates = state[f"{ONLINE}counts"][0].tolist()

    def finite(self) -> list[bool]:
        return self.algorithm.finite().tolist()
