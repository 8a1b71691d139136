"""Which phases a config trains."""

from typing import Any

from rlx.algorithms import registry
from rlx.algorithms.base import Algorithm
from rlx.config.tree import Config
from rlx.core.errors import ConfigError

DYNAMICS = ("d", "d_ope")
"""The dynamics that an agent may learn in, and those that mb_ope judges it by."""


def algorithm_of(config: Config) -> type[Algorithm]:
    forms = registry.forms(config.model.model_name).values()
    return next(form for form in forms if form.Params is type(config.hp))


def needed_phases(config: Config) -> tuple[str, ...]:
    """The phases that the algorithm cannot do without."""
    return algorithm_of(config).phases


def phases_of(config: Config) -> tuple[str, ...]:
    """The phases before the agent: the listed ones, and then any that the agent or its estimates need."""
    listed = [name for name in config.model.train_schedule if name != "agent"]
    for_estimates = ["d_ope"] if "mb_ope" in config.eval.ope.methods else []
    return tuple(dict.fromkeys([*listed, *needed_phases(config), *for_estimates]))


def dynamics_type(config: Config, phase: str) -> Any:
    own = algorithm_of(config).dynamics_type if phase == "d" else None
    return own or config.env.learned.dynamic_module_type


def trains_agent(config: Config) -> bool:
    return "agent" in config.model.train_schedule


def with_phases_settled(config: Config) -> Config:
    """Check the schedule, and give the `q` phase the one discount that all members share."""
    schedule = config.model.train_schedule
    if not schedule or len(set(schedule)) < len(schedule) or "agent" in schedule[:-1]:
        raise ConfigError(f"train_schedule is {list(schedule)}. It must name each phase once, and agent last.")
    if config.eval.ope.methods and not trains_agent(config):
        raise ConfigError("eval.ope.methods is set, but train_schedule has no agent to estimate.")
    if "q" not in phases_of(config) or config.train.phases.q.discount is not None:
        return config
    discounts = set(config.train.discount) if isinstance(config.train.discount, tuple) else {config.train.discount}
    if len(discounts) > 1:
        raise ConfigError("All members share the phase q, but train.discount differs. Set train.phases.q.discount.")
    return config.replace({"train.phases.q.discount": discounts.pop()})
