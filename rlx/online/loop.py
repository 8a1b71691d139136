"""Training a strategy through a scenario's experiences. Its steps are each member's steps in the environment."""

import logging
import statistics
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlx.config.tree import Config
from rlx.core.cpu import threads
from rlx.core.interrupts import Abandoned
from rlx.core.streams import BLOCK
from rlx.data.batches.buffer import filled_rows, load_into
from rlx.envs import given
from rlx.envs.faults import EnvFault, Sentinel
from rlx.envs.rollout import Ended, NoAction, Rollout, TransitionBatch
from rlx.envs.timestep import Clock, Timestep
from rlx.evaluation.policies import ONLINE, StackPolicy
from rlx.evaluation.scoring import Episodes
from rlx.online.evaluator import Evaluator, continual_metrics
from rlx.online.interfaces import Context, Experience, Strategy, attach_plugin
from rlx.online.scenario import Schedule, Task
from rlx.runs.checkpoints import MemberState
from rlx.runs.problem import Problem
from rlx.runs.results import STAGE
from rlx.training.loop import Loop

log = logging.getLogger("rlx")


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
        self._rollouts: dict[tuple[str, int], Rollout] = {}
        """The training environments, for each kind of plan and each number of them."""
        self._shares_env = any(given.is_single(experience.env.id) for experience in context.experiences)
        self.returns_compare = bool(online.eval_tasks) or not (online.tasks and online.task_per == "epoch")
        plans = [experience.env for experience in context.experiences]
        self._sentinel = Sentinel(online.step_timeout, lambda fault: log.error(self._saved_at(fault)))
        self._evaluator = Evaluator(config, plans, schedule, self._sentinel) if config.eval.n_eval_episodes else None
        self.step_listeners: list[Callable[[TransitionBatch], None]] = [p.after_step for p in context.plugins]

        self._epoch, self._done = 0, 0
        """How many epochs, and how many experiences, are over."""
        self._clocks = {name: Clock() for name in ("experience", "epoch", "evaluation")}
        self._episodes = [0] * len(context.members)
        """How many episodes each member has begun."""
        self._recent: list[list[float]] = [[] for _ in self._episodes]
        self._rollout: Rollout | None = None
        self._ends: set[str] = set()
        self._completes = False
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
    def _experience(self) -> Experience | None:
        """The one that is being trained on, or is next."""
        return next((each for each in self._context.experiences[self._done :] if each.trains), None)

    @property
    def _is_last(self) -> bool:
        later = self._context.experiences[self._experience.index + 1 :] if self._experience else ()
        return self.strategy.stop_requested or not any(experience.trains for experience in later)

    @property
    def at_end(self) -> bool:
        return self._experience is None or None not in self.diverged_at

    def due(self, interval: int) -> bool:
        return self.at_end or self.step % interval < self._context.num_envs or self.step in self.milestones

    def run(self, until: int | None = None, *, stop: Callable[[], bool] = lambda: False) -> None:
        self._require_whole()
        try:
            with threads(self.settings.threads), self.strategy.scope():
                # What was appended may be for evaluation alone.
                if self._experience is None and len(self._context.experiences) > 1:
                    self._score_appended()
                    self.save_checkpoint()
                self._run(until, stop)
        except (EnvFault, Abandoned) as fault:  # both come from inside a call to an environment
            self._drop_environments()
            self.update_interrupted = False
            if isinstance(fault, EnvFault):
                raise EnvFault(self._saved_at(fault)) from fault

    def _saved_at(self, fault: EnvFault) -> str:
        self.update_interrupted = False
        self.save_checkpoint()
        where = "in the evaluation after" if not self.strategy.training or self.pending else "after"
        return f"{str(fault).rstrip('.')}, {where} step {self.step:,}. All is saved, and the same command resumes."

    def _run(self, until: int | None, stop: Callable[[], bool]) -> None:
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
        rollout, started, context = self._rollout or self._enter(), time.perf_counter(), self._context
        if not context.in_rollout:
            context.call("before_rollout")
        try:
            batch = rollout.step(self.strategy, self._tick)
        except NoAction:
            self.diverged_at = [self.step if step is None else step for step in self.diverged_at]
            self._ends = set()
            return
        self._log_ended(rollout.ended)
        self.step = context.step
        for member in self._live() if rollout.resting.any() else ():
            if rollout.resting.reshape(len(self.members), -1)[member].any():
                self.diverged_at[member] = self.step
        if self._completes and context.in_rollout:  # the strategy does not call it itself
            context.call("after_rollout")
        for listener in self.step_listeners:
            listener(batch)
        self._ends |= {"experience", "epoch", "evaluation"} if self.strategy.stop_requested else set()
        if "experience" in self._ends and context.experience:
            for plugin in context.plugins:
                plugin.after_training(context.experience)
        self.seconds += time.perf_counter() - started

        if self._ends or self.due(self.settings.summary_freq):
            self.summarise()

    def _log_ended(self, episodes: list[Ended]) -> None:
        """Environments that step together take their step's numbers in turn, so each episode has a row of its own."""
        for episode in episodes:
            member, place = divmod(episode.env, self._context.num_envs)
            self._recent[member].append(episode.episode_return)
            values = {**{f"task/{k}": v for k, v in episode.task.items()}, "return": episode.episode_return}
            row = {f"episode/{name}": float(v) for name, v in (values | {"length": episode.length}).items()}
            self.histories[member].append({"step": self.step + place + 1, "time": round(time.time(), 3), **row})

    def _evaluate_step(self) -> bool:
        """Evaluate if that is due, close the epoch and the experience if they end here, and say if all was done."""
        self._ends, self.pending = set(self.pending) or self._ends, ()
        if self._evaluator and ("evaluation" in self._ends or self.step in self.milestones):
            self.update_interrupted, self.pending = False, tuple(sorted({"evaluation", *self._ends}))
            if not self._score(self.evaluate, last="experience" in self._ends and self._is_last):
                return False
            self.update_interrupted = True
        self._context.epoch = self._epoch = self._epoch + ("epoch" in self._ends)
        if "experience" in self._ends:
            self._leave()
        return True

    def _tick(self, batch: TransitionBatch) -> bool:
        """Count a step, note what ends with it, and say whether the episodes must."""
        online, clocks, context = self.config.online, self._clocks, self._context
        assert context.experience
        context.step = self.step + context.num_envs
        for clock in clocks.values():
            clock.steps += context.num_envs
            clock.episodes += int(batch.done[: context.num_envs].sum())  # a stack never counts in episodes
        spent = clocks["experience"].share(context.experience.budget)
        self.strategy.progress = min(1.0, spent)
        epoch = clocks["epoch"].lap(self._epoch_length)
        evaluation = clocks["evaluation"].lap(self._eval_every) if self._eval_every else epoch
        self._completes = self.strategy.completes_rollout(batch)
        over = spent >= 1 and self._completes
        ends = {"experience": over, "epoch": epoch or over, "evaluation": evaluation or over}
        self._ends = {name for name, ended in ends.items() if ended}
        if over:
            return not self._is_last
        if self._shares_env and self._evaluator and (evaluation or context.step in self.milestones):
            return True
        return epoch and online.task_per == "epoch" and bool(online.tasks) and not (self._epoch + 1) % online.task_every

    def _enter(self) -> Rollout:
        """Begin the present experience or, after resuming, new episodes in it."""
        experience, online, context = self._experience, self.config.online, self._context
        assert experience
        several = len(context.experiences) > 1
        if self.step == 0 and (several or self.settings.start_from):
            self.evaluate()
            self._log_each("", {STAGE: [0] * len(self.members)} if several else {})
        elif several and self._clocks["experience"].steps == 0:
            self._score_appended()
        if experience.num_envs != context.num_envs:
            self.update_interrupted = False
            self.save_checkpoint()  # recorded steps are stored as [step, environment]
            self.update_interrupted, context.num_envs = True, experience.num_envs
            self.strategy.set_num_envs(experience.num_envs)
        context.experience = experience
        if self._clocks["experience"].steps == 0:
            self.strategy.progress = 0.0
            if self._done and online.reset_optimizer:
                self.strategy.reset_optimizer()
            if self._done and online.reset_buffer:
                self.strategy.reset_buffer()
            self.strategy.begin_experience(experience)
            for plugin in context.plugins:
                plugin.before_experience(experience)
        kind = (experience.env.kind, len(self.members) * context.num_envs)
        if kind not in self._rollouts:
            options = {"workers": online.workers, "imports": self.config.imports, "sentinel": self._sentinel}
            self._rollouts[kind] = Rollout(experience.env, kind[1], **options)  # type: ignore[arg-type]
        self._rollout = self._rollouts[kind]
        self._restart(self._rollout)
        return self._rollout

    def _restart(self, rollout: Rollout) -> None:
        envs = range(self._context.num_envs)
        rollout.restart(
            [self.strategy.env_seed(seed, self.step, n) for seed in self.members.seeds for n in envs], self._assign
        )

    def _score_appended(self) -> None:
        """Complete the last stage's returns with those of the experiences that were appended since."""
        newest = f"eval/experience_{len(self._context.experiences) - 1}"
        if self._evaluator and any(newest not in self.row(member) for member in self._live()):
            parts = self._play()[1]
            self._log_each("eval/", {name: v for name, v in parts.items() if name.startswith("experience_")})
        for member in self._live():
            self._log(member, {} if STAGE in self.row(member) else {STAGE: self._done})

    def _assign(self, index: int) -> tuple[int, Task]:
        online, (member, env) = self.config.online, divmod(index, self._context.num_envs)
        assert self._context.experience
        count = {"epoch": self._epoch, "episode": self._episodes[member], "env": env}[online.task_per]
        place, task = self._schedule.at(count)
        self._episodes[member] += 1
        return place, (self._context.experience.env.task or {}) | task | online.simulator

    def _leave(self) -> None:
        experience, count = self._experience, len(self._context.experiences)
        assert experience
        for plugin in self._context.plugins:
            plugin.after_experience(experience)
        self._log_plugins()
        self._done, self._rollout = count if self.strategy.stop_requested else experience.index + 1, None
        self._clocks = {name: Clock() for name in self._clocks}
        for member in self._live() if count > 1 else ():
            self._log(member, {STAGE: experience.index + 1})
            if self._evaluator:
                stages = {int(row[STAGE]) - 1: row for row in self.histories[member] if STAGE in row}
                self._log(member, {f"continual/{name}": value for name, value in continual_metrics(stages).items()})

    def _log_plugins(self) -> None:
        """A plugin's own metric that is not finite is left out, since it says nothing of the agent."""
        logged, self._context.logged = self._context.logged, []
        for name in dict.fromkeys(name for row in logged for name in row):
            means = np.mean([row[name] for row in logged if name in row], axis=0)
            for member in self._live():
                self._log(member, {f"plugin/{name}": float(means[member])} if np.isfinite(means[member]) else {})

    def summarise(self) -> None:
        count, device = len(self.members), self.members.device
        taken = self.strategy.take_metrics()
        self._add_up([{k: torch.as_tensor(v, device=device).expand(count) for k, v in row.items()} for row in taken])
        for member in self._live():
            if recent := self._recent[member]:
                self._log(member, {"train/episode_return": statistics.fmean(recent)})
        self._recent = [[] for _ in self._recent]
        self._log_plugins()
        super().summarise()

    def evaluate(self) -> None:
        if not self._evaluator or all("eval/return_mean" in self.row(member) for member in self._live()):
            return
        self._context.call("before_eval")
        scored, parts = self._play()
        self._log_each("eval/", parts)
        self._log_episodes(scored, self.problem.reference_scores)
        if self.config.online.task_per == "epoch":
            self._log_each("task/", {k: [v] * len(scored) for k, v in self._schedule.at(self._epoch)[1].items()})
        self._context.metrics = [dict(self.row(member)) for member in range(len(self.members))]
        self._context.call("after_eval")
        self._log_plugins()

    def _play(self) -> tuple[list[Episodes], dict[str, list[float]]]:
        assert self._evaluator
        with threads(1):
            played = self._evaluator.run(self.strategy, self._epoch, [step is None for step in self.diverged_at])
        if self._shares_env and self._rollout:
            self._restart(self._rollout)
        return played

    def present_tasks(self) -> list[Task]:
        """The tasks that the last step's experience is scored at, for an evaluator other than this loop's."""
        online, context = self.config.online, self._context
        if online.task_per == "epoch":
            tasks = [self._schedule.at(max(0, self._epoch - ("epoch" in self._ends or self.finished)))[1]]
        else:
            count = len(self._schedule.listed) or max(1, self.config.eval.n_eval_episodes)
            tasks = [self._schedule(number)[1] for number in range(count)]
        plan = (context.experience or context.experiences[0]).env
        return [(plan.task or {}) | task for task in online.eval_tasks or tasks]

    def _finite(self) -> Sequence[bool]:
        return self.strategy.finite() or [True] * len(self.members)

    def _plugin_state(self) -> dict[str, Tensor]:
        plugins = enumerate(self._context.plugins)
        return {f"{ONLINE}plugin{index}.{key}": v for index, plugin in plugins for key, v in plugin.state().items()}

    def _tensors(self, member: int) -> dict[str, Tensor]:
        counts = [count for clock in self._clocks.values() for count in (clock.steps, clock.episodes)]
        place = torch.tensor([self._done, self._epoch, self._episodes[member], *counts])
        state = filled_rows({**self.strategy.state(), **self._plugin_state()})
        return {**{k: v[member].to("cpu", copy=True).contiguous() for k, v in state.items()}, f"{ONLINE}place": place}

    def _load(self, tensors: Sequence[dict[str, Tensor]]) -> None:
        state = {key: torch.stack([saved[key] for saved in tensors]) for key in tensors[0]}
        places = state.pop(f"{ONLINE}place").tolist()
        self._done, self._epoch, _, *counts = places[0]
        self._episodes, self._rollout = [place[2] for place in places], None
        self._clocks = {name: Clock(*counts[2 * index : 2 * index + 2]) for index, name in enumerate(self._clocks)}
        context = self._context
        context.experience = self._experience or context.experiences[self._done - 1]
        context.epoch, context.in_rollout = self._epoch, False
        if context.experience.num_envs != context.num_envs:
            context.num_envs = context.experience.num_envs
            self.strategy.set_num_envs(context.num_envs)
        load_into(plugins := self._plugin_state(), state)
        self.strategy.load_state({key: value for key, value in state.items() if key not in plugins})
        self.strategy.progress = self._clocks["experience"].share(context.experience.budget)

    def restore(self, states: Sequence[MemberState]) -> None:
        super().restore(states)
        self._context.step = self.step

    def _drop_environments(self) -> None:
        while self._rollouts:
            self._rollouts.popitem()[1].close()
        self._rollout = None

    def close(self) -> None:
        self._drop_environments()
        self._sentinel.close()
        if self._evaluator:
            self._evaluator.close()
