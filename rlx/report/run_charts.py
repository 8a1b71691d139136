"""Charts of runs: their curves, and their scores against a hyperparameter."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter

from rlx.config.space import Dimension
from rlx.core.wording import number
from rlx.data.chunks import evenly_spaced
from rlx.report.pages import COLOURS, GREY, Chart
from rlx.runs.curves import Curves
from rlx.runs.results import Run

_MAX_POINTS = 300
_LONGEST_LABEL = 24


@dataclass(frozen=True)
class Band:
    steps: np.ndarray
    values: np.ndarray
    """[step, seed]"""
    changes: list[int]
    """The steps at which PBT gave the run other weights."""


def band(run: Run, by_seed: dict[int, Curves], name: str) -> Band | None:
    """A metric at the steps that every seed has logged."""
    logged = [{point.step: point.value for point in curves.get(name, ())} for curves in by_seed.values()]
    steps = np.array(sorted(set(logged[0]).intersection(*logged)))
    if not len(steps):
        return None
    steps = steps[evenly_spaced(len(steps), _MAX_POINTS)]
    values = np.array([[by_step[step] for by_step in logged] for step in steps.tolist()])
    return Band(steps, values, [change["step"] for change in run.changes])


def curves_chart(
    bands: list[tuple[Band, str]], unit: str, size: tuple[float, float], level: float | None = None
) -> str:
    """Each band in its colour: the mean, shaded from the lowest seed to the highest. `level` is a dashed line."""
    chart = Chart(*size)
    with chart.axes() as axes:
        for line, colour in reversed(bands):
            mean, low, high = line.values.mean(axis=1), line.values.min(axis=1), line.values.max(axis=1)
            if len(mean) == 1:
                axes.vlines(line.steps, low, high, color=colour, alpha=0.25, linewidth=6)
            axes.fill_between(line.steps, low, high, color=colour, alpha=0.14, linewidth=0)
            axes.plot(line.steps, mean, color=colour, linewidth=1.6, marker="o" if len(mean) < 9 else "", markersize=3)
            at_changes = np.interp(line.changes, line.steps, mean)
            axes.plot(line.changes, at_changes, "D", color=colour, markerfacecolor="white")
        if level is not None:
            axes.axhline(level, color=GREY, linestyle="--", linewidth=1)
        axes.set_xlim(left=0)
        axes.set_xlabel(unit)
        axes.locator_params(nbins=5)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return chart.uri


def effect_chart(key: str, dimension: Dimension, runs: list[Run]) -> str | None:
    """Scores against one hyperparameter, or None unless the scored runs tried at least two values."""
    tried = [(run, params[key]) for run in runs if key in (params := run.latest_params)]
    if len({repr(value) for run, value in tried if run.score is not None}) < 2:
        return None
    chart = Chart(3.6, 2.3)
    with chart.axes() as axes:
        if dimension.kind in ("grid", "choice"):
            places = _categories(axes, [value for _, value in tried], dimension)
        else:
            places = [value for _, value in tried]
            _scale(axes, dimension)
        marks = defaultdict(list)
        for (run, _), place in zip(tried, places, strict=True):
            if run.status in ("failed", "diverged"):
                axes.plot(place, 0.03, "x", color=COLOURS[4], transform=axes.get_xaxis_transform())
            elif run.score is not None:
                marks[run.status == "finished"].append((place, run.score))
        for finished, points in marks.items():
            look = {"color": COLOURS[0], "alpha": 0.7} if finished else {"color": GREY, "markerfacecolor": "none"}
            axes.plot(*zip(*points, strict=True), "o", markersize=4 if len(tried) > 30 else 6, **look)
        axes.margins(y=0.15)
        axes.locator_params(axis="y", nbins=5)
    return chart.uri


def _categories(axes: Any, values: list[Any], dimension: Dimension) -> list[Any]:
    """Where each value goes. Runs that share one are spread a little, in no order of merit."""
    options: list[Any] = []
    for value in (*dimension.values, *values):
        if value in values and value not in options:
            options.append(value)
    labels = [_label(option) for option in options]
    tilt = {"rotation": 30, "ha": "right"} if max(map(len, labels)) * len(labels) > 36 else {}
    axes.set_xticks(range(len(options)), labels, **tilt)
    axes.set_xlim(-0.5, len(options) - 0.5)
    spread = 0.36 if len(values) > len(options) else 0
    return [options.index(value) + spread * (index * 0.618 % 1 - 0.5) for index, value in enumerate(values)]


def _scale(axes: Any, dimension: Dimension) -> None:
    if dimension.kind != "loguniform":
        axes.locator_params(axis="x", nbins=5, integer=dimension.kind == "randint")
        return
    low, high = dimension.values
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 50 else (1,), numticks=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _label(value: Any) -> str:
    """Short, and without the control characters that SVG forbids."""
    text = "".join(letter if letter.isprintable() else " " for letter in number(value))
    return text if len(text) <= _LONGEST_LABEL else f"…{text[1 - _LONGEST_LABEL :]}"
