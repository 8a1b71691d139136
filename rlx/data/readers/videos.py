"""Video files, read with PyAV."""

import contextlib
import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError


@contextlib.contextmanager
def _stream(path: Path) -> Iterator[Any]:
    if not importlib.util.find_spec("av"):
        raise DataError("Reading videos needs PyAV. Install rlx with its extra: pip install 'path/to/rlx[video]'.")
    import av

    if not path.is_file():
        raise DataError(f"The video {path} is missing. Download the dataset whole.")
    try:
        # The format is fixed, since FFmpeg would follow a playlist to any file or address that it names.
        with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
            yield container.streams.video[0]
    except av.FFmpegError as error:
        raise DataError(f"The video {path} cannot be read, and may be cut off or damaged: {error}") from error


def video_shape(path: Path) -> tuple[int, int, int]:
    with _stream(path) as stream:
        return stream.height, stream.width, 3


def video_frames(path: Path, times: Iterable[float], period: float) -> Iterator[np.ndarray]:
    """The RGB frame at each time, in seconds. One must lie within half a `period` of it."""
    with _stream(path) as stream:
        frame, decoded = None, iter(())
        for time in times:
            if frame is None or not -period / 2 < time - frame.time < 60 * period:
                stream.container.seek(int(max(time - period, 0) / stream.time_base), stream=stream)
                decoded = stream.container.decode(stream)
                frame = next(decoded, None)
            while frame is not None and frame.time <= time - period / 2:
                frame = next(decoded, None)
            if frame is None or frame.time > time + period / 2:
                raise DataError(
                    f"The video {path} has no frame at {time:.3f} s, where a row needs one. Get a new copy."
                )
            yield frame.to_ndarray(format="rgb24")
