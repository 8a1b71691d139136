"""A job that learns in an environment."""

import contextlib
import copy
import dataclasses
import math
from typing import Self

from rlx.algorithms import registry
from rlx.config.tree import Config
from rlx.core.errors import ConfigError
from rlx.core.members import Members
from rlx.core.storage.folder import Folder
from rlx.data.dataset import Dataset
from rlx.envs import given
from rlx.envs.making import DEFAULT_TIME_LIMIT
from rlx.envs.rollout import flat_env
from rlx.envs.timestep import Timestep
from rlx.jobs.costs import Cost, evaluation_seconds, measure_online
from rlx.jobs.job import NO_OBJECTS, Job, UserObjects
from rlx.jobs.online_checks import check_scenario
from rlx.jobs.origin import load_origin
from rlx.jobs.strategies import check_keys_apply, make_plugin, make_strategy
from rlx.online.interfaces import Context, check_plugins
from rlx.online.loop import OnlineLoop
from rlx.online.recording import StepRecorder
from rlx.online.scenario import Schedule, stages_of
from rlx.runs.checkpoints import MemberFolder
from rlx.training.recorder import Recorder
from rlx.training.stack import build_stack


class OnlineJob(Job):
    @classmethod
    def check(cls, config: Config, dataset: Dataset | None, user: UserObjects = NO_OBJECTS) -> Self:
        if user.make_env:
            raise ConfigError("Online training needs an environment that is registered with Gymnasium.")
        job = cls(config, check_scenario(config, dataset, user), dataset, user)
        serves_once = (user.strategy and not user.strategy.reusable) or (user.plugins and not job.can_stack)
        if serves_once and len(config.train.seeds) > 1:
            raise ConfigError("One strategy or plugin object cannot serve several seeds in turn. Give one seed.")
        if copies := _copies_for_check(user):
            small = job.with_seeds(config.train.seeds[:1]).with_settings({"online.buffer_size": 1}).on_cpu()
            dataclasses.replace(small, user=copies).start().close()  # fails now if the parts do not fit
        return job

    def start(self, *, phases_home: Folder | None = None, fresh: bool = True) -> OnlineLoop:
        config, problem, user, data = self.config, self.problem, self.user, self.training_data()
        if len(config.train.seeds) > 1 and not self.can_stack:
            raise ConfigError("These seeds cannot train side by side. Give one, or use `rlx online` or a sweep.")
        policy = build_stack(config, problem.units, data.device)
        strategy = user.strategy or make_strategy(config, policy, data if problem.summary["transitions"] else None)
        if fresh:
            load_origin(config, policy)

        name = type(strategy).__name__ if user.strategy else config.model.model_name
        plugins = [*(make_plugin(plugin, config, strategy) for plugin in config.online.plugins), *user.plugins]
        check_plugins(strategy, name, plugins)
        check_keys_apply(strategy, name, config, from_user=bool(user.strategy))
        experiences = stages_of(config, problem.experiences)
        with contextlib.closing(flat_env(experiences[0].env)) as env:
            context = Context(
                observation_space=env.observation_space,
                action_space=env.action_space,
                num_envs=next(experience.num_envs for experience in experiences if experience.trains),
                members=Members(config.train.seeds, data.device),
                experiences=experiences,
                plugins=plugins,
            )
        schedule = Schedule(config, experiences[0].env, user.task_function)
        return OnlineLoop(config, problem, policy, strategy, context, schedule)

    def metric_names(self) -> list[str]:
        problem, online, count = self.problem, self.config.online, len(self.problem.experiences)
        if problem.rollouts_off:
            return ["train/episode_return"]
        names = ["eval/return_mean", "eval/return_std", "eval/length_mean", "train/episode_return"]
        names += ["eval/normalized_score"] if problem.reference_scores else []
        if count > 1:
            names += [f"eval/experience_{index}" for index in range(count)]
            names += [f"continual/{name}" for name in ("forgetting", "backward_transfer", "forward_transfer")]
        listed = online.eval_tasks or (
            online.tasks if isinstance(online.tasks, tuple) and online.task_per != "epoch" else ()
        )
        names += [f"eval/task_{index}" for index in range(len(listed))] if len(listed) > 1 else []
        return names

    def measure(self) -> Cost:
        loop = self.with_settings({"online.warmup_steps": 0, "eval.n_eval_episodes": 0}).start()
        return measure_online(loop, evaluation_seconds(self.config, self.problem) * len(self.problem.experiences))

    @property
    def can_stack(self) -> bool:
        """Members train side by side only under one of rlx's algorithms, and if nothing is counted in episodes."""
        online, mode = self.config.online, registry.main_form(self.config.model.model_name).online_mode
        amounts = [online.budget, online.epoch, online.eval_every, *(each.get("budget") for each in online.experiences)]
        if any(given.is_single(plan.id) for plan in self.problem.experiences):
            return False
        return bool(mode and mode.is_native) and all(Timestep.of("online", a).unit == "steps" for a in amounts if a)

    def can_pause_at(self, step: int) -> bool:
        stages = stages_of(self.config, self.problem.experiences)
        in_steps = all(stage.budget.unit == "steps" for stage in stages)
        return in_steps and len({stage.num_envs for stage in stages}) == 1 and step % stages[0].num_envs == 0

    @property
    def evaluation_count(self) -> int:
        every = Timestep.of("online.eval_every", self.config.online.eval_every or self.config.online.epoch)
        steps = every.value * (DEFAULT_TIME_LIMIT if every.unit == "episodes" else 1)
        return max(math.ceil(self.config.train.total_train_steps / steps), len(self.problem.experiences))

    def _recorder(self, members: list[MemberFolder]) -> Recorder:
        return (StepRecorder if self.config.online.record else Recorder)(members)


def _copies_for_check(user: UserObjects) -> UserObjects | None:
    """Copies for a test build of the loop, or None if the user's strategy or plugins can be used only once."""
    if user.strategy and user.strategy.reusable:
        check_plugins(user.strategy, type(user.strategy).__name__, user.plugins)
        return UserObjects(strategy=copy.copy(user.strategy), task_function=user.task_function)
    return None if user.strategy or user.plugins else user
