"""Choosing the images among a log's observations, and reading them a frame at a time."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlx.core.errors import DataError, suggest
from rlx.core.spaces import Layout, Part, image_part, is_image
from rlx.data.chunks import spans
from rlx.data.readers.log import Rows, width_of
from rlx.data.settings import ReadingSettings

Key = tuple[str | int, ...]


def chosen_labels(labels: Sequence[str], settings: ReadingSettings, *, by_default: bool = True) -> list[str]:
    """Those of a log's images that `data.images` asks for, in the log's order."""
    wanted = settings.images or (("all",) if by_default else ("none",))
    if wanted in (("all",), ("none",)):
        return list(labels) if wanted == ("all",) else []
    for name in wanted:
        if name not in labels:
            raise DataError(
                f"data.images names {name}, which is not one of its images ({', '.join(labels) or 'it has none'}). "
                f"{suggest(name, labels)}".strip()
            )
    return [label for label in labels if label in wanted]


def chosen_images(found: Mapping[Key, Any], settings: ReadingSettings, *, by_default: bool = True) -> Layout:
    """`found` has the shape and the type of each image, in one step."""
    labels = {Part(path, ()).label: path for path in found}
    paths = [labels[label] for label in chosen_labels(list(labels), settings, by_default=by_default)]
    return tuple(image_part(path, *found[path]) for path in paths)


def images_among(arrays: Mapping[Key, Rows]) -> dict[Key, Any]:
    """For `chosen_images`, from arrays with a row for each step."""
    return {path: (rows.shape[1:], rows.dtype) for path, rows in arrays.items() if is_image(rows.shape[1:], rows.dtype)}


def unused_note(labels: Sequence[str], settings: ReadingSettings) -> list[str]:
    """For a format whose images are left out unless they are asked for."""
    if not labels or settings.images:
        return []
    return [f"The images {', '.join(labels)} are not used. To learn from them, set data.images to all, or to some."]


def size_changes(part: Part, shape: Sequence[int], where: str) -> DataError:
    return DataError(
        f"The images of {part.label} change size: they have shape {part.shape}, but {tuple(shape)} in {where}. "
        "Resize them all to one size."
    )


def check_images(parts: Layout, arrays: Mapping[Key, Rows], where: str, rows: int) -> None:
    """Refuse arrays that do not hold so many of each image. Only their headers are read."""
    for part in parts:
        if (array := arrays.get(part.path)) is None:
            raise DataError(f"There is no {part.label} in {where}. Every observation needs the same parts.")
        if tuple(array.shape[1:]) != part.shape:
            raise size_changes(part, array.shape[1:], where)
        image_part(part.path, part.shape, array.dtype)
        if array.shape[0] != rows:
            raise DataError(f"{part.label} has {array.shape[0]:,} images in {where}, and needs {rows:,}.")


def frames_of(parts: Layout, arrays: Mapping[Key, Rows]) -> Iterator[np.ndarray]:
    """Each row's frame."""
    chosen = [arrays[part.path] for part in parts]
    for span in spans(chosen[0].shape[0], sum(map(width_of, chosen))):
        blocks = [np.asarray(array[span]).reshape(-1, width_of(array)) for array in chosen]
        yield from blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=1)


def open_picture(content: Any) -> Any:
    """A JPEG or PNG file, of which only the header has been read. Pillow runs other programs for some formats."""
    from PIL import Image

    return Image.open(io.BytesIO(bytes(content)), formats=("JPEG", "PNG"))


class Encoded:
    """Images that are each stored as a file's bytes, as rows that are decoded when they are read."""

    dtype = np.dtype(np.uint8)

    def __init__(self, files: Rows, part: Part, where: str) -> None:
        self._files, self._part, self._where = files, part, where
        self.shape = (files.shape[0], *part.shape)

    def check_sizes(self) -> None:
        for span in spans(self.shape[0], self._part.size):
            for picture in map(open_picture, self._files[span]):
                if (shape := (picture.height, picture.width, len(picture.getbands()))) != self._part.image_shape:
                    raise size_changes(self._part, shape, self._where)

    def __getitem__(self, span: slice) -> np.ndarray:
        return np.stack([np.asarray(open_picture(file)).reshape(self._part.shape) for file in self._files[span]])
