"""What the engine asks of an algorithm, and what it gives one."""

from abc import ABCMeta, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor

from rlx.algorithms.state_check import check_state
from rlx.core.errors import ConfigError
from rlx.core.members import Members
from rlx.core.settings import PerMember
from rlx.core.state import Stateful
from rlx.core.streams import Noise
from rlx.data.batches.buffer import Buffer
from rlx.data.batches.sampling import Batch
from rlx.data.batches.transitions import Transitions
from rlx.data.dataset import Dataset
from rlx.data.units import Units
from rlx.dynamics.ensemble import Ensemble
from rlx.dynamics.world import World
from rlx.nets.optimizer import Adam
from rlx.nets.weights import Weights

Metrics = dict[str, Tensor]
"""Values to log, each of shape [member]."""

TRANSITION = ("observations", "actions", "rewards", "next_observations", "discounts")
"""The batch fields of a one-step backup."""
Presets = dict[str, dict[str, Any]]
"""For each name, values by dotted key."""

LOCOMOTION = tuple(
    f"{robot}-{quality}"
    for robot in ("halfcheetah", "hopper", "walker2d")
    for quality in ("medium", "medium-replay", "medium-expert")
)
"""The D4RL datasets that the papers tuned for. Each algorithm's file holds its own settings."""
RAW_STATES = {"data.observation_scaler": "none"}
RAW_REWARDS = {"data.reward_scaling": "none"}


class OnlineMode(StrEnum):
    """How an algorithm learns in an environment. `rlx.jobs.online` makes the strategy for each."""

    OFF_POLICY = auto()
    ON_POLICY = auto()
    SB3 = auto()
    """Stable-Baselines3 learns, and the algorithm only holds its policy."""
    USER_STRATEGY = auto()
    """An object of the user's learns and acts, and the algorithm is a placeholder."""

    @property
    def is_native(self) -> bool:
        """Whether the algorithm's own `explore` and `update` do the learning."""
        return self in (OnlineMode.OFF_POLICY, OnlineMode.ON_POLICY)


class DataAccess(Protocol):
    """The training data, for an algorithm's work between updates."""

    @property
    def size(self) -> int:
        """About how many rows are trained on. It is known without opening the dataset."""

    @property
    def transitions(self) -> Transitions: ...

    def world(self, ensemble: Ensemble) -> World: ...


@dataclass(frozen=True, kw_only=True)
class Setup:
    """All that an algorithm is built from, besides its own hyperparameters."""

    members: Members
    observation_size: int
    action_size: int
    """The number of action columns, or of choices if actions are discrete."""
    total_steps: int
    target_rate: Tensor
    """`train.update_rate`, as [member]."""
    weight_decay: Tensor
    discount: Tensor
    reward_scale: float = 1.0
    reward_shift: float = 0.0
    """A batch's rewards are the data's * scale + shift."""
    models: Mapping[str, Any] = field(default_factory=dict)
    """Each phase's model, by the phase's name. They are trained by the time of the first update."""
    buffer_size: int | None = None
    units: Units | None = None
    max_cost_rate: float | None = None
    """The mean cost for a step that is allowed, if the data has costs."""
    tasks: int = 1
    """How many are listed in `online.tasks`."""
    data_access: DataAccess | None = None
    """None if the stack is built only to act."""

    def adam(self, *networks: Weights, learning_rate: PerMember, max_norm: PerMember | None = None) -> Adam:
        rate, norm = self.members.values(learning_rate), None if max_norm is None else self.members.values(max_norm)
        return Adam(*networks, learning_rate=rate, weight_decay=self.weight_decay, max_norm=norm)

    def data(self) -> DataAccess:
        assert self.data_access
        return self.data_access

    @property
    def data_size(self) -> int:
        return self.data_access.size if self.data_access else 1

    def buffer(self, capacity: int, widths: Mapping[str, int | None]) -> Buffer:
        """`train.model_buffer_size` overrides the capacity."""
        return Buffer(self.members, (self.buffer_size or capacity) if self.data_access else 1, widths)


class Cues(NamedTuple):
    """What a policy may act on besides its observations. Each row is an episode of its own."""

    noise: Tensor
    """[member, `acting_noise`, row], standard normal, and new at each step."""
    rewards: Tensor | None = None
    """[member, row]: what the step before earned, in the data's own units, for a policy that `acts_on_rewards`.
    None at an episode's first step."""
    actions: Tensor | None = None
    """What was applied at the step before, as in `batch.actions`, for a policy with a `reset`. None likewise."""


class _CheckedWhenBuilt(ABCMeta):
    """Checks an algorithm's state once its outermost `__init__` has returned."""

    def __call__(cls, params: Any, setup: Setup, *args: Any, **kwargs: Any) -> Any:
        algorithm = super().__call__(params, setup, *args, **kwargs)
        check_state(algorithm, len(setup.members), borrowed=[setup, params])
        algorithm._state_keys = frozenset(algorithm.state())
        return algorithm


