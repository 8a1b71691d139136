"""D2C's `bm_eval`: scoring an agent in the environment that the script made."""

import logging
from typing import Any

import numpy as np

from rlx.core.cpu import threads
from rlx.core.errors import ConfigError
from rlx.core.streams import stream
from rlx.d2c.agent import Agent
from rlx.d2c.benchmark import BenchmarkEnv
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.settings import engine_config
from rlx.evaluation.rollouts import Episodes
from rlx.training.problem import score_scale

log = logging.getLogger("rlx")


class BenchmarkEvaluator:
    """Its episodes start where those of `rlx evaluate` do."""

    def __init__(self, agent: Agent, env: Any, config: ScriptConfig) -> None:
        if isinstance(env, BenchmarkEnv):
            _check_units(agent, env)
        self.agent, self._env, self._config = agent, env, config
        self._results: list[tuple[int, str, float, float, np.ndarray]] = []
        self.latest: dict[str, Episodes] = {}

    def eval(self, step: int) -> dict[str, float]:
        """Each test policy's mean return and, with `score_normalize`, its normalised score."""
        settings = engine_config(self._config)
        if not (count := settings.eval.n_eval_episodes):
            raise ConfigError("bm_eval needs at least one episode in eval.n_eval_episodes.")
        seeds = stream(settings.eval.seed, "evaluation").integers(2**31, size=count).tolist()
        reference, scores = score_scale(settings, None), {}
        for name, policy in self.agent.test_policies.items():
            with threads(1):
                self.latest[name] = Episodes(*np.transpose([self._episode(policy, seed) for seed in seeds]))
            returns = self.latest[name].returns
            scores[f"{name}-episode_mean_score"] = float(returns.mean())
            if reference:
                returns = 100 * (returns - reference[0]) / (reference[1] - reference[0])
                scores[f"{name}-episode_mean_score_norm"] = float(returns.mean())
            self._results.append((step, name, returns.mean(), returns.std(), returns))
        log.info(f"Step {step:,}: {', '.join(f'{name} {value:,.1f}' for name, value in scores.items())}.")
        return scores

    def _episode(self, policy: Any, seed: int) -> tuple[float, int]:
        state, total, length, done = self._env.reset(seed=seed), 0.0, 0, False
        if isinstance(state, tuple):
            raise ConfigError("bm_eval needs an environment whose reset gives only the state. Use benchmark_env.")
        if hasattr(policy, "reset"):
            policy.reset()
        while not done:
            if not np.isfinite(action := policy(state)).all():
                return np.nan, length
            state, reward, done, _ = self._env.step(action)
            total, length = total + reward, length + 1
        return total, length

    def save_eval_results(self) -> None:
        """Write `results_reward.npy`, with a record for each evaluation that this object has made."""
        if not self._results:
            return
        width, folder = max(len(result[-1]) for result in self._results), self._config.eval_dir()
        rows = [(*rest, np.pad(each, (0, width - len(each)), constant_values=np.nan)) for *rest, each in self._results]
        fields = [("step", "i8"), ("policy", "U64"), ("mean", "f8"), ("std", "f8"), ("returns", "f8", (width,))]
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "results_reward.npy", np.array(rows, dtype=np.dtype(fields)), allow_pickle=False)


def _check_units(agent: Agent, env: BenchmarkEnv) -> None:
    """Scores from states that are scaled otherwise than the policy takes them would mean nothing."""
    dataset, units = agent.data.dataset, agent.data.units
    for own, theirs, scale, size in (
        (dataset.observation_stats[:2], env.scaled, units.states, env.observation_space.shape[0]),
        (dataset.action_stats[:2], env.actions.to_script, units.actions, env.actions.size),
    ):
        if size != scale.size or not np.allclose(theirs(own), scale.to_script(own), rtol=1e-3, atol=1e-3):
            raise ConfigError(
                f"The environment's {scale.name} are not in the units of the agent's data. Give benchmark_env the "
                "obs_shift and obs_scale of that data's state_shift_scale; its actions are always in [-1, 1]."
            )


def bm_eval(agent: Agent, env: Any, config: ScriptConfig) -> BenchmarkEvaluator:
    return BenchmarkEvaluator(agent, env, config)
