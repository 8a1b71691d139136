"""A phase's class, settings and budget under a config, and the name of its result."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from rlx.config.schedule import DYNAMICS, dynamics_type
from rlx.config.tree import Config
from rlx.core.members import Members
from rlx.core.records import digest
from rlx.data.units import Units
from rlx.phases.base import Phase
from rlx.phases.behavior import BehaviorPhase
from rlx.phases.dynamics import DynamicsPhase
from rlx.phases.q import QPhase
from rlx.phases.state_vae import StateVAEPhase

_CLASSES: dict[str, type[Phase]] = {
    "d": DynamicsPhase,
    "d_ope": DynamicsPhase,
    "b": BehaviorPhase,
    "q": QPhase,
    "vae_s": StateVAEPhase,
}
MAX_STEPS = 100_000
_HYBRID_STEPS = 6000
OPE_SEEDS = 2**32
"""Where the seeds of the dynamics that make an estimate begin, beyond those that an agent's dynamics can have."""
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
        return "env.learned" if self.name in DYNAMICS else f"train.phases.{self.name}"

    @property
    def settings(self) -> Any:
        if self.name not in DYNAMICS:
            return getattr(self.config.train.phases, self.name)
        return dataclasses.replace(self.config.env.learned, dynamic_module_type=dynamics_type(self.config, self.name))

    @property
    def steps(self) -> int:
        if self.name not in DYNAMICS:
            return self.settings.train_steps or min(self.config.train.total_train_steps, MAX_STEPS)
        return self.settings.train_steps or (
            _HYBRID_STEPS if self.settings.dynamic_module_type == "hybrid" else MAX_STEPS
        )

    @property
    def seed(self) -> int:
        return self.config.train.phase_seed + (OPE_SEEDS if self.name == "d_ope" else 0)

    def members(self, device: torch.device) -> Members:
        return Members((self.seed,), device)

    def model(self, units: Units, device: torch.device) -> Any:
        """The phase's model, untrained."""
        return self.phase_class.Model(self.settings, units, self.members(device))

    def folder_name(self, fingerprint: str, units: Units) -> str:
        """A name that is the same for all configs under which the phase would come out the same."""
        settings, data = dataclasses.asdict(self.settings), self.config.data
        if self.name in DYNAMICS:
            payoff = settings.pop("hybrid")["reward_hidden_sizes"]
            settings |= {"with_reward": None, "prob": None, "mlp": None, **dataclasses.asdict(self.settings.ensemble)}
            settings |= {"reward_hidden_sizes": payoff} if units.cost_sources else {}
        rows = (fingerprint, data.held_out, data.random_share, data.seed)
        scales = units.with_own_rewards().described()
        fit = {**settings, "train_steps": self.steps, "seed": self.seed}
        return f"{self.name}-{digest([_METHOD, rows, scales, fit])[:16]}"
