"""The RLlib `Algorithm` that every registered algorithm's class derives from."""

import dataclasses
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
import pyarrow.fs
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_context import EnvContext

from rlx.config.identity import stacked
from rlx.core.errors import ConfigError
from rlx.core.spaces import refuse_images
from rlx.core.storage import LocalFolder
from rlx.data.units import Units
from rlx.envs.making import with_time_limit
from rlx.jobs.job import AgentLoop
from rlx.rllib.config import RlxConfig
from rlx.rllib.driver import Driver, plain_driver
from rlx.rllib.environment import PlannedEnv, send_tasks
from rlx.rllib.learner import EngineLearner
from rlx.rllib.ray_internals import AlgorithmBase, comes_from_tune, env_creator, storage_of
from rlx.rllib.reports import evaluation_report
from rlx.runs.opening import open_run
from rlx.runs.run_folder import RunFolder


class RlxAlgorithm(AlgorithmBase):
    config_class: ClassVar[type[RlxConfig]]

    @classmethod
    def get_default_config(cls) -> RlxConfig:
        return cls.config_class()

    def __init__(
        self,
        config: Any = None,
        env: Any = None,
        *,
        saved: dict[str, Any] | None = None,
        driver: Driver | None = None,
        **options: Any,
    ) -> None:
        """`saved` comes from a checkpoint, and `driver` from a sweep's trial."""
        self._is_trial, self._from_run = comes_from_tune(config), bool(saved and saved.get("from_run"))
        config = self._own_copy(config, env)
        if saved:  # a checkpoint opens whatever it asks for, and its policy is deterministic
            config.explore = False
            if config.evaluation_config and config.evaluation_config.get("explore"):
                config.evaluation_config["explore"] = False
        self._driver = driver or plain_driver(config, saved, self._env_factory(config))
        self._engine, self._problem = self._driver.job.config, self._driver.job.problem
        self._started, self._report = False, dict[str, Any]()
        if config.evaluation_interval and not config.uses_env_runners:
            self._require_rollouts()

        self._engine = self._engine.replace({"tracking.uri": None})  # RLlib's own loggers do the tracking here
        if not isinstance(config.input_, list):  # RLlib wants some input, having no EnvRunners
            config.input_ = self._engine.data.path or "environment"
        first = stacked([(self._engine, self._engine.train.seeds[0])])
        config.policy_config = {"config": first.flat(), "units": dataclasses.asdict(self._problem.units)}
        if config.uses_env_runners:
            refuse_images(self._problem.units.spaces, "RLlib's EnvRunners", "Leave the rollouts to rlx.")
            config.env = config.env or (self._problem.env and self._problem.env.id)
            self._plan_env_runners(config)
        else:
            config.observation_space, config.action_space = _gymnasium_spaces(self._problem.units)
        super().__init__(config, **options)

    def _own_copy(self, config: Any, env: Any) -> RlxConfig:
        if isinstance(config, dict) and "class" in config:
            config = self.config_class.from_state(config)
        elif not isinstance(config, self.config_class):
            values = config if isinstance(config, dict) else config.to_dict() if config else {}
            config = self.get_default_config().update_from_dict(values)
        config = config.copy(copy_frozen=False)
        return config.environment(env) if env else config

    def _env_factory(self, config: RlxConfig) -> Callable[[], Any] | None:
        """For an environment given as a class, or by a name registered with Tune."""
        evaluation = config.get_evaluation_config_object()
        if not config.uses_env_runners:
            config.env, config.env_config = evaluation.env, evaluation.env_config
        env = evaluation.env
        if env in (None, PlannedEnv) or (creator := env_creator(env, config)) is None:
            return None
        context = EnvContext(evaluation.env_config, 0)
        return lambda: with_time_limit(creator(context))

    def _plan_env_runners(self, config: RlxConfig) -> None:
        """Give them the run's own environment, with its task and time limit, unless the config names another."""
        plan, evaluation = self._problem.env, config.get_evaluation_config_object()
        own = evaluation.env is PlannedEnv or (evaluation.env, evaluation.env_config) == (config.env, config.env_config)
        if plan and own:
            planned = {"env": PlannedEnv, "env_config": {"rlx_plan": dataclasses.asdict(plan)}}
            config.evaluation_config = {**(config.evaluation_config or {}), **planned}
        plans = [dataclasses.replace(stage, task=None) for stage in self._problem.experiences]
        if plans and not (own and plans.count(plans[0]) == len(plans)):
            raise ConfigError(
                "RLlib's EnvRunners score an online run in the one environment that it trains in, and only its task "
                "may change. Leave this evaluation to rlx."
            )

    def setup(self, config: RlxConfig) -> None:
        super().setup(config)
        driver = self._driver
        self._on_learner(lambda learner: setattr(learner, "loop", driver.start()))
        self._started = True
        self.with_loop(lambda _: None)  # copies the first weights to the RLModule

    def _on_learner(self, action: Callable[[EngineLearner], Any]) -> Any:
        """`action` may be pickled, so it must not hold this algorithm."""
        return next(iter(self.learner_group.foreach_learner(action))).get()

    def with_loop(self, action: Callable[[AgentLoop], Any]) -> Any:
        return self._on_learner(lambda learner: learner.with_loop(action))

    def training_step(self) -> None:
        self._report = self.with_loop(self._driver.iterate)

    def train(self) -> dict[str, Any]:
        """A Tuner wants its metric in every result, so its trial reports only the iterations that evaluate."""
        result, interval = super().train(), self.config.evaluation_interval
        while self._is_trial and interval and self.iteration % interval and not result["done"]:
            result = super().train()
        return result

    def step(self) -> dict[str, Any]:
        result = super().step()
        interval = self.config.evaluation_interval
        if not (interval and (self.iteration + 1) % interval == 0):
            result.pop("evaluation", None)  # RLlib would repeat the last scores
            if interval and self._report["done"]:
                result["evaluation"] = self.evaluate()
        result = {**self._report, **result}
        if self._is_trial and interval and all(member["status"] == "diverged" for member in result["members"]):
            result["evaluation"] = {"return_mean": math.nan, "env_runners": {"episode_return_mean": math.nan}}
        return result

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Score every member, or one policy through RLlib's EnvRunners if the config asks for them."""
        if self.eval_env_runner_group:
            if self._problem.experiences and self._problem.experiences[0].has_tasks:
                send_tasks(self.eval_env_runner_group, self._on_learner(lambda learner: learner.loop.present_tasks()))  # type: ignore[union-attr]
            return super().evaluate(parallel_train_future)
        self._require_rollouts()
        self.call_back("on_evaluate_start", metrics_logger=self.metrics)
        self.with_loop(lambda loop: loop.evaluate())
        report = self.with_loop(evaluation_report)
        self.call_back("on_evaluate_end", metrics_logger=self.metrics, evaluation_metrics=report)
        return report

    def _require_rollouts(self) -> None:
        if self._problem.rollouts_off:
            raise ConfigError(f"Cannot evaluate: {self._problem.rollouts_off} Name an environment with .environment().")

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> Any:
        """A copy of the policy of the lowest seed that has not diverged."""
        if module_id != DEFAULT_MODULE_ID:
            return None
        module = self._on_learner(lambda learner: RLModuleSpec.from_module(learner.module[module_id])).build()
        module.set_state(self.learner_group.get_weights()[module_id])
        return module

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        saved = {
            "problem": dataclasses.asdict(self._problem),
            "config": self._engine.flat(),
            "from_run": self._from_run,
        }
        return (self.config.get_state(),), {"saved": saved}

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **options: Any) -> str:
        """RLlib's checkpoint, with a run folder named `rlx` inside that loads without any pickle."""
        if path is not None and filesystem is None and "://" not in str(path):
            path = Path(path).absolute()
        saved = super().save_to_path(path, filesystem=filesystem, **options)
        if filesystem is None:
            filesystem, saved_at = pyarrow.fs.FileSystem.from_uri(str(path) if "://" in str(path) else Path(saved))
        else:
            saved_at = saved
        with tempfile.TemporaryDirectory() as scratch:
            run = RunFolder(LocalFolder(scratch))
            open_run(run, self._engine, self._problem)
            states = self.with_loop(lambda t: [(t.status(i, stopped=True), s) for i, s in enumerate(t.snapshot())])
            for seed, (status, state) in zip(self._engine.train.seeds, states, strict=True):
                run.member(seed).write(status, state.progress, state.history, state.tensors, named=True)
            filesystem.create_dir(f"{saved_at}/rlx")
            pyarrow.fs.copy_files(scratch, f"{saved_at}/rlx", destination_filesystem=filesystem)
        return saved

    @classmethod
    def from_checkpoint(cls, path: Any, *arguments: Any, **options: Any) -> Any:
        """Opens an RLlib checkpoint, or the folder of a run or a sweep, which takes `seed`, `step` and `imports`."""
        return super().from_checkpoint(_absolute(path), *arguments, **options)

    def restore_from_path(self, path: Any, *arguments: Any, **options: Any) -> None:
        super().restore_from_path(_absolute(path), *arguments, **options)
        self.call_back("on_checkpoint_loaded")

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        """RLlib's own version would call the callbacks a second time."""
        self.restore_from_path(checkpoint_dir)

    def set_state(self, state: dict[str, Any]) -> None:
        state = {key: value for key, value in state.items() if key != "eval_env_runner"}
        if "learner_group" in state:
            self.learner_group.set_state(state.pop("learner_group"))
        super().set_state(state)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Lets Tune reuse this actor for another trial."""
        self.cleanup()
        RlxAlgorithm.__init__(self, new_config, storage=storage_of(self))
        self._is_trial = True
        return True

    def cleanup(self) -> None:
        if self._started:
            self._started = False
            self.with_loop(lambda loop: loop.close())
        super().cleanup()


def _absolute(path: Any) -> Any:
    return str(Path(path).absolute()) if isinstance(path, str | Path) and Path(path).exists() else path


def _gymnasium_spaces(units: Units) -> tuple[gymnasium.Space, gymnasium.Space]:
    observations = gymnasium.spaces.Box(-np.inf, np.inf, (units.spaces.observation_size,))
    if units.spaces.discrete:
        return observations, gymnasium.spaces.Discrete(units.spaces.action_size)
    low, high = (np.array(side, dtype=np.float32) for side in (units.action_low, units.action_high))
    return observations, gymnasium.spaces.Box(low, high)
