"""Writing a `Dataset` in Minari's format."""

import itertools
import json
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Part, nest, refuse_images, unflatten
from rlx.data.chunks import spans
from rlx.data.dataset import Dataset
from rlx.data.readers.minari import EXTRAS
from rlx.data.writers.minari import write_minari

log = logging.getLogger("rlx")
_OBJECT_BYTES = 260
"""About what HDF5 spends on each array or group, besides its values."""


def convert(dataset: Dataset, out: str) -> dict[str, Any]:
    """Write a Minari dataset at the path or id `out`. The result's `notes` say what Minari could not express."""
    refuse_images(dataset.spaces, "rlx convert", "Train on the source itself, or set data.images=none.")
    for part in dataset.spaces.layout:
        if any(key in ("", ".") or "/" in str(key) for key in part.path):
            raise DataError(f"Minari's HDF5 files cannot hold an observation key like {part.label!r}. Rename it.")
    starts = _episode_starts(dataset)
    values, headers = _expected_bytes(dataset, len(starts) - 1)
    if headers > max(values, 1e6):
        log.info(
            f"Minari stores each of the {len(starts) - 1:,} episodes apart, so {values / 1e6:,.1f} MB of values "
            f"will take about {(values + headers) / 1e6:,.1f} MB."
        )
    spaces = _observation_space(dataset), _action_space(dataset)
    written = write_minari(out, _episodes(dataset, starts), *spaces, _metadata(dataset), values + headers)
    return {**written, "notes": list(_notes(dataset, starts))}


def _expected_bytes(dataset: Dataset, episodes: int) -> tuple[int, int]:
    """The bytes of the values, and the bytes of HDF5's headers."""
    has_costs = dataset.costs is not None
    action = 8 if dataset.spaces.discrete else dataset.actions[0].nbytes
    values = (len(dataset) + episodes) * dataset.observations[0].nbytes + len(dataset) * (action + 6 + 4 * has_costs)
    observations = {part.path[:depth] for part in dataset.spaces.layout for depth in range(len(part.path) + 1)}
    return values, episodes * (len(observations) + 6 + has_costs) * _OBJECT_BYTES


def _episode_starts(dataset: Dataset) -> np.ndarray:
    """Minari stores each observation once, so an episode also starts wherever the steps do not join up."""
    starts = [dataset.episode_starts]
    for span in spans(len(dataset) - 1, dataset.observations.shape[1]):
        apart = (dataset.next_observations[span] != dataset.observations[1:][span]).any(axis=1)
        starts.append(np.flatnonzero(apart | dataset.terminals[span]) + span.start + 1)
    return np.unique(np.concatenate(starts))


def _observation_space(dataset: Dataset) -> Any:
    from gymnasium import spaces

    dtype: Any = dataset.observations.dtype

    def space(part: Part) -> Any:
        if part.choices:
            return spaces.Discrete(part.choices[1], start=part.choices[0])
        return spaces.Box(-np.inf, np.inf, part.shape, dtype)

    return nest(dataset.spaces.layout, space, spaces.Dict, spaces.Tuple)


def _first_action(values: tuple[float, ...]) -> int | None:
    """The first of the choices, if they are consecutive integers."""
    first = int(values[0])
    return first if list(values) == list(range(first, first + len(values))) else None


def _action_space(dataset: Dataset) -> Any:
    from gymnasium import spaces

    if values := dataset.spaces.action_values:
        return spaces.Discrete(len(values), start=_first_action(values) or 0)
    dtype: Any = dataset.actions.dtype
    shape = dataset.actions.shape[1:]
    low, high = (np.full(shape, bound, dtype) for bound in dataset.info.metadata.action_bounds or (-np.inf, np.inf))
    return spaces.Box(low, high, shape, dtype)


def _actions(dataset: Dataset, rows: slice) -> np.ndarray:
    actions = dataset.actions[rows]
    if not (values := dataset.spaces.action_values):
        return actions
    return np.searchsorted(np.array(values, actions.dtype), actions[:, 0]) + (_first_action(values) or 0)


def _metadata(dataset: Dataset) -> dict[str, Any]:
    spaces, known = dataset.spaces, dataset.info.metadata
    extras: dict[str, Any] = {
        "names": {"observations": spaces.observation_names, "actions": spaces.action_names},
        "has_rewards": dataset.rewards is not None,
    }
    if spaces.action_values and _first_action(spaces.action_values) is None:
        extras["action_values"] = spaces.action_values
    if spaces.action_levels:
        extras["staged"] = [
            name for name, levels in zip(spaces.action_names, spaces.action_levels, strict=True) if levels
        ]
    metadata: dict[str, Any] = {EXTRAS: extras}
    if known.env_spec:
        metadata["env_spec"] = json.dumps(known.env_spec)
    if known.reference_scores:
        metadata["ref_min_score"], metadata["ref_max_score"] = known.reference_scores
    return metadata


def _episodes(dataset: Dataset, starts: np.ndarray) -> Iterator[dict[str, Any]]:
    for start, stop in itertools.pairwise(starts.tolist()):
        for span in spans(stop - start, dataset.observations.shape[1] + dataset.actions.shape[1]):
            rows = slice(start + span.start, start + span.stop)
            first = dataset.observations[start : start + (span.start == 0)]
            terminals = dataset.terminals[rows]
            piece = {
                "continues": span.start > 0,
                "observations": unflatten(dataset.spaces.layout, np.vstack([first, dataset.next_observations[rows]])),
                "actions": _actions(dataset, rows),
                "rewards": np.zeros(len(terminals), np.float32) if dataset.rewards is None else dataset.rewards[rows],
                "terminations": terminals,
                "truncations": (np.arange(rows.start, rows.stop) == stop - 1) & ~terminals,
            }
            if dataset.costs is not None:  # like observations, infos start with an entry for the reset
                piece["infos"] = {"cost": np.pad(dataset.costs[rows], (len(first), 0))}
            yield piece


def _notes(dataset: Dataset, starts: np.ndarray) -> Iterator[str]:
    filled = len(np.unique(dataset.episode_starts)) - 1
    if empty := dataset.episodes - filled:
        yield f"Episodes with no transition are left out: {empty:,}."
    if cuts := len(starts) - 1 - filled:
        yield (
            "Minari needs each step to start where the one before it ended, so episodes are cut where one does not. "
            f"That makes {cuts:,} more, and changes their returns."
        )
    if dataset.rewards is None:
        yield "The data has no rewards. Minari needs some, so it gets zeros, which rlx reads back as no rewards."
    elif dataset.episode_returns is not None:
        total = float(dataset.rewards.sum(dtype=np.float64))
        if not np.isclose(total, dataset.episode_returns.sum(), rtol=1e-9, atol=1e-9):
            yield (
                "The rewards of rows that are not transitions are left out, so the mean return goes from "
                f"{dataset.return_mean:.6g} to {total / (len(starts) - 1):.6g}."
            )
    if (values := dataset.spaces.action_values) and _first_action(values) is None:
        yield (
            f"Minari's discrete actions are consecutive integers, so they are numbered 0 to {len(values) - 1}. "
            f"The logged values are in the metadata, under {EXTRAS}.action_values, and rlx reads them back."
        )
    if dataset.costs is not None:
        yield "Costs are in each episode's infos, as cost, after a 0 for the reset. rlx reads them back."
