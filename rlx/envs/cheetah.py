"""HalfCheetah with a target velocity or direction, with garage's rewards. Importing this registers both."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv

_CONTROL_COST = 0.05


class _TaskCheetah(HalfCheetahEnv):
    task: dict[str, float]

    def set_task(self, task: dict[str, float]) -> None:
        self.task = dict(task)

    def _progress(self, velocity: float) -> float:
        raise NotImplementedError

    def step(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = super().step(action)
        forward, control = self._progress(info["x_velocity"]), -_CONTROL_COST * float(np.square(action).sum())
        info |= {"reward_forward": forward, "reward_ctrl": control}
        return observation, forward + control, terminated, truncated, info


class HalfCheetahVelEnv(_TaskCheetah):
    task = {"velocity": 0.0}  # noqa: RUF012

    def sample_tasks(self, count: int) -> list[dict[str, float]]:
        return [{"velocity": velocity} for velocity in self.np_random.uniform(0, 2, count).tolist()]

    def _progress(self, velocity: float) -> float:
        return -abs(velocity - self.task["velocity"])


class HalfCheetahDirEnv(_TaskCheetah):
    task = {"direction": 1.0}  # noqa: RUF012

    def sample_tasks(self, count: int) -> list[dict[str, float]]:
        return [{"direction": direction} for direction in self.np_random.choice([-1.0, 1.0], count).tolist()]

    def _progress(self, velocity: float) -> float:
        return self.task["direction"] * velocity


for _name in ("HalfCheetahVel", "HalfCheetahDir"):
    gymnasium.register(f"rlx/{_name}-v0", f"{__name__}:{_name}Env", max_episode_steps=1000)
