"""A rendered control task, drawn with NumPy: push a sliding puck onto a target, and keep it there.

A frame shows all of the state. The puck is red, the target is blue, and a green trail behind the puck shows its speed.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

STEPS = 40
PUSHES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], dtype=np.float32)
"""The choices, if actions are discrete."""
_PERIOD, _TRAIL, _RADIUS = 0.1, 0.25, 0.12


class Chase(gymnasium.Env):
    def __init__(self, view: str = "image", size: int = 64, discrete: bool = False) -> None:
        """`view` is `image`, `state`, or `both`: a dictionary of the image and the puck's velocity."""
        self._view, self._discrete, self._axis = view, discrete, np.linspace(-1.2, 1.2, size, dtype=np.float32)
        image = spaces.Box(0, 255, (size, size, 3), np.uint8)
        both = spaces.Dict(camera=image, velocity=spaces.Box(-np.inf, np.inf, (2,)))
        self.observation_space = {"image": image, "state": spaces.Box(-np.inf, np.inf, (6,)), "both": both}[view]
        self.action_space = spaces.Discrete(len(PUSHES)) if discrete else spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.place, self.velocity, self.target = self.np_random.uniform(-0.8, 0.8, (3, 2))
        return self._observed(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        push = PUSHES[action] if self._discrete else np.clip(action, -1, 1)
        self.velocity = 0.97 * self.velocity + 2 * _PERIOD * push
        free = self.place + _PERIOD * self.velocity
        self.place, self.velocity = free.clip(-1, 1), np.where(np.abs(free) > 1, 0, self.velocity)
        return self._observed(), -float(np.linalg.norm(self.place - self.target)), False, False, {}

    def expert(self) -> Any:
        """A PD controller's action."""
        push = (3 * (self.target - self.place) - 1.6 * self.velocity).clip(-1, 1).astype(np.float32)
        return int(np.linalg.norm(PUSHES - push, axis=1).argmin()) if self._discrete else push

    def _observed(self) -> Any:
        if self._view == "state":
            return np.concatenate([self.place, self.velocity, self.target]).astype(np.float32)
        centres = np.array([self.place, self.place - _TRAIL * self.velocity, self.target], dtype=np.float32)
        across, down = np.exp(-0.5 * ((self._axis[:, None] - centres.T[:, None]) / _RADIUS) ** 2)
        image = (255 * down[:, None] * across).astype(np.uint8)
        return image if self._view == "image" else {"camera": image, "velocity": self.velocity.astype(np.float32)}


gymnasium.register("Chase-v0", "benchmarks.chase:Chase", max_episode_steps=STEPS)


def play(episodes: int, noise: float = 0.3, seed: int = 0, **options: Any) -> dict[str, Any]:
    """The expert's log, as arrays with one more observation in each episode. `noise` is its share of random actions."""
    env, draws, observations, actions, rewards = Chase(**options), np.random.default_rng(seed), [], [], []
    env.action_space.seed(seed)
    for _ in range(episodes):
        observations.append(env.reset(seed=int(draws.integers(2**31)))[0])
        for _ in range(STEPS):
            actions.append(env.action_space.sample() if draws.random() < noise else env.expert())
            observation, reward, *_ = env.step(actions[-1])
            observations.append(observation)
            rewards.append(reward)
    first = observations[0]
    seen = {key: np.array([each[key] for each in observations]) for key in first} if isinstance(first, dict) else None
    return {
        "observations": seen or np.array(observations),
        "actions": np.array(actions),
        "rewards": np.array(rewards),
        "timeouts": np.arange(len(actions)) % STEPS == STEPS - 1,
    }
