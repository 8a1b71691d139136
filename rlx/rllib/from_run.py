"""Opening a run's or a sweep's folder as an RLlib algorithm."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from rlx.config.identity import stacked
from rlx.core.errors import UserError
from rlx.core.imports import is_loaded, use_stored
from rlx.core.storage import open_folder
from rlx.rllib.algorithm import RlxAlgorithm
from rlx.rllib.classes import algorithm_class
from rlx.runs.run_folder import RunFolder, Step
from rlx.runs.stored_code import load_environment, stored_config
from rlx.runs.sweep_folder import SweepFolder, find_policy


def is_rlx_folder(path: Any) -> bool:
    """Whether it holds a run or a sweep. An address that rlx cannot read is left to RLlib."""
    if not isinstance(path, str | os.PathLike):
        return False
    try:
        folder = open_folder(path)
        return RunFolder(folder).record_file.exists() or SweepFolder(folder).exists()
    except Exception:
        return False


def from_run(
    wanted: type, path: Any, *, seed: int | None = None, step: Step = None, imports: Sequence[str] | str = ()
) -> RlxAlgorithm:
    """The run that the folder stands for, with one seed or all that have not diverged. The folder is only read."""
    run, seed = find_policy(path, seed)
    seeds = [seed] if seed is not None else run.usable_seeds() or run.seeds
    steps = {each: run.chosen_step(each, step) for each in seeds}
    if len(set(steps.values())) > 1:
        raise UserError(f"The seeds of {run.folder} were saved at different steps: {steps}. Name a `seed`.")
    try:
        settings, problem = stored_config(run, {"imports": imports}), run.record.problem
        kind = algorithm_class(settings.model.model_name)
        if not issubclass(kind, wanted):
            raise UserError(f"{run.folder} is a run of {kind.__name__}. Open it with that class, or with Algorithm.")
        for plan in filter(None, (problem.env, *problem.experiences)):
            load_environment(run, plan)
        if seeds != run.seeds:
            settings = stacked([(settings, each) for each in seeds])
        loaded = tuple(filter(is_loaded, settings.imports))
        settings = settings.replace({"train.device": "auto", "train.cuda_graphs": False, "imports": loaded})
        saved = {"problem": dataclasses.asdict(problem), "config": settings.flat(), "from_run": True}
        algorithm = kind(kind.get_default_config().showing(settings), saved=saved)
    finally:
        use_stored((), run.folder)  # the run's copies must not stand in for this user's files in later work
    states = [run.member(each).load(steps[each]) for each in seeds]
    algorithm.with_loop(lambda loop: loop.restore(states))
    return algorithm
