"""A benchmark's environment, with gym 0.23's interface and the script's units, and `bm_eval`, which scores in it."""

import logging
from typing import Any

import numpy as np

from rlx.config import d2c_keys
from rlx.config.environment import score_scale
from rlx.core.cpu import threads
from rlx.core.errors import ConfigError
from rlx.core.spaces import flatten, layout_of
from rlx.d2c.agent import Agent, ScriptPolicy
from rlx.d2c.data import unit_actions
from rlx.d2c.scalers import as_array
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.settings import engine_config
from rlx.envs.actions import env_action, env_action_bounds
from rlx.envs.making import EnvPlan
from rlx.evaluation.scoring import Episodes, Scorer
from rlx.evaluation.settings import EvalSettings

log = logging.getLogger("rlx")


class BenchmarkEnv:
    """An environment that gives (s + obs_shift) * obs_scale, and takes actions in [-1, 1]."""

    def __init__(self, env_name: str | EnvPlan, obs_shift: Any = None, obs_scale: Any = None) -> None:
        from gymnasium.spaces import Box

        if isinstance(env_name, str) and d2c_keys.todays_id(env_name) != env_name:
            log.warning(d2c_keys.retired_note(env_name))
        plan = EnvPlan.named(d2c_keys.todays_id(env_name)) if isinstance(env_name, str) else env_name
        self._env = plan.make()
        self._layout, bounds = layout_of(self._env.observation_space), env_action_bounds(self._env)
        if bounds is None:
            raise ConfigError(f"{plan.id} has discrete actions, and D2C's are continuous.")
        size, self.actions = sum(part.size for part in self._layout), unit_actions(*bounds)
        self._shift = as_array(0 if obs_shift is None else obs_shift).ravel()
        self._scale = as_array(1 if obs_scale is None else obs_scale).ravel()
        if not {self._shift.size, self._scale.size} <= {1, size}:
            raise ConfigError(f"obs_shift and obs_scale need a value for each of {plan.id}'s {size} observations.")
        self.observation_space = Box(-np.inf, np.inf, (size,), np.float32)
        self.action_space = Box(-1, 1, (self.actions.size,), np.float32)

    def scaled(self, observations: np.ndarray) -> np.ndarray:
        return (observations + self._shift) * self._scale

    def _state(self, observation: Any) -> np.ndarray:
        return self.scaled(flatten(self._layout, observation)).astype(np.float32)

    def reset(self, *, seed: int | None = None, return_info: bool = False, options: dict | None = None) -> Any:
        observation, info = self._env.reset(seed=seed, options=options)
        return (self._state(observation), info) if return_info else self._state(observation)

    def step(self, a: Any) -> tuple[np.ndarray, float, bool, dict]:
        action = env_action(self._env.action_space, self.actions.to_own(a))
        observation, reward, terminated, truncated, info = self._env.step(action)
        info = {**info, "TimeLimit.truncated": not terminated} if truncated else info
        return self._state(observation), float(reward), bool(terminated or truncated), info

    def close(self) -> None:
        self._env.close()


def benchmark_env(
    config: ScriptConfig | None = None,
    benchmark_name: str | None = None,
    *,
    obs_shift: Any = None,
    obs_scale: Any = None,
) -> Any:
    """The config's environment or, with only the name `d4rl`, its class."""
    if config is not None:
        return BenchmarkEnv(config.env_plan(), obs_shift, obs_scale)
    if benchmark_name != "d4rl":
        raise ConfigError(f"benchmark_env needs a config, or the benchmark_name d4rl, not {benchmark_name!r}.")
    return BenchmarkEnv


