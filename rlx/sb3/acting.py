"""A run's SB3 policy, built again from its config and units alone."""

import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from rlx.algorithms.base import Setup
from rlx.sb3.arguments import algorithm_class, check, for_policy, parameters
from rlx.sb3.building import build_model, undisturbed
from rlx.sb3.saving import policy_state

_LEAST_BUFFER = {"buffer_size": 1, "optimize_memory_usage": False}


def bare_policy(algorithm: type, arguments: Mapping[str, Any], size: int, actions: Any, device: torch.device) -> Any:
    """An untrained SB3 policy for observations of this size, whose bounds a run does not keep."""
    least = {name: value for name, value in _LEAST_BUFFER.items() if name in parameters(algorithm)}
    needed = for_policy(check(algorithm, arguments)) | least
    observations = gymnasium.spaces.Box(-np.inf, np.inf, (size,))
    with undisturbed(device), warnings.catch_warnings(action="ignore"):  # SB3's are about training
        # With two environments, PPO takes any n_steps.
        policy = build_model(algorithm, needed, observations, actions, num_envs=2, seed=0, device=device).policy
    policy.set_training_mode(False)
    return policy.requires_grad_(False)


class Actors:
    """A policy for each member. Their tensors are views of one stack, as an `Algorithm`'s state must be."""

    def __init__(self, name: str, arguments: Mapping[str, Any], setup: Setup) -> None:
        assert setup.units
        low, high, device = np.array(setup.units.action_low), np.array(setup.units.action_high), setup.members.device
        self._discrete = setup.units.spaces.discrete
        spaces = gymnasium.spaces
        actions = spaces.Discrete(setup.action_size) if self._discrete else spaces.Box(low, high, dtype=np.float64)
        algorithm, size = algorithm_class(name), setup.observation_size
        self._policies = [bare_policy(algorithm, arguments, size, actions, device) for _ in setup.members.seeds]
        self.state = {
            k: v.repeat_interleave(len(self._policies), 0) for k, v in policy_state(self._policies[0]).items()
        }
        for member, policy in enumerate(self._policies):
            for key, tensor in policy.state_dict(prefix="policy.", keep_vars=True).items():
                tensor.data = self.state[key][member]
        self._middle, self._reach = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in ((high + low) / 2, np.where(high > low, (high - low) / 2, 1))
        )

    def act(self, observations: Tensor) -> Tensor:
        # A distribution's checks branch on values, which ONNX cannot trace.
        checks, Distribution._validate_args = Distribution._validate_args, False
        try:
            pairs = [(policy, observations[member].T) for member, policy in enumerate(self._policies)]
            actions = torch.stack([policy._predict(rows, deterministic=True) for policy, rows in pairs])
        finally:
            Distribution._validate_args = checks
        if self._discrete:
            return actions[:, None]
        return (actions if self._policies[0].squash_output else (actions - self._middle) / self._reach).clamp(-1, 1).mT
