"""Building a stack of members from a config, and moving members in and out of it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from rlx.algorithms import registry
from rlx.algorithms.base import DataAccess, Setup
from rlx.config.design import design_of
from rlx.config.schedule import phases_of
from rlx.config.tree import Config
from rlx.core.errors import UserError
from rlx.core.members import Members
from rlx.data.batches.buffer import is_buffered
from rlx.data.units import Units
from rlx.evaluation.policies import ONLINE, PHASE, StackPolicy
from rlx.training.phase_plan import PhasePlan


def build_stack(config: Config, units: Units, device: torch.device, data: DataAccess | None = None) -> StackPolicy:
    """Fresh members, one for each of the config's seeds. Without data they can act, but not train."""
    members, discrete = Members(config.train.seeds, device, design_of(config, units)), units.spaces.discrete
    algorithm = registry.algorithm_class(config.model.model_name, discrete=discrete)
    models = {name: PhasePlan(name, config).model(units, device) for name in phases_of(config)}
    setup = Setup(
        members=members,
        observation_size=units.input_size,
        action_size=units.spaces.action_size,
        total_steps=config.train.total_train_steps,
        target_rate=members.values(config.train.update_rate),
        weight_decay=members.values(config.train.weight_decays),
        discount=members.values(config.train.discount),
        reward_scale=units.reward_scale,
        reward_shift=units.reward_shift,
        models=models,
        buffer_size=config.train.model_buffer_size,
        data_access=data,
        units=units,
        max_cost_rate=units.cost_rate if config.data.max_cost_rate is None else config.data.max_cost_rate,
        tasks=len(config.online.tasks) if isinstance(config.online.tasks, tuple) else 1,
    )
    return StackPolicy(algorithm(config.hp, setup), units, device, models)


def load_members(stack: StackPolicy, tensors: Sequence[dict[str, Tensor]], *, buffers: bool = True) -> None:
    """Load saved members into the stack. Without `buffers`, the stack keeps its replay buffers."""
    kept = {} if buffers else {key: value for key, value in stack.algorithm.state().items() if is_buffered(key)}
    try:
        for member, saved in enumerate(tensors):
            agent = {key: value for key, value in saved.items() if not key.startswith((PHASE, ONLINE))}
            stack.algorithm.load_member(member, agent | {key: value[member] for key, value in kept.items()})
        if any(key.startswith(PHASE) for key in tensors[0]):
            for name, model in stack.carried.items():
                prefix = f"{PHASE}{name}."
                model.load_member(0, {k.removeprefix(prefix): v for k, v in tensors[0].items() if k.startswith(prefix)})
            stack.trained = True
    except ValueError as error:
        raise UserError(f"The checkpoint does not fit this config: {error}.") from error


def member_tensors(stack: StackPolicy, member: int) -> dict[str, Tensor]:
    """A member's state and, once they are trained, the phases' models that its policy uses."""
    shared = stack.carried_state() if stack.trained else {}
    return stack.algorithm.member_state(member) | {key: value[0].to("cpu", copy=True) for key, value in shared.items()}
