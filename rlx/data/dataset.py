"""The table of transitions that every reader ends in, and the sizes past which a dataset is refused."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Spaces
from rlx.data.limits import Limit

MAX_ROWS = 100_000_000
MAX_COLUMNS = 4096
"""Of the observations, of the actions, and of a table."""
MAX_CHOICES = 1024


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What a file says about itself, besides its rows."""

    action_bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    env_spec: dict[str, Any] | None = None
    """The Gymnasium environment that it names, in the form of `EnvSpec.to_json`."""
    reference_scores: tuple[float, float] | None = None
    """The returns that score 0 and 100."""


@dataclass(frozen=True, kw_only=True)
class Info:
    format: str
    spaces: Spaces
    metadata: Metadata = field(default_factory=Metadata)
    dropped: dict[str, int] = field(default_factory=dict)
    """How many logged rows are not transitions, by reason."""
    warnings: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()
    cost_sources: tuple[str, ...] = ()
    """Where costs come from besides the limits: `logged`, `cost_fn`, or both."""
    maybe_normalised: bool = False
    """The actions may be on a scale of -1 to 1, where their environment's are not."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """Checked transitions in the data's own units, as read-only, memory-mapped arrays.

    Rows are in episode order, and no transition crosses from one episode into the next.
    """

    observations: np.ndarray
    """[transition, column], in float32, or in float64 where float32 would blur the values."""
    actions: np.ndarray
    """[transition, column]. Discrete actions are one column of the logged values."""
    next_observations: np.ndarray
    terminals: np.ndarray
    """True only where the task itself ended, never at a time limit."""
    episode_starts: np.ndarray
    """The first transition of each episode, and then the number of transitions."""
    rewards: np.ndarray | None = None
    costs: np.ndarray | None = None
    episode_returns: np.ndarray | None = None
    """The sum of every reward logged in each episode, those of dropped rows included."""
    frames: np.ndarray | None = None
    """[frame, pixel], in uint8, if the observations hold images: each distinct step's, flattened side by side."""
    frame_numbers: np.ndarray | None = None
    """[transition, 2]: the frame of its observation, and that of the next."""
    observation_stats: np.ndarray
    """Rows: each column's minimum, maximum, mean and deviation."""
    action_stats: np.ndarray
    fingerprint: str
    """A hash of the content. The same transitions give the same one, whatever file they came from."""
    info: Info
    training_keys: dict[str, Any] = field(default_factory=dict)
    """Settings given to `rlx.load_dataset` that take effect only in training."""

    functions: dict[str, Any] = field(default_factory=dict)
    """The user's step functions by key, if this process has called them to open the dataset."""

    def __len__(self) -> int:
        return len(self.observations)

    def __repr__(self) -> str:
        return f"Dataset({self.episodes:,} episodes, {len(self):,} transitions, fingerprint {self.fingerprint})"

    @property
    def spaces(self) -> Spaces:
        return self.info.spaces

    @property
    def episodes(self) -> int:
        return len(self.episode_starts) - 1

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, np.ndarray))

    @property
    def return_mean(self) -> float | None:
        return None if self.episode_returns is None else float(self.episode_returns.mean())

    @functools.cached_property
    def cost_rate(self) -> float | None:
        """The mean cost of a step."""
        return None if self.costs is None else float(self.costs.mean(dtype=np.float64))

    @functools.cached_property
    def usual_cost(self) -> float:
        """The mean size of a cost, among the steps that have one."""
        costly = () if self.costs is None else self.costs[self.costs != 0]
        return float(np.abs(costly).mean(dtype=np.float64)) if len(costly) else 1.0

    @functools.cached_property
    def reward_range(self) -> tuple[float, float]:
        return (0.0, 0.0) if self.rewards is None else (float(self.rewards.min()), float(self.rewards.max()))

    def episode_bounds(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last row of each row's episode."""
        following = np.searchsorted(self.episode_starts, rows, side="right")
        return self.episode_starts[following - 1], self.episode_starts[following] - 1

    def summary(self) -> dict[str, Any]:
        returns, images = self.episode_returns, {part.label: list(part.shape) for part in self.spaces.images}
        return {
            "episodes": self.episodes,
            "transitions": len(self),
            "terminals": int(np.count_nonzero(self.terminals)),
            "return_mean": self.return_mean,
            "return_std": None if returns is None else float(returns.std()),
            "cost_rate": self.cost_rate,
            "observation_size": self.spaces.observation_size,
            "action_size": self.spaces.action_size,
            "discrete": self.spaces.discrete,
            **({"images": images} if images else {}),
        }


def check_size(*, rows: int = 0, columns: int = 0) -> None:
    if rows > MAX_ROWS:
        raise DataError(f"It has at least {rows:,} rows, and the limit is {MAX_ROWS:,}. Use a part of it.")
    if columns > MAX_COLUMNS:
        raise DataError(f"It is {columns:,} columns wide, and the limit is {MAX_COLUMNS:,}. Save fewer columns.")
