"""What a plant is: its equations, the law of its controller, and running many of its episodes side by side."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

Control = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From the readings and the applied actions, each [episode, column], to the actions asked for."""
TEST_SEED = 1000


@dataclass(frozen=True)
class Paths:
    """Each leads with [episode, step]. The readings have one step more."""

    readings: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    violations: np.ndarray

    @property
    def returns(self) -> np.ndarray:
        return self.rewards.sum(axis=1)


class Plant(ABC):
    name: ClassVar[str]
    trait: ClassVar[str]
    """What it tests."""
    readings: ClassVar[tuple[str, ...]]
    actions: ClassVar[tuple[str, ...]]
    bounds: ClassVar[tuple[float, float]] = (0, 100)
    first_action: ClassVar[float] = 50
    max_move: ClassVar[tuple[float, ...] | None] = None
    limits: ClassVar[dict[str, list[float | None]]] = {}
    history: ClassVar[int] = 1
    """What an engineer who knows the plant's lags would set. `rlx auto` is not told it."""
    steps, logged_episodes, test_episodes = 200, 100, 200
    gains: ClassVar[tuple[float, ...]]
    """The parameters of the logged controller."""
    dither: ClassVar[tuple[float, ...]]
    """The deviation of the noise that it adds to each action."""
    persistence = 0.6
    """That noise's correlation from one step to the next."""
    reference: ClassVar[tuple[float, float] | None] = None

    @abstractmethod
    def reset(self, count: int, random: np.random.Generator) -> SimpleNamespace: ...

    @abstractmethod
    def read(self, state: Any, random: np.random.Generator) -> list[np.ndarray]:
        """A column for each reading."""

    @abstractmethod
    def step(self, state: Any, actions: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Change the state in place, and give the rewards. `actions` is [action, episode]."""

    @abstractmethod
    def law(self, gains: np.ndarray, readings: np.ndarray, memory: Any, state: Any) -> list[np.ndarray]:
        """The controller's actions. `gains` and `readings` are [column, episode], and `memory.integral` starts at 0."""

    def keys(self) -> dict[str, Any]:
        """What the plant's owner tells rlx."""
        keys = {"data.observations": list(self.readings), "data.actions": list(self.actions)}
        keys |= {"data.action_bounds": list(self.bounds), "data.max_move": self.max_move, "data.limits": self.limits}
        return {key: value for key, value in keys.items() if value}

    def run(self, control: Control | None, count: int, seed: int, gains: np.ndarray | None = None) -> Paths:
        """Without `control`, the plant's own controller acts: as it was logged or, with `gains`, with no dither."""
        random, hand = np.random.default_rng([seed, 0]), np.random.default_rng([seed, 1])
        state, memory = self.reset(count, random), SimpleNamespace(integral=0.0)
        applied = np.full((count, len(self.actions)), float(self.first_action))
        dither = hand.normal(size=applied.shape)
        readings, actions, rewards = [np.column_stack(self.read(state, random))], [], []
        for _ in range(self.steps):
            if control:
                asked = control(readings[-1], applied)
            else:
                own = np.array(self.gains)[:, None] if gains is None else gains
                asked = np.column_stack(
                    np.broadcast_arrays(*self.law(own, readings[-1].T, memory, state), applied[:, 0])
                )
                dither = self.persistence * dither + np.sqrt(1 - self.persistence**2) * hand.normal(size=dither.shape)
                asked = asked[:, :-1] + (dither * self.dither if gains is None else 0)
            if self.max_move:
                asked = asked.clip(applied - self.max_move, applied + self.max_move)
            applied = asked.clip(*self.bounds)
            actions.append(applied)
            rewards.append(self.step(state, applied.T, random))
            readings.append(np.column_stack(self.read(state, random)))
        paths = np.stack(readings, axis=1)
        violations = np.zeros((count, self.steps), dtype=bool)
        for name, (low, high) in self.limits.items():
            values = paths[:, 1:, self.readings.index(name)]
            violations |= (values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))
        return Paths(paths, np.stack(actions, axis=1), np.stack(rewards, axis=1), violations)

    def log(self, seed: int, episodes: int | None = None) -> pd.DataFrame:
        """Each episode's last row has only its readings."""
        paths = self.run(None, episodes or self.logged_episodes, seed)
        steps = np.concatenate([paths.actions, paths.rewards[..., None]], axis=2)
        rows = np.concatenate([paths.readings, np.pad(steps, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)], axis=2)
        table = pd.DataFrame(np.concatenate(rows), columns=[*self.readings, *self.actions, "reward"])
        return table.assign(episode=np.repeat(np.arange(len(rows)), self.steps + 1))

    def test(self, policy: Any = None, gains: np.ndarray | None = None) -> Paths:
        """A policy of rlx's, or the plant's own controller, on the episodes that all are compared on."""
        if policy is None:
            return self.run(None, self.test_episodes, TEST_SEED, gains)
        policy = policy.unguarded()
        policy.reset()
        return self.run(lambda now, before: policy.act(now, previous_actions=before), self.test_episodes, TEST_SEED)

    def tuned(self) -> Paths:
        """The controller with the best gains that a search on the true plant finds, within the log's violations."""
        allowed, random = self.test().violations.mean(), np.random.default_rng(0)
        mean, spread = np.array(self.gains, dtype=float), self.search_spread()
        trials, episodes = 48, max(8, 6000 // self.steps)
        for generation in range(40):
            tried = random.normal(mean, spread, (trials, len(mean)))
            paths = self.run(None, trials * episodes, generation, np.repeat(tried, episodes, axis=0).T)
            returns, violations = (part.reshape(trials, -1).mean(axis=1) for part in (paths.returns, paths.violations))
            best = tried[np.lexsort((-returns, np.maximum(violations - allowed, 0)))[: trials // 4]]
            mean, spread = best.mean(axis=0), 0.7 * spread + 0.3 * best.std(axis=0)
        return self.test(gains=mean[:, None])

    def search_spread(self) -> np.ndarray:
        """About how far from the logged gains the search begins."""
        gains = np.abs(self.gains)
        return np.where(gains > 30, 5, np.maximum(gains, 0.5))
