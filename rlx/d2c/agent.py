"""D2C's agent: a stack of one member, whose policy speaks in the script's units."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.config.identity import stacked
from rlx.config.schedule import trains_agent
from rlx.core.errors import ConfigError, RlxError, UserError
from rlx.core.spaces import as_numbers
from rlx.d2c.buffer import ReplayBuffer
from rlx.d2c.data import Data, source_of
from rlx.d2c.learned_env import LeaEnv
from rlx.d2c.runs import data_of, required_run, writing
from rlx.d2c.script_config import ScriptConfig
from rlx.d2c.settings import engine_config, require_one_plain_agent
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.jobs.offline import OfflineJob
from rlx.runs.run_folder import RunFolder
from rlx.runs.stored_code import stored_config
from rlx.runs.sweep_folder import phases_home
from rlx.training.offline_loop import OfflineLoop
from rlx.training.recorder import Recorder


class Agent:
    def __init__(self, config: ScriptConfig, data: Data, run: RunFolder | None = None) -> None:
        self._config, self.data = config, data
        self.test_policies: dict[str, Any] = {"main": ScriptPolicy(self)}
        self.run: RunFolder | None = None
        """The folder that it was last saved in, or restored from."""
        self.unsaved = False
        if run:
            self._restore(run)
        else:
            self.adopt(data.job(config).start(), None)

    def adopt(self, engine: OfflineLoop, run: RunFolder | None) -> None:
        """Become this loop's member. Only a script's evaluator makes rollouts."""
        engine.scorer = None
        self.engine, self.run, self.unsaved = engine, run, False

    @property
    def global_step(self) -> int:
        return self.engine.step

    def train_step(self) -> None:
        """One update. The phases that the algorithm needs are trained before the first."""
        engine = self.engine
        if engine.problem.fingerprint != self.data.dataset.fingerprint:
            raise UserError("This agent was trained on other data. Trainer.train() trains it on, into a new folder.")
        if not trains_agent(engine.config):
            raise UserError("This agent cannot be updated, because train_schedule has no agent.")
        self.require_sound()
        if engine.finished:
            raise UserError(f"The agent has made all {engine.step:,} updates of train.total_train_steps.")
        engine.run(engine.step + 1)
        self.unsaved = True

    def require_sound(self) -> None:
        if (step := self.engine.diverged_at[0]) is not None:
            raise RlxError(f"The agent's values were not finite by step {step:,}. Try lower rates in its optimizers.")

    def save(self, ckpt_name: str | os.PathLike[str]) -> None:
        """Write a run's folder."""
        engine = self.engine
        with writing(os.fspath(ckpt_name), engine.config, engine.problem) as run:
            if (step := run.member(run.seeds[0]).manifest().progress.step) > engine.step and run.has_checkpoints():
                raise UserError(f"{run.folder} already holds step {step:,} of this run. Save under another name.")
            Recorder([run.member(seed) for seed in run.seeds]).save(engine, stopped=True, named=True)
        self.run, self.unsaved = run, False

    def restore(self, ckpt_name: str | os.PathLike[str]) -> None:
        """Take up a run's last checkpoint, with the settings that it was trained under."""
        self._restore(required_run(os.fspath(ckpt_name)))

    def _restore(self, run: RunFolder) -> None:
        now, stored = engine_config(self._config), stored_config(run)
        problem, spaces, usable = run.record.problem, self.data.dataset.spaces, run.usable_seeds()
        if stored.model.model_name != now.model.model_name or problem.units.spaces != spaces:
            raise ConfigError(f"{run.folder} is not a run of {now.model.model_name} on these states and actions.")
        if not (usable and trains_agent(stored)):
            raise UserError(f"{run.folder} has no agent: none was scheduled, it diverged, or it is not saved yet.")
        seed = now.train.seeds[0] if now.train.seeds[0] in usable else min(usable)
        settings = stored if len(run.seeds) == 1 else stacked([(stored, seed)])
        require_one_plain_agent(settings)
        settings = settings.replace({"train.device": now.train.device})
        engine = OfflineJob(settings, problem, self.data.dataset).start(
            phases_home=phases_home(run.folder), fresh=False
        )
        engine.restore([run.member(seed).load()])
        self.adopt(engine, run)


class ScriptPolicy:
    """The agent's deterministic policy, as it is at each call. An array gives an array, and a tensor a tensor."""

    _guarded = ContextVar("guarded", default=True)

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    @classmethod
    @contextlib.contextmanager
    def unguarded(cls) -> Iterator[None]:
        """In this block absurd readings are acted on, even where a script has wrapped the policy in its own."""
        token = cls._guarded.set(False)
        try:
            yield
        finally:
            cls._guarded.reset(token)

    def __call__(self, observations: Any) -> Any:
        engine, units = self._agent.engine, self._agent.data.units
        if not engine.policy.trained:
            engine.train_phases()
        policy = TrainedPolicy(
            engine.policy, engine.members.seeds[0], engine.problem.logged, guarded=self._guarded.get()
        )
        states = observations if isinstance(observations, Tensor) else as_numbers(observations, "the states")
        actions = units.actions.to_script(policy.act_on_rows(units.states.to_own(states)))
        actions = actions if np.ndim(observations) == 2 else actions[0]
        return torch.from_numpy(actions).to(observations.device) if isinstance(observations, Tensor) else actions

    @property
    def stack(self) -> StackPolicy:
        return self._agent.engine.policy

    def reset(self) -> None:
        """Before each episode, for a planner, which remembers its last plan."""
        self.stack.reset()


def make_agent(
    config: ScriptConfig, env: Any = None, data: ReplayBuffer | None = None, restore_agent: bool = False
) -> Agent:
    """The agent and `env` both speak in the units of `data`. Without it, the config's data is read."""
    run = required_run(config.ckpt_dir("agent")) if restore_agent else None
    shared = env.data if isinstance(env, LeaEnv) else None
    source = source_of(data) if data is not None else shared or data_of(config, run)
    if isinstance(env, LeaEnv):
        env.use(source)
    return Agent(config, source, run)
