"""From an online config to a loop that is ready for its first step."""

import contextlib
import copy
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rlx.config.loading import build_config
from rlx.config.online import OnlineSettings
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, suggest
from rlx.core.imports import load_function
from rlx.core.members import Members, choose_device
from rlx.data.dataset import Dataset
from rlx.envs.rollout import flat_env
from rlx.online.ewc import EWC
from rlx.online.loop import OnlineLoop
from rlx.online.off_policy import OffPolicyStrategy
from rlx.online.on_policy import OnPolicyStrategy
from rlx.online.plugin import Plugin
from rlx.online.replay import Replay
from rlx.online.scenario import Schedule, budgets
from rlx.online.strategy import Context, Experience, Strategy, check_plugins
from rlx.training.preparing import load_origin
from rlx.training.problem import Problem
from rlx.training.stack import build_stack
from rlx.training.supply import Supply

_NATIVE = {"off_policy": OffPolicyStrategy, "on_policy": OnPolicyStrategy}


@dataclass(frozen=True, kw_only=True)
class Given:
    """Objects passed from Python, which a config can only name."""

    strategy: Strategy | None = None
    schedule: Callable[[int], Any] | None = None
    plugins: Sequence[Plugin] = ()

    def for_check(self) -> "Given | None":
        """What a loop can be built from before the run's own is, unless that would use up the user's objects."""
        if self.strategy and self.strategy.reusable:
            check_plugins(self.strategy, type(self.strategy).__name__, self.plugins)
            return Given(strategy=copy.copy(self.strategy), schedule=self.schedule)
        return None if self.strategy or self.plugins else self


def _plugin(name: str, config: Config) -> Plugin:
    if name in ("ewc", "replay"):
        return EWC(config.online.ewc) if name == "ewc" else Replay(config.online.replay)
    if ":" not in name:
        raise ConfigError(f"There is no plugin {name}. {suggest(name, ['ewc', 'replay'])} Your own is file.py:Class.")
    if not isinstance(plugin := load_function(name, "online.plugins")(), Plugin):
        raise ConfigError(f"online.plugins names {name}, which is not an rlx.online.Plugin.")
    return plugin


def _check_heeded(strategy: Strategy, name: str, config: Config, given: Given) -> None:
    """Refuse the keys that this strategy would pass over."""
    if given.strategy and build_config(strategy.settings()).hp != config.hp:
        raise ConfigError(f"The keys under hp would have no effect on {name}. Give them to it as its arguments.")
    for hook in ("reset_optimizer", "reset_buffer"):
        lacks = getattr(type(strategy), hook) is getattr(Strategy, hook)
        if lacks and getattr(config.online, hook) != getattr(OnlineSettings, hook):
            raise ConfigError(f"online.{hook} would have no effect on this online run of {name}.")


def start(
    config: Config,
    problem: Problem,
    dataset: Callable[[], Dataset],
    given: Given,
    *,
    device: torch.device | None = None,
    fresh: bool = True,
) -> OnlineLoop:
    """If `fresh`, it has the weights of `train.start_from`. Otherwise it is about to be restored."""
    members = Members(config.train.seeds, device or choose_device(config.train.device))
    policy, name = build_stack(config, problem.units, members.device), config.model.model_name
    kind = policy.algorithm.strategy or ""
    if given.strategy:
        strategy, name = given.strategy, type(given.strategy).__name__
    elif kind in _NATIVE:
        supply = Supply(config, problem, dataset, members.device) if problem.summary["transitions"] else None
        strategy = _NATIVE[kind](policy, config, supply)
    elif ":" in kind:
        module, function = kind.split(":")
        strategy = getattr(importlib.import_module(module), function)(config.hp)
    else:
        raise ConfigError("This run's strategy is an object of your own. Pass it to rlx.train_online again.")
    if fresh:
        load_origin(config, policy)

    plugins = [*(_plugin(own, config) for own in config.online.plugins), *given.plugins]
    check_plugins(strategy, name, plugins)
    _check_heeded(strategy, name, config, given)
    experiences = [
        Experience(index=index, env=plan, budget=budget)
        for index, (plan, budget) in enumerate(zip(problem.experiences, budgets(config), strict=True))
    ]
    with contextlib.closing(flat_env(experiences[0].env)) as env:
        context = Context(
            observation_space=env.observation_space,
            action_space=env.action_space,
            num_envs=config.online.num_envs,
            members=members,
            experiences=experiences,
            plugins=plugins,
        )
    schedule = Schedule(config, experiences[0].env, given.schedule)
    return OnlineLoop(config, problem, policy, strategy, context, schedule)
