"""The page that `rlx inspect --html` writes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.data.frames import each_image
from rlx.report.pages import COLOURS, Chart, render

_SAMPLE = 50_000
_MAX_COLUMNS = 42
_SHOWN_FRAMES = 8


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
        *_images(dataset),
    ]
    return render("dataset.html", title=title, facts=facts, sections=sections, sample=_SAMPLE, max_columns=_MAX_COLUMNS)


def _images(dataset: Dataset) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """For each image, a few from across the log. Of one with more than three channels, the first three are shown."""
    if dataset.frames is None or dataset.frame_numbers is None:
        return
    parts, rows = dataset.spaces.images, evenly_spaced(len(dataset), _SHOWN_FRAMES)
    for part, images in zip(parts, each_image(parts, dataset.frames[dataset.frame_numbers[rows, 0]]), strict=True):
        shown = [
            (f"{part.label} at transition {row:,}", _picture(image)) for row, image in zip(rows, images, strict=True)
        ]
        yield f"Images: {part.label} ({'×'.join(map(str, part.shape))})", shown


def _picture(image: np.ndarray) -> str:
    chart = Chart()
    with chart.axes() as axes:
        coloured = image[:, :, [0, 0, 0]] if image.shape[2] == 1 else np.pad(image, ((0, 0), (0, 0), (0, 1)))[:, :, :3]
        axes.imshow(coloured, interpolation="nearest")
        axes.set_axis_off()
    return chart.uri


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
