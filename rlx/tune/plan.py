"""A sweep's settings as checked runs."""

import contextlib
import dataclasses
import functools
import importlib.util
import itertools
import logging
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, get_args

from rlx.config.identity import per_member_keys, short_name, stack_key, with_seeds
from rlx.config.idle import idle_warning, without_idle
from rlx.config.loading import applies_to, build_config
from rlx.config.space import draw_settings, grid_points, place_of
from rlx.config.sweep import Asha, Pbt, Resources, SweepSpec
from rlx.config.tree import Config, ModelSettings
from rlx.core.errors import ConfigError, UserError, suggest
from rlx.core.records import digest
from rlx.data.dataset import Dataset
from rlx.evaluation.settings import Method
from rlx.jobs.data_checks import announce_data
from rlx.jobs.job import Job
from rlx.jobs.resolving import Inputs, check_job, job_class, resolve
from rlx.runs.problem import Problem
from rlx.runs.sweep_folder import SweepFolder
from rlx.runs.verdict import METRIC
from rlx.training.estimating import discounts
from rlx.training.phase_plan import PhasePlan

log = logging.getLogger("rlx")


@dataclass(frozen=True)
class PlannedRun:
    id: str
    params: dict[str, Any]
    job: Job

    @property
    def config(self) -> Config:
        return self.job.config

    @property
    def problem(self) -> Problem:
        return self.job.problem

    @functools.cached_property
    def effect(self) -> str:
        """A name shared by runs that differ only in settings that have no effect on them."""
        return short_name(without_idle(self.config), self.problem.fingerprint)


