"""Which of RLlib's callbacks would never be called, so that they can be refused."""

from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils import force_list

from rlx.core.errors import ConfigError

_OF_THE_ALGORITHM = (
    "on_algorithm_init", "on_train_result", "on_evaluate_start", "on_evaluate_end", "on_checkpoint_loaded",
)  # fmt: skip
_OF_ENV_RUNNERS = (
    "on_environment_created", "on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end",
    "on_sample_end", "on_env_runners_recreated",
)  # fmt: skip


def refuse_silent_callbacks(config: Any, *, online: bool) -> None:
    called = _OF_THE_ALGORITHM + (_OF_ENV_RUNNERS if config.uses_env_runners and not online else ())
    if not (silent := [hook for hook in _hooks_in_use(config) if hook not in called]):
        return
    advice = f"These are called: {', '.join(called)}."
    if set(silent) & set(_OF_ENV_RUNNERS):
        advice = "Only RLlib's EnvRunners report episodes, and rlx steps the environment itself. " + (
            "Use a plugin, under online.plugins."
            if online
            else "To evaluate through them, set evaluation_num_env_runners=1."
        )
    raise ConfigError(f"rlx would never call RLlib's {', '.join(silent)}. {advice}")


def _hooks_in_use(config: Any) -> list[str]:
    """Those that are given as functions, or that a class overrides."""
    classes = [made if isinstance(made, type) else type(made()) for made in force_list(config.callbacks_class)]
    hooks = {name: idle for name, idle in vars(RLlibCallback).items() if name.startswith("on_")}
    return [
        name
        for name, idle in hooks.items()
        if getattr(config, f"callbacks_{name}", None) or any(getattr(own, name, idle) is not idle for own in classes)
    ]
