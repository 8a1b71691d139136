"""D2C's dynamics model: the engine's phase `d`, or a class that the user registered."""

import os
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlx.config.schedule import phases_of
from rlx.core.errors import ConfigError, UserError
from rlx.core.members import choose_device
from rlx.d2c.buffer import ReplayBuffer
from rlx.d2c.data import Data, source_of
from rlx.d2c.runs import data_of, require_trained_on, required_run, saved_run, writing
from rlx.d2c.script_config import ScriptConfig, call
from rlx.d2c.settings import engine_config, own_dynamics, phase_budget, require_one_plain_agent
from rlx.jobs.data_checks import check_phases
from rlx.jobs.offline import OfflineJob
from rlx.runs.checkpoints import MemberFolder
from rlx.runs.run_folder import RunFolder
from rlx.runs.stored_code import stored_config
from rlx.runs.sweep_folder import phases_home
from rlx.training.phase_loop import ERROR, PhaseLoop
from rlx.training.phase_plan import PhasePlan
from rlx.training.phase_store import PhaseStore
from rlx.training.recorder import Recorder


class Outcomes(NamedTuple):
    """One step in each model, in the script's units. Each leads with [model, row]."""

    states: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    distributions: list[Any] | None


class Dynamics:
    """The engine's ensemble."""

    def __init__(self, config: ScriptConfig, data: Data, run: RunFolder | None = None) -> None:
        self._config, self._data, self._random = config, data, np.random.default_rng(0)
        self._loop: PhaseLoop | None = None
        if run:
            self._restore(run)
        else:
            self._loop = PhaseLoop(self._plan(data.job(config, {"model.train_schedule": ["d"]})), self._training_data)
            self.world, self.global_step = self._training_data.world(self._loop.learner.model), 0

    def _plan(self, job: OfflineJob) -> PhasePlan:
        self._training_data = job.training_data()
        return PhasePlan("d", job.config)

    def train_step(self) -> None:
        """One update, until the held-out error stops falling or the budget is spent."""
        if self._loop:
            self._loop.run(self._loop.step + 1)
            self.global_step = self._loop.step

    def test_step(self) -> float:
        """The held-out error at the latest check, as a share of the variance. It is NaN before the first."""
        if self._loop is None:
            return self._error
        return next((row[ERROR] for row in reversed(self._loop.histories[0]) if row.get(ERROR) is not None), np.nan)

    def save(self, ckpt_name: str | os.PathLike[str]) -> None:
        """Write a run's folder that has only the phase `d`."""
        training_data = self._training_data
        name = PhasePlan("d", training_data.config).folder_name(training_data.problem.fingerprint, training_data.units)
        with writing(os.fspath(ckpt_name), training_data.config, training_data.problem) as run:
            folder = MemberFolder(phases_home(run.folder) / name)
            if self._loop is None:
                PhaseStore(training_data, {"d": self.world.ensemble}, phases_home(run.folder)).advance()
            elif not folder.done():
                Recorder([folder]).save(self._loop, stopped=True)

    def restore(self, ckpt_name: str | os.PathLike[str]) -> None:
        """Take up a run's dynamics. Those that it lacks, or has not finished, are trained first."""
        self._restore(required_run(os.fspath(ckpt_name)))

    def _restore(self, run: RunFolder) -> None:
        require_trained_on(self._data, run)
        now = engine_config(self._config, {"model.train_schedule": ["d"], "eval.ope.methods": []}).flat()
        changes = {key: value for key, value in now.items() if key.startswith(("env.learned.", "train.device"))}
        changes |= {"model.train_schedule": ("d",), "eval.ope.methods": ()}
        stored = stored_config(run)
        if now["env.learned.train_steps"] == phase_budget(now["train.total_train_steps"]):  # the script has set none
            own = stored.env.learned.train_steps
            changes["env.learned.train_steps"] = own or phase_budget(stored.train.total_train_steps)
        settings = stored.replace(changes)
        require_one_plain_agent(settings)
        check_phases(settings, self._data.dataset)
        plan = self._plan(OfflineJob(settings, run.record.problem, self._data.dataset))
        ensemble = plan.model(self._training_data.units, self._training_data.device)
        store = PhaseStore(self._training_data, {"d": ensemble}, phases_home(run.folder))
        self.world, self._loop = self._training_data.world(ensemble), None
        store.advance()
        self.global_step, self._error = int(store.metrics["d/steps"]), store.metrics[f"d/{ERROR}"]

    @property
    def dyna_nets(self) -> Any:
        return self.world.ensemble

    def dynamics_fns(self, s: Any, a: Any) -> tuple[list[Tensor], dict[str, Any]]:
        """Each elite's next states, with the reward as a last column if `with_reward`, and their distributions."""
        found = self.outcomes(s, a, a, self._random)
        parts = [found.states, found.rewards[..., None]] if self.with_reward else [found.states]
        predicted = torch.from_numpy(np.concatenate(parts, axis=-1)).to(self._training_data.device)
        return list(predicted), {"dist": found.distributions} if found.distributions else {}

    @property
    def with_reward(self) -> bool:
        return self._training_data.config.env.learned.with_reward is not False

    def outcomes(self, s: Any, a: Any, past_a: Any, random: np.random.Generator) -> Outcomes:
        world, script = self.world, self._data.units
        units, ensemble = world.units, world.ensemble
        scaled = (
            units.observations.scale(script.states.to_own(s)),
            *(units.scale_actions(script.actions.to_own(actions)) for actions in (a, past_a)),
        )
        inputs = [torch.from_numpy(rows).to(self._training_data.device).T[None] for rows in scaled]
        mean, std, continues = (part[0] for part in ensemble.predict(inputs[0], inputs[1]))
        outcome = ensemble.sample(mean, std, mean.new_tensor(random.standard_normal(mean.shape)))
        states, actions, past = (part.expand(len(mean), -1, -1) for part in inputs)
        step = world.settle(states, actions, past, outcome, continues)

        drawn = self._to_script(torch.cat([step.observations, step.rewards[:, None]], dim=1))
        dones = random.random(continues.shape) >= step.continues.cpu().numpy()
        columns = slice(None if self.with_reward else -1)
        centres, edges = (torch.from_numpy(self._to_script(part)[..., columns]) for part in (mean, mean + std))
        normals = [
            torch.distributions.Normal(centre, (edge - centre).abs(), validate_args=False)
            for centre, edge in zip(centres.to(mean.device), edges.to(mean.device), strict=True)
        ]
        return Outcomes(drawn[..., :-1], drawn[..., -1], dones, normals if ensemble.probabilistic else None)

    def _to_script(self, outcomes: Tensor) -> np.ndarray:
        """[model, outcome, row] in the engine's units, to [model, row, outcome]."""
        script, values = self._data.units, outcomes.mT.cpu().numpy()
        states = script.states.to_script(self.world.units.observations.unscale(values[..., :-1]))
        return np.hstack([states, script.rewards.to_script(values[..., -1])]).reshape(values.shape)


