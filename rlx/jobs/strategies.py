"""Making the strategy and the plugins of an online run."""

from rlx.algorithms.base import OnlineMode
from rlx.config.loading import build_config
from rlx.config.online import OnlineSettings
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, suggest
from rlx.core.imports import load_function
from rlx.evaluation.policies import StackPolicy
from rlx.online.interfaces import Plugin, Strategy
from rlx.online.off_policy import OffPolicyStrategy
from rlx.online.on_policy import OnPolicyStrategy
from rlx.online.plugins import EWC, Replay
from rlx.training.data import TrainingData


def make_strategy(config: Config, policy: StackPolicy, data: TrainingData | None) -> Strategy:
    match policy.algorithm.online_mode:
        case OnlineMode.OFF_POLICY:
            return OffPolicyStrategy(policy, config, data)
        case OnlineMode.ON_POLICY:
            return OnPolicyStrategy(policy, config, data)
        case OnlineMode.SB3:
            from rlx.sb3 import OffPolicy, OnPolicy
            from rlx.sb3.arguments import algorithm_class

            algorithm = algorithm_class(config.hp.algorithm)
            return (OnPolicy if issubclass(algorithm, OnPolicy.family) else OffPolicy)(algorithm, **config.hp.arguments)
    raise ConfigError("This run's strategy is an object of your own. Pass it to rlx.train_online again.")


def make_plugin(name: str, config: Config, strategy: Strategy) -> Plugin:
    if name in ("ewc", "replay"):
        settings = getattr(config.online, name)
        return strategy.plugin(name, settings) or (EWC if name == "ewc" else Replay)(settings)
    if ":" not in name:
        raise ConfigError(f"There is no plugin {name}. {suggest(name, ['ewc', 'replay'])} Your own is file.py:Class.")
    if not isinstance(plugin := load_function(name, "online.plugins")(), Plugin):
        raise ConfigError(f"online.plugins names {name}, which is not an rlx.online.Plugin.")
    return plugin


def check_keys_apply(strategy: Strategy, name: str, config: Config, *, from_user: bool) -> None:
    """Refuse the keys that this strategy would ignore."""
    if from_user and build_config(strategy.settings()).hp != config.hp:
        raise ConfigError(f"The keys under hp would have no effect on {name}. Give them to it as its arguments.")
    for hook in ("reset_optimizer", "reset_buffer"):
        lacks = getattr(type(strategy), hook) is getattr(Strategy, hook)
        if lacks and getattr(config.online, hook) != getattr(OnlineSettings, hook):
            raise ConfigError(f"online.{hook} would have no effect on this online run of {name}.")
