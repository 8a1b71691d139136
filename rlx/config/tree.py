"""The config tree. Its sections are D2C's, plus `data`, `online` and `tracking`."""

import dataclasses
import functools
import operator
import typing
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from rlx.config.online import OnlineSettings
from rlx.core.settings import Count, NonNegative, PerMember, Range, Seed
from rlx.data.settings import DataSettings
from rlx.dynamics.settings import LearnedEnvSettings
from rlx.evaluation.settings import EvalSettings
from rlx.phases.settings import PhaseName, PhaseSettings


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model_name: str = "td3_bc"
    """The algorithm; `rlx list` names them."""
    preset: str | None = None
    """The paper's settings for a dataset, such as hopper-medium, in place of the defaults."""
    actions: Literal["auto", "continuous", "discrete"] = "auto"
    """Which form of the algorithm `hp` is for. The data decides it."""
    activation: Literal["relu", "silu", "tanh"] | None = None
    """Of every network of the agent. By default the algorithm decides, as it does for the next key."""
    layer_norm: bool | None = None
    network: str | None = None
    """`file.py:Class`: a torch module, built as Class(inputs, outputs, **network_kwargs), in each MLP's place."""
    network_kwargs: dict[str, Any] = field(default_factory=dict)
    encoder: str | None = None
    """Likewise, one built as Class(inputs, **encoder_kwargs), that each network's observations go through first."""
    encoder_kwargs: dict[str, Any] = field(default_factory=dict)
    train_schedule: tuple[PhaseName, ...] = ("agent",)
    """The phases to train: d (dynamics), b (behaviour), q, vae_s and, last, agent. Those needed are added."""


@dataclass(frozen=True, kw_only=True)
class ExternalEnvSettings:
    env_name: str | None = None
    """The Gymnasium id to evaluate in, or `file.py:function`. By default, the one that the dataset names."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """Arguments for `gymnasium.make`."""
    wrappers: tuple[str | dict[str, Any], ...] = ()
    """Innermost first. Each is Gymnasium's or `file.py:Class`; with arguments, {class: NAME, ARGUMENT: VALUE}."""
    task: dict[str, Any] = field(default_factory=dict)
    """A task to set in it, such as {gravity: 20}."""
    score_normalize: bool = True
    """Also report the return on a scale where the two values below are 0 and 100."""
    score_norm_min: float | None = None
    """By default the dataset's reference score, else D4RL's."""
    score_norm_max: float | None = None


@dataclass(frozen=True, kw_only=True)
class EnvSettings:
    external: ExternalEnvSettings = field(default_factory=ExternalEnvSettings)
    learned: LearnedEnvSettings = field(default_factory=LearnedEnvSettings)
    """The dynamics, which the phase d trains."""


@dataclass(frozen=True, kw_only=True)
class WandbSettings:
    project: str | None = None
    """Results go to Weights & Biases only if this is set."""
    entity: str | None = None
    name: str | None = None
    """Of the run or, in a sweep, of the group."""
    mode: Literal["online", "offline", "disabled"] | None = None
    """By default WANDB_MODE, else online."""


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    seeds: Annotated[tuple[int, ...], Range(at_least=0, below=2**32)] = (0,)
    """One member is trained for each."""
    total_train_steps: Count = 1_000_000
    batch_size: Annotated[int, Range(at_least=1, at_most=65_536)] = 256
    discount: Annotated[PerMember, Range(at_least=0, at_most=1)] = 0.99
    """γ."""
    n_step: Annotated[int, Range(at_least=1, at_most=1000)] = 1
    """Back up this many logged steps at once. Values spread faster, but lean toward the logging policy's."""
    update_rate: Annotated[PerMember, Range(above=0, at_most=1)] = 0.005
    """How far target networks move toward the trained ones at each of their steps."""
    weight_decays: NonNegative = 0.0
    """The L2 coefficient of every network."""
    model_buffer_size: Annotated[int, Range(at_least=1, at_most=16_000_000)] | None = None
    """The rows of each member's buffer of model rollouts. By default the algorithm decides."""
    phase_seed: Seed = 0
    """The seed of the phases before the agent, which all members share."""
    phases: PhaseSettings = field(default_factory=PhaseSettings)
    start_from: str | None = None
    """A run whose weights, optimisers and units this one starts with (`--from`)."""
    start_step: Annotated[int, Range(at_least=0)] | Literal["latest", "best"] | None = None
    """Which of that run's checkpoints (`--step`). An unfinished run is taken only if this is set."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """Of the products between the agent's hidden layers, as it trains. All else stays in float32."""
    cuda_graphs: bool = False
    """Keep the dataset on the GPU, and replay the agent's and the phases' updates as CUDA graphs."""
    threads: Annotated[int, Range(at_least=1, at_most=4096)] = 1
    """CPU threads for updates. More are faster for large networks, and may change the last bits."""
    summary_freq: Count = 1000
    """Updates between logged losses."""
    print_freq: Count = 5000
    """Updates between progress lines, where there is no terminal for a bar."""
    save_freq: Count = 10_000
    """Updates between checkpoints."""
    eval_freq: Count = 10_000
    """Updates between evaluations. The last step is always logged, evaluated and saved."""
    wandb: WandbSettings = field(default_factory=WandbSettings)


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    enabled: bool = True
    """Whether to copy results into MLflow, TensorBoard and wandb as they come. `rlx sync` does it later."""
    tensorboard: bool = True
    uri: str | None = None
    """By default MLFLOW_TRACKING_URI, else an SQLite file under --out. A password in it is never recorded."""
    experiment: str | None = None
    """By default MLflow's own MLFLOW_EXPERIMENT_NAME or MLFLOW_EXPERIMENT_ID, else rlx; on Databricks, /Shared/rlx."""