class Planner:
    """Turns settings into runs. Runs on the same data share the work of checking it."""

    def __init__(self, spec: SweepSpec, inputs: Inputs | None = None) -> None:
        """`inputs` has the arrays and the functions that a caller gave from Python."""
        self.spec, self._inputs = spec, inputs or Inputs(None, None, None)
        self.algorithm = str(spec.config.get("model.model_name", ModelSettings.model_name))
        self._datasets: dict[str, Dataset] = {}
        self._checked: dict[str, Job] = {}
        self._metrics_checked: set[str] = set()

    def settings(self) -> list[dict[str, Any]]:
        return draw_settings(self.spec.space, self.spec.samples, self.spec.seed, self.algorithm)

    @functools.cached_property
    def points(self) -> dict[str, dict[str, Any]]:
        """The grid's points, by name."""
        return {place_of(point, self.algorithm): point for point in grid_points(self.spec.space, self.spec.samples)}

    def proposed(self, place: str, drawn: dict[str, Any]) -> dict[str, Any]:
        """The setting that Optuna's draws at a grid point stand for. It draws a choice by its position."""
        space = self.spec.space
        setting = self.points[place] | {
            k: space[k].values[v] if space[k].kind == "choice" else v for k, v in drawn.items()
        }
        name = setting.get("model.model_name", self.algorithm)
        return {key: value for key, value in setting.items() if applies_to(key, name)}

    def runs(self, sweep: SweepFolder | None = None) -> list[PlannedRun]:
        """Every run of a grid or random search.

        Settings that come to the same thing are one run, unless the `sweep`'s folder has recorded them apart.
        """
        settings, recorded = self.settings(), sweep.recorded_runs() if sweep else ()
        self._check_space(settings)
        every: dict[str, PlannedRun] = {}
        planned = [self.run(setting) for setting in settings]
        stored_ids = _stored_ids(sweep, planned) if sweep else {}
        for run in (dataclasses.replace(run, id=stored_ids.get(run.id, run.id)) for run in planned):
            every.setdefault(run.id, run)
        for warning in dict.fromkeys(filter(None, (idle_warning(run.config) for run in every.values()))):
            log.warning(warning)
        runs, effects = [], {run.effect for run in every.values() if run.id in recorded}
        for run in every.values():
            if run.id in recorded or run.effect not in effects:
                runs.append(run)
                effects.add(run.effect)
        _check_search(self, runs)
        if self.ranking_method:
            _check_one_judge(self.ranking_method, runs)
        return runs

    def _check_space(self, settings: list[dict[str, Any]]) -> None:
        """Check the ends of each range, which the draws may happen to miss, with each algorithm."""
        examples = {setting.get("model.model_name", self.algorithm): setting for setting in settings}
        for key, dimension in self.spec.space.items():
            if key == "model.model_name":
                continue
            users = [setting for name, setting in examples.items() if applies_to(key, name)]
            for setting, value in itertools.product(users or settings[:1], dimension.extremes()):
                build_config(self.spec.config, {**setting, key: value})
            names = self.spec.space.get("model.model_name")
            if not users and not (names and any(applies_to(key, name) for name in names.values)):
                raise ConfigError(f"The space varies {key}, but no setting of this sweep uses that algorithm.")

    def _config(self, params: dict[str, Any]) -> Config:
        for key, value in params.items():  # they may come from the sweep's folder, which must not name code
            known = self.spec.space.get(key)
            if not (known and (isinstance(value, int | float) or digest(value) in map(digest, known.values))):
                raise ConfigError(
                    f"A run of this sweep has {key}={value}, which is no longer in its space. "
                    "Put it back, or choose another --out."
                )
        config, _ = resolve([self.spec.config, params], self.dataset, has_data=self._inputs.has_data)
        methods = (*config.eval.ope.methods, *([self.ranking_method] if self.ranking_method else []))
        return config.replace({"eval.ope.methods": tuple(dict.fromkeys(methods))})

    @property
    def ranking_method(self) -> str | None:
        """The off-policy estimate that the metric comes from, if any."""
        return next((name for name in get_args(Method) if self.spec.metric.startswith(f"eval/{name}")), None)

    def run(self, params: dict[str, Any]) -> PlannedRun:
        job = self._job(self._config(params))
        return PlannedRun(_run_id(job.config, job.problem), params, job)

    def changes(self, run: PlannedRun, params: dict[str, Any]) -> dict[str, Any]:
        """The plain keys, with their values, that would differ if a run had these params."""
        current = run.config.flat()
        return {key: value for key, value in self._config(params).flat().items() if value != current[key]}

    def population(self, run: PlannedRun) -> str:
        """A key shared by the runs between which PBT may pass weights."""
        grid = {key: value for key, value in run.params.items() if self.spec.space[key].kind == "grid"}
        return digest([stack_key(run.config), run.config.train.seeds, grid])

    def dataset(self, config: Config) -> Dataset:
        if (key := digest(config.data)) not in self._datasets:
            self._datasets[key] = self._inputs.open(config)
        return self._datasets[key]

    def _job(self, config: Config) -> Job:
        sections = job_class(config).checked_sections(config)
        key = digest({name: value for name, value in config.flat().items() if name.startswith(sections)})
        if key not in self._checked:
            job = check_job(config, self.dataset(config) if config.data.path or self._inputs.has_data else None)
            if all(known.problem.fingerprint != job.problem.fingerprint for known in self._checked.values()):
                announce_data(config, job.problem)
            metrics_key = digest([config.model, config.data, config.env, config.eval, config.online])
            if metrics_key not in self._metrics_checked and self.spec.metric != METRIC:
                self._check_metric(job)
                self._metrics_checked.add(metrics_key)
            self._checked[key] = job
        return dataclasses.replace(self._checked[key], config=config)

    def _check_metric(self, job: Job) -> None:
        config, problem, metric, names = job.config, job.problem, self.spec.metric, job.metric_names()
        if metric in names:
            return
        choices = list(dict.fromkeys(["eval/fqe", "eval/mb_ope", *names]))
        if metric.startswith("eval/") and problem.rollouts_off:
            raise ConfigError(
                f"The sweep ranks by {metric}, but rollouts are off: {problem.rollouts_off} "
                f"Set env.external.env_name, or choose another metric: {', '.join(choices)}."
            )
        raise ConfigError(
            f"{config.model.model_name} logs no metric {metric} here. {suggest(metric, choices)} "
            f"It logs {', '.join(names)}."
        )


def _run_id(config: Config, problem: Problem) -> str:
    return f"{config.model.model_name}-{short_name(config, problem.fingerprint)}"


def _stored_ids(sweep: SweepFolder, planned: list[PlannedRun]) -> dict[str, str]:
    """The id that each planned run is stored under. It differs once seeds were added, or a default has changed."""
    algorithms, stored = {run.config.model.model_name for run in planned}, defaultdict[tuple[int, ...], dict](dict)
    for run_id in sweep.recorded_runs():
        with contextlib.suppress(UserError):  # a damaged run is trained again under today's id
            record = sweep.run(run_id).record
            if record.config["model.model_name"] in algorithms:
                config = build_config(base=record.config)
                stored[config.train.seeds][_run_id(config, record.problem)] = run_id
    found: dict[str, str] = {}
    # A run that is stored with its very seeds comes first, since a space may vary them.
    for exact, run, (seeds, ids) in itertools.product((True, False), planned, stored.items()):
        own = run.config.train.seeds
        if run.id in found or (seeds == own) != exact or not {*seeds} <= {*own}:
            continue
        if run_id := ids.pop(run.id if exact else _run_id(with_seeds(run.config, seeds), run.problem), None):
            found[run.id] = run_id
    return found


