"""The sweep that `rlx auto` runs: for each algorithm that suits the log, a ladder from cloning outward."""

from typing import Any, Literal, NamedTuple

from rlx.algorithms import registry
from rlx.core.errors import ConfigError
from rlx.data.dataset import Dataset
from rlx.runs.verdict import METRIC

Effort = Literal["quick", "normal", "thorough"]


class Budget(NamedTuple):
    seeds: int
    updates: int
    width: int
    learning_rate: float
    svg_updates: int


BUDGETS = {
    "quick": Budget(1, 5000, 64, 1e-3, 700),
    "normal": Budget(2, 20_000, 128, 1e-3, 1500),
    "thorough": Budget(3, 100_000, 256, 3e-4, 4000),
}
_RUNGS: dict[bool, dict[str, tuple[str, list[float]]]] = {
    False: {
        "svg": ("pull", [3, 0.3, 0.03]),
        "iql": ("inverse_temperature", [3, 10]),
        "td3_bc": ("alpha", [1, 10]),
        "caps": ("inverse_temperature", [3]),
    },
    True: {"cql": ("conservative_weight", [5, 1, 0.2]), "bcq": ("threshold", [0.6, 0.3])},
}
"""For continuous and for discrete actions: each algorithm's dial, from near the log's actions outward."""


def ladders(dataset: Dataset, effort: Effort, only: str | None) -> dict[str, Any]:
    """A sweep file's content. With `only`, that algorithm runs alone beside the clone."""
    budget, discrete = BUDGETS[effort], dataset.spaces.discrete
    rungs = {
        name: dial for name, dial in _RUNGS[discrete].items() if name == only or (not only and _suits(name, dataset))
    }
    config: dict[str, Any] = {
        "train.seeds": list(range(budget.seeds)),
        "train.total_train_steps": budget.updates,
        "train.eval_freq": 10**9,  # the judge scores them
        "train.summary_freq": 100,
        "hp.hidden_sizes": [budget.width] * 2,
        "hp.learning_rate": budget.learning_rate,
    }
    if "svg" in rungs:
        own = {"hyper_params.hidden_sizes": [64, 64], "hyper_params.learning_rate": 2e-3}
        config["model.svg"] = {**own, "train.total_train_steps": budget.svg_updates}
    space = {f"model.{name}.hyper_params.{key}": {"grid": values} for name, (key, values) in rungs.items()}
    names = list(dict.fromkeys([*([only] if only else rungs), "bc"]))  # the slowest first
    return {
        "name": "auto",
        "metric": METRIC,
        "config": config,
        "space": {"model.model_name": {"grid": names}, **space},
        "members_per_trial": 3,
    }


def _suits(name: str, dataset: Dataset) -> bool:
    form = registry.algorithm_class(name, discrete=dataset.spaces.discrete)
    if "costs" in form.batch_fields and dataset.costs is None:
        return False
    try:
        form.check_data(dataset)
    except ConfigError:
        return False
    return True
