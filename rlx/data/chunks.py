"""Working through arrays too large for memory, a piece at a time."""

import hashlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

CHUNK_VALUES = 2**21


def spans(rows: int, width: int) -> Iterator[slice]:
    """Slices that cover `rows` rows, each small enough to hold at this width."""
    size = max(1, CHUNK_VALUES // max(1, width))
    for start in range(0, rows, size):
        yield slice(start, min(start + size, rows))


def evenly_spaced(count: int, max_count: int) -> np.ndarray:
    """Up to `max_count` positions among `count`, spread from the first to the last."""
    return np.linspace(0, count - 1, min(count, max_count)).astype(np.int64)


class Spool:
    """An array that grows on disk, and is then read back memory-mapped."""

    def __init__(self, path: Path, dtype: Any) -> None:
        self.path, self.dtype = path, np.dtype(dtype)
        self.shape: tuple[int, ...] = (0,)
        self.hash = hashlib.sha256()
        self._file = path.open("wb")

    def append(self, rows: Any) -> None:
        rows = np.ascontiguousarray(rows, dtype=self.dtype)
        self.shape = (self.shape[0] + len(rows), *rows.shape[1:])
        self._file.write(rows)  # not through a memory map, where a full disk would be a crash
        self.hash.update(rows)

    def move(self, path: Path) -> None:
        self._file.close()  # Windows cannot move an open file
        self.path = self.path.rename(path)
        self._file = path.open("ab")

    def finish(self, *, durable: bool = False) -> np.ndarray:
        self._file.flush()
        if durable:
            os.fsync(self._file.fileno())
        self._file.close()
        return mapped(self.path, self.dtype, self.shape)


def mapped(path: Path, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A read-only array whose pages all processes share."""
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(path, dtype=dtype, mode="r", shape=shape))


def column_stats(array: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """Each column's minimum, maximum, mean and deviation, over all or some rows. Shape: [4, column]."""
    count, width = len(array if rows is None else rows), array.shape[1]
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    total, squares = np.zeros(width), np.zeros(width)
    # Sums are taken about one of the rows, so that a large offset does not drown a small spread.
    origin = array[0 if rows is None else rows[0]].astype(np.float64)
    for span in spans(count, width):
        chunk = array[span if rows is None else rows[span]]
        low, high = np.minimum(low, chunk.min(axis=0)), np.maximum(high, chunk.max(axis=0))
        offsets = chunk - origin
        total += offsets.sum(axis=0)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    mean = total / count
    return np.stack([low, high, origin + mean, np.sqrt(np.maximum(squares / count - mean**2, 0))])
