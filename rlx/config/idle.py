"""Which of a config's settings can have no effect on its run."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from rlx.algorithms import registry
from rlx.algorithms.base import OnlineMode
from rlx.config.schedule import DYNAMICS, dynamics_type, phases_of
from rlx.config.tree import Config, defaults
from rlx.dynamics.settings import EnsembleSettings
from rlx.evaluation.settings import Method

_WITHOUT_VALUES = ("train.discount", "train.n_step", "train.update_rate", "data.reward_scaling")
_UNREAD = {
    "bc": _WITHOUT_VALUES,
    "dmil": _WITHOUT_VALUES,
    "dt": _WITHOUT_VALUES,
    "flow_bc": (*_WITHOUT_VALUES, "hp.expectile", "hp.critic_hidden_sizes", "hp.critic_learning_rate"),
    "mopp": ("train.discount", "train.n_step", "train.update_rate", "train.batch_size", "train.weight_decays"),
    "svg": ("train.n_step", "train.update_rate", "data.reward_scaling"),
    "ppo": ("train.update_rate",),
}
"""The shared keys that a built-in algorithm never reads. One that is not listed is taken to read them all."""
_CENTRAL = (
    "model.model_name", "hp.", "train.seeds", "train.total_train_steps", "train.batch_size", "train.discount",
    "train.update_rate", "data.history",
)  # fmt: skip
_WITH_MODEL_BUFFER = ("combo", "dmil", "mobile", "mopo", "svg")


def idle_keys(config: Config) -> list[str]:
    """The keys that differ from their defaults, but can change neither the run's weights nor its logged metrics.

    A key that might matter is never listed. `config` is the one that is trained, with any estimate that a sweep adds.
    """
    idle, usual = tuple(f"{name}." for name in _idle_parts(config)), _defaults(config)
    return [key for key, value in config.flat().items() if value != usual[key] and f"{key}.".startswith(idle)]


def shown_keys(config: Config) -> tuple[str, ...]:
    """The keys that describe a run to people: those that apply to it, and are central or were set."""
    idle, usual = tuple(f"{name}." for name in _idle_parts(config)), _defaults(config)
    return tuple(
        key
        for key, value in config.flat().items()
        if (key.startswith(_CENTRAL) or value != usual[key]) and not f"{key}.".startswith(idle)
    )


def idle_warning(config: Config) -> str | None:
    keys = idle_keys(config)
    return f"These settings have no effect on training {config.model.model_name}: {', '.join(keys)}." if keys else None


def without_idle(config: Config) -> Config:
    """The config with each idle key at its default, so that two runs that would come out the same compare equal."""
    usual = _defaults(config)
    return config.replace({key: usual[key] for key in idle_keys(config)})


def _defaults(config: Config) -> Mapping[str, Any]:
    return defaults(type(config.hp))  # type: ignore[arg-type]


def _idle_parts(config: Config) -> Iterator[str]:
    """The keys, and the whole sections, that the run never reads."""
    name, phases, ope = config.model.model_name, phases_of(config), config.eval.ope
    yield from (f"train.phases.{phase}" for phase in ("b", "q", "vae_s") if phase not in phases)
    yield from (f"eval.ope.{method}" for method in get_args(Method) if method not in ope.methods)
    if not phases:
        yield "train.phase_seed"
    types = {dynamics_type(config, phase) for phase in phases if phase in DYNAMICS}
    for key in (item.name for item in dataclasses.fields(config.env.learned)):
        # A user's algorithm may step an ensemble of its own, whose rewards with_reward decides.
        unused = not types and (key != "with_reward" or _is_built_in(name))
        if unused or (key in ("prob", "mlp") and key not in types):
            yield f"env.learned.{key}"
    if "hybrid" not in types:  # its reward_hidden_sizes also shape any type's network for costs
        yield from (f"env.learned.hybrid.{item.name}" for item in dataclasses.fields(EnsembleSettings))
    if name == "svg" and "d_ope" not in phases:
        yield from (f"env.learned.{key}" for key in ("dynamic_module_type", "patience", "with_reward"))
    if not _is_built_in(name):
        return

    needs_discount = "q" in phases or any(getattr(ope, method).discount is None for method in ope.methods)
    unread = () if name == "flow_bc" and getattr(config.hp, "candidates", 1) > 1 else _UNREAD.get(name, ())
    yield from (key for key in unread if not (key == "train.discount" and needs_discount))
    depths = [len(sizes) for key, sizes in vars(config.hp).items() if key.endswith("hidden_sizes")]
    if depths and not phases and (config.model.network or max(depths) < 2):  # no products between hidden layers
        yield "train.precision"
    if name not in _WITH_MODEL_BUFFER:
        yield "train.model_buffer_size"
    if name in ("cql", "cal_ql") and not getattr(config.hp, "lagrange", True):
        yield "hp.target_gap"
    if name in ("bcq", "cql", "dqn") and getattr(config.hp, "target_update_interval", None):
        yield "train.update_rate"


def _is_built_in(name: str) -> bool:
    """False for a user's algorithm or strategy, which may read whatever it is given."""
    forms = registry.forms(name).values()
    return all(
        form.__module__.startswith("rlx.algorithms.") and form.online_mode != OnlineMode.USER_STRATEGY for form in forms
    )
