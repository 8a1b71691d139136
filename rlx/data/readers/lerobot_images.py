"""The cameras of a LeRobot dataset: videos beside its tables, or pictures inside them."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Part, image_part
from rlx.data.frames import FrameWriter
from rlx.data.readers.arrow import open_parquet
from rlx.data.readers.images import open_picture, size_changes
from rlx.data.readers.sources import files_in
from rlx.data.readers.videos import video_frames, video_shape

Shapes = Iterator[tuple[str, tuple[int, ...]]]
"""Places, and the shape of the images at each."""


class _Pictures:
    def __init__(self, name: str, files: Sequence[Path]) -> None:
        self._name, self._files = name, files

    def _opened(self) -> Iterator[tuple[str, Any]]:
        for file in self._files:
            for batch in open_parquet(file).iter_batches(64, columns=[self._name]):
                for cell in batch[0].to_pylist():
                    if not cell or not cell["bytes"]:
                        raise DataError(f"A row of {file.name} holds no picture for {self._name}. Get a new copy.")
                    yield file.name, open_picture(cell["bytes"])

    def shapes(self) -> Shapes:
        for where, picture in self._opened():
            if picture.mode not in ("L", "RGB", "RGBA"):
                raise DataError(f"{self._name} holds pictures of mode {picture.mode}. Leave it out of data.images.")
            yield where, (picture.height, picture.width, len(picture.getbands()))

    def images(self) -> Iterator[np.ndarray]:
        return (np.asarray(picture) for _, picture in self._opened())


class _Videos:
    def __init__(self, name: str, files: Sequence[Path], folder: Path, info: dict[str, Any]) -> None:
        self._period, self._runs = 1 / info["fps"], list[tuple[Path, np.ndarray]]()
        places = _places_in_videos(folder, name) if "{file_index" in info["video_path"] else None
        for file in files:
            rows = open_parquet(file).read(columns=["episode_index", "timestamp"])
            episodes, times = rows["episode_index"].to_numpy(), rows["timestamp"].to_numpy().astype(np.float64)
            edges = [*np.flatnonzero(np.diff(episodes, prepend=-1)), len(episodes)]
            for start, stop in itertools.pairwise(edges):
                episode = int(episodes[start])
                keys, offset = {"episode_index": episode, "episode_chunk": episode // info.get("chunks_size", 1000)}, 0
                if places is not None:
                    keys["chunk_index"], keys["file_index"], offset = places[episode]
                relative = Path(info["video_path"].format(video_key=name, **keys))
                if relative.is_absolute() or ".." in relative.parts:
                    raise DataError(f"Its meta/info.json names the video {relative}, which is outside the dataset.")
                self._runs.append((folder / relative, times[start:stop] + offset))

    def shapes(self) -> Shapes:
        return ((path.name, video_shape(path)) for path in dict.fromkeys(path for path, _ in self._runs))

    def images(self) -> Iterator[np.ndarray]:
        for path, runs in itertools.groupby(self._runs, key=lambda run: run[0]):
            yield from video_frames(path, np.concatenate([times for _, times in runs]).tolist(), self._period)


def _places_in_videos(folder: Path, name: str) -> dict[int, Any]:
    """In version 3, episodes share a video. This has each one's chunk, file and starting time."""
    columns = ["episode_index", *(f"videos/{name}/{key}" for key in ("chunk_index", "file_index", "from_timestamp"))]
    files = [file for file in files_in(folder / "meta" / "episodes") if file.suffix == ".parquet"]
    rows = [row for file in files for row in open_parquet(file).read(columns=columns).to_pylist()]
    return {row[columns[0]]: [row[column] for column in columns[1:]] for row in rows}


def read_frames(
    folder: Path, info: dict[str, Any], names: Sequence[str], files: Sequence[Path], scratch: Path
) -> tuple[FrameWriter, np.ndarray]:
    """The stored frames, and the number of each row's, in the order of the files."""
    cameras = [
        _Videos(name, files, folder, info) if info["features"][name]["dtype"] == "video" else _Pictures(name, files)
        for name in names
    ]
    parts = tuple(_part(name, camera.shapes()) for name, camera in zip(names, cameras, strict=True))
    writer = FrameWriter(parts, scratch, sum(open_parquet(file).metadata.num_rows for file in files))

    def frame(images: Sequence[np.ndarray]) -> np.ndarray:
        for part, image in zip(parts, images, strict=True):
            if np.atleast_3d(image).shape != part.shape:
                raise size_changes(part, image.shape, "the middle of a video")
        return np.concatenate(images, axis=None)

    return writer, writer.add(map(frame, zip(*(camera.images() for camera in cameras), strict=True)))


def _part(name: str, shapes: Shapes) -> Part:
    part = image_part((name,), next(shapes)[1], np.uint8)
    for where, shape in shapes:
        if shape != part.shape:
            raise size_changes(part, shape, where)
    return part
