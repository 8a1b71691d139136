"""Which settings decide a run's result, and which members can share a stack."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from rlx.config.tree import Config, assemble, schema, with_shorthands
from rlx.config.values import is_per_member
from rlx.core.records import digest

_INCIDENTAL = (
    "imports", "model.actions", "model.preset",
    "data.path", "data.mix", "data.reward_fn", "data.done_fn", "data.cost_fn", "data.cost",
    "train.device", "train.threads", "train.summary_freq", "train.print_freq", "train.save_freq", "train.eval_freq",
    "train.cuda_graphs", "online.workers", "online.step_timeout", "online.eval_every",
)  # fmt: skip
"""These keys, and tracking, may change when a run resumes. The data's fingerprint stands in for its paths, and a
preset's values for its name."""


@functools.cache
def is_incidental(key: str) -> bool:
    return key in _INCIDENTAL or key.startswith(("tracking.", "train.wandb."))


def identity(config: Config, fingerprint: str) -> dict[str, Any]:
    decisive = {key: value for key, value in config.flat().items() if not is_incidental(key)}
    return {**with_shorthands(decisive), "the data's fingerprint": fingerprint}


def short_name(config: Config, fingerprint: str) -> str:
    """Names a result. Defaults are left out, so the name stays the same when a later rlx adds a key."""
    usual = _default_identity(type(config.hp))  # type: ignore[arg-type]
    chosen = {key: value for key, value in identity(config, fingerprint).items() if value != usual.get(key)}
    return digest([config.model.model_name, chosen])[:8]


@functools.cache
def _default_identity(params: type) -> Mapping[str, Any]:
    return identity(assemble(params, {}), "")


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """A phrase for each key that differs."""
    return [
        f"{key} was {_shown(old.get(key))}, and is now {_shown(new.get(key))}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]


def _shown(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def per_member_keys(config: Config) -> tuple[str, ...]:
    return _per_member_keys(type(config.hp))  # type: ignore[arg-type]


@functools.cache
def _per_member_keys(params: type) -> tuple[str, ...]:
    return tuple(key for key, hint in schema(params).items() if is_per_member(hint))


def varied_keys(config: Config) -> tuple[str, ...]:
    """The keys that have a value for each seed."""
    flat = config.flat()
    return tuple(key for key in per_member_keys(config) if isinstance(flat[key], tuple))


def with_seeds(config: Config, seeds: Sequence[int]) -> Config:
    """The config of the same run with only some of its seeds."""
    flat, places = config.flat(), [config.train.seeds.index(seed) for seed in seeds]
    varied = varied_keys(config)
    return config.replace({key: tuple(flat[key][place] for place in places) for key in ("train.seeds", *varied)})


def stack_key(config: Config) -> str:
    """A key shared by configs that differ only in seeds and per-member scalars."""
    free = {"train.seeds", *per_member_keys(config)}
    return digest({key: value for key, value in config.flat().items() if key not in free})


def stacked(members: Sequence[tuple[Config, int]]) -> Config:
    """One config for a stack of (a run's config, one of its seeds). All must have one `stack_key`."""
    first = members[0][0]
    flats = [(config.flat(), config.train.seeds.index(seed)) for config, seed in members]
    changes: dict[str, Any] = {"train.seeds": tuple(seed for _, seed in members)}
    for key in per_member_keys(first):
        changes[key] = tuple(flat[key][index] if isinstance(flat[key], tuple) else flat[key] for flat, index in flats)
    return first.replace(changes)