class BenchmarkEvaluator:
    """Scores an agent in the script's environment, from the start states that `rlx evaluate` uses."""

    def __init__(self, agent: Agent, env: Any, config: ScriptConfig) -> None:
        if isinstance(env, BenchmarkEnv):
            _check_units(agent, env)
        self.agent, self._env, self._config = agent, env, config
        self._results: list[tuple[int, str, float, float, np.ndarray]] = []
        self.latest: dict[str, Episodes] = {}

    def eval(self, step: int) -> dict[str, float]:
        """Each test policy's mean return and, with `score_normalize`, its normalised score."""
        settings = engine_config(self._config)
        if not settings.eval.n_eval_episodes:
            raise ConfigError("bm_eval needs at least one episode in eval.n_eval_episodes.")
        reference, scores = score_scale(settings, None), {}
        for name, policy in self.agent.test_policies.items():
            with threads(1), ScriptPolicy.unguarded():
                self.latest[name] = self._score(policy, settings.eval)
            returns = self.latest[name].returns
            scores[f"{name}-episode_mean_score"] = float(returns.mean())
            if reference:
                returns = 100 * (returns - reference[0]) / (reference[1] - reference[0])
                scores[f"{name}-episode_mean_score_norm"] = float(returns.mean())
            self._results.append((step, name, returns.mean(), returns.std(), returns))
        log.info(f"Step {step:,}: {', '.join(f'{name} {value:,.1f}' for name, value in scores.items())}.")
        return scores

    def _score(self, policy: Any, settings: EvalSettings) -> Episodes:
        def act(states: np.ndarray) -> np.ndarray:
            return np.asarray(policy(states[0, 0]) if np.isfinite(states).all() else np.nan)[None, None]

        scorer = Scorer(lambda: _AsGymnasium(self._env), wave=1)
        if isinstance(policy, ScriptPolicy):
            with (stack := policy.stack).seeded(settings.seed):
                return scorer.run(act, [True], settings, reset=stack.reset, pay=stack.pay)[0]
        return scorer.run(act, [True], settings, reset=getattr(policy, "reset", lambda: None))[0]

    def save_eval_results(self) -> None:
        """Write `results_reward.npy`, with a record for each evaluation that this object has made."""
        if not self._results:
            return
        width, folder = max(len(result[-1]) for result in self._results), self._config.eval_dir()
        rows = [(*rest, np.pad(each, (0, width - len(each)), constant_values=np.nan)) for *rest, each in self._results]
        fields = [("step", "i8"), ("policy", "U64"), ("mean", "f8"), ("std", "f8"), ("returns", "f8", (width,))]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "results_reward.npy", np.array(rows, dtype=np.dtype(fields)), allow_pickle=False)


class _AsGymnasium:
    """A script's environment, which has the interface of gym 0.23, with that of Gymnasium."""

    def __init__(self, env: Any) -> None:
        self._env, self.observation_space = env, env.observation_space

    def reset(self, seed: int) -> tuple[np.ndarray, dict]:
        if isinstance(state := self._env.reset(seed=seed), tuple):
            raise ConfigError("bm_eval needs an environment whose reset gives only the state. Use benchmark_env.")
        return as_array(state), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        state, reward, done, info = self._env.step(action)
        return as_array(state), reward, done, False, info


def _check_units(agent: Agent, env: BenchmarkEnv) -> None:
    """Scores from states that are scaled otherwise than the policy takes them would mean nothing."""
    dataset, units = agent.data.dataset, agent.data.units
    for extremes, theirs, scale, size in (
        (dataset.observation_stats[:2], env.scaled, units.states, env.observation_space.shape[0]),
        (dataset.action_stats[:2], env.actions.to_script, units.actions, env.actions.size),
    ):
        if size != scale.size or not np.allclose(theirs(extremes), scale.to_script(extremes), rtol=1e-3, atol=1e-3):
            raise ConfigError(
                f"The environment's {scale.name} are not in the units of the agent's data. Give benchmark_env the "
                "obs_shift and obs_scale of that data's state_shift_scale; its actions are always in [-1, 1]."
            )


def bm_eval(agent: Agent, env: Any, config: ScriptConfig) -> BenchmarkEvaluator:
    return BenchmarkEvaluator(agent, env, config)
