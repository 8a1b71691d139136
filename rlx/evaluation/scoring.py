"""The one loop that scores policies in an environment, with one forward pass for each step of all members."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.core.spaces import Layout, columns_and_images, flatten, size_of
from rlx.core.streams import stream
from rlx.envs.actions import env_action
from rlx.envs.making import normalized_score
from rlx.evaluation.settings import EvalSettings

COST = "rlx_cost"
"""The key of a step's cost in its info. It is NaN if the log had costs of a source that is not at hand."""
WAVE = 10
"""Episodes that each member runs side by side."""


@dataclass(frozen=True)
class Episodes:
    """One member's evaluation. A return is NaN if the policy gave an action that was not finite."""

    returns: np.ndarray
    lengths: np.ndarray
    costs: np.ndarray | None = None
    """Each episode's sum, or None if costs are not known."""

    @property
    def cost_rate(self) -> float | None:
        return None if self.costs is None else float(self.costs.sum() / self.lengths.sum())

    def metrics(self, reference: tuple[float, float] | None) -> dict[str, float]:
        mean = float(self.returns.mean())
        metrics = {
            "return_mean": mean,
            "return_std": float(self.returns.std()),
            "length_mean": float(self.lengths.mean()),
        }
        if (rate := self.cost_rate) is not None:
            metrics |= {"cost_mean": rate * metrics["length_mean"], "cost_rate": rate}
        if reference:
            metrics["normalized_score"] = normalized_score(mean, reference)
        return metrics


class Scorer:
    """Every member meets the same start states, so that differences between members are their policies' own."""

    def __init__(self, make_env: Callable[[], Any], *, wave: int = WAVE) -> None:
        """Each environment must give its observations as one array. The environments are kept until `close`."""
        self._make_env, self._wave_size = make_env, wave
        self._envs: list[Any] = []

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def run(
        self,
        act: Callable[[np.ndarray], np.ndarray],
        live: Sequence[bool],
        settings: EvalSettings,
        *,
        reset: Callable[[], object] = lambda: None,
        pay: Callable[[np.ndarray], object] = lambda rewards: None,
        task_of: Callable[[int], dict[str, float]] | None = None,
    ) -> list[Episodes]:
        """Each member's episodes. A member that is not `live` is skipped, and gets NaN.

        `act` maps observations [member, row, column] to actions [member, row, ...], and `reset` is called before its
        rows begin new episodes. `pay` is given each step's rewards, [member, row]. `task_of` gives the task for an
        episode's number.
        """
        seeds = list(enumerate(stream(settings.seed, "evaluation").integers(2**31, size=settings.n_eval_episodes)))
        waves = []
        for first in range(0, len(seeds), self._wave_size):
            reset()
            waves.append(self._wave(act, pay, live, seeds[first : first + self._wave_size], task_of))
        joined = (np.concatenate(parts, axis=1) for parts in zip(*waves, strict=True))
        return [
            Episodes(returns, lengths, costs if np.isfinite(costs).all() else None)
            for returns, lengths, costs in zip(*joined, strict=True)
        ]

    def _wave(
        self,
        act: Callable[[np.ndarray], np.ndarray],
        pay: Callable[[np.ndarray], object],
        live: Sequence[bool],
        seeds: list[tuple[int, Any]],
        task_of: Callable[[int], dict[str, float]] | None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The returns, lengths and costs, as [member, row], of the episodes with these numbers and seeds."""
        shape = (len(live), len(seeds))
        slots = [(member, row) for member, row in np.ndindex(shape) if live[member]]
        self._envs += [self._make_env() for _ in range(len(slots) - len(self._envs))]
        running = dict(zip(slots, self._envs, strict=False))
        returns, lengths, costs = np.full(shape, np.nan), np.zeros(shape, dtype=np.int64), np.full(shape, np.nan)
        if not running:
            return returns, lengths, costs

        space = self._envs[0].observation_space
        observations = np.zeros((*shape, *space.shape), space.dtype)
        for slot, env in running.items():
            number, seed = seeds[slot[1]]
            if task_of:
                env.set_wrapper_attr("task", task_of(number))
            observations[slot], returns[slot], costs[slot] = env.reset(seed=int(seed))[0], 0, 0
        while running:
            actions = act(observations.copy())
            finite, rewards = np.isfinite(actions).reshape(*shape, -1).all(axis=2), np.zeros(shape)
            for slot, env in list(running.items()):
                if not finite[slot]:
                    returns[slot] = costs[slot] = np.nan
                    del running[slot]
                    continue
                observations[slot], reward, terminated, truncated, info = env.step(actions[slot])
                costs[slot] += info.get(COST, np.nan)
                returns[slot] += reward
                rewards[slot] = reward
                lengths[slot] += 1
                if terminated or truncated:
                    del running[slot]
            pay(rewards)
        return returns, lengths, costs


def policy_scorer(
    make_env: Callable[[], Any], wrap: Callable[[Any], Any] = lambda env: env, images: Layout = ()
) -> Scorer:
    """A scorer for a `StackPolicy`, which takes flat float64 observations and gives actions of any precision.

    Of the environment's images, the policy sees only `images`.
    """

    def make() -> Any:
        from gymnasium import spaces, wrappers

        env = make_env()
        layout, act = columns_and_images(env.observation_space)[0], functools.partial(env_action, env.action_space)
        flat = spaces.Box(-np.inf, np.inf, (size_of(layout + images),), np.float64)
        env = wrappers.TransformObservation(env, functools.partial(flatten, layout, images=images), flat)
        return wrap(wrappers.TransformAction(env, act, None))

    return Scorer(make)
