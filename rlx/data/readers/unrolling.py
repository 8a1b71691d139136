"""From arrays of [episode, step, column], or of [step, environment, column], to a row for each step."""

from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import is_image
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import check_size
from rlx.data.readers.arrays import leaves, map_tree

_PER_STEP = ("rewards", "terminals", "timeouts")


def unrolled(found: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Each role's array with a row for each step, with `episode_ends` among them if they were unrolled; and notes."""
    actions, parts = found["actions"], [array for _, array in leaves(found["observations"])]
    if not _has_two_row_axes(found, parts):
        return found, []
    (count, steps), extra = actions.shape[:2], parts[0].shape[:2] != actions.shape[:2]
    check_size(rows=count * steps)
    readings = np.concatenate([_some_readings(part) for part in parts], axis=2)
    by_step = parts[0].shape[0] > count or (not extra and _runs_along_first_axis(readings))
    count, steps = (steps, count) if by_step else (count, steps)
    lengths = np.asarray(found["lengths"][:]).reshape(-1) if "lengths" in found else np.full(count, steps)
    if lengths.shape != (count,) or (lengths > steps).any() or (lengths < 1).any():
        raise DataError(f"The lengths must be one for each of the {count:,} episodes, from 1 to {steps:,}.")

    def rows_of(array: Any) -> Any:
        if len(array.shape) < 2:
            return array
        array = np.asarray(array[:]).swapaxes(0, int(by_step))
        if len(array) != count or array.shape[1] not in (steps, steps + 1):
            raise DataError(
                f"An array has shape {array.shape}, but the actions have {count:,} episodes of {steps:,} steps."
            )
        return array[np.arange(array.shape[1]) < lengths[:, None] + (array.shape[1] - steps)]

    arrays = {role: map_tree(rows_of, tree) for role, tree in found.items() if role != "lengths"}
    ends = np.isin(np.arange(1, lengths.sum() + 1), np.cumsum(lengths))
    layout = "[step, environment, column]" if by_step else "[episode, step, column]"
    return {**arrays, "episode_ends": ends}, [f"The arrays were read as {layout}: {count:,} of up to {steps:,} steps."]


def _some_readings(part: Any) -> np.ndarray:
    """The first rows, with one axis for the columns. Of an image, a few pixels serve."""
    rows = np.asarray(part[:2000])
    flat = rows.reshape(*rows.shape[:2], -1)
    return flat[:, :, evenly_spaced(flat.shape[2], 101)] if is_image(rows.shape[2:], rows.dtype) else flat


def _has_two_row_axes(found: dict[str, Any], parts: list[Any]) -> bool:
    """A matrix for each step has no such second axis in its rewards or flags."""
    shape = found["actions"].shape
    if len(shape) < 2 or not parts or shape[1] < 1 or any(len(part.shape) < 2 for part in parts):
        return False
    if not all(np.subtract(part.shape[:2], shape[:2]).tolist() in ([0, 0], [0, 1], [1, 0]) for part in parts):
        return False
    per_step = [found[role].shape for role in _PER_STEP if role in found]
    if shape[1] > 1 and any(other[:2] == shape[:2] for other in per_step):
        return True
    flat_rewards = "rewards" in found and len(found["rewards"].shape) == 1
    return shape[1] > 1 and not flat_rewards and any(len(part.shape) == 3 for part in parts)


def _runs_along_first_axis(readings: np.ndarray) -> bool:
    """Along the axis of time, neighbours are closer than others are. Episodes and environments come in any order."""

    def closeness(values: np.ndarray) -> float:
        near, far = (np.nanmean(np.abs(values[lag:] - values[:-lag]), axis=(0, 1)) for lag in (1, len(values) // 2))
        return float(np.mean(near[far > 0] / far[far > 0])) if (far > 0).any() else 1

    readings = readings.astype(np.float64)
    if len(readings) < 8:
        return False
    return closeness(readings) < 0.5 and (readings.shape[1] < 4 or closeness(readings.swapaxes(0, 1)) > 0.75)
