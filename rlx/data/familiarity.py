"""A summary of where a log's observations lie, small enough to be stored with every run and exported model."""

from dataclasses import dataclass

import numpy as np

from rlx.core.streams import stream
from rlx.data.dataset import Dataset
from rlx.data.units import Scaler

Table = tuple[tuple[float, ...], ...]

_SAMPLE, _CLUSTERS, _AXES = 10_000, 32, 32
_MAX_CLUSTERED_COLUMNS = 256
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


def fit_familiarity(dataset: Dataset) -> Familiarity:
    generator = stream(0, "familiarity")
    rows = np.sort(generator.choice(len(dataset), min(len(dataset), _SAMPLE), replace=False))
    sample = dataset.observations[rows].astype(np.float64)
    least, most = (
        np.quantile(sample, _TAIL, axis=0, method="lower"),
        np.quantile(sample, 1 - _TAIL, axis=0, method="higher"),
    )
    margin = np.where(most > least, _WIDENING * (most - least), _rounding(most))
    low, high = least - margin, most + margin
    sample = sample[((sample >= low) & (sample <= high)).all(axis=1)]
    varies = most > least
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
