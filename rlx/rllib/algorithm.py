"""The RLlib `Algorithm` that every registered algorithm's class derives from."""

import contextlib
import dataclasses
import functools
import logging
import os
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import gymnasium
import numpy as np
import pyarrow.fs
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_context import EnvContext
from ray.tune import PlacementGroupFactory
from ray.tune.registry import ENV_CREATOR, _global_registry

from rlx import jobs
from rlx.config.identity import stacked
from rlx.config.loading import build_config
from rlx.core.errors import ConfigError, RlxError
from rlx.core.records import parse
from rlx.core.storage import LocalFolder
from rlx.data.loading import reopen_dataset
from rlx.data.units import Units
from rlx.envs.making import with_time_limit
from rlx.jobs import AnyLoop
from rlx.rllib.assignment import Assignment, kept_warnings, save_if_unfinished
from rlx.rllib.config import RlxConfig
from rlx.rllib.environment import PlannedEnv, send_tasks
from rlx.rllib.learner import EngineLearner
from rlx.rllib.reports import evaluation_report, training_report
from rlx.training.preparing import announce
from rlx.training.problem import Problem
from rlx.training.run_folder import RunFolder, RunRecord

log = logging.getLogger("rlx")


class RlxAlgorithm(Algorithm):
    config_class: ClassVar[type[RlxConfig]]

    @classmethod
    def get_default_config(cls) -> RlxConfig:
        return cls.config_class()

    def __init__(
        self, config: Any = None, env: Any = None, *, saved: dict[str, Any] | None = None, **options: Any
    ) -> None:
        """`saved` comes from a checkpoint, and spares the algorithm its dataset until it trains."""
        given = config.get("assignment") if isinstance(config, dict) else None
        self._assignment = parse(Assignment, given) if given else None
        if self._assignment:
            self._assignment.enter()
        config = self._own_copy(config, env)
        self._make_env = self._env_factory(config)
        self._restored_run, self._begun, self._report = saved is not None, False, dict[str, Any]()
        # Tune has moved a trial out of the folder that the user's relative paths start from.
        home = None if self._assignment else os.environ.get("TUNE_ORIG_WORKING_DIR")
        with contextlib.chdir(home) if home else contextlib.nullcontext():
            if saved:
                self._problem = parse(Problem, saved["problem"])
                self._engine = build_config(base=saved["config"])
            elif self._assignment:
                self._engine, self._problem = config.engine_config(), self._assignment.problem
            else:
                self._engine, dataset = jobs.resolve(config.layers())
                self._problem = jobs.prepare(self._engine, dataset, self._make_env)
                announce(self._engine, self._problem)
        if config.evaluation_interval and not config.uses_env_runners:
            self._require_rollouts()

        config.input_ = self._engine.data.path or "environment"  # RLlib wants some input, having no EnvRunners
        first = stacked([(self._engine, self._engine.train.seeds[0])])
        config.policy_config = {"config": first.flat(), "units": dataclasses.asdict(self._problem.units)}
        if config.uses_env_runners:
            config.env = config.env or (self._problem.env and self._problem.env.id)
            self._plan_env_runners(config)
        else:
            config.observation_space, config.action_space = _gymnasium_spaces(self._problem.units)
        super().__init__(config, **options)
        if self._assignment:
            self._assignment.enter()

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
        if env in (None, PlannedEnv) or (isinstance(env, str) and not _global_registry.contains(ENV_CREATOR, env)):
            return None
        creator, context = self._get_env_id_and_creator(env, config)[1], EnvContext(evaluation.env_config, 0)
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

    @classmethod
    def default_resource_request(cls, config: Any) -> Any:
        if isinstance(config, dict) and config.get("assignment"):
            return PlacementGroupFactory([config["assignment"]["resources"]])
        return super().default_resource_request(config)

    @classmethod
    def _should_create_evaluation_env_runners(cls, eval_config: RlxConfig) -> bool:
        return eval_config.uses_env_runners

    def setup(self, config: RlxConfig) -> None:
        super().setup(config)
        if not self._assignment:  # a sweep's trial begins in its first iteration, where it can report a failure
            self._begin()

    def _begin(self) -> None:
        engine, problem, assignment, make_env = self._engine, self._problem, self._assignment, self._make_env
        fresh = not self._restored_run
        dataset = functools.partial(reopen_dataset, engine.data, problem.fingerprint)

        def begin(learner: EngineLearner) -> None:
            learner.trainer = (
                assignment.begin(engine)
                if assignment
                else jobs.begin(engine, problem, dataset, make_env=make_env, fresh=fresh)
            )

        self._on_learner(begin)
        self._begun = True
        self._on_trainer(lambda _: None)

    def _on_learner(self, action: Callable[[EngineLearner], Any]) -> Any:
        """`action` may be pickled, so it must not hold this algorithm."""
        return next(iter(self.learner_group.foreach_learner(action))).get()

    def _on_trainer(self, action: Callable[[AnyLoop], Any]) -> Any:
        return self._on_learner(lambda learner: learner.with_trainer(action))

    def training_step(self) -> None:
        if not self._assignment:
            updates = self.config.dataset_num_iters_per_learner or self.config.updates_per_iteration
            self._report = self._on_trainer(functools.partial(_train, updates=updates))
            return
        with kept_warnings() as warnings:
            try:
                if not self._begun:
                    self._begin()
                self._report = self._on_trainer(self._assignment.train_a_while)
            except RlxError as error:  # trying again would not help
                self._report, self._begun = {"done": True, "failure": str(error)}, False
        self._report["warnings"] = warnings

    def step(self) -> dict[str, Any]:
        result = super().step()
        interval = self.config.evaluation_interval
        if not (interval and (self.iteration + 1) % interval == 0):
            result.pop("evaluation", None)  # RLlib would repeat the last scores
        return {**self._report, **result}

    def train(self) -> dict[str, Any]:
        result = super().train()
        if self._assignment:  # the driver would keep its 300 keys for every trial
            result.pop("config", None)
        return result

    def evaluate(self, parallel_train_future: Any = None) -> dict[str, Any]:
        """Score every member, or one policy through RLlib's EnvRunners if the config asks for them."""
        if self.eval_env_runner_group:
            if self._problem.experiences and self._problem.experiences[0].has_tasks:
                send_tasks(self.eval_env_runner_group, self._on_learner(lambda own: own.trainer.present_tasks()))  # type: ignore[union-attr]
            return super().evaluate(parallel_train_future)
        self._require_rollouts()
        self._call_back("on_evaluate_start")
        self._on_trainer(lambda trainer: trainer.evaluate())
        report = self._on_trainer(evaluation_report)
        self._call_back("on_evaluate_end", evaluation_metrics=report)
        return report

    def _call_back(self, hook: str, **arguments: Any) -> None:
        functions = getattr(self.config, f"callbacks_{hook}")
        make_callback(
            hook,
            self.callbacks,
            functions,
            kwargs={"algorithm": self, "metrics_logger": self.metrics, **arguments},
        )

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
        saved = {"problem": dataclasses.asdict(self._problem), "config": self._engine.flat()}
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
            run.write(RunRecord(uid=uuid.uuid4().hex, config=self._engine.flat(), params={}, problem=self._problem))
            states = self._on_trainer(lambda t: [(t.status(i, stopped=True), s) for i, s in enumerate(t.snapshot())])
            for seed, (status, state) in zip(self._engine.train.seeds, states, strict=True):
                run.member(seed).write(status, state.progress, state.history, state.tensors)
            filesystem.create_dir(f"{saved_at}/rlx")
            pyarrow.fs.copy_files(scratch, f"{saved_at}/rlx", destination_filesystem=filesystem)
        return saved

    @classmethod
    def from_checkpoint(cls, path: Any, *arguments: Any, **options: Any) -> Any:
        return super().from_checkpoint(_absolute(path), *arguments, **options)

    def restore_from_path(self, path: Any, *arguments: Any, **options: Any) -> None:
        # Algorithm's own version goes on to sync training EnvRunners, and there are none.
        super(Algorithm, self).restore_from_path(_absolute(path), *arguments, **options)

    def set_state(self, state: dict[str, Any]) -> None:
        state = {key: value for key, value in state.items() if key != "eval_env_runner"}
        if "learner_group" in state:
            self.learner_group.set_state(state.pop("learner_group"))
        super().set_state(state)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """Lets Tune reuse this actor for another trial."""
        self.cleanup()
        RlxAlgorithm.__init__(self, new_config, storage=self._storage)
        return True

    def cleanup(self) -> None:
        if self._begun:
            self._begun = False
            self._on_trainer(save_if_unfinished)
            self._on_trainer(lambda trainer: trainer.close())
        super().cleanup()


def _train(trainer: AnyLoop, updates: int) -> dict[str, Any]:
    if trainer.finished:
        log.warning("Training has ended, so train() made no update. Raise total_train_steps for a longer run.")
    trainer.run(trainer.step + updates)
    trainer.summarise()
    return training_report(trainer)


def _absolute(path: Any) -> Any:
    return str(Path(path).absolute()) if isinstance(path, str | Path) and Path(path).exists() else path


def _gymnasium_spaces(units: Units) -> tuple[gymnasium.Space, gymnasium.Space]:
    observations = gymnasium.spaces.Box(-np.inf, np.inf, (units.spaces.observation_size,))
    if units.spaces.discrete:
        return observations, gymnasium.spaces.Discrete(units.spaces.action_size)
    low, high = (np.array(side, dtype=np.float32) for side in (units.action_low, units.action_high))
    return observations, gymnasium.spaces.Box(low, high)
