"""Scoring every member in an environment, with one forward pass for each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.core.spaces import flatten, layout_of
from rlx.core.streams import stream
from rlx.envs.making import env_action
from rlx.envs.reference_scores import normalized_score
from rlx.evaluation.policies import StackPolicy

WAVE = 10
"""Episodes that each member runs side by side."""


@dataclass(frozen=True)
class Episodes:
    """One member's evaluation. A return is NaN if the policy gave an action that was not finite."""

    returns: np.ndarray
    lengths: np.ndarray

    def metrics(self, reference: tuple[float, float] | None) -> dict[str, float]:
        mean = float(self.returns.mean())
        metrics = {
            "return_mean": mean,
            "return_std": float(self.returns.std()),
            "length_mean": float(self.lengths.mean()),
        }
        if reference:
            metrics["normalized_score"] = normalized_score(mean, reference)
        return metrics


class Rollouts:
    """Every member meets the same start states, so that differences between them are the policies' own."""

    def __init__(self, make_env: Callable[[], Any]) -> None:
        self._make_env = make_env
        self._envs: list[Any] = []

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def run(self, policy: StackPolicy, live: Sequence[bool], *, episodes: int, seed: int) -> list[Episodes]:
        """Members that are not `live` are skipped, and get NaN."""
        seeds = stream(seed, "evaluation").integers(2**31, size=episodes).tolist()
        waves = [self._wave(policy, live, seeds[start : start + WAVE]) for start in range(0, episodes, WAVE)]
        returns, lengths = (np.concatenate(parts, axis=1) for parts in zip(*waves, strict=True))
        return [Episodes(*member) for member in zip(returns, lengths, strict=True)]

    def _wave(self, policy: StackPolicy, live: Sequence[bool], seeds: list[int]) -> tuple[np.ndarray, np.ndarray]:
        shape = (len(live), len(seeds))
        slots = [(member, row) for member, row in np.ndindex(shape) if live[member]]
        self._envs += [self._make_env() for _ in range(len(slots) - len(self._envs))]
        running = dict(zip(slots, self._envs, strict=False))
        returns, lengths = np.full(shape, np.nan), np.zeros(shape, dtype=np.int64)
        if not running:
            return returns, lengths

        layout, action_space = layout_of(self._envs[0].observation_space), self._envs[0].action_space
        observations = np.zeros((*shape, policy.units.spaces.observation_size))
        for slot, env in running.items():
            observations[slot], returns[slot] = flatten(layout, env.reset(seed=seeds[slot[1]])[0]), 0
        policy.reset()
        while running:
            actions = policy.act(observations)
            finite = np.isfinite(actions).reshape(*shape, -1).all(axis=2)
            for slot, env in list(running.items()):
                if not finite[slot]:
                    returns[slot] = np.nan
                    del running[slot]
                    continue
                observation, reward, terminated, truncated, _ = env.step(env_action(action_space, actions[slot]))
                observations[slot] = flatten(layout, observation)
                returns[slot] += reward
                lengths[slot] += 1
                if terminated or truncated:
                    del running[slot]
        return returns, lengths
