"""Training a stack of agents, after their phases. The command line, RLlib and Tune all drive it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from rlx.algorithms import registry
from rlx.config.schedule import trains_agent
from rlx.config.tree import Config
from rlx.core.cpu import threads
from rlx.core.errors import ConfigError
from rlx.core.members import Members, choose_device
from rlx.core.storage import Folder
from rlx.data.dataset import Dataset
from rlx.data.sampling import Sampler, Source
from rlx.evaluation.held_out import held_out_metrics
from rlx.evaluation.rollouts import Rollouts
from rlx.evaluation.support import support_metrics
from rlx.training.batch_loop import BatchLoop
from rlx.training.estimating import estimate, estimate_metrics
from rlx.training.graphs import require_gpu
from rlx.training.phase_store import PhaseStore
from rlx.training.problem import Problem
from rlx.training.stack import build_stack, load_members, member_tensors
from rlx.training.supply import Supply


class Trainer(BatchLoop):
    def __init__(
        self,
        config: Config,
        problem: Problem,
        dataset: Callable[[], Dataset],
        *,
        make_env: Callable[[], Any] | None = None,
        device: torch.device | None = None,
        phases_home: Folder | None = None,
    ) -> None:
        """`dataset` is called at the first update, so a restored trainer can act and be scored without it.

        Phases are kept in `phases_home`, and in this machine's cache.
        """
        if not registry.main_form(config.model.model_name).learns_offline:
            raise ConfigError(f"{config.model.model_name} learns in an environment. Use `rlx online`.")
        members = Members(config.train.seeds, device or choose_device(config.train.device))
        self.config, self.problem, self.supply = config, problem, Supply(config, problem, dataset, members.device)
        self.policy = build_stack(config, problem.units, members.device, self.supply)
        super().__init__(self.policy.algorithm, config.train, members)
        self.phases = PhaseStore(self.supply, self.policy.models, phases_home)
        if config.train.cuda_graphs:
            require_gpu(members.device)
        make_env = make_env or (problem.env.make if problem.env else None)
        self.rollouts = Rollouts(make_env) if make_env and not problem.rollouts_off else None

    def prepare(self, stop: Callable[[], bool] = lambda: False) -> bool:
        """Train or load the phases, and say whether that was finished before `stop`."""
        if not self.phases.ready and self.phases.advance(stop):
            self.policy.trained = True
            if self.step == 0:
                self._log_each("phase/", {name: [v] * len(self.members) for name, v in self.phases.metrics.items()})
        return self.phases.ready

    def run(self, until: int | None = None, *, stop: Callable[[], bool] = lambda: False) -> None:
        if not self.finished and self.prepare(stop):
            super().run(until, stop=stop)

    def _new_sampler(self) -> Sampler:
        train, fields, supply = self.settings, self.learner.batch_fields, self.supply
        return Sampler(
            Source(supply.dataset, self.problem.units, supply.split.training, fields, train.discount, train.n_step),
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

    def _measure(self) -> None:
        if not trains_agent(self.config):
            return
        count, supply = len(self.members), self.supply
        if self.due(self.settings.eval_freq) and self.config.data.held_out:
            self._log_each(
                "eval/held_out_", held_out_metrics(self.policy, count, supply.dataset, supply.split.held_out)
            )
        if self.due(self.settings.eval_freq) and self.rollouts:
            self.evaluate()
        if self._live() and (self.finished or self.step in self.milestones):
            self._log_each("support/", support_metrics(self.policy, count, supply.transitions))
            for method in self.config.eval.ope.methods:
                values = estimate(method, self.policy, supply, self.policy.models.get("d"))
                self._log_each("eval/", estimate_metrics(method, values))

    def evaluate(self) -> None:
        """Roll out every member that has not diverged, unless that was done at this step."""
        assert self.rollouts
        if all("eval/return_mean" in self.row(member) for member in self._live()):
            return
        if not self.policy.trained:
            self.prepare()
        live, settings = [step is None for step in self.diverged_at], self.config.eval
        with threads(1):
            scored = self.rollouts.run(self.policy, live, episodes=settings.n_eval_episodes, seed=settings.seed)
        self._log_episodes(scored, self.problem.reference_scores)

    def _tensors(self, member: int) -> dict[str, Tensor]:
        return member_tensors(self.policy, member)

    def _load(self, tensors: Sequence[dict[str, Tensor]]) -> None:
        load_members(self.policy, tensors)

    def close(self) -> None:
        self.phases.close()
        if self.rollouts:
            self.rollouts.close()
