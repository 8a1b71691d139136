"""A sweep's settings as checked runs."""

import importlib.util
import itertools
import logging
from collections import Counter
from dataclasses import dataclass
from typing import Any, get_args

from rlx import jobs
from rlx.config.identity import per_member_keys, short_name, stack_key
from rlx.config.loading import applies_to, build_config
from rlx.config.schedule import needed_phases
from rlx.config.space import draw_settings
from rlx.config.sweep import Asha, Pbt, Resources, SweepSpec
from rlx.config.tree import Config, ModelSettings
from rlx.core.errors import ConfigError, suggest
from rlx.core.records import digest
from rlx.data.dataset import Dataset
from rlx.data.loading import open_dataset
from rlx.data.settings import DataSettings
from rlx.evaluation.settings import Method
from rlx.online.scenario import budgets
from rlx.online.trial_run import online_metric_names
from rlx.training.estimating import discounts
from rlx.training.phase_plan import PhasePlan
from rlx.training.preparing import announce
from rlx.training.problem import Problem
from rlx.training.trial_run import metric_names

log = logging.getLogger("rlx")


@dataclass(frozen=True)
class PlannedRun:
    id: str
    params: dict[str, Any]
    config: Config
    problem: Problem


class Planner:
    """Turns settings into runs. Runs on the same data share the work of checking it."""

    def __init__(self, spec: SweepSpec) -> None:
        self.spec = spec
        self.algorithm = str(spec.config.get("model.model_name", ModelSettings.model_name))
        self._datasets: dict[DataSettings, Dataset] = {}
        self._problems: dict[str, Problem] = {}
        self._metrics_checked: set[str] = set()

    def settings(self) -> list[dict[str, Any]]:
        return draw_settings(self.spec.space, self.spec.samples, self.spec.seed, self.algorithm)

    def runs(self) -> list[PlannedRun]:
        """Every run of a grid or random search. Settings that come to the same thing are one run."""
        settings = self.settings()
        self._check_space(settings)
        distinct: dict[str, PlannedRun] = {}
        for run in map(self.run, settings):
            distinct.setdefault(run.id, run)
        runs = list(distinct.values())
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
        config, _ = jobs.resolve([self.spec.config, params], self.dataset)
        methods = (*config.eval.ope.methods, *([self.ranking_method] if self.ranking_method else []))
        return config.replace({"eval.ope.methods": tuple(dict.fromkeys(methods))})

    @property
    def ranking_method(self) -> str | None:
        """The off-policy estimate that the metric comes from, if any."""
        return next((name for name in get_args(Method) if self.spec.metric.startswith(f"eval/{name}")), None)

    def run(self, params: dict[str, Any]) -> PlannedRun:
        config = self._config(params)
        problem = self._problem(config)
        name = short_name(config, problem.fingerprint)
        return PlannedRun(f"{config.model.model_name}-{name}", params, config, problem)

    def changes(self, run: PlannedRun, params: dict[str, Any]) -> dict[str, Any]:
        """The plain keys, with their values, that would differ if a run had these params."""
        own = run.config.flat()
        return {key: value for key, value in self._config(params).flat().items() if value != own[key]}

    def population(self, run: PlannedRun) -> str:
        """The same for runs between which PBT may pass weights."""
        grid = {key: value for key, value in run.params.items() if self.spec.space[key].kind == "grid"}
        return digest([stack_key(run.config), run.config.train.seeds, grid])

    def dataset(self, config: Config) -> Dataset:
        if config.data not in self._datasets:
            self._datasets[config.data] = open_dataset(config.data)
        return self._datasets[config.data]

    def _problem(self, config: Config) -> Problem:
        checks_all = config.train.start_from or needed_phases(config) or jobs.is_online(config)
        shared = ("model.", "data.", "env.", "eval.", *(("hp.", "train.", "online.") if checks_all else ()))
        key = digest({name: value for name, value in config.flat().items() if name.startswith(shared)})
        if key not in self._problems:
            dataset = self.dataset(config) if config.data.path else None
            problem = jobs.prepare(config, dataset)
            if all(known.fingerprint != problem.fingerprint for known in self._problems.values()):
                announce(config, problem)
            kind = digest([config.model, config.data, config.env, config.eval, config.online])
            if kind not in self._metrics_checked:
                self._check_metric(config, problem, dataset)
                self._metrics_checked.add(kind)
            self._problems[key] = problem
        return self._problems[key]

    def _check_metric(self, config: Config, problem: Problem, dataset: Dataset | None) -> None:
        offline = dataset and not jobs.is_online(config)
        metric = self.spec.metric
        names = metric_names(config, problem, dataset) if dataset and offline else online_metric_names(config, problem)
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
        judges = {PhasePlan("d", run.config).folder_name(fingerprint, run.problem.units) for run in rivals}
        if method == "mb_ope" and len(judges) > 1:
            log.warning(
                f"These runs are judged by {len(judges)} different dynamics models, so part of any gap between "
                "them is the models'. To share one, fix env.learned.train_steps, and vary no scaler or history."
            )


def _check_search(planner: Planner, runs: list[PlannedRun]) -> None:
    spec = planner.spec
    varied = [key for key, dimension in spec.space.items() if dimension.kind != "grid"]
    if any(run.config.train.device.startswith("cuda") for run in runs) and not spec.resources.gpu:
        raise ConfigError("train.device asks for a GPU, but resources.gpu is 0. Reserve one, or a fraction of one.")
    if any(run.config.train.cuda_graphs for run in runs) and not spec.resources.gpu:
        raise ConfigError("train.cuda_graphs needs a GPU, but resources.gpu is 0.")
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
    if any(len(run.config.train.seeds) > 1 and not jobs.can_stack(run.config) for run in runs):
        raise ConfigError(
            "ASHA, PBT and Optuna need a run's seeds side by side, which rules out sb3 and counting in episodes. "
            "Give one seed."
        )
    for run in runs if spec.scheduler else ():
        total, scheduler = run.config.train.total_train_steps, spec.scheduler
        first = scheduler.interval(total) if isinstance(scheduler, Pbt) else min(scheduler.rungs(total), default=0)  # type: ignore[union-attr]
        if first % run.config.online.num_envs or (
            jobs.is_online(run.config) and any(own.unit != "steps" for own in budgets(run.config))
        ):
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