def with_resources(config: Config, resources: Resources) -> Config:
    """The config as a trial runs it: on the GPU only if one is reserved, and on all its reserved cores."""
    device = "cpu" if config.train.device == "auto" and not resources.gpu else config.train.device
    return config.replace({"train.device": device, "train.threads": max(config.train.threads, int(resources.cpu))})


def _check_one_judge(method: str, runs: list[PlannedRun]) -> None:
    """Estimates rank runs only if they are of the same quantity, and rank them best if one model makes them all."""
    for fingerprint in {run.problem.fingerprint for run in runs}:
        rivals = [run for run in runs if run.problem.fingerprint == fingerprint]
        if len({discount for run in rivals for discount in discounts(method, run.config)}) > 1:
            raise ConfigError(f"Returns under different discounts do not compare. Set one eval.ope.{method}.discount.")
        judges = {PhasePlan("d_ope", run.config).folder_name(fingerprint, run.problem.units) for run in rivals}
        if method == "mb_ope" and len(judges) > 1:
            log.warning(
                f"These runs are judged by {len(judges)} different dynamics models, so part of any gap between "
                "them is the models'. To share one, vary nothing under env.learned, and no scaler or history."
            )


def _check_search(planner: Planner, runs: list[PlannedRun]) -> None:
    spec = planner.spec
    varied = [key for key, dimension in spec.space.items() if dimension.kind != "grid"]
    if any(run.config.train.device.startswith("cuda") for run in runs) and not spec.resources.gpu:
        raise ConfigError("train.device asks for a GPU, but resources.gpu is 0. Reserve one, or a fraction of one.")
    if any(run.config.train.cuda_graphs for run in runs) and not spec.resources.gpu:
        raise ConfigError("train.cuda_graphs needs a GPU, but resources.gpu is 0.")
    if spec.metric == METRIC and (spec.scheduler or spec.search == "optuna"):
        raise ConfigError("ASHA, PBT and Optuna steer by a number, and the metric verdict has none.")
    if spec.search == "optuna":
        if importlib.util.find_spec("optuna") is None:
            raise ConfigError(
                "search: optuna needs Optuna. Install rlx with its extra: pip install 'path/to/rlx[optuna]'."
            )
        if not varied or isinstance(spec.scheduler, Pbt):
            raise ConfigError(
                "search: optuna needs a key in the space that is not a grid, and cannot be used with PBT."
            )
    if not (spec.scheduler or spec.search == "optuna"):
        return
    if any(spec.members_per_trial not in (None, len(run.config.train.seeds)) for run in runs):
        raise ConfigError(
            "ASHA, PBT and Optuna need one run, with all its seeds, in each trial. "
            "Leave members_per_trial out, or set it to the number of seeds."
        )
    if any(len(run.config.train.seeds) > 1 and not run.job.can_stack for run in runs):
        raise ConfigError(
            "ASHA, PBT and Optuna need a run's seeds side by side, which rules out sb3 and counting in episodes. "
            "Give one seed."
        )
    for run in runs if spec.scheduler else ():
        total, scheduler = run.config.train.total_train_steps, spec.scheduler
        first = scheduler.interval(total) if isinstance(scheduler, Pbt) else min(scheduler.rungs(total), default=0)  # type: ignore[union-attr]
        if not run.job.can_pause_at(first):
            raise ConfigError(
                "A scheduler needs budgets in steps, and intervals that are multiples of online.num_envs."
            )
    totals = {run.config.train.total_train_steps for run in runs}
    if isinstance(spec.scheduler, Asha) and not spec.scheduler.rungs(min(totals)):
        raise ConfigError("scheduler.grace_period must be below train.total_train_steps, or ASHA would stop nothing.")
    if isinstance(spec.scheduler, Pbt):
        if len(totals) > 1 or spec.scheduler.interval(min(totals)) >= min(totals):
            raise ConfigError("PBT needs one train.total_train_steps, above scheduler.perturbation_interval.")
        _check_population(planner, runs, varied)


def _check_population(planner: Planner, runs: list[PlannedRun], varied: list[str]) -> None:
    for run, key in itertools.product({run.config.model.model_name: run for run in runs}.values(), varied):
        for value in planner.spec.space[key].extremes() if key in run.params else ():
            free = set(per_member_keys(run.config))
            if key == "model.model_name" or set(planner.changes(run, {**run.params, key: value})) - free:
                raise ConfigError(f"PBT changes only per-member scalars, and {key} is not one. Make it a grid.")
    sizes = Counter(map(planner.population, runs))
    if not varied or min(sizes.values()) < 2:
        raise ConfigError("PBT needs a key in the space that is not a grid, and at least 2 samples.")
