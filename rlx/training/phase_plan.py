"""A phase's class, settings and budget under a config, and the name of its result."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from rlx.config.tree import Config
from rlx.core.members import Members
from rlx.core.records import digest
from rlx.data.units import Units
from rlx.phases.base import Phase
from rlx.phases.behavior import BehaviorPhase
from rlx.phases.dynamics import DynamicsPhase
from rlx.phases.q import QPhase
from rlx.phases.state_vae import StateVAEPhase

_CLASSES: dict[str, type[Phase]] = {"d": DynamicsPhase, "b": BehaviorPhase, "q": QPhase, "vae_s": StateVAEPhase}
_MAX_STEPS = 100_000
_METHOD = 1
"""Raise it when any phase would come out differently, so that no earlier result is taken for the new one."""


@dataclass(frozen=True)
class PhasePlan:
    name: str
    config: Config

    @property
    def phase_class(self) -> type[Phase]:
        return _CLASSES[self.name]

    @property
    def section(self) -> str:
        return "env.learned" if self.name == "d" else f"train.phases.{self.name}"

    @property
    def settings(self) -> Any:
        return self.config.env.learned if self.name == "d" else getattr(self.config.train.phases, self.name)

    @property
    def steps(self) -> int:
        return self.settings.train_steps or min(self.config.train.total_train_steps, _MAX_STEPS)

    def members(self, device: torch.device) -> Members:
        return Members((self.config.train.phase_seed,), device)

    def model(self, units: Units, device: torch.device) -> Any:
        """The phase's model, untrained."""
        return self.phase_class.Model(self.settings, units, self.members(device))

    def folder_name(self, fingerprint: str, units: Units) -> str:
        """A name that is the same for all configs under which the phase would come out the same."""
        settings, data = dataclasses.asdict(self.settings), self.config.data
        if self.name == "d":
            settings |= {"with_reward": None, "prob": None, "mlp": None, **dataclasses.asdict(self.settings.ensemble)}
        rows = (fingerprint, data.held_out, data.random_share, data.seed)
        scales = dataclasses.asdict(units.with_own_rewards())
        fit = {**settings, "train_steps": self.steps, "seed": self.config.train.phase_seed}
        return f"{self.name}-{digest([_METHOD, rows, scales, fit])[:16]}"
