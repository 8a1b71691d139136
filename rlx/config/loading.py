"""From layers of files and overrides to one checked `Config`."""

import functools
import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any, get_origin

from rlx.algorithms import registry
from rlx.algorithms.base import Algorithm
from rlx.config import d2c_keys
from rlx.config.code import import_named, name_references
from rlx.config.files import dotted, parsed
from rlx.config.hints import hint
from rlx.config.schedule import with_phases_settled
from rlx.config.tree import SHORTHANDS, Config, ModelSettings, assemble, networks_of, schema
from rlx.config.values import checked, is_per_member, plain_value
from rlx.core import credentials
from rlx.core.errors import ConfigError, suggest

MAX_MEMBERS = 1024
_BLOCK = re.compile(r"model\.(?P<name>\w+)\.(hyper_params\.(?P<key>.+)|train_schedule|(?P<train>train\.\w+))")
log = logging.getLogger("rlx")


def build_config(*layers: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Config:
    """The layers are the user's own, and later ones win. The code that they name is trusted from here on.

    `base` is a stored `Config.flat()` that stands in for the defaults. Its `imports` are not loaded.
    """
    entries, base = d2c_keys.in_order(dotted(_migrated(layer)) for layer in layers), base and _migrated(base)
    latest = {**(base or {}), **dict(entries)}
    imports = import_named(checked("imports", tuple[str, ...], dict(entries).get("imports", ())))
    name = checked("model.model_name", str, latest.get("model.model_name", ModelSettings.model_name))
    actions = checked(
        "model.actions", schema(registry.main_form(name).Params)["model.actions"], latest.get("model.actions", "auto")
    )
    form = _form(name, actions, [key for key, _ in entries])

    values = {**form.defaults, **_read(dotted(base or {}), form)}
    given = without_credentials(_read(entries, form))
    if given.get("imports"):  # a run's copies are trusted, and are no module
        given["imports"] = imports or values.get("imports", ())
    name_references(given)
    for layer in (_read(dotted(_preset(form, given.get("model.preset"))), form), given):
        values.update(_spread_shorthands(layer, form.Params))
    config = assemble(form.Params, values)
    _check_together(config)
    return with_phases_settled(config)


def _migrated(layer: Mapping[str, Any]) -> Mapping[str, Any]:
    """A layer under today's keys, if it is a config that was stored whole when resets were mended only on request."""
    if not {"data.late_resets", "data.split_at_jumps", "train.update_rate"} <= layer.keys():
        return layer
    settings = {key: value for key, value in layer.items() if key != "data.late_resets"}
    return settings | {"data.split_at_jumps": layer["data.split_at_jumps"] or None}


def without_credentials(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that are safe to record. The tracking store's credentials stay in memory, and any other is refused."""
    safe = dict(settings)
    for key, value in settings.items():
        if key == "tracking.uri" and isinstance(value, str):
            safe[key] = credentials.hold(value)
        elif credentials.holds_secret(key, parsed(value)):
            raise ConfigError(
                f"{key} holds a password or a token, and settings are recorded with every run. Leave it out, and "
                "give it in an environment variable."
            )
    return safe


def for_actions(discrete: bool) -> dict[str, str]:
    """The last layer of a config, once its data is known."""
    return {"model.actions": "discrete" if discrete else "continuous"}


def _form(name: str, actions: str, keys: list[str]) -> type[Algorithm]:
    """Before the data is known, the form is the one that has the most of the given hyperparameters."""
    if actions != "auto":
        return registry.algorithm_class(name, discrete=actions == "discrete")
    typed = {f"hp.{key.rpartition('.')[2]}" for key in keys if applies_to(key, name)}
    forms = [form for _, form in sorted(registry.forms(name).items())]
    return max(forms, key=lambda form: len(typed & set(schema(form.Params))))


def _preset(form: type[Algorithm], name: str | None) -> dict[str, Any]:
    if name is not None and name not in form.presets:
        known = f"{suggest(name, form.presets)} It has {', '.join(form.presets)}." if form.presets else "It has none."
        raise ConfigError(f"{form.name} has no preset {name}. {known}")
    return form.presets[name] if name else {}


def _spread_shorthands(given: dict[str, Any], params: type) -> dict[str, Any]:
    spread = {}
    for shorthand in SHORTHANDS:
        if f"hp.{shorthand}" in given and f"hp.{shorthand}" not in schema(params):
            networks = networks_of(shorthand, schema(params))
            if all(key in given for key in networks):
                log.warning(f"hp.{shorthand} has no effect, because each network has a key of its own.")
            spread.update(dict.fromkeys(networks, given[f"hp.{shorthand}"]))
    return {**spread, **given}


def applies_to(key: str, algorithm: str) -> bool:
    """False for a key in another algorithm's block."""
    block = _BLOCK.fullmatch(key)
    return not block or block["name"] == algorithm


def plain_key(key: str) -> str:
    """A key's own name, if it was written in an algorithm's block, or as D2C spells it."""
    block = _BLOCK.fullmatch(key)
    key = _key_in(block) if block else key
    return d2c_keys.RENAMED.get(key, key)


def _key_in(block: re.Match[str]) -> str:
    return block["train"] or (f"hp.{block['key']}" if block["key"] else "model.train_schedule")


def _read(entries: Iterable[tuple[str, Any]], form: type[Algorithm]) -> dict[str, Any]:
    """Checked values by their plain keys. Other algorithms' blocks are checked and left out."""
    values: dict[str, Any] = {}
    unused: dict[str, Any] = {}
    algorithm = form.name
    for typed, value in entries:
        key, owner = typed, algorithm
        if block := _BLOCK.fullmatch(typed):
            key, owner = _key_in(block), block["name"]
            if owner not in registry.names():
                registry.refuse_absent(owner)
                raise ConfigError(
                    f"Unknown key {typed}: no algorithm is named {owner}. {suggest(owner, registry.names())}"
                )
        hints = _form_hints(form) if owner == algorithm else _hints(owner)
        if key in d2c_keys.UNUSED:
            unused |= {typed: value} if parsed(value) is not None and owner == algorithm else {}
        elif mapping := _mapping_around(key, hints):
            if owner == algorithm:
                path, item = key.removeprefix(f"{mapping}.").split("."), plain_value(parsed(value))
                values[mapping] = _with_item(values.get(mapping, {}), path, item)
        elif _is_empty(value) and any(known.startswith(f"{key}.") for known in _spellings(typed, owner)):
            continue  # a section with nothing under it
        else:
            for plain, meant in d2c_keys.translate(key, value, typed).items():
                if plain not in hints:
                    raise _unknown(typed, plain, owner)
                meant = checked(typed, hints[plain], meant)
                if owner == algorithm:
                    values[plain] = meant
    if "data.path" not in values and d2c_keys.DATA_NAME[-1] in unused:
        values["data.path"] = f"{d2c_keys.named_file(unused)}.hdf5"
        unused = {key: value for key, value in unused.items() if key not in d2c_keys.DATA_NAME}
    if unused:
        log.warning(f"These keys of D2C's have no effect in rlx: {', '.join(unused)}.")
    return values


def _mapping_around(key: str, hints: dict[str, Any]) -> str | None:
    """The setting that holds keys of the user's own choice, such as `env.external.env_kwargs`, if this is in one."""
    outer = (key[:dot] for dot, letter in enumerate(key) if letter == ".")
    return next((name for name in outer if get_origin(hints.get(name)) is dict), None)


def _with_item(tree: Any, path: list[str], value: Any) -> Any:
    known = tree if isinstance(tree, dict) else {}
    return {**known, path[0]: _with_item(known.get(path[0]), path[1:], value)} if path else value


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Mapping) and not value)