def dynamics_run(config: ScriptConfig) -> RunFolder:
    """The agent's run if it has dynamics, else the one at `dynamics_ckpt_dir`, else the agent's all the same."""
    agent = saved_run(config.ckpt_dir("agent"))
    if agent and "d" in phases_of(stored_config(agent)):
        return agent
    if not (run := saved_run(config.ckpt_dir("d")) or agent):
        raise UserError(f"No dynamics are saved at {config.ckpt_dir('d')}. Train them with d in train_schedule.")
    return run


def build_dynamics(
    config: ScriptConfig, data: Data | None, restore: bool, run: RunFolder | None = None
) -> tuple[Any, Data]:
    """The model, and the data whose units it speaks in."""
    registered = own_dynamics(config)
    run = (run or dynamics_run(config)) if restore and not registered else None
    data = data or data_of(config, run)
    if not registered:
        return Dynamics(config, data, run), data
    settings = engine_config(config)
    if settings.env.learned.with_reward is False and "reward_fn" not in data.dataset.functions:
        raise ConfigError("env.learned.with_reward is false, so rewards must come from app_config.reward_fn. Set it.")
    arguments = {
        "state_dim": data.units.states.size,
        "action_dim": data.units.actions.size,
        "train_data": data.data,
        "batch_size": settings.train.batch_size,
        "weight_decays": settings.train.weight_decays,
        "test_data_ratio": settings.env.learned.held_out,
        "with_reward": settings.env.learned.with_reward is not False,
        "device": str(choose_device(settings.train.device)),
        **config.model_config.env.learned.get(registered.TYPE, {}),
    }
    model = call(registered, f"The dynamics {registered.TYPE}", arguments)
    if restore:
        model.restore(config.ckpt_dir("d"))
    return model, data


def make_dynamics(config: ScriptConfig, data: ReplayBuffer | None = None, restore: bool = False) -> Any:
    return build_dynamics(config, None if data is None else source_of(data), restore)[0]
