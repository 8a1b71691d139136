"""What the command line and Python callers ask for. `rlx/__init__.py` lists the functions that are public."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from rlx.config.files import dotted
from rlx.config.sweep import read_sweep
from rlx.config.values import checked
from rlx.core.errors import ConfigError
from rlx.core.imports import code_scope
from rlx.core.memory import explained_memory_errors
from rlx.core.results import Result
from rlx.core.settings import Count
from rlx.core.spaces import Policy
from rlx.core.storage import Folder, open_folder
from rlx.data.dataset import Dataset
from rlx.envs.given import is_instance
from rlx.jobs.from_python import as_strategy, with_environment
from rlx.jobs.inspection import checked_dataset
from rlx.jobs.job import UserObjects
from rlx.jobs.offline import OfflineJob
from rlx.jobs.online import OnlineJob
from rlx.jobs.resolving import Inputs, check_job, name_of_function, resolve
from rlx.jobs.running import default_folder_name, train_job
from rlx.online.interfaces import Plugin
from rlx.runs.destination import out_folder
from rlx.runs.frames import curves_frame, results_frame
from rlx.runs.results import Run, Sweep
from rlx.runs.run_folder import RunFolder, Step
from rlx.runs.sweep_folder import find_policy, find_run
from rlx.saved import estimates, policies, scoring
from rlx.tracking.fetching import fetched

if TYPE_CHECKING:
    import pandas
    from gymnasium.vector import VectorEnv

Location = str | os.PathLike[str]


def load_dataset(
    dataset: Any, overrides: Mapping[str, Any] | None = None, *, config: Location | None = None
) -> Dataset:
    """Read and check a path, a Minari id, a DataFrame or a dict of arrays. Warnings go to the `rlx` logger."""
    return checked_dataset(Inputs(dataset, overrides, config))


@code_scope()
@explained_memory_errors()
def train(
    algorithm: str | None = None,
    dataset: Any = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: Location | None = None,
    out: Location | None = None,
) -> Run:
    """Train one run in this process, without Ray, or resume the one in `out`.

    `dataset` is anything that `load_dataset` takes or returns.
    `overrides` holds dotted keys of the config tree, and wins over the `config` file. A mistake raises
    `UserError` before any training. Ctrl-C saves a checkpoint, and then raises `KeyboardInterrupt`.
    """
    inputs = Inputs(dataset, overrides, config)
    layers = [*inputs.layers, {"model.model_name": algorithm} if algorithm else {}]
    job = check_job(*resolve(layers, inputs.open, kind=OfflineJob))
    return train_job(job, RunFolder(out_folder(out, default_folder_name(job))))


@code_scope()
@explained_memory_errors()
def train_online(
    algorithm: Any = None,
    env: Any = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    config: Location | None = None,
    out: Location | None = None,
    plugins: Sequence[Plugin] = (),
    wrappers: Sequence[Any] = (),
) -> Run:
    """As `train`, but learning in an environment: a Gymnasium id, a function that makes one, or an instance.

    `algorithm` may be a `Strategy`, or a model of Stable-Baselines3. Each of the `wrappers` takes an environment and
    returns one. `online.tasks` may be a function, and `data.path` anything that `train` takes.
    """
    strategy, keys = as_strategy(algorithm), dict(dotted(overrides or {}))
    if env is None and strategy and not (config or {"env.external.env_name", "online.experiences"} & keys.keys()):
        env = strategy.environment()
    keys, environments = with_environment(keys, env, wrappers)
    if strategy and not config and not any(map(is_instance, environments)):
        keys = strategy.defaults() | keys
    task_function = keys["online.tasks"] if callable(keys.get("online.tasks")) else None
    keys |= {"online.tasks": name_of_function(task_function)} if task_function else {}
    keys |= strategy.settings() if strategy else {"model.model_name": algorithm} if algorithm else {}
    dataset = None if isinstance(keys.get("data.path"), str | os.PathLike) else keys.get("data.path")
    inputs = Inputs(dataset, keys, config)
    user = UserObjects(strategy=strategy, task_function=task_function, plugins=plugins, environments=environments)
    job = check_job(*resolve(inputs.layers, inputs.open, kind=OnlineJob, has_data=dataset is not None), user)
    return train_job(job, RunFolder(out_folder(out, default_folder_name(job))))


@code_scope()
def load_policy(
    run: Location, seed: int | None = None, *, step: Step = None, imports: Sequence[str] | str = ()
) -> Policy:
    """The policy in a finished run's folder, an RLlib checkpoint, a sweep's best run, or at runs:/ or models:/.

    Without a seed, it is that of the lowest one that did not diverge. An unfinished run needs a `step`, which may be
    "latest" or "best". `imports` names code that the run needs, if this user has not used it before.
    """
    return policies.load_policy(*find_policy(fetched(run), seed), checked("step", Step, step), imports)


@code_scope()
def load_learned_env(run: Location, num_envs: int = 1, overrides: Mapping[str, Any] | None = None) -> "VectorEnv":
    """A run's learned dynamics as a Gymnasium vector environment. They are trained first if the run has none.

    `overrides` may hold keys under `env.learned`, and `eval.max_episode_steps`.
    """
    folder = find_run(run, or_top_estimate=True)
    return estimates.learned_env(folder, checked("num_envs", Count, num_envs), dict(dotted(overrides or {})))


@code_scope()
def evaluate(
    run: Location,
    overrides: Mapping[str, Any] | None = None,
    *,
    method: str = "env",
    step: Step = None,
    env: Any = None,
    wrappers: Sequence[Any] = (),
) -> Result:
    """Score each seed's last checkpoint in the environment, or by the off-policy estimate fqe or mb_ope.

    In the environment, `step` may name another checkpoint, and `env` and `wrappers` are as in `train_online`.
    """
    if method not in ("env", "fqe", "mb_ope"):
        raise ConfigError(f"The method must be env, fqe or mb_ope, but is {method!r}.")
    folder, keys = (
        find_run(fetched(run), or_top_estimate=True),
        with_environment(dict(dotted(overrides or {})), env, wrappers)[0],
    )
    if method == "env":
        return Result(scoring.evaluate(folder, keys, "latest" if step is None else checked("step", Step, step)))
    if step is not None:
        raise ConfigError(f"{method} values the last checkpoints, and takes no step.")
    return Result(estimates.evaluate(folder, method, keys))


@code_scope()
def sweep(
    spec: Location | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    out: Location | None = None,
    callbacks: Sequence[Any] = (),
) -> Sweep:
    """Run a sweep on Ray Tune, or resume the one in `out`. `spec` is a sweep file, or its content.

    `data.path` may be anything that `load_dataset` takes, and the data's functions may be given as they are.
    `callbacks` are Tune's own `ray.tune.Callback` objects.
    """
    from rlx.tune.from_python import split_objects
    from rlx.tune.opening import default_folder
    from rlx.tune.sweeping import run_sweep

    source, keys, inputs = split_objects(spec, overrides or {})
    settled = read_sweep(source, keys)
    return run_sweep(settled, out or default_folder(settled, read_sweep(source, {})), inputs, callbacks)


@code_scope()
@explained_memory_errors()
def auto(
    dataset: Any = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    effort: Literal["quick", "normal", "thorough"] = "normal",
    config: Location | None = None,
    out: Location | None = None,
) -> Result:
    """From a log to a verdict: choose a history and algorithms, sweep them, judge them, and write the report."""
    from rlx.tune import auto

    return Result(auto.auto(Inputs(dataset, overrides, config), effort, out))


@code_scope()
@explained_memory_errors()
def judge(folder: Location | Sequence[Location], overrides: Mapping[str, Any] | None = None) -> Result:
    """Weigh every seed in a folder, or in several, against the logged controller. The first gets the verdict."""
    from rlx.report.verdict_page import write_report
    from rlx.verdicts import judging, telling

    folders = [open_folder(each) for each in ([folder] if isinstance(folder, str | os.PathLike) else folder)]
    verdict = judging.judge(folders, overrides or {})
    return Result({**telling.verdict_json(verdict, folders[0]), "report": write_report(folders[0], verdict)})


def load_results(folder: Location | Sequence[Location]) -> "pandas.DataFrame":
    """A row for each run and seed, with its settings and last metrics. A sweep's best run comes first.

    `folder` may be a list, or a folder that has runs or sweeps directly inside it.
    """
    return results_frame(_opened(folder))


def load_curves(folder: Location | Sequence[Location]) -> "pandas.DataFrame":
    """A row for each run, seed, step and metric, of the same folders as `load_results` takes."""
    return curves_frame(_opened(folder))


def _opened(folder: Location | Sequence[Location]) -> list[Folder]:
    return [open_folder(each) for each in ([folder] if isinstance(folder, str | os.PathLike) else folder)]
