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
from rlx.sb3.building import build_model, seen_space, undisturbed
from rlx.sb3.saving import MEAN, VARIANCE, acting_state

_LEAST_BUFFER = {"buffer_size": 1, "optimize_memory_usage": False}


def bare_model(
    algorithm: type, arguments: Mapping[str, Any], shape: tuple[int, ...], actions: Any, device: torch.device
) -> Any:
    """An untrained SB3 model that only acts, on observations of this shape, whose bounds a run does not keep."""
    least = {name: value for name, value in _LEAST_BUFFER.items() if name in parameters(algorithm)}
    needed = for_policy(check(algorithm, arguments)) | least
    observations = seen_space(gymnasium.spaces.Box(-np.inf, np.inf, shape))
    with undisturbed(device), warnings.catch_warnings(action="ignore"):  # SB3's are about training
        # With two environments, PPO takes any n_steps.
        model = build_model(algorithm, needed, observations, actions, num_envs=2, seed=0, device=device)
    model.policy.set_training_mode(False)
    model.policy.requires_grad_(False)
    return model


class Actors:
    """A policy for each member. Their tensors are views of one stack, as an `Algorithm`'s state must be."""

    def __init__(self, name: str, arguments: Mapping[str, Any], setup: Setup) -> None:
        assert setup.units
        low, high, device = np.array(setup.units.action_low), np.array(setup.units.action_high), setup.members.device
        self._discrete = setup.units.spaces.discrete
        spaces = gymnasium.spaces
        actions: Any = spaces.Discrete(setup.action_size) if self._discrete else spaces.Box(low, high, dtype=np.float64)
        if levels := setup.units.spaces.action_levels:
            actions = spaces.MultiDiscrete([len(each) for each in levels])
        algorithm, images = algorithm_class(name), setup.units.spaces.images
        self._shape = images[0].image_shape if images else (setup.observation_size,)
        models = [bare_model(algorithm, arguments, self._shape, actions, device) for _ in setup.members.seeds]
        self._policies, self._normalizer = [model.policy for model in models], models[0].get_vec_normalize_env()
        self.state = {k: v.to(device).repeat_interleave(len(models), 0) for k, v in acting_state(models[0]).items()}
        for member, policy in enumerate(self._policies):
            for key, tensor in policy.state_dict(prefix="policy.", keep_vars=True).items():
                tensor.data = self.state[key][member]
        middle = (high + low) / 2 - (low if levels else 0)  # SB3 counts each action's settings from 0
        self._middle, self._reach = (
            torch.tensor(values, dtype=torch.float32, device=device)
            for values in (middle, np.where(high > low, (high - low) / 2, 1))
        )

    def _rows(self, rows: Tensor) -> Tensor:
        """SB3 takes pixels from 0 to 255, with the channels first."""
        return rows if len(self._shape) == 1 else (rows * 255).round().unflatten(1, self._shape).permute(0, 3, 1, 2)

    def act(self, observations: Tensor) -> Tensor:
        if MEAN in self.state:
            mean, variance, limit = self.state[MEAN], self.state[VARIANCE], self._normalizer.clip_obs
            deviation = (variance + variance.new_tensor(self._normalizer.epsilon)).sqrt()
            scaled = (observations.double() - mean[:, :, None]) / deviation[:, :, None]
            observations = scaled.float().clamp(-limit, limit)
        # A distribution's checks branch on values, which ONNX cannot trace.
        checks, Distribution._validate_args = Distribution._validate_args, False
        try:
            pairs = [(policy, self._rows(observations[member].T)) for member, policy in enumerate(self._policies)]
            actions = torch.stack([policy._predict(rows, deterministic=True) for policy, rows in pairs])
        finally:
            Distribution._validate_args = checks
        if self._discrete:
            return actions[:, None]
        return (actions if self._policies[0].squash_output else (actions - self._middle) / self._reach).clamp(-1, 1).mT
