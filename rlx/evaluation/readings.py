"""Turning what a user hands to a policy into flat rows. Columns that have names are taken by name."""

from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Spaces, as_numbers, flatten, plain_layout


def flat_readings(spaces: Spaces, observations: Any) -> np.ndarray:
    """One observation as [column], or several as [row, column], in float64. A masked value becomes NaN."""
    labels, layout = _labels(observations), spaces.layout
    if isinstance(observations, tuple) and observations and isinstance(observations[-1], dict):
        _refuse_info(spaces, len(observations) - 1)
    if spaces.images:
        return flatten(layout, observations, spaces.images)
    if labels is None:
        return flatten(layout, observations)
    nested = bool(layout[0].path)
    if nested and all(labels.count(part.path[0]) == 1 for part in layout):
        return flatten(layout, observations)
    names = spaces.observation_names
    found = [_matches(name, labels) for name in names]
    if all(found):
        return _stacked(observations, names, _one_each(names, found))
    if labels and labels == list(range(len(labels))) and not isinstance(observations, dict):
        return flatten(plain_layout(len(names)) if nested else layout, observations)
    if nested:
        wanted = ", ".join(dict.fromkeys(str(part.path[0]) for part in layout))
        raise DataError(f"The observation must have each of the keys {wanted} once, or the columns {_listed(names)}.")
    missing = [name for name, matches in zip(names, found, strict=True) if not matches]
    raise DataError(
        f"The observation lacks {_listed(missing)}. Its columns are {_listed(labels)}. Rename them, or give the values "
        f"by position, as an array (frame.to_numpy()) in the order {_listed(names)}."
    )


def _refuse_info(spaces: Spaces, place: int) -> None:
    """A tuple has a dict at this place, which is right only if the observations have one there."""
    parts, names = spaces.layout + spaces.images, (*spaces.observation_names, *spaces.image_inputs)
    if not any(part.path[:1] == (place,) and isinstance(part.path[-1], str) for part in parts):
        raise DataError(
            "The observation is a tuple that ends in a dict, such as env.reset() and env.step() give. Pass only its "
            f"first item, which holds {_listed(names)}: `observation, info = env.reset()`."
        )


def flat_actions(spaces: Spaces, actions: Any, rows: int) -> np.ndarray:
    """The previous actions for so many rows, as [row, action]. They are read as observations are."""
    size = spaces.action_size
    if size == 1 and _labels(actions) is None:
        actions = as_numbers(actions, "previous_actions").reshape(-1, 1)
    try:
        flat = flat_readings(
            Spaces(layout=plain_layout(size), observation_names=spaces.action_names, action_names=()), actions
        )
    except DataError as error:
        raise DataError(f"previous_actions must hold {_listed(spaces.action_names)}. {error}") from error
    if len(flat := np.atleast_2d(flat)) != rows:
        raise DataError(f"previous_actions has {len(flat):,} rows, and the observations have {rows:,}.")
    return flat


def _labels(observations: Any) -> list[Any] | None:
    """The column names of a dict, a Series, a structured array, or a pandas, Arrow or Polars table."""
    if isinstance(observations, np.ndarray | np.void):
        return list(observations.dtype.names) if observations.dtype.names else None
    if hasattr(observations, "keys"):
        return list(observations.keys())
    labels = getattr(observations, "column_names", getattr(observations, "columns", None))
    return None if labels is None else list(labels)


def _matches(name: str, labels: list[Any]) -> list[Any]:
    """The labels that are exactly this name or, if none is, the same but for letter case and outer spaces."""
    exact = [label for label in labels if label == name]
    return exact or [label for label in labels if str(label).strip().casefold() == name.casefold()]


def _one_each(names: tuple[str, ...], found: list[list[Any]]) -> list[Any]:
    for name, matches in zip(names, found, strict=True):
        if len(matches) > 1:
            raise DataError(f"The observation has {len(matches)} columns named {name}. Keep one of them.")
    labels = [matches[0] for matches in found]
    if len(set(labels)) < len(labels):
        shared = next(label for label in labels if labels.count(label) > 1)
        raise DataError(f"The column {shared} could be several of {_listed(names)}. Give the values as an array.")
    return labels


def _stacked(observations: Any, names: tuple[str, ...], labels: list[Any]) -> np.ndarray:
    columns = [as_numbers(observations[label], name) for name, label in zip(names, labels, strict=True)]
    for name, column in zip(names, columns, strict=True):
        if column.ndim > 1:
            raise DataError(f"{name} has shape {column.shape}, but it must be one number for each row.")
        if column.shape != columns[0].shape:
            raise DataError(
                f"{names[0]} has shape {columns[0].shape}, and {name} has shape {column.shape}. "
                "Give every column the same number of rows."
            )
    return np.stack(columns, axis=-1)


def _listed(names: Any) -> str:
    return ", ".join(map(str, names)) or "none"