class Algorithm(Stateful, metaclass=_CheckedWhenBuilt):
    """A stack of independent members, in scaled units.

    Networks, optimisers and tensors are checkpointed if `__init__` puts them in public attributes, alone or in lists,
    tuples and dicts. An algorithm that keeps them in any other way is refused.
    """

    name: ClassVar[str]
    Params: ClassVar[type]
    """A frozen dataclass of hyperparameters, with a default for each."""
    batch_fields: tuple[str, ...] = TRANSITION
    """Those of `Batch` that `update` reads."""
    acts_with: ClassVar[tuple[str, ...]] = ()
    """The attributes that `act` reads, which RLlib's RLModule holds. Empty means all of them."""
    discrete: ClassVar[bool] = False
    """Whether this class takes discrete actions. One name may have a class of each kind."""
    phases: ClassVar[tuple[str, ...]] = ()
    """Those that must be trained first. Their models are in `Setup.models`."""
    dynamics_type: ClassVar[str | None] = None
    """The type of dynamics that it needs, whatever `env.learned.dynamic_module_type` says."""
    keeps_costs: ClassVar[bool] = False
    """Whether it keeps to `data.limits` and `data.max_cost_rate`."""
    keeps_masks: ClassVar[bool] = False
    """Whether `act` makes only the discrete choices that a mask allows, as with `ChoiceMask`."""
    takes_images: ClassVar[bool] = False
    """Whether it can learn from images, which it may then pass only to its `MLP`s, since their encoders read them."""
    plans: ClassVar[bool] = False
    """A planner makes no updates: it searches its phases' models at each step, and may remember its last plan."""
    acting_noise: int = 0
    """How many random numbers `act_on` takes for each row."""
    acts_on_rewards: ClassVar[bool] = False
    """Whether `act_on` needs each step's reward. Whoever runs the policy must then give it."""
    online_mode: ClassVar[OnlineMode | None] = None
    """How the algorithm learns in an environment, if it can."""
    learns_offline: ClassVar[bool] = True
    needs_dataset: ClassVar[bool] = False
    """Whether it needs one online too."""
    reward_scaling: ClassVar[str] = "none"
    """What `data.reward_scaling=auto` means for this algorithm."""
    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for keys outside `hp`."""
    presets: ClassVar[Presets] = {}
    """The paper's settings for its datasets, which `model.preset` names."""

    _state_keys: frozenset[str] | None = None

    @abstractmethod
    def __init__(self, params: Any, setup: Setup) -> None: ...

    @classmethod
    def needs_rewards(cls, params: Any) -> bool:
        return "rewards" in cls.batch_fields or cls.acts_on_rewards

    @classmethod
    def check_data(cls, dataset: Dataset) -> None:
        """Raise `ConfigError` if this dataset cannot teach the algorithm."""

    def state(self) -> dict[str, Tensor]:
        state = super().state()
        if self._state_keys is not None and (changed := self._state_keys.symmetric_difference(state)):
            raise ConfigError(
                f"{type(self).__name__}.{min(changed)} was added or removed after __init__, so a checkpoint could "
                "not be loaded again. Make it in __init__ or, if it is not state, start its name with an underscore."
            )
        return state

    def noise(self) -> dict[str, Noise]:
        """The random numbers that each batch must carry, by name."""
        return {}

    def between_updates(self, step: int) -> None:
        """Irregular work, such as rollouts, before the update of this number. It may read values on the host."""

    @abstractmethod
    def update(self, batch: Batch) -> Metrics:
        """One training step, in place. It must not mix members, or read a tensor's value on the host."""

    def act(self, observations: Tensor) -> Tensor:
        """The deterministic actions, [member, action, row], for observations [member, feature, row]."""
        raise NotImplementedError(f"{self.name} acts on more than observations, through `act_on`.")

    def act_on(self, observations: Tensor, cues: Cues) -> Tensor:
        """Written in place of `act` by a policy that draws its actions, or needs to know how its last step went."""
        return self.act(observations)

    @classmethod
    def takes_cues(cls) -> bool:
        return cls.act_on is not Algorithm.act_on

    @classmethod
    def has_memory(cls) -> bool:
        """Whether its answers mean something only along an episode. A planner's last plan is only a warm start."""
        return cls.acts_on_rewards or (cls.reset is not Algorithm.reset and not cls.plans)

    def explore(self, observations: Tensor, draws: Batch) -> Tensor:
        """Actions to learn from, online. `draws` has the experience's `progress`, and this `noise`:
        `explore`, normal, and `random`, uniform, each [member, action, row]; `chance`, uniform, [member, row]."""
        raise NotImplementedError

    def held_out_metrics(self, observations: Tensor, actions: Tensor) -> Metrics:
        """Measures on held-out rows, besides the error of the actions. Each is logged as `eval/held_out_NAME`."""
        return {}

    def reset(self) -> None:
        """Called before each episode, for a policy that remembers earlier steps."""


def locomotion(common: dict[str, Any] | None = None, by_dataset: dict[str, Sequence[Any]] | None = None) -> Presets:
    """`by_dataset` gives a key's nine values, in the order of `LOCOMOTION`."""
    return {
        name: {**(common or {}), **{key: values[index] for key, values in (by_dataset or {}).items()}}
        for index, name in enumerate(LOCOMOTION)
    }