@dataclass(frozen=True, kw_only=True)
class Config:
    imports: tuple[str, ...] = ()
    """Modules of your own to import first, which may register algorithms and environments."""
    model: ModelSettings = field(default_factory=ModelSettings)
    hp: Any
    data: DataSettings = field(default_factory=DataSettings)
    env: EnvSettings = field(default_factory=EnvSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    online: OnlineSettings = field(default_factory=OnlineSettings)
    """For `rlx online`. There, the intervals under train count steps in the environment."""
    tracking: TrackingSettings = field(default_factory=TrackingSettings)

    def flat(self) -> dict[str, Any]:
        """Every setting, by dotted key."""
        return dict(self._flat)

    @functools.cached_property
    def _flat(self) -> dict[str, Any]:
        keys = schema(type(self.hp))
        return dict(zip(keys, _getter(tuple(keys))(self), strict=True))

    def replace(self, changes: dict[str, Any]) -> "Config":
        """A copy with some dotted keys changed. The values are not checked."""
        if unknown := changes.keys() - schema(type(self.hp)):
            raise KeyError(f"The config has no key {min(unknown)}.")
        return _replaced(self, changes)


def _replaced(section: Any, changes: dict[str, Any]) -> Any:
    direct, nested = dict[str, Any](), defaultdict[str, dict[str, Any]](dict)
    for key, value in changes.items():
        name, _, rest = key.partition(".")
        (nested[name] if rest else direct)[rest or name] = value
    inner = {name: _replaced(getattr(section, name), keys) for name, keys in nested.items()}
    return dataclasses.replace(section, **direct, **inner)


@functools.cache
def _getter(keys: tuple[str, ...]) -> Callable[[Config], tuple[Any, ...]]:
    return operator.attrgetter(*keys)


@functools.cache
def defaults(params: type) -> Mapping[str, Any]:
    """Every key's default, for an algorithm with these hyperparameters."""
    return assemble(params, {}).flat()


SHORTHANDS = ("hidden_sizes", "learning_rate")
"""`hp.X` for one of these sets every `hp.<network>_X` that no key of its own sets."""


def networks_of(shorthand: str, keys: typing.Iterable[str]) -> list[str]:
    return [key for key in keys if key.startswith("hp.") and key.endswith(f"_{shorthand}")]


def with_shorthands(flat: dict[str, Any]) -> dict[str, Any]:
    """Adds `hp.learning_rate` and `hp.hidden_sizes` where all networks agree, for people to read."""
    values = {name: [flat[key] for key in networks_of(name, flat)] for name in SHORTHANDS}
    return {**flat, **{f"hp.{name}": v[0] for name, v in values.items() if v and v.count(v[0]) == len(v)}}


@functools.cache
def _fields(section: type, params: type, prefix: str) -> list[tuple[str, str, Any, bool]]:
    """Each field's name, its dotted key, its type, and whether that is a section."""
    hints = typing.get_type_hints(section, include_extras=True) | ({"hp": params} if section is Config else {})
    names = [item.name for item in dataclasses.fields(section)]
    return [(name, prefix + name, hints[name], dataclasses.is_dataclass(hints[name])) for name in names]


def schema(params: Any) -> dict[str, Any]:
    """The type of every key, for an algorithm with these hyperparameters."""
    return _schema(params, Config, "")


@functools.cache
def _schema(params: type, section: type, prefix: str) -> dict[str, Any]:
    found = {}
    for _, key, hint, is_section in _fields(section, params, prefix):
        found.update(_schema(params, hint, f"{key}.") if is_section else {key: hint})
    return found


def assemble(params: type, values: dict[str, Any], section: type = Config, prefix: str = "") -> Any:
    """The tree, from checked values by dotted key. Missing keys take their defaults."""
    arguments = {}
    for name, key, hint, is_section in _fields(section, params, prefix):
        if is_section:
            arguments[name] = assemble(params, values, hint, f"{key}.")
        elif key in values:
            arguments[name] = values[key]
    return section(**arguments)
