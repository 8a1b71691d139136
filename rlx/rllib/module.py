"""One member's policy as an RLModule."""

import re
from typing import Any, Self

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from rlx.config.loading import build_config
from rlx.core.errors import ConfigError
from rlx.core.records import parse
from rlx.data.units import Units
from rlx.evaluation.policies import PHASE, StackPolicy
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.training.stack import build_stack


class PolicyModule(TorchRLModule):
    """Takes observations and gives `actions`, both in the data's own units.

    A policy that acts on rewards finds those of its last actions in the batch's `rewards`.
    """

    def setup(self) -> None:
        config = build_config(base=self.model_config["config"])
        self._stack = build_stack(config, parse(Units, self.model_config["units"]), torch.device("cpu"))
        self._policy = TrainedPolicy(self._stack, config.train.seeds[0], guarded=False)  # EnvRunners call it
        for key, tensor in _acting_state(self._stack).items():
            self.register_parameter(re.sub("[./]", "_", key), torch.nn.Parameter(tensor, requires_grad=False))

    def _apply(self, *_: Any, **__: Any) -> Self:
        """The parameters share memory with the policy's networks, so they stay where they are: on the CPU."""
        return self

    def reset(self, seed: int | None = None) -> None:
        """For a policy with a history or memory, call it before each episode. A `seed` sets any noise."""
        self._policy.reset(seed)

    def copy_member(self, stack: StackPolicy, member: int) -> None:
        source = _acting_state(stack)
        for key, tensor in _acting_state(self._stack).items():
            tensor.copy_(source[key] if key.startswith(PHASE) else source[key][member : member + 1])

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        actions = torch.from_numpy(self._policy.act(batch[Columns.OBS], reward=batch.get(Columns.REWARDS)))
        return {Columns.ACTIONS: actions.float() if actions.is_floating_point() else actions}

    def _forward_exploration(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        raise ConfigError(
            "rlx's policies act as they are deployed, so forward_exploration cannot explore. Use forward_inference."
        )


def _acting_state(stack: StackPolicy) -> dict[str, torch.Tensor]:
    needed = tuple(f"{name}." for name in stack.algorithm.acts_with) or ""
    state = {key: value for key, value in stack.algorithm.state().items() if f"{key}.".startswith(needed)}
    return state | (stack.carried_state() if stack.algorithm.plans else {})
