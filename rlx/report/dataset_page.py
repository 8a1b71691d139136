"""The page that `rlx inspect --html` writes."""

from typing import Any

import numpy as np

from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.report.pages import COLOURS, Chart, render

_SAMPLE = 50_000
_MAX_COLUMNS = 42


def dataset_page(title: str, dataset: Dataset, facts: dict[str, Any]) -> str:
    rows = evenly_spaced(len(dataset), _SAMPLE)
    episodes = [("Transitions in each episode", _histogram(np.diff(dataset.episode_starts), COLOURS[2]))]
    if dataset.rewards is not None and dataset.episode_returns is not None:
        episodes.append(("Return of each episode, in order", _returns(dataset.episode_returns)))
        episodes.append(("Reward of each step", _histogram(dataset.rewards[rows], COLOURS[2])))

    def columns(names: tuple[str, ...], array: np.ndarray, colour: str) -> list[tuple[str, str]]:
        return [(name, _histogram(array[rows, index], colour)) for index, name in enumerate(names[:_MAX_COLUMNS])]

    sections = [
        ("Episodes", episodes),
        ("Actions", columns(dataset.spaces.action_names, dataset.actions, COLOURS[1])),
        ("Observations", columns(dataset.spaces.observation_names, dataset.observations, COLOURS[0])),
    ]
    return render("dataset.html", title=title, facts=facts, sections=sections, sample=_SAMPLE, max_columns=_MAX_COLUMNS)


def _histogram(values: np.ndarray, colour: str) -> str:
    low, high = float(values.min()), float(values.max())
    margin = 0 if high > low else max(0.5, abs(low) / 100)
    edges = np.linspace(low - margin, high + margin, 42)
    chart = Chart()
    with chart.axes() as axes:
        axes.stairs(np.histogram(values, edges)[0], edges, fill=True, color=colour, alpha=0.85)
        axes.locator_params(nbins=5)
        axes.locator_params(axis="y", integer=True)
    return chart.uri


def _returns(returns: np.ndarray) -> str:
    shown = evenly_spaced(len(returns), 1000)
    chart = Chart()
    with chart.axes() as axes:
        axes.plot(shown, returns[shown], ".", color=COLOURS[2], markersize=3 if len(shown) > 100 else 7)
        axes.locator_params(axis="x", nbins=5, integer=True, min_n_ticks=1)
    return chart.uri
