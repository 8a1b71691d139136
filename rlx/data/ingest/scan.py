"""One pass over a log's numbers: their shapes, what is not finite, and the precision that they need."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import column_names, numbered, plain_layout
from rlx.data.chunks import spans
from rlx.data.dataset import check_size
from rlx.data.readers.log import Log, Rows, width_of

_LARGEST = np.finfo(np.float32).max


@dataclass(frozen=True, kw_only=True)
class Scan:
    unknown: np.ndarray
    """Rows with a value that is not finite."""
    blanks: np.ndarray
    """How many of those each column has, in the rows that are needed."""
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    """These four are each column's, over the other rows."""
    dtype: type
    """float32, unless that would move some value by over a ten-thousandth of its column's range."""


def rows_of(array: Rows, span: slice) -> np.ndarray:
    chunk = np.asarray(array[span])
    return chunk.reshape(len(chunk), width_of(array))


def arrays_of(log: Log) -> dict[str, Rows]:
    names = ("observations", "actions", "rewards", "costs", "next_observations")
    return {name: getattr(log, name) for name in names if getattr(log, name) is not None}


def names_of(log: Log, array: str) -> tuple[str, ...]:
    if array in log.names:
        return log.names[array]
    if array == "observations":
        return column_names(log.layout or plain_layout(width_of(log.observations)))
    return (
        (array,)
        if array in ("rewards", "costs")
        else numbered("action_mask" if array == "masks" else array, width_of(getattr(log, array)))
    )


def check_shapes(log: Log) -> None:
    arrays = arrays_of(log)
    others = {"end flags": log.ends} | ({"images": log.frames.current} if log.frames else {})
    lengths = {name: array.shape[0] for name, array in {**arrays, **others}.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} {length:,}" for name, length in lengths.items())
        raise DataError(f"The arrays must have one row for each step, but their lengths differ: {listed}.")
    if not len(log.ends):
        raise DataError("The data has no rows.")
    for name, array in arrays.items():
        if np.dtype(array.dtype).kind not in "biuf" or not (width_of(array) or (log.frames and "observations" in name)):
            raise DataError(f"{name} must hold numbers, but has type {array.dtype} and shape {array.shape}.")
        check_size(rows=len(log.ends), columns=width_of(array))
    for name in ("rewards", "costs"):
        if name in arrays and width_of(arrays[name]) != 1:
            raise DataError(f"{name} must be one number for each step, but has shape {arrays[name].shape}.")
    if log.next_observations is not None and width_of(log.next_observations) != width_of(log.observations):
        shapes = f"{log.next_observations.shape}, but observations {log.observations.shape}"
        raise DataError(f"next_observations has shape {shapes}.")


def finite(values: np.ndarray) -> np.ndarray:
    """Which values are finite in float32."""
    return np.abs(values) <= _LARGEST


def columns_of(array: Rows, columns: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Some of an array's columns, each whole. As many are read in one pass as 256 MB hold."""
    for group in spans(len(columns), array.shape[0] // 16):
        parts = [rows_of(array, span)[:, columns[group]] for span in spans(array.shape[0], width_of(array))]
        yield from zip(columns[group].tolist(), np.concatenate(parts).T, strict=True)


def scan(log: Log, name: str, needed: np.ndarray) -> Scan:
    """Go through one of the log's arrays."""
    array, width = getattr(log, name), width_of(getattr(log, name))
    unknown = np.zeros(len(log.ends), dtype=bool)
    low, high, error = np.full(width, np.inf), np.full(width, -np.inf), np.zeros(width)
    origin, total, squares, blanks = None, np.zeros(width), np.zeros(width), np.zeros(width, dtype=np.int64)
    for span in spans(len(unknown), width):
        chunk = rows_of(array, span)
        if not (sound := finite(chunk)).all():
            unknown[span] = ~sound.all(axis=1)
            blanks += (~sound & needed[span, None]).sum(axis=0)
        if not (kept := ~unknown[span] & needed[span]).all():
            chunk = chunk[kept]
        if not len(chunk):
            continue
        origin = chunk[0].astype(np.float64) if origin is None else origin
        offsets = chunk - origin
        low, high = np.minimum(low, offsets.min(axis=0)), np.maximum(high, offsets.max(axis=0))
        total += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
        if not np.can_cast(chunk.dtype, np.float32):
            error = np.maximum(error, np.abs(chunk - chunk.astype(np.float32)).max(axis=0))
    count = max(1, int(np.count_nonzero(~unknown & needed)))
    blurred = np.any((high > low) & (error > 1e-4 * (high - low)))
    spread = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    low, high, mean = (offsets + (0 if origin is None else origin) for offsets in (low, high, total / count))
    dtype = np.float64 if blurred else np.float32
    return Scan(unknown=unknown, blanks=blanks, low=low, high=high, mean=mean, spread=spread, dtype=dtype)
