"""Images on disk. A frame is one step's images, flattened side by side, and each distinct frame is stored once."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout, size_of
from rlx.data.chunks import Spool

_SPARE_BYTES = 50_000_000


def _key(frame: np.ndarray) -> bytes:
    return hashlib.sha256(frame.data).digest()[:16]


class FrameWriter:
    def __init__(self, parts: Layout, folder: Path, expected: int, unpacked: int = 0) -> None:
        """`expected` frames must fit on the disk, beside the bytes that are `unpacked` there to read them."""
        needed, free = expected * size_of(parts) + unpacked, shutil.disk_usage(folder).free
        if needed + _SPARE_BYTES > free:
            raise DataError(
                f"Its {expected:,} frames need {needed / 1e9:,.2f} GB, and the cache's disk has {free / 1e9:,.2f} GB "
                "free. Set RLX_CACHE to a folder on a larger disk, or choose fewer images with data.images."
            )
        self.parts, self.spool = parts, Spool(folder / "frames", np.uint8)
        self._numbers: dict[bytes, int] = {}

    @property
    def black(self) -> int:
        """The number of the frame that is all zeros, or -1."""
        return self._numbers.get(_key(np.zeros(size_of(self.parts), np.uint8)), -1)

    def add(self, frames: Iterable[np.ndarray]) -> np.ndarray:
        """Store those of the frames that are new, and give the number of each."""
        numbers = []
        for frame in map(np.ascontiguousarray, frames):
            numbers.append(self._numbers.setdefault(_key(frame), len(self._numbers)))
            if numbers[-1] == self.spool.shape[0]:
                self.spool.append(frame[None])
        return np.array(numbers, dtype=np.int64)

    def add_pairs(self, current: Iterable[np.ndarray], following: Iterable[np.ndarray]) -> np.ndarray:
        """The numbers as [step, 2]. Frames are stored in the order of time, as if no next frames had been logged."""
        return self.add(frame for pair in zip(current, following, strict=True) for frame in pair).reshape(-1, 2)


@dataclass(frozen=True)
class LoggedFrames:
    """A log's images."""

    writer: FrameWriter
    current: np.ndarray
    """The number of each row's frame."""
    following: np.ndarray | None = None
    """Those of the next observations, if the log has them."""


def each_image(parts: Layout, frames: Any) -> Iterator[Any]:
    """[..., pixel] to a view of each image, as [..., height, width, channel]."""
    start = 0
    for part in parts:
        yield frames[..., start : start + part.size].reshape(*frames.shape[:-1], *part.image_shape)
        start += part.size
