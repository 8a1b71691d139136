"""A policy in the data's own units: its scaling, its action bounds, and the guard on its readings.

All of it is written in torch, so that `policy.act` runs the same code that ONNX traces.
"""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Cues
from rlx.data.familiarity import Familiarity, tones
from rlx.data.units import Scaler, Units
from rlx.nets.choices import Stages

ABSURD = 1000
"""A reading is absurd if it lies more than this many of the log's deviations from the log's mean."""
_LARGEST_SCALED = 1e15
"""Beyond this, float32 may overflow inside a network, which squares its activations to normalise them."""


def _doubles(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


class Scaling:
    """Converts observations to what the networks see, and their outputs to actions. Only the networks use float32."""

    def __init__(self, units: Units) -> None:
        self._center, spread = _doubles(units.observations.center), _doubles(units.observations.spread)
        self._gain, self._has_images = torch.where(spread > 0, 1 / spread, 0), bool(units.spaces.images)
        self._choices = _doubles(units.spaces.action_values) if units.spaces.action_values else None
        self._low, self._high = _doubles(units.action_low), _doubles(units.action_high)
        self._middle, self._reach = (self._high + self._low) / 2, (self._high - self._low) / 2
        self._action_gain = torch.where(self._reach > 0, 1 / self._reach, 0)
        self._stages = None if (stages := units.stages()) is None else Stages(stages, torch.float64)
        self._max_move = None
        if units.max_move is not None:  # a little less, so that rounding the sum never passes the limit
            rounding = 4 * torch.finfo(torch.float64).eps * self._high.abs().maximum(self._low.abs())
            self._max_move = (_doubles(units.max_move) - rounding).clamp(min=0)

    def inputs(self, observations: Tensor) -> Tensor:
        """[..., column] in float64, to the same shape in float32."""
        return ((observations - self._center) * self._gain).float()

    def frames(self, observations: Tensor, previous: Tensor | None) -> Tensor:
        """Any pixels, then the actions that were applied before if the networks see those, and then the inputs."""
        columns = len(self._center)
        parts = [observations[..., columns:].float() / 255] if self._has_images else []
        if previous is not None:
            parts.append(((previous - self._middle) * self._action_gain).float().clamp(-1, 1))
        if columns:
            parts.append(self.inputs(observations[..., :columns] if self._has_images else observations))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=-1)

    def actions(self, outputs: Tensor, previous: Tensor | None = None) -> Tensor:
        """[..., action] to float64 within the bounds and the rate limits. Discrete actions lose their last axis."""
        if self._choices is not None:
            return self._choices[outputs[..., 0]]
        if self._max_move is None:
            actions = outputs.double() * self._reach + self._middle
        else:
            assert previous is not None
            actions = outputs.clamp(-1, 1).double() * self._max_move + previous
        actions = actions.maximum(self._low).minimum(self._high)
        return self._stages.nearest(actions, previous, self._max_move) if self._stages else actions


class Guard:
    """Says which readings a policy acts on: finite ones that are not absurd, and cannot overflow its networks."""

    def __init__(self, units: Units, logged: Scaler | None) -> None:
        """`logged` is each column's mean and deviation in the log, or None if there was no log."""
        self._logged, self.images = logged, units.spaces.images
        self.low, self.high = map(_doubles, _limits(units.observations, logged))
        self.previous_low, self.previous_high = map(_doubles, previous_limits(units))
        layout = units.spaces.layout
        stops = itertools.accumulate(part.size for part in layout)
        self._one_hot = [(stop - part.size, stop) for part, stop in zip(layout, stops, strict=True) if part.choices]
        self._mask = (
            torch.isin(torch.arange(len(self.low)), torch.tensor(units.spaces.mask)) if units.spaces.mask else None
        )

    def accepts(self, observations: Tensor) -> Tensor:
        """[..., column] to a bool for each reading. Pixels are not judged: uint8 has no value that is not one."""
        if self.images and not len(self.low):
            return observations[..., :1] >= 0
        observations = observations[..., : len(self.low)] if self.images else observations
        return self._and_one_hot(observations, (observations >= self.low) & (observations <= self.high))

    def accepts_previous(self, actions: Tensor) -> Tensor:
        """[..., action] to a bool for each."""
        return (actions >= self.previous_low) & (actions <= self.previous_high)

    def well_formed(self, observations: Tensor) -> Tensor:
        """Like `accepts`, but a finite reading may lie any distance from the log."""
        return self._and_one_hot(observations, observations.isfinite())

    def _and_one_hot(self, observations: Tensor, sound: Tensor) -> Tensor:
        """`sound`, with the columns of each discrete observation judged by whether they are a one-hot code.

        A mask's columns must each be 0 or 1, and allow some choice.
        """
        if self._mask is not None:
            allows = ((observations == 1) & self._mask).any(dim=-1, keepdim=True)
            valid = ((observations == 0) | (observations == 1)) & allows
            sound = (sound & ~self._mask) | (valid & self._mask)
        for start, stop in self._one_hot:
            code = observations[..., start:stop]
            valid = ((code == 0) | (code == 1)) & (code.sum(dim=-1, keepdim=True) == 1)
            sound = torch.cat([sound[..., :start], valid, sound[..., stop:]], dim=-1)
        return sound

    def fault(self, column: int) -> str:
        """Why a finite reading was not accepted, as a sentence."""
        if any(start <= column < stop for start, stop in self._one_hot):
            return "A discrete observation must be one of its choices: 1 in one of its columns, and 0 in the others."
        if self._mask is not None and self._mask[column]:
            return "A mask must have 1 for each choice that is allowed, and 0 for the others, and must allow one."
        if self._logged is None or not self._logged.spread[column]:
            return "That is too large to act on."
        mean, deviation = self._logged.center[column], self._logged.spread[column]
        return f"That is over {ABSURD:,} deviations from the log's mean ({mean:.6g}, with deviation {deviation:.3g})."


