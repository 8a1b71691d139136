"""A job that learns from a dataset."""

from typing import Self

from rlx.algorithms import registry
from rlx.config.schedule import needed_phases, phases_of, trains_agent
from rlx.config.tree import Config
from rlx.core.errors import ConfigError
from rlx.core.storage.folder import Folder
from rlx.data.dataset import Dataset
from rlx.jobs.costs import Cost, measure_offline
from rlx.jobs.data_checks import check_training_data
from rlx.jobs.job import NO_OBJECTS, Job, UserObjects
from rlx.jobs.origin import load_origin
from rlx.training.offline_loop import OfflineLoop
from rlx.training.phase_loop import ERROR
from rlx.training.phase_plan import PhasePlan
from rlx.training.phase_store import PhaseStore

_BRIEF = {
    "train.batch_size": 4,
    "train.total_train_steps": 12,  # far enough for an actor that steps only now and then
    "train.model_buffer_size": 4,
    "eval.ope.fqe.train_steps": 1,
    "eval.ope.mb_ope.episode_steps": 1,
    "eval.ope.mb_ope.rollouts": 1,
}
"""The least training that logs every metric."""


class OfflineJob(Job):
    @classmethod
    def check(cls, config: Config, dataset: Dataset | None, user: UserObjects = NO_OBJECTS) -> Self:
        assert dataset
        if not registry.main_form(config.model.model_name).learns_offline:
            raise ConfigError(f"{config.model.model_name} learns in an environment. Use `rlx online`.")
        job = cls(config, check_training_data(config, dataset, user.make_env), dataset, user)
        model = config.model
        own_modules = model.network or model.encoder or model.network_kwargs or model.encoder_kwargs
        if config.train.start_from or needed_phases(config) or own_modules:
            job.on_cpu().start()  # fails now if the parts do not fit
        return job

    @staticmethod
    def checked_sections(config: Config) -> tuple[str, ...]:
        builds_loop = config.train.start_from or needed_phases(config)
        return Job.checked_sections(config) if builds_loop else ("model.", "data.", "env.", "eval.")

    def start(self, *, phases_home: Folder | None = None, fresh: bool = True) -> OfflineLoop:
        loop = OfflineLoop(self.training_data(), make_env=self.user.make_env, phases_home=phases_home)
        if fresh:
            load_origin(self.config, loop.policy)
        return loop

    def metric_names(self) -> list[str]:
        loop = self.with_seeds(self.config.train.seeds[:1]).with_settings(_BRIEF).on_cpu()._throwaway()
        loop.run()
        names = [name for row in loop.histories[0] for name in row if name not in ("step", "time")]
        for plan in (PhasePlan(phase, self.config) for phase in phases_of(self.config)):
            names += [f"phase/{plan.name}/{name}" for name in (ERROR, "steps", *plan.phase_class.measures)]
        if trains_agent(self.config) and not self.problem.rollouts_off:
            names += ["eval/return_mean", "eval/return_std", "eval/length_mean"]
            names += ["eval/cost_mean", "eval/cost_rate"] if self.problem.units.cost_rate is not None else []
            names += ["eval/normalized_score"] if self.problem.reference_scores else []
        return list(dict.fromkeys(names))

    def measure(self) -> Cost:
        device = "cpu" if self.config.train.device == "cpu" else "auto"
        job = self.with_settings({"train.device": device, "train.cuda_graphs": False})  # a capture would dominate
        endless = job.with_settings({"train.total_train_steps": 10**9, "eval.ope.methods": ()})
        return measure_offline(endless._throwaway(), job.training_data())

    def _throwaway(self) -> OfflineLoop:
        """A loop that makes no rollouts, and takes its phases' models untrained."""
        loop = self.start(fresh=False)
        loop.scorer, loop.phases = None, PhaseStore(loop.data, {}, None)
        return loop
