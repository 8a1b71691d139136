"""Changing an environment's physics, in memory. A task is a value for each of its parameters."""

from typing import Any

import gymnasium
import numpy as np

_ATTRIBUTES = {
    "CartPoleEnv": {
        "gravity": "gravity", "cart_mass": "masscart", "pole_mass": "masspole", "length": "length",
        "force": "force_mag",
    },
    "PendulumEnv": {"gravity": "g", "mass": "m", "length": "l"},
    "MountainCarEnv": {"gravity": "gravity", "force": "force"},
    "Continuous_MountainCarEnv": {"force": "power"},
    "AcrobotEnv": {"mass_1": "LINK_MASS_1", "mass_2": "LINK_MASS_2", "length_1": "LINK_LENGTH_1"},
}  # fmt: skip
_SCALED = {"friction_scale": ("geom_friction",), "mass_scale": ("body_mass", "body_inertia")}
"""MuJoCo's parameters that multiply the model's own arrays."""


class Physics(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Continuous actions also have `action_scale`, a gain about the middle of their range, and `action_noise`,
    the deviation of Gaussian noise where that range is [-1, 1]."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._core: Any = env.unwrapped
        self._attributes = next(
            (_ATTRIBUTES[c.__name__] for c in type(self._core).__mro__ if c.__name__ in _ATTRIBUTES), {}
        )
        self.task = {name: float(getattr(self._core, attribute)) for name, attribute in self._attributes.items()}
        model = getattr(self._core, "model", None)
        self._model: Any = model if hasattr(model, "geom_friction") else None
        if self._model:
            self._arrays = {name: getattr(self._model, name).copy() for names in _SCALED.values() for name in names}
            self.task |= {"gravity": -float(self._model.opt.gravity[2]), **dict.fromkeys(_SCALED, 1.0)}
        self._body = dict(self.task)
        if isinstance(env.action_space, gymnasium.spaces.Box) and env.action_space.is_bounded():
            self.task |= {"action_scale": 1.0, "action_noise": 0.0}
        self._default = dict(self.task)

    def sample_tasks(self, count: int) -> list[dict[str, float]]:
        """Each of the body's parameters is between half and twice its default."""
        factors = 2 ** self.np_random.uniform(-1, 1, (count, len(self._body)))
        return [dict(zip(self._body, (row * list(self._body.values())).tolist(), strict=True)) for row in factors]

    def set_task(self, task: dict[str, float]) -> None:
        before, self.task = self.task, self._default | task
        core = self._core
        for name, attribute in self._attributes.items():
            setattr(core, attribute, self.task[name])
        if "pole_mass" in self._attributes:  # CartPole works these out once
            core.total_mass, core.polemass_length = core.masspole + core.masscart, core.masspole * core.length
        if self._model:
            self._model.opt.gravity[2] = -self.task["gravity"]
            for key, names in _SCALED.items():
                for name in names:
                    getattr(self._model, name)[:] = self._arrays[name] * self.task[key]
            if self.task["mass_scale"] != before["mass_scale"]:
                import mujoco

                mujoco.mj_setConst(self._model, mujoco.MjData(self._model))

    def step(self, action: Any) -> Any:
        gain, noise = self.task.get("action_scale", 1), self.task.get("action_noise", 0)
        if gain != 1 or noise:
            space: Any = self.action_space
            middle, half = (space.high + space.low) / 2, (space.high - space.low) / 2
            jitter = noise * half * self.np_random.standard_normal(space.shape) if noise else 0
            action = np.clip(middle + gain * (action - middle) + jitter, space.low, space.high).astype(space.dtype)
        return self.env.step(action)
