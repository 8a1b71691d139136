"""A summary of where a log's observations lie, small enough to be stored with every run and exported model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.core.spaces import Layout
from rlx.core.streams import stream
from rlx.data.chunks import spans
from rlx.data.dataset import Dataset
from rlx.data.frames import each_image
from rlx.data.units import Scaler

Table = tuple[tuple[float, ...], ...]

_SAMPLE, _CLUSTERS, _AXES = 10_000, 32, 32
_MAX_CLUSTERED_COLUMNS = 256
_SAMPLED_PIXELS = 25_000_000
_TONE_MARGIN = 5.0
"""Of 255 levels, how far a camera's noise and compression may move an image's brightness or contrast."""
_TAIL = 0.0005
_WIDENING = 0.1
"""A column's familiar range is that of the log without its tails, widened by this share on each side."""
_SLACK = 2.0
"""A familiar observation may have this many times the squared distance that 99.8% of the log stays below."""


@dataclass(frozen=True, kw_only=True)
class Familiarity:
    """An observation is familiar if each reading is within its range, and it lies in one of some ellipsoids.

    The ellipsoids see what ranges cannot: gaps in the log, and readings that never occurred together.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    axes: Table = ()
    """[column][axis]: from an observation, less the middle of the ranges, to the log's principal components."""
    centers: Table = ()
    """[ellipsoid][axis]."""
    radii: Table = ()

    @classmethod
    def around(cls, logged: Scaler) -> "Familiarity":
        """Four deviations either way, for a run that stored only the log's mean and deviation."""
        mean, deviation = np.array(logged.center), np.array(logged.spread)
        reach = np.where(deviation > 0, 4 * deviation, _rounding(mean))
        return cls(low=tuple((mean - reach).tolist()), high=tuple((mean + reach).tolist()))


def tones(parts: Layout, pixels: Any) -> list[Any]:
    """The brightness and the contrast of each image's channels, from an array or a tensor of [row, pixel].

    They follow the readings in a `Familiarity`, and show a camera that is dark, covered, or in other colours.
    """
    found = []
    for image in each_image(parts, pixels):
        channels = image.reshape(-1, image.shape[1] * image.shape[2], image.shape[3]).swapaxes(1, 2)
        mean = channels.mean(2)
        found += [mean, abs(channels - mean[:, :, None]).mean(2)]
    return found


def fit_familiarity(dataset: Dataset) -> Familiarity:
    generator = stream(0, "familiarity")
    count = max(200, min(_SAMPLE, _SAMPLED_PIXELS // max(1, dataset.spaces.pixel_size)))
    rows = np.sort(generator.choice(len(dataset), min(len(dataset), count), replace=False))
    sample = dataset.observations[rows].astype(np.float64)
    if dataset.frames is not None and dataset.frame_numbers is not None:
        numbers, parts = dataset.frame_numbers[rows, 0], dataset.spaces.images
        chunks = (dataset.frames[numbers[span]] for span in spans(len(rows), dataset.spaces.pixel_size))
        sample = np.hstack([sample, np.vstack([np.hstack(tones(parts, each.astype(np.float64))) for each in chunks])])
    least, most = (
        np.quantile(sample, _TAIL, axis=0, method="lower"),
        np.quantile(sample, 1 - _TAIL, axis=0, method="higher"),
    )
    margin = np.where(most > least, _WIDENING * (most - least), _rounding(most))
    columns = dataset.spaces.observation_size
    margin[columns:] = np.maximum(margin[columns:], _TONE_MARGIN)
    low, high = least - margin, most + margin
    sample = sample[((sample >= low) & (sample <= high)).all(axis=1)]
    varies = (most > least) & (np.arange(len(low)) < columns)  # images are judged by their ranges alone
    if len(sample) < 100 or not varies.any() or len(low) > _MAX_CLUSTERED_COLUMNS:
        return Familiarity(low=tuple(low.tolist()), high=tuple(high.tolist()))

    gain = np.divide(varies, sample.std(axis=0), out=np.zeros_like(low), where=varies & (sample.std(axis=0) > 0))
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(sample * gain, rowvar=False)))
    axes = gain[:, None] * (directions / np.sqrt(variances.clip(min=0) + 1e-3))[:, -_AXES:]
    points = (sample - (low + high) / 2) @ axes
    centers, spreads = _clusters(points, min(_CLUSTERS, len(points) // 50), generator)
    nearest = np.min([(((points - c) / s) ** 2).sum(axis=1) for c, s in zip(centers, spreads, strict=True)], axis=0)
    radii = spreads * np.sqrt(_SLACK * max(np.quantile(nearest, 0.998), 1))
    return Familiarity(
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        axes=_table(axes),
        centers=_table(centers),
        radii=_table(radii),
    )


def _clusters(points: np.ndarray, count: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the deviations of each cluster that k-means finds."""
    centers = points[generator.choice(len(points), count, replace=False)]
    for _ in range(8):
        owners = ((centers**2).sum(axis=1) - 2 * points @ centers.T).argmin(axis=1)
        groups = [points[owners == owner] for owner in np.unique(owners)]
        centers = np.array([group.mean(axis=0) for group in groups])
    return centers, np.array([np.hypot(group.std(axis=0), 0.05) for group in groups])


def _rounding(values: np.ndarray) -> np.ndarray:
    """How far a constant reading may differ through float32 alone."""
    return 1e-6 * np.abs(values) + 1e-30


def _table(values: np.ndarray) -> Table:
    return tuple(tuple(float(f"{value:.6g}") for value in row) for row in values)
