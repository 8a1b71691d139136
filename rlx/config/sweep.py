"""The sweep file."""

import dataclasses
import itertools
import logging
import os
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from rlx.config.files import dotted, parsed, read_file
from rlx.config.loading import plain_key, without_credentials
from rlx.config.space import Dimension, read_space
from rlx.config.values import checked
from rlx.core.errors import ConfigError, suggest
from rlx.core.settings import Count, Range, Seed


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What each trial reserves."""

    cpu: Annotated[float, Range(above=0)] = 1
    gpu: Annotated[float, Range(at_least=0, at_most=1)] = 0


@dataclass(frozen=True, kw_only=True)
class Asha:
    type: Literal["asha"] = "asha"
    grace_period: Count | None = None
    """The first rung, in updates. By default it leaves room for two rungs."""
    reduction_factor: Annotated[int, Range(at_least=2)] = 3
    """One run in this many passes each rung, and each rung is this many times further on."""

    def rungs(self, total_steps: int) -> tuple[int, ...]:
        first = self.grace_period or -(-total_steps // self.reduction_factor**2)
        steps = (first * self.reduction_factor**rung for rung in itertools.count())
        return tuple(itertools.takewhile(lambda step: step < total_steps, steps))


@dataclass(frozen=True, kw_only=True)
class Pbt:
    type: Literal["pbt"] = "pbt"
    perturbation_interval: Count | None = None
    """Updates between selections. By default, a tenth of the run."""
    quantile_fraction: Annotated[float, Range(above=0, at_most=0.5)] = 0.25
    """This share of the worst runs take the weights of this share of the best."""
    resample_probability: Annotated[float, Range(at_least=0, at_most=1)] = 0.25
    """The chance that a value is drawn afresh, and not nudged."""

    def interval(self, total_steps: int) -> int:
        return self.perturbation_interval or -(-total_steps // 10)


@dataclass(frozen=True, kw_only=True)
class SweepSpec:
    name: str
    config: dict[str, Any] = field(default_factory=dict)
    space: dict[str, Dimension] = field(default_factory=dict)
    samples: Count = 1
    seed: Seed = 0
    search: Literal["random", "optuna"] = "random"
    """In each, every grid point gets `samples` draws of the other keys."""
    scheduler: Asha | Pbt | None = None
    metric: str = "eval/return_mean"
    mode: Literal["max", "min"] = "max"
    """A file that gives none gets min for a loss or an error, and otherwise max."""
    members_per_trial: Count | None = None
    """By default, each trial holds one run with all its seeds."""
    retries: Annotated[int, Range(at_least=0)] = 3
    """How often a trial that fails starts again from the same checkpoint."""
    resources: Resources = field(default_factory=Resources)


log = logging.getLogger("rlx")
_SCHEDULERS = {"asha": Asha, "pbt": Pbt}
_TREE = ("imports", "model", "hp", "data", "env", "train", "eval", "online", "tracking", "interface")


def read_sweep(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Mapping[str, Any]) -> SweepSpec:
    """An override is a key of the sweep file, or else of the config tree, which it also takes out of the space."""
    content = (
        {"name": "sweep", **source} if isinstance(source, Mapping) else {"name": Path(source).stem, **read_file(source)}
    )
    config = dict(dotted(_mapping("config", content.pop("config", None))))
    space = read_space(_mapping("space", content.pop("space", None)))
    settings = dict(dotted(content))
    for key, value in overrides.items():
        if key.startswith("space."):
            space.update(read_space({key.removeprefix("space."): parsed(value)}))
        elif key.partition(".")[0] in _TREE:
            for plain, leaf in dotted({key: value}):
                one_algorithm = "model.model_name" not in space
                space = {name: way for name, way in space.items() if not _fixes(plain, name, one_algorithm)}
                config.pop(plain, None)
                config[plain] = leaf
        else:
            if key == "scheduler":  # another scheduler does not take this one's options
                settings = {name: known for name, known in settings.items() if not name.startswith("scheduler")}
            settings.update(dotted({key: value}))
    values = _checked_settings(settings)
    if values.get("metric", "").endswith(("loss", "error", "forgetting")) and values.setdefault("mode", "min") == "max":
        log.warning(f"mode is max, so the run with the largest {values['metric']} counts as the best.")
    for key, dimension in space.items():
        if key.startswith(("tracking", "train.wandb")):
            raise ConfigError(f"A sweep is tracked in one place, so {key} cannot vary. Put it under config.")
        without_credentials({key: dimension.values})
    return SweepSpec(config=without_credentials(config), space=space, **values)


def _fixes(override: str, varied: str, one_algorithm: bool) -> bool:
    """Whether an override leaves nothing of a key of the space, however each is spelt."""
    if override.startswith("model.") and not one_algorithm:
        return override == varied
    return plain_key(override) == plain_key(varied)


def _mapping(key: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise ConfigError(f"A sweep's {key} must hold keys and their values, but is {value!r}.")
    return value or {}


def _scheduler(settings: dict[str, Any]) -> str | None:
    """Takes the scheduler's name out of the settings, and leaves its options as `scheduler.X`.

    A scheduler is written `asha`, or `{type: asha, X: 1}`.
    """
    name = None
    for key in [key for key in settings if key in ("scheduler", "scheduler.type")]:
        name = checked(key, Literal["asha", "pbt"] | None, settings.pop(key))
    if name is None and any(key.startswith("scheduler.") for key in settings):
        raise ConfigError("The scheduler has options but no type. Add `type: asha` or `type: pbt` to them.")
    return name


def _checked_settings(settings: dict[str, Any]) -> dict[str, Any]:
    sections: dict[str, Any] = {"resources": Resources}
    if scheduler := _scheduler(settings):
        sections["scheduler"] = _SCHEDULERS[scheduler]
    hints = {
        f"{prefix}{name}": hint
        for prefix, section in {"": SweepSpec, **{f"{name}.": cls for name, cls in sections.items()}}.items()
        for name, hint in typing.get_type_hints(section, include_extras=True).items()
        if not dataclasses.is_dataclass(hint)
    }
    values: dict[str, dict[str, Any]] = {name: {} for name in ("", *sections)}
    for key, value in settings.items():
        if key in sections and not value:
            continue
        if key not in hints:
            raise _unknown(key, hints)
        section, _, name = key.rpartition(".")
        values[section][name] = checked(key, hints[key], value)
    return {**values[""], **{name: cls(**values[name]) for name, cls in sections.items()}}


def _unknown(key: str, known: Mapping[str, Any]) -> ConfigError:
    first = key.partition(".")[0]
    if first in _TREE:
        return ConfigError(f"In a sweep file, {key} belongs under config or space.")
    if first in ("resources", "scheduler"):
        return ConfigError(f"Unknown key {key} in the sweep. {suggest(key, known)}")
    tops = {name.partition(".")[0] for name in (*known, *_TREE)}
    return ConfigError(f"Unknown key {key} in the sweep. {suggest(first, sorted(tops))}")
