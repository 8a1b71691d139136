"""D2C's `LeaEnv`: the learned dynamics as a batched environment, in the script's units."""

from typing import Any

import numpy as np
import torch

from rlx.core.errors import DataError, UserError
from rlx.core.members import choose_device
from rlx.d2c.data import Data
from rlx.d2c.dynamics import Dynamics, Outcomes, build_dynamics
from rlx.d2c.scalers import as_array
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.settings import engine_config
from rlx.runs.run_folder import RunFolder


class LeaEnv:
    def __init__(self, config: ScriptConfig) -> None:
        self._config, self._settings = config, engine_config(config)
        self.observation_space, self.action_space = (_space(config.current(), kind) for kind in ("state", "action"))
        self.data: Data | None = None
        """Whose units it speaks in."""
        self._model: Any = None
        self._random = np.random.default_rng(self._settings.train.seeds[0])
        self.state: np.ndarray | None = None
        self.action_past: np.ndarray | None = None

    def use(self, data: Data) -> None:
        before, self.data = self.data, data
        if self._model is not None and before is not data:
            self.load()

    def load(self, run: RunFolder | None = None) -> None:
        """Take up the saved dynamics: by default, those that the config's paths lead to."""
        self._model, self.data = build_dynamics(self._config, self.data, restore=True, run=run)
        self._settings, self.state = engine_config(self._config), None

    def loaded(self) -> tuple[Any, Data]:
        if self._model is None or self.data is None:
            raise UserError("This LeaEnv has no dynamics yet. Call load() first.")
        return self._model, self.data

    def get_dynamics(self) -> Any:
        return self.loaded()[0].dyna_nets

    @property
    def d_num(self) -> int:
        """How many models `step_raw` answers with."""
        model = self.loaded()[0]
        return model.world.ensemble.elites if isinstance(model, Dynamics) else len(model.dyna_nets)

    @property
    def dynamics_type(self) -> str:
        return self._config.current().get("env.learned.dynamic_module_type", "prob")

    @property
    def dynamics_with_reward(self) -> bool:
        return self._settings.env.learned.with_reward is not False

    def reset(self, *, seed: int | None = None, return_info: bool = False, options: dict | None = None) -> Any:
        """Start from the rows of `options['init_s']`, or where one of the data's episodes does."""
        data, given = self.loaded()[1], (options or {}).get("init_s")
        self._random = self._random if seed is None else np.random.default_rng(seed)
        if given is None:
            row = self._random.choice(np.unique(data.dataset.episode_starts)[:-1])
            given = data.units.states.to_script(data.dataset.observations[row])
        self.state, self.action_past = data.units.states.rows(given).astype(np.float32), None
        return (self.state, {}) if return_info else self.state

    def step(self, a: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict]:
        """Each row follows a random model."""
        if self.state is None:
            raise UserError("Call load() and reset() before step().")
        found = self._outcomes(self.state, a, self.action_past)
        picked = self._random.integers(len(found.states), size=len(self.state)), np.arange(len(self.state))
        self.state, self.action_past = found.states[picked], as_array(a).copy()
        return found.states[picked], found.rewards[picked], found.dones[picked], {}

    def step_raw(self, s: Any, a: Any, with_dist: bool = False) -> tuple[list, ...]:
        """Lists of next states, rewards and dones, with an entry for each model. It leaves the episode as it is."""
        found = self._outcomes(s, a, None)
        if with_dist and found.distributions is None:
            raise UserError(f"The {self.dynamics_type} dynamics give no distribution. Use prob.")
        lists = list(found.states), list(found.rewards), list(found.dones)
        return (*lists, list(found.distributions or ())) if with_dist else lists

    def _outcomes(self, s: Any, a: Any, past_a: Any) -> Outcomes:
        model, data = self.loaded()
        s, a = data.units.states.rows(s), data.units.actions.rows(a)
        if len(s) != len(a):
            raise DataError(f"There are {len(s)} states and {len(a)} actions. Give an action for each state.")
        past_a = a if past_a is None else past_a
        found = (
            model.outcomes(s, a, past_a, self._random) if isinstance(model, Dynamics) else self._predict(s, a, past_a)
        )
        return found._replace(dones=found.dones.astype(np.float32))

    def _predict(self, s: np.ndarray, a: np.ndarray, past_a: np.ndarray) -> Outcomes:
        """A registered class predicts in the script's units, and the functions still see the data's own."""
        (model, data), device = self.loaded(), choose_device(self._settings.train.device)
        units, functions = data.units, data.dataset.functions
        with torch.no_grad():
            each, info = model.dynamics_fns(
                *(torch.tensor(rows, dtype=torch.float32, device=device) for rows in (s, a))
            )
        predicted = np.stack(list(map(as_array, each))).astype(np.float32)
        states = predicted[..., :-1] if self.dynamics_with_reward else predicted
        before = {"past_a": units.actions.to_own(past_a), "s": units.states.to_own(s), "a": units.actions.to_own(a)}

        def given(key: str) -> np.ndarray:
            steps = ({**before, "next_s": units.states.to_own(rows)} for rows in states)
            return np.stack([functions[key](step, lambda _: "a step of the learned model") for step in steps])

        shape = states.shape[:2]
        rewards = predicted[..., -1] if self.dynamics_with_reward else units.rewards.to_script(given("reward_fn"))
        dones = given("done_fn") if "done_fn" in functions else np.zeros(shape)
        return Outcomes(states, rewards.reshape(shape), dones, info.get("dist"))


def _space(keys: dict[str, Any], kind: str) -> Any:
    from gymnasium.spaces import Box

    size, low, high = (keys[f"env.basic_info.{kind}_{name}"] for name in ("dim", "min", "max"))
    if any(np.size(end) not in (1, size) for end in (low, high)):
        raise UserError(f"env.basic_info.{kind}_min and {kind}_max need one value, or {size}.")
    return Box(np.full(size, low, dtype=np.float32), np.full(size, high, dtype=np.float32))