def _limits(scaler: Scaler, logged: Scaler | None) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest reading that is accepted in each column."""
    center, spread = np.array(scaler.center), np.array(scaler.spread)
    reach = np.where(spread > 0, _LARGEST_SCALED * spread, np.finfo(np.float64).max / 2)
    if logged is None:
        return center - reach, center + reach
    mean, deviation = np.array(logged.center), np.array(logged.spread)
    low, high = mean - ABSURD * deviation, mean + ABSURD * deviation
    # A flag that is set less than once in a million rows lies that far out whenever it is set.
    flag = np.abs(deviation**2 - mean * (1 - mean)) <= 1e-3 * deviation**2
    low, high = np.where(flag, np.minimum(low, 0), low), np.where(flag, np.maximum(high, 1), high)
    return np.where(deviation > 0, low, center - reach), np.where(deviation > 0, high, center + reach)


def previous_limits(units: Units) -> tuple[np.ndarray, np.ndarray]:
    """The previous actions that are accepted. From further out, no answer keeps both the bounds and the rate limit."""
    low, high = np.array(units.action_low), np.array(units.action_high)
    slack = high - low if units.max_move is None else np.array(units.max_move)
    slack = np.where(high > low, slack, 1e-6 * np.abs(high))
    return low - slack, high + slack


class Novelty:
    """Says which observations are unlike the log's."""

    def __init__(self, familiar: Familiarity | None, guard: Guard) -> None:
        """With no log, only what the guard refuses is unfamiliar."""
        self._guard, self._knows_images = guard, bool(familiar and guard.images)
        self._low, self._high = (
            (_doubles(familiar.low), _doubles(familiar.high)) if familiar else (guard.low, guard.high)
        )
        self._ellipsoids = None
        if familiar and familiar.centers:
            self._ellipsoids = _doubles(familiar.axes), _doubles(familiar.centers), _doubles(familiar.radii) ** -2

    def unfamiliar(self, observations: Tensor) -> Tensor:
        """[row, column] to a bool for each row."""
        familiar, columns = self._guard.accepts(observations).all(dim=1), len(self._guard.low)
        if self._knows_images:
            readings = [observations[:, :columns]] if columns else []
            observations = torch.cat([*readings, *tones(self._guard.images, observations[:, columns:])], dim=1)
        elif self._guard.images:
            return ~familiar
        familiar = familiar & ((observations >= self._low) & (observations <= self._high)).all(dim=1)
        if self._ellipsoids:
            axes, centers, weights = self._ellipsoids
            points = (observations - (self._low + self._high) / 2) @ axes
            # The squared distance to each, multiplied out, so that no [row, ellipsoid, axis] is held.
            distances = (points * points) @ weights.T - 2 * points @ (centers * weights).T
            familiar = familiar & (distances + (centers * centers * weights).sum(dim=1) <= 1).any(dim=1)
        return ~familiar


class GuardedPolicy(torch.nn.Module):
    """One member's policy as a graph, from [row, column] or [row, step, column] to actions and `unfamiliar`."""

    def __init__(self, algorithm: Algorithm, scaling: Scaling, guard: Guard, novelty: Novelty) -> None:
        super().__init__()
        self._act, self._scaling, self._guard, self._novelty = algorithm.act_on, scaling, guard, novelty

    def forward(
        self, observations: Tensor, previous: Tensor | None = None, noise: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`noise` is [row, number], for a policy that draws its actions."""

        def latest(steps: Tensor) -> Tensor:
            return steps if steps.ndim == 2 else steps[:, -1]

        # A graph cannot raise, and ReLU and argmax would turn a NaN into an action that looks sound.
        usable = self._guard.accepts(observations).flatten(1).all(dim=1)
        if previous is not None:
            usable = usable & self._guard.accepts_previous(previous).flatten(1).all(dim=1)
        inputs = self._scaling.frames(observations, previous).flatten(1).T[None].contiguous()
        if noise is not None:
            usable = usable & (noise.abs() <= ABSURD).all(dim=1)
        outputs = self._act(inputs, Cues(inputs[:, :0] if noise is None else noise.float().T[None]))[0].T
        actions = self._scaling.actions(outputs, None if previous is None else latest(previous))
        unfamiliar = self._novelty.unfamiliar(latest(observations)) | ~usable
        return actions.where(usable if actions.ndim == 1 else usable[:, None], torch.nan), unfamiliar


class WithModelInputs(torch.nn.Module):
    """A `GuardedPolicy` that takes those it needs of: the columns, previous actions, each image in uint8, and noise."""

    def __init__(self, policy: GuardedPolicy, units: Units, *, noisy: bool) -> None:
        super().__init__()
        self._policy, self._units, self._noisy = policy, units, noisy

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        inputs, noise = (inputs[:-1], inputs[-1]) if self._noisy else (inputs, None)
        units, first = self._units, len(inputs) - len(self._units.spaces.images)
        columns = inputs[:1] if units.spaces.observation_size else ()
        pixels = [image.flatten(1 if units.history == 1 else 2).double() for image in inputs[first:]]
        observations = torch.cat([*columns, *pixels], dim=-1) if pixels else inputs[0]
        return self._policy(observations, inputs[first - 1] if units.previous_actions else None, noise)