def _hints(algorithm: str) -> dict[str, Any]:
    """The type of each key, over all the algorithm's forms."""
    return {key: kind for form in registry.forms(algorithm).values() for key, kind in _form_hints(form).items()}


@functools.cache
def _form_hints(form: Any) -> dict[str, Any]:
    hints = schema(form.Params)
    shorthands = {f"hp.{name}": hints[keys[0]] for name in SHORTHANDS if (keys := networks_of(name, hints))}
    return {**shorthands, **hints}


def _spellings(typed: str, algorithm: str) -> list[str]:
    """Every key that could have been meant, with hyperparameters in the form that was typed."""
    keys = [*_hints(algorithm), *(key for key in d2c_keys.SPELLINGS if not key.startswith("hp."))]
    if not typed.startswith("model."):
        return keys
    blocks = [
        f"model.{name}.hyper_params.{key[3:]}"
        for name in registry.names()
        for key in _hints(name)
        if key.startswith("hp.")
    ]
    return [*(key for key in keys if key.startswith("model.")), *blocks]


def _unknown(typed: str, plain: str, algorithm: str) -> ConfigError:
    choices = _spellings(typed, algorithm)
    if inside := [key for key in choices if key.startswith(f"{typed}.")]:
        return ConfigError(f"{typed} is a section, not a value. Set one of its keys, such as {inside[0]}.")
    if plain in _hints(algorithm):
        return ConfigError(f"{typed} is a key of {algorithm}, but not of its form for this kind of actions.")
    if owners := [name for name in registry.names() if plain in _hints(name)]:
        return ConfigError(
            f"{typed} is not a key of {algorithm}, but of {', '.join(owners)}. Where settings of several "
            f"algorithms are mixed, write model.NAME.hyper_params.{plain[3:]}."
        )
    return ConfigError(f"Unknown key {typed}. {hint(typed, plain, algorithm, _hints(algorithm), choices)}")


def _check_together(config: Config) -> None:
    seeds = config.train.seeds
    if not 0 < len(seeds) <= MAX_MEMBERS or len(set(seeds)) < len(seeds):
        raise ConfigError(
            f"train.seeds must list from 1 to {MAX_MEMBERS:,} different seeds, but is {list(seeds)[:20]}."
        )
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", config.train.device):
        raise ConfigError(f"train.device must be auto, cpu, cuda or cuda:N, but is {config.train.device!r}.")
    external = config.env.external
    low, high = external.score_norm_min, external.score_norm_max
    if (low is None) != (high is None) or (low is not None and high is not None and low >= high):
        raise ConfigError(
            "env.external.score_norm_min and score_norm_max must both be set, the first below the second."
        )
    hints = schema(type(config.hp))
    for key, value in config.flat().items():
        if is_per_member(hints[key]) and isinstance(value, tuple) and len(value) != len(seeds):
            raise ConfigError(
                f"{key} has {len(value)} values, but this run has {len(seeds)} members. "
                "Give one value for each of train.seeds, or one for all."
            )
