"""D2C's `Trainer`: the schedule, trained into an ordinary run folder."""

import logging
from pathlib import Path
from typing import Any

from rlx import jobs
from rlx.config.schedule import phases_of, trains_agent
from rlx.core.errors import UserError
from rlx.core.interrupts import Interrupted, interruptible
from rlx.core.storage import open_folder
from rlx.d2c.agent import Agent
from rlx.d2c.buffer import ReplayBuffer
from rlx.d2c.data import source_of
from rlx.d2c.dynamics import build_dynamics
from rlx.d2c.evaluator import BenchmarkEvaluator
from rlx.d2c.learned_env import LeaEnv
from rlx.d2c.runs import writing
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.settings import as_given, own_dynamics
from rlx.evaluation.rollouts import Episodes, Rollouts
from rlx.tracking.target import choose_target
from rlx.tracking.tracker import Tracker
from rlx.training import trainer
from rlx.training.loop import Loop
from rlx.training.preparing import announce, start
from rlx.training.results import Run
from rlx.training.run_folder import RunFolder
from rlx.training.sweep_folder import phases_home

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
            return {"train.start_from": agent.run.record.config["train.start_from"]}
        return {"train.start_from": agent.run.folder.location}

    def _train(self, phase: str) -> RunFolder:
        """Into this phase's folder. A schedule without the agent leaves the agent as it is."""
        agent, prefix = self._agent, self._config.ckpt_dir(phase)
        settings, problem = agent.data.pose(self._config, self._origin(prefix) if phase == "agent" else {})
        target = choose_target(settings, open_folder(prefix))
        with writing(prefix, settings, problem) as run:
            announce(settings, problem)
            engine = start(
                settings, run.record.problem, lambda: agent.data.dataset, phases_home=phases_home(run.folder)
            )
            if phase == "agent":
                agent.adopt(engine, run)
            with Tracker(run.folder, target):
                self._fit(engine, run)
        if self._evaluator is not None:
            self._evaluator.save_eval_results()
        if not engine.finished:
            raise Interrupted(run.result())
        agent.require_sound()
        return run

    def _fit(self, engine: trainer.Trainer, run: RunFolder) -> None:
        evaluator = self._evaluator if trains_agent(engine.config) else None
        if isinstance(evaluator, BenchmarkEvaluator):
            engine.rollouts = _Scored(evaluator) if engine.config.eval.n_eval_episodes else None
        try:
            with interruptible() as stopping:
                recorder = jobs.record(engine, [run.member(seed) for seed in run.seeds])
                if evaluator is not None and not isinstance(evaluator, BenchmarkEvaluator):
                    engine.callbacks.append(_Called(evaluator))
                if engine.finished:
                    log.warning(f"{run.folder} already holds this run, finished. It is loaded, and not trained again.")
                else:
                    jobs.advance(engine, recorder, run, stopping)
        finally:
            engine.close()
            engine.rollouts, engine.callbacks = None, []


class _Scored(Rollouts):
    """The engine's rollouts, made by the script's evaluator, so that its scores are the run's."""

    def __init__(self, evaluator: BenchmarkEvaluator) -> None:
        self._evaluator, self._envs = evaluator, []

    def run(self, *_: Any, **__: Any) -> list[Episodes]:
        self._evaluator.eval(self._evaluator.agent.global_step)
        return [self._evaluator.latest["main"]]


class _Called:
    """A callback for an evaluator of the user's own."""

    def __init__(self, evaluator: Any) -> None:
        self._evaluator = evaluator

    def after_updates(self, loop: Loop) -> None:
        if loop.due(loop.settings.eval_freq):
            self._evaluator.eval(loop.step)
