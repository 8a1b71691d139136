"""Training a strategy through a scenario's experiences. Its steps are each member's steps in the environment."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rlx.config.tree import Config
from rlx.core.cpu import threads
from rlx.core.streams import BLOCK
from rlx.envs.rollout import Rollout, TransitionBatch
from rlx.envs.timestep import Clock, Timestep
from rlx.evaluation.policies import ONLINE, StackPolicy
from rlx.online.evaluator import Evaluator, continual_metrics
from rlx.online.interfaces import Context, Strategy, attach_plugin
from rlx.online.scenario import Schedule, Task
from rlx.runs.problem import Problem
from rlx.runs.results import STAGE
from rlx.training.loop import Loop


class OnlineLoop(Loop):
    unit = "steps"

    def __init__(
        self,
        config: Config,
        problem: Problem,
        policy: StackPolicy,
        strategy: Strategy,
        context: Context,
        schedule: Schedule,
    ) -> None:
        """`policy` holds the algorithm that the config names, whose state is the strategy's own."""
        super().__init__(config.train, context.members)
        self.config, self.problem, self._policy = config, problem, policy
        self.strategy, self._context, self._schedule = strategy, context, schedule
        online = config.online
        self._epoch_length = Timestep.of("online.epoch", online.epoch)
        self._eval_every = Timestep.of("online.eval_every", online.eval_every) if online.eval_every else None
        self._rollouts: dict[str, Rollout] = {}
        """The training environments, for each kind of plan."""
        plans = [experience.env for experience in context.experiences]
        self._evaluator = Evaluator(config, plans, schedule) if config.eval.n_eval_episodes else None
        self.step_listeners: list[Callable[[TransitionBatch], None]] = [p.after_step for p in context.plugins]

        self._experience = self._epoch = 0
        self._clocks = {name: Clock() for name in ("experience", "epoch", "evaluation")}
        self._episodes = [0] * len(context.members)
        """How many episodes each member has begun."""
        self._recent: list[list[float]] = [[] for _ in self._episodes]
        self._rollout: Rollout | None = None
        self._ends: set[str] = set()
        strategy.build(context)
        for plugin in context.plugins:
            attach_plugin(plugin, strategy, context)

    @property
    def policy(self) -> StackPolicy:
        state = self.strategy.state()
        for key, tensor in self._policy.algorithm.state().items():
            tensor.copy_(state[key])
        return self._policy

    @property
    def at_end(self) -> bool:
        return self._experience == len(self._context.experiences) or None not in self.diverged_at

    def due(self, interval: int) -> bool:
        return self.at_end or self.step % interval < self._context.num_envs or self.step in self.milestones

    def run(self, until: int | None = None, *, stop: Callable[[], bool] = lambda: False) -> None:
        self._require_whole()
        with threads(self.settings.threads), self.strategy.scope():
            while not self.finished and (until is None or self.step < until or self.pending) and not stop():
                self.update_interrupted = True
                if not self.pending:
                    self._advance()
                if not self._evaluate_step():
                    return
                self.update_interrupted = False
                paused = self._ends or self.step in self.pauses
                if paused or self.due(self.settings.save_freq) or self.due(BLOCK * self._context.num_envs):
                    for callback in self.callbacks:
                        callback.after_updates(self)

    def _advance(self) -> None:
        """One step of every environment."""
        rollout, started = self._rollout or self._enter(), time.perf_counter()
        batch = rollout.step(self.strategy, self._tick)
        self.step += self._context.num_envs
        for listener in self.step_listeners:
            listener(batch)
        for index, episode_return in rollout.ended:
            self._recent[index // self._context.num_envs].append(episode_return)
        self.seconds += time.perf_counter() - started

        if self._ends or self.due(self.settings.summary_freq):
            self.summarise()

    def _evaluate_step(self) -> bool:
        """Evaluate if that is due, close the epoch and the experience if they end here, and say if all was done."""
        self._ends, self.pending = set(self.pending) or self._ends, ()
        last = "experience" in self._ends and self._experience + 1 == len(self._context.experiences)
        if self._evaluator and ("evaluation" in self._ends or self.step in self.milestones):
            if "experience" in self._ends and not last:  # plugins are about to use what no checkpoint holds
                self.evaluate()
            else:
                self.update_interrupted, self.pending = False, tuple(sorted({"evaluation", *self._ends}))
                if not self._score(self.evaluate, last=last):
                    return False
                self.update_interrupted = True
        self._epoch += "epoch" in self._ends
        if "experience" in self._ends:
            self._leave()
        return True

    def _tick(self, batch: TransitionBatch) -> bool:
        """Count a step, note what ends with it, and say whether the episodes must."""
        online, clocks, experiences = self.config.online, self._clocks, self._context.experiences
        for clock in clocks.values():
            clock.steps += online.num_envs
            clock.episodes += int(batch.done[: online.num_envs].sum())  # a stack never counts in episodes
        spent = clocks["experience"].share(experiences[self._experience].budget)
        self.strategy.progress = min(1.0, spent)
        epoch = clocks["epoch"].lap(self._epoch_length)
        evaluation = clocks["evaluation"].lap(self._eval_every) if self._eval_every else epoch
        over = spent >= 1 and self.strategy.completes_rollout(batch)
        ends = {"experience": over, "epoch": epoch or over, "evaluation": evaluation or over}
        self._ends = {name for name, ended in ends.items() if ended}
        if over:
            return self._experience + 1 < len(experiences)
        return epoch and online.task_per == "epoch" and bool(online.tasks)

    def _enter(self) -> Rollout:
        """Begin the present experience or, after resuming, new episodes in it."""
        experience, online = self._context.experiences[self._experience], self.config.online
        if self.step == 0 and (len(self._context.experiences) > 1 or self.settings.start_from):
            self.evaluate()
            self._log_each("", {STAGE: [0] * len(self.members)} if len(self._context.experiences) > 1 else {})
        if self._clocks["experience"].steps == 0:
            self.strategy.progress = 0.0
            if experience.index and online.reset_optimizer:
                self.strategy.reset_optimizer()
            if experience.index and online.reset_buffer:
                self.strategy.reset_buffer()
            self.strategy.begin_experience(experience)
            for plugin in self._context.plugins:
                plugin.before_experience(experience)
        plan, count = experience.env, len(self.members) * online.num_envs
        if plan.kind not in self._rollouts:
            self._rollouts[plan.kind] = Rollout(plan, count, workers=online.workers, imports=self.config.imports)
        self._rollout = self._rollouts[plan.kind]
        seeds = [
            self.strategy.env_seed(seed, self.step, n) for seed in self.members.seeds for n in range(online.num_envs)
        ]
        self._rollout.restart(seeds, self._assign)
        return self._rollout

    def _assign(self, index: int) -> tuple[int, Task]:
        online, (member, env) = self.config.online, divmod(index, self._context.num_envs)
        place, task = self._schedule(
            {"epoch": self._epoch, "episode": self._episodes[member], "env": env}[online.task_per]
        )
        self._episodes[member] += 1
        return place, (self._context.experiences[self._experience].env.task or {}) | task | online.simulator

    def _leave(self) -> None:
        experiences = self._context.experiences
        for plugin in self._context.plugins:
            plugin.after_experience(experiences[self._experience])
        self._experience, self._rollout = self._experience + 1, None
        self._clocks = {name: Clock() for name in self._clocks}
        for member in self._live() if len(experiences) > 1 else ():
            self._log(member, {STAGE: self._experience})
            if self._evaluator:
                rows = [row for row in self.histories[member] if STAGE in row]
                matrix = [[row[f"eval/experience_{experience.index}"] for experience in experiences] for row in rows]
                self._log(member, {f"continual/{name}": value for name, value in continual_metrics(matrix).items()})

    def summarise(self) -> None:
        count, device = len(self.members), self.members.device
        taken = self.strategy.take_metrics()
        self._add_up([{k: torch.as_tensor(v, device=device).expand(count) for k, v in row.items()} for row in taken])
        for member in self._live():
            if recent := self._recent[member]:
                self._log(member, {"train/episode_return": statistics.fmean(recent)})
        self._recent = [[] for _ in self._recent]
        super().summarise()

    def evaluate(self) -> None:
        if not self._evaluator or all("eval/return_mean" in self.row(member) for member in self._live()):
            return
        with threads(1):
            scored, parts = self._evaluator.run(self.strategy, self._epoch)
        self._log_each("eval/", parts)
        self._log_episodes(scored, self.problem.reference_scores)
        if self.config.online.task_per == "epoch":
            self._log_each("task/", {k: [v] * len(scored) for k, v in self._schedule(self._epoch)[1].items()})

    def present_tasks(self) -> list[Task]:
        """The tasks that the last step's experience is scored at, for an evaluator other than this loop's."""
        online, experiences = self.config.online, self._context.experiences
        numbers: Sequence[int] = range(len(self._schedule.listed) or max(1, self.config.eval.n_eval_episodes))
        if online.task_per == "epoch":
            numbers = [max(0, self._epoch - ("epoch" in self._ends or self.finished))]
        plan = experiences[min(self._experience - ("experience" in self._ends), len(experiences) - 1)].env
        return [(plan.task or {}) | self._schedule(number)[1] for number in numbers]

    def _finite(self) -> Sequence[bool]:
        return self.strategy.finite() or [True] * len(self.members)

    def _plugin_state(self) -> dict[str, Tensor]:
        plugins = enumerate(self._context.plugins)
        return {f"{ONLINE}plugin{index}.{key}": v for index, plugin in plugins for key, v in plugin.state().items()}

    def _tensors(self, member: int) -> dict[str, Tensor]:
        counts = [count for clock in self._clocks.values() for count in (clock.steps, clock.episodes)]
        place = torch.tensor([self._experience, self._epoch, self._episodes[member], *counts])
        state = {**self.strategy.state(), **self._plugin_state()}
        return {**{k: v[member].to("cpu", copy=True).contiguous() for k, v in state.items()}, f"{ONLINE}place": place}

    def _load(self, tensors: Sequence[dict[str, Tensor]]) -> None:
        state = {key: torch.stack([saved[key] for saved in tensors]) for key in tensors[0]}
        places = state.pop(f"{ONLINE}place").tolist()
        for key, tensor in self._plugin_state().items():
            tensor.copy_(state.pop(key))
        self.strategy.load_state(state)
        self._experience, self._epoch, _, *counts = places[0]
        self._episodes, self._rollout = [place[2] for place in places], None
        self._clocks = {name: Clock(*counts[2 * index : 2 * index + 2]) for index, name in enumerate(self._clocks)}
        if self._experience < len(self._context.experiences):
            self.strategy.progress = self._clocks["experience"].share(
                self._context.experiences[self._experience].budget
            )

    def close(self) -> None:
        while self._rollouts:
            self._rollouts.popitem()[1].close()
        self._rollout = None
        if self._evaluator:
            self._evaluator.close()
