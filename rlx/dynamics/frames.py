"""The networks' input as a history of frames, and how a step moves it on. Only new readings are ever predicted."""

import torch
from torch import Tensor

from rlx.data.units import Units
from rlx.nets.choices import Stages


class Frames:
    """A frame is the action applied before a step, if the networks see that, and then the step's readings.

    Every tensor is scaled, and [..., feature, row].
    """

    def __init__(self, units: Units, device: torch.device) -> None:
        self._size, self._readings = units.frame_size, units.spaces.observation_size
        self.has_previous = units.previous_actions
        self._reach, self._stages = None, None
        if (stages := units.stages()) is not None:
            self._stages = Stages(units.scale_actions(stages.T).T, torch.float32, device)
        if units.max_move is not None:
            sides = zip(units.max_move, units.action_low, units.action_high, strict=True)
            reach = [2 * move / (high - low) if high > low else 0 for move, low, high in sides]
            self._reach = torch.tensor(reach, dtype=torch.float32, device=device)[:, None]

    def readings(self, observations: Tensor) -> Tensor:
        """The latest."""
        return observations[..., -self._readings :, :]

    def previous(self, observations: Tensor) -> Tensor:
        """The action that was applied last."""
        return observations[..., -self._size : -self._readings, :]

    def applied(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The absolute actions that a policy's outputs come to. Gradients pass through the rounding to a stage."""
        if self._reach is not None:
            actions = (self.previous(observations) + self._reach * actions).clamp(-1, 1)
        return actions + (self._stages.nearest(actions.mT).mT - actions).detach() if self._stages else actions

    def as_deployed(self, observations: Tensor, actions: Tensor) -> Tensor:
        """A policy's outputs, with each staged action at its setting."""
        if not self._stages:
            return actions
        applied = self.applied(observations, actions)
        return (
            applied if self._reach is None else (applied - self.previous(observations)) / self._reach.clamp(min=1e-30)
        )

    def following(self, observations: Tensor, applied: Tensor, readings: Tensor) -> Tensor:
        """The input after these actions have led to these readings."""
        parts = [observations[..., self._size :, :]] if observations.shape[-2] > self._size else []
        parts += [applied, readings] if self.has_previous else [readings]
        return torch.cat(parts, dim=-2) if len(parts) > 1 else readings
