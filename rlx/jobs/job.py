"""A run that has passed its checks, and can be started. `OfflineJob` and `OnlineJob` are the two kinds."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rlx.config.identity import stacked
from rlx.config.tree import Config
from rlx.core.members import choose_device
from rlx.core.storage.folder import Folder
from rlx.data.dataset import Dataset
from rlx.envs import given
from rlx.jobs.costs import Cost
from rlx.online.interfaces import Plugin, Strategy
from rlx.online.loop import OnlineLoop
from rlx.runs.checkpoints import MemberFolder
from rlx.runs.problem import Problem
from rlx.runs.sweep_folder import phases_home
from rlx.training.data import TrainingData
from rlx.training.offline_loop import OfflineLoop
from rlx.training.recorder import Recorder

AgentLoop = OfflineLoop | OnlineLoop


@dataclass(frozen=True, kw_only=True)
class UserObjects:
    """What a caller passes from Python, because a config cannot hold it."""

    strategy: Strategy | None = None
    task_function: Callable[[int], Any] | None = None
    plugins: Sequence[Plugin] = ()
    environments: Sequence[Any] = ()
    """Factories, instances and wrappers, which the config has names for."""
    make_env: Callable[[], Any] | None = None
    """Replaces the environment that the config names."""
    on_start: Callable[[Any], None] | None = None
    """Called with each loop before it trains, to give it another scorer or more callbacks."""

    @property
    def recorded(self) -> list[Any]:
        """The objects whose code a run records."""
        objects: tuple[Any, ...] = (self.strategy, self.task_function, *self.plugins, *self.environments)
        return [item.unwrapped if given.is_instance(item) else item for item in objects if item is not None]


NO_OBJECTS = UserObjects()


@dataclass(frozen=True)
class Job(ABC):
    config: Config
    problem: Problem
    dataset: Dataset | None = None
    """If the run has data and this is None, the data is opened by its fingerprint when it is first needed."""
    user: UserObjects = NO_OBJECTS

    @classmethod
    @abstractmethod
    def check(cls, config: Config, dataset: Dataset | None, user: UserObjects = NO_OBJECTS) -> Self:
        """Check all that can be checked before training, and return the job."""

    @staticmethod
    def checked_sections(config: Config) -> tuple[str, ...]:
        """The sections of the config that `check` reads. Runs that agree in those can share one check."""
        return ("model.", "data.", "env.", "eval.", "hp.", "train.", "online.")

    @abstractmethod
    def start(self, *, phases_home: Folder | None = None, fresh: bool = True) -> AgentLoop:
        """A loop at step 0. Unless it is `fresh`, it is about to be restored, and does not read `train.start_from`."""

    @abstractmethod
    def metric_names(self) -> list[str]:
        """The metrics that a sweep can rank this job by."""

    @abstractmethod
    def measure(self) -> Cost:
        """Time a few throwaway updates on this machine."""

    @property
    def can_stack(self) -> bool:
        """Whether several seeds can train side by side."""
        return True

    def can_pause_at(self, step: int) -> bool:
        """Whether a scheduler can stop every member at exactly this step, and at its multiples."""
        return True

    @property
    def evaluation_count(self) -> int:
        return math.ceil(self.config.train.total_train_steps / self.config.train.eval_freq)

    def _recorder(self, members: list[MemberFolder]) -> Recorder:
        return Recorder(members)

    def resume(self, members: list[MemberFolder]) -> tuple[AgentLoop, Recorder]:
        """A loop at its members' last checkpoint, if they have one, and the recorder that keeps it in their folders."""
        restored = self.config.train.start_from and all(member.checkpoint_step(verify=True) for member in members)
        loop = self.start(phases_home=phases_home(members[0].folder.parent), fresh=not restored)
        recorder = self._recorder(members)
        recorder.attach(loop)
        if self.user.on_start:
            self.user.on_start(loop)
        return loop, recorder

    def training_data(self) -> TrainingData:
        return TrainingData(self.config, self.problem, choose_device(self.config.train.device), self.dataset)

    def with_settings(self, changes: dict[str, Any]) -> Self:
        """The same job with settings changed that do not bear on its checks."""
        return dataclasses.replace(self, config=self.config.replace(changes))

    def with_seeds(self, seeds: Sequence[int]) -> Self:
        return dataclasses.replace(self, config=stacked([(self.config, seed) for seed in seeds]))

    def on_cpu(self) -> Self:
        """For a test build in a sweep's driver, which may have no GPU."""
        return self.with_settings({"train.device": "cpu", "train.cuda_graphs": False})
