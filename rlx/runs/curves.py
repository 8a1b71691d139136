"""A run's logged metrics as curves: one for each seed, and their mean."""

import contextlib
import statistics
from collections import defaultdict
from typing import NamedTuple

from rlx.core.errors import Damaged
from rlx.runs.run_folder import RunFolder


class Point(NamedTuple):
    step: int
    value: float
    time: float


Curves = dict[str, list[Point]]


def seed_curves(run: RunFolder) -> dict[int, Curves]:
    found = {}
    for seed in run.seeds:
        curves: Curves = defaultdict(list)
        rows = []
        with contextlib.suppress(Damaged):  # the run's result says so
            rows = run.member(seed).history()
        for row in rows:
            for name, value in row.items():
                if name not in ("step", "time") and value is not None:
                    curves[name].append(Point(row["step"], value, row["time"]))
        found[seed] = dict(curves)
    return found


def mean_curves(by_seed: dict[int, Curves]) -> Curves:
    """The mean at each step that every seed has logged, so that a curve ends where a seed diverged."""
    means: Curves = {}
    for name in dict.fromkeys(name for curves in by_seed.values() for name in curves):
        steps: dict[int, list[Point]] = defaultdict(list)
        for curves in by_seed.values():
            for point in curves.get(name, ()):
                steps[point.step].append(point)
        means[name] = [
            Point(step, statistics.fmean(point.value for point in points), max(point.time for point in points))
            for step, points in sorted(steps.items())
            if len(points) == len(by_seed)
        ]
    return means


def named_curves(run: RunFolder) -> Curves:
    """The means under their metrics' names, and each seed's under `seed_N/`."""
    by_seed = seed_curves(run)
    per_seed = {f"seed_{seed}/{name}": points for seed, curves in by_seed.items() for name, points in curves.items()}
    return {**mean_curves(by_seed), **per_seed, **_changed_settings(run, per_seed)}


def _changed_settings(run: RunFolder, logged: Curves) -> Curves:
    """What PBT has changed, as curves such as `hp/learning_rate`, since a tracker's parameters are fixed."""
    changes, curves = run.schedule().changes, defaultdict(list)
    times = {point.step: point.time for points in logged.values() for point in points}
    for step, params in [(0, run.record.params), *((c.step, c.params) for c in changes)] if changes else []:
        for key, value in params.items():
            if isinstance(value, int | float):
                curves[f"hp/{key.rpartition('.')[2]}"].append(
                    Point(step, value, times.get(step, min(times.values(), default=0)))
                )
    return curves
