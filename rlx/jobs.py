"""One way in for offline and online runs alike: from layers of settings to a loop, and training it in a folder."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from rlx.algorithms import registry
from rlx.config.files import dotted
from rlx.config.identity import stacked
from rlx.config.loading import build_config, for_actions
from rlx.config.tree import Config
from rlx.config.values import checked
from rlx.core.errors import ConfigError
from rlx.core.interrupts import interruptible
from rlx.core.storage import Folder
from rlx.data.dataset import Dataset
from rlx.data.loading import open_dataset
from rlx.online import checking, opening
from rlx.online.loop import OnlineLoop
from rlx.online.opening import Given
from rlx.online.recording import StepRecorder
from rlx.online.scenario import experiences_of
from rlx.tracking.target import with_store
from rlx.training import preparing
from rlx.training.checkpoints import MemberFolder
from rlx.training.problem import Problem
from rlx.training.progress import ProgressBar
from rlx.training.recorder import Recorder
from rlx.training.run_folder import RunFolder
from rlx.training.sweep_folder import find_run, phases_home
from rlx.training.trainer import Trainer

log = logging.getLogger("rlx")
AnyLoop = Trainer | OnlineLoop
NOTHING_GIVEN = Given()


def is_online(config: Config) -> bool:
    return config.online.budget is not None or not registry.main_form(config.model.model_name).learns_offline


def resolve(
    layers: Sequence[Mapping[str, Any]],
    open_data: Callable[[Config], Dataset] = lambda config: open_dataset(config.data),
    *,
    online: bool | None = None,
    has_data: bool = False,
) -> tuple[Config, Dataset | None]:
    """The config and its dataset. It is built twice, since the kind of actions decides the algorithm's form.

    By default the config says whether it is `online`. `has_data` says that `open_data` needs no `data.path`.
    """
    typed = {key: value for layer in layers for key, value in dotted(layer)}
    origin = checked("train.start_from", str | None, typed.get("train.start_from"))
    machine = {"train.device": "auto", "train.cuda_graphs": False}  # these belong to where the origin ran
    base = {**find_run(origin).latest_settings(), **machine} if origin else None
    if base and (online or any(key.startswith("online.") for key in typed) or base.get("online.budget")):
        del base["train.total_train_steps"]  # it counted updates, or was worked out from a budget
        if "train.total_train_steps" in typed:
            base["online.budget"] = None
    config = preparing.with_absolute_paths(build_config(*layers, base=base))
    if online is False and is_online(config):
        raise ConfigError(f"This run of {config.model.model_name} learns in an environment. Use `rlx online`.")
    online = online or is_online(config)
    if not online and config.online != type(config.online)():
        raise ConfigError("The keys under online are for `rlx online`. In a sweep, set online.budget too.")
    dataset = open_data(config) if has_data or config.data.path or not online else None
    if dataset:
        discrete = dataset.spaces.discrete
    else:
        first = experiences_of(checking.with_budget(config, None), checking.known_env(config, None))[0]
        discrete = checking.env_units(first.env).spaces.discrete
    config = with_store(preparing.with_absolute_paths(build_config(*layers, for_actions(discrete), base=base)))
    return checking.with_budget(config, dataset) if online else config, dataset


def prepare(
    config: Config, dataset: Dataset | None, make_env: Callable[[], Any] | None = None, given: Given = NOTHING_GIVEN
) -> Problem:
    """Check everything that can be checked before training."""
    if not is_online(config):
        assert dataset
        return preparing.prepare(config, dataset, make_env)
    if make_env:
        raise ConfigError("Online training needs an environment that is registered with Gymnasium.")
    problem = checking.pose(config, dataset)
    if spare := given.for_check():
        small = stacked([(config, config.train.seeds[0])]).replace({"online.buffer_size": 1})
        opening.start(small, problem, lambda: dataset, spare, device=torch.device("cpu")).close()  # type: ignore[arg-type,return-value]
    return problem


def begin(
    config: Config,
    problem: Problem,
    dataset: Callable[[], Dataset],
    *,
    make_env: Callable[[], Any] | None = None,
    run: Folder | None = None,
    fresh: bool = True,
    given: Given = NOTHING_GIVEN,
) -> AnyLoop:
    """A loop at step 0. If it is not `fresh`, it is about to be restored, and does not read `train.start_from`."""
    if is_online(config):
        if len(config.train.seeds) > 1 and not checking.stacks(config):
            raise ConfigError("These seeds cannot train side by side. Give one, or use `rlx online` or a sweep.")
        return opening.start(config, problem, dataset, given, fresh=fresh)
    make = preparing.start if fresh else Trainer
    return make(config, problem, dataset, make_env=make_env, phases_home=run and phases_home(run))


def record(loop: AnyLoop, members: list[MemberFolder]) -> Recorder:
    """Resume the loop from its members' folders, and keep it in them from here on."""
    recorder = (StepRecorder if isinstance(loop, OnlineLoop) and loop.config.online.record else Recorder)(members)
    recorder.attach(loop)
    return recorder


def can_stack(config: Config) -> bool:
    return not is_online(config) or checking.stacks(config)


def advance(loop: AnyLoop, recorder: Recorder, run: RunFolder, stopping: Callable[[], bool]) -> None:
    """Train a recorded loop to its end, with a progress bar. If it is stopped first, save it."""
    if isinstance(loop, OnlineLoop) or loop.prepare(stopping):
        resumed = f", from step {loop.step:,}" if loop.step else ""
        log.info(f"Training seeds {list(loop.members.seeds)} on {loop.members.device} in {run.folder}{resumed}.")
        with ProgressBar(loop) as bar:
            loop.callbacks.append(bar)
            loop.run(stop=stopping)
    if not loop.finished:
        recorder.save(loop, stopped=True)


def fit(run: RunFolder, config: Config, dataset: Any, given: Given = NOTHING_GIVEN) -> bool:
    """Train a run to its end, and say whether the user stopped it first."""
    with interruptible() as stopping:
        for seeds in [run.seeds] if can_stack(config) else [[seed] for seed in run.seeds]:
            members = [run.member(seed) for seed in seeds]
            if all(member.done(verify=True) for member in members):
                continue
            own = stacked([(config, seed) for seed in seeds])
            loop = begin(own, run.record.problem, lambda: dataset, run=run.folder, given=given)
            try:
                advance(loop, record(loop, members), run, stopping)
                if not loop.finished:
                    return True
            finally:
                loop.close()
    return False
