"""Training a stack of agents on a dataset, after their phases."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from rlx.config.schedule import trains_agent
from rlx.core.cpu import threads
from rlx.core.members import Members
from rlx.core.storage import Folder
from rlx.data.batches.sampling import BatchSource, Sampler
from rlx.evaluation.held_out import held_out_metrics
from rlx.evaluation.support import support_metrics
from rlx.runs.checkpoints import SCORING
from rlx.training.batch_loop import BatchLoop
from rlx.training.data import TrainingData
from rlx.training.estimating import estimate, estimate_metrics
from rlx.training.graphs import require_gpu
from rlx.training.phase_store import PhaseStore
from rlx.training.stack import build_stack, load_members, member_tensors


class OfflineLoop(BatchLoop):
    def __init__(
        self, data: TrainingData, *, make_env: Callable[[], Any] | None = None, phases_home: Folder | None = None
    ) -> None:
        """Phases are kept in `phases_home`, and in this machine's cache."""
        config, problem, members = data.config, data.problem, Members(data.config.train.seeds, data.device)
        self.config, self.problem, self.data = config, problem, data
        self.policy = build_stack(config, problem.units, members.device, self.data)
        super().__init__(self.policy.algorithm, config.train, members)
        self.phases = PhaseStore(self.data, self.policy.models, phases_home)
        if config.train.cuda_graphs:
            require_gpu(members.device)
        make_env = make_env or (problem.env.make if problem.env else None)
        self.scorer = data.scorer(make_env) if make_env and not problem.rollouts_off else None

    def train_phases(self, stop: Callable[[], bool] = lambda: False) -> bool:
        if not self.phases.ready and self.phases.advance(stop):
            self.policy.trained = True
            if self.step == 0:
                self._log_each("phase/", {name: [v] * len(self.members) for name, v in self.phases.metrics.items()})
        return self.phases.ready

    def run(self, until: int | None = None, *, stop: Callable[[], bool] = lambda: False) -> None:
        if not self.finished and self.train_phases(stop):
            super().run(until, stop=stop)

    def _new_sampler(self) -> Sampler:
        train, fields, data = self.settings, self.learner.batch_fields, self.data
        units, shift = self.problem.units, self.config.data.image_shift
        return Sampler(
            BatchSource(data.dataset, units, data.split.training, fields, train.discount, train.n_step, shift),
            self.members,
            noise=self.learner.noise(),
            batch_size=train.batch_size,
            total_steps=train.total_train_steps,
            earlier_steps=self.problem.earlier_steps,
        )

    @property
    def makes_updates(self) -> bool:
        return trains_agent(self.config) and not self.policy.algorithm.plans

    def _update(self, until: int) -> None:
        if self.makes_updates:
            super()._update(until)
        else:
            self.step = self.settings.total_train_steps

    def _evaluate_step(self) -> bool:
        if not (trains_agent(self.config) and self.due(self.settings.eval_freq)):
            self.pending = ()
            return True
        self.pending = (SCORING,)
        return self._score(self._measure, last=self.at_end)

    def _measure(self) -> None:
        count, data = len(self.members), self.data
        if self.config.data.held_out:
            self._log_each("eval/held_out_", held_out_metrics(self.policy, count, data.dataset, data.split.held_out))
        if self.scorer:
            self.evaluate()
        if self._live() and (self.at_end or self.step in self.milestones):
            self._log_each("support/", support_metrics(self.policy, count, data.transitions))
            for method in self.config.eval.ope.methods:
                values = estimate(method, self.policy, data, self.policy.models.get("d_ope"))
                self._log_each("eval/", estimate_metrics(method, values))

    def evaluate(self) -> None:
        """Roll out every member that has not diverged, unless that was done at this step."""
        assert self.scorer
        if all("eval/return_mean" in self.row(member) for member in self._live()):
            return
        if not self.policy.trained:
            self.train_phases()
        live = [step is None for step in self.diverged_at]
        with threads(1):
            scored = self.policy.score(self.scorer, live, self.config.eval)
        self._log_episodes(scored, self.problem.reference_scores)

    def _tensors(self, member: int) -> dict[str, Tensor]:
        return member_tensors(self.policy, member)

    def _load(self, tensors: Sequence[dict[str, Tensor]]) -> None:
        load_members(self.policy, tensors)

    def close(self) -> None:
        self.phases.close()
        if self.scorer:
            self.scorer.close()
