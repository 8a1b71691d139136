"""A thin Learner that holds the engine's loop."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rlx.core.errors import ConfigError
from rlx.core.records import parse
from rlx.data.units import Units
from rlx.jobs.job import AgentLoop
from rlx.rllib.ray_internals import wants_component
from rlx.runs.checkpoints import MemberState, Progress

_ENGINE, _UNITS = "engine", "engine_units"


class EngineLearner(TorchLearner):
    loop: AgentLoop | None = None

    def configure_optimizers(self) -> None:
        """The engine has its own."""

    def compute_loss_for_module(self, **_: Any) -> Any:
        raise NotImplementedError("The engine computes the losses. Call the algorithm's train().")

    def with_loop(self, action: Callable[[AgentLoop], Any]) -> Any:
        """Do something that may change the weights, and pass them on to the RLModule."""
        assert self.loop
        outcome = action(self.loop)
        seeds, diverged_at = self.loop.members.seeds, self.loop.diverged_at
        member = min(range(len(seeds)), key=lambda index: (diverged_at[index] is not None, seeds[index]))
        self.module[DEFAULT_MODULE_ID].copy_member(self.loop.policy, member)
        return outcome

    def get_state(self, components: Any = None, *, not_components: Any = None, **options: Any) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **options)
        if self.loop and wants_component(self, _ENGINE, components, not_components):
            state[_UNITS] = dataclasses.asdict(self.loop.problem.units)
            state[_ENGINE] = [
                {
                    "progress": dataclasses.asdict(member.progress),
                    "history": member.history,
                    "tensors": {key: tensor.numpy() for key, tensor in member.tensors.items()},
                }
                for member in self.loop.snapshot()
            ]
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if self.loop and _ENGINE in state:
            same_units = self.loop.problem.units.agrees_with(parse(Units, state[_UNITS]))
            if not same_units or len(state[_ENGINE]) != len(self.loop.members):
                raise ConfigError(
                    "This state was trained with other scalers, or another number of seeds. To train on from it "
                    "with new data, give its checkpoint as settings={'train.start_from': ...}."
                )
        super().set_state(state)
        if _ENGINE in state:
            members = [
                MemberState(
                    progress=parse(Progress, member["progress"]),
                    history=member["history"],
                    tensors={key: torch.tensor(array) for key, array in member["tensors"].items()},
                )
                for member in state[_ENGINE]
            ]
            self.with_loop(lambda loop: loop.restore(members))
