"""D2C's `Trainer`: the schedule, trained into an ordinary run folder."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from rlx.config.schedule import phases_of
from rlx.core.errors import UserError
from rlx.core.storage import open_folder
from rlx.d2c.agent import Agent
from rlx.d2c.buffer import ReplayBuffer
from rlx.d2c.data import source_of
from rlx.d2c.dynamics import build_dynamics
from rlx.d2c.evaluator import BenchmarkEvaluator
from rlx.d2c.learned_env import LeaEnv
from rlx.d2c.runs import REMEDY, run_to_write
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.settings import as_given, own_dynamics
from rlx.evaluation.scoring import Episodes, Scorer
from rlx.jobs.job import UserObjects
from rlx.jobs.running import train_job
from rlx.runs.results import Run
from rlx.runs.run_folder import RunFolder
from rlx.tracking.target import choose_target
from rlx.training.loop import Loop
from rlx.training.offline_loop import OfflineLoop

log = logging.getLogger("rlx")


class Trainer:
    def __init__(
        self,
        agent: Agent,
        train_data: ReplayBuffer,
        config: ScriptConfig,
        env: LeaEnv | None = None,
        evaluator: Any = None,
    ) -> None:
        self._agent, self._buffer, self._config, self._env, self._evaluator = agent, train_data, config, env, evaluator

    def train(self) -> Run | None:
        """Train, or resume, under the config as it stands now. There is no run if only registered dynamics train."""
        config, data, mine = self._config, source_of(self._buffer), self._agent.data
        if (data.dataset.fingerprint, data.settings) != (mine.dataset.fingerprint, mine.settings):
            raise UserError("The agent was made with other data than train_data. Give both the same.")
        if isinstance(self._evaluator, BenchmarkEvaluator) and self._evaluator.agent is not self._agent:
            raise UserError("The evaluator was made for another agent than this one.")
        settings = as_given(config)
        phases, run = list(settings.model.train_schedule), None
        if "d" in phases and own_dynamics(config):
            self._train_own_dynamics(settings.train.total_train_steps)
            phases.remove("d")
        if phases:
            run = self._train(next(name for name in ("agent", "d", *phases) if name in phases))
        if "d" in phases_of(settings) and isinstance(self._env, LeaEnv):
            self._env.data = mine
            self._env.load(run)
        return run.result() if run else None

    def _train_own_dynamics(self, steps: int) -> None:
        model, prefix = build_dynamics(self._config, self._agent.data, restore=False)[0], self._config.ckpt_dir("d")
        for _ in range(steps):
            model.train_step()
        Path(prefix).parent.mkdir(parents=True, exist_ok=True)
        model.save(prefix)

    def _origin(self, prefix: str) -> dict[str, Any]:
        """An agent that was saved elsewhere is trained on from there."""
        agent = self._agent
        if agent.unsaved:
            raise UserError("The agent has updates that no folder holds. Call agent.save(prefix) before train().")
        if agent.run is None:
            return {}
        if agent.run.folder.location == open_folder(prefix).location:
            return {key: agent.run.record.config.get(key) for key in ("train.start_from", "train.start_step")}
        unfinished = agent.run.result().status != "finished"  # the script has restored or saved it as it is
        return {"train.start_from": agent.run.folder.location, "train.start_step": "latest" if unfinished else None}

    def _train(self, phase: str) -> RunFolder:
        """Into this phase's folder. A schedule without the agent leaves the agent as it is."""
        agent, prefix = self._agent, self._config.ckpt_dir(phase)
        job = agent.data.job(self._config, self._origin(prefix) if phase == "agent" else {})
        if target := choose_target(job.config, open_folder(self._config.model_dir())):  # one store for all its runs
            job = job.with_settings({"tracking.uri": target.uri})
        run, started = run_to_write(prefix, job.config, job.problem), list[OfflineLoop]()

        def on_start(loop: OfflineLoop) -> None:
            started.append(loop)
            if phase == "agent":
                agent.adopt(loop, run)
                self._attach_evaluator(loop)

        try:
            train_job(dataclasses.replace(job, user=UserObjects(on_start=on_start)), run, REMEDY)
        finally:
            for loop in started:  # the agent goes on with this loop, which must then write nothing
                loop.scorer, loop.callbacks, loop.save_checkpoint = None, [], lambda: None
            if self._evaluator is not None:
                self._evaluator.save_eval_results()
        if not started:
            log.warning(f"{run.folder} already holds this run, finished. It is loaded, and not trained again.")
            if phase == "agent":
                agent.restore(prefix)
        agent.require_sound()
        return run

    def _attach_evaluator(self, loop: OfflineLoop) -> None:
        if isinstance(self._evaluator, BenchmarkEvaluator):
            loop.scorer = _ScriptScorer(self._evaluator) if loop.config.eval.n_eval_episodes else None
        elif self._evaluator is not None:
            loop.callbacks.append(_EvaluatorCallback(self._evaluator))


class _ScriptScorer(Scorer):
    """Scores the loop with the script's evaluator, so that the evaluator's scores are the run's."""

    def __init__(self, evaluator: BenchmarkEvaluator) -> None:
        self._evaluator, self._envs = evaluator, []

    def run(self, *_: Any, **__: Any) -> list[Episodes]:
        self._evaluator.eval(self._evaluator.agent.global_step)
        return [self._evaluator.latest["main"]]


class _EvaluatorCallback:
    """A callback for an evaluator of the user's own."""

    def __init__(self, evaluator: Any) -> None:
        self._evaluator = evaluator

    def after_updates(self, loop: Loop) -> None:
        if loop.due(loop.settings.eval_freq):
            self._evaluator.eval(loop.step)
