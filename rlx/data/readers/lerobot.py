"""LeRobot's folders, of versions 2 and 3. Their rows are tables."""

import dataclasses
import itertools
import json
from pathlib import Path

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout, Part, numbered
from rlx.data.frames import LoggedFrames
from rlx.data.readers import table
from rlx.data.readers.images import chosen_labels, unused_note
from rlx.data.readers.lerobot_images import read_frames
from rlx.data.readers.log import Log
from rlx.data.readers.sources import files_in
from rlx.data.settings import ReadingSettings


def is_dataset(path: Path) -> bool:
    info = path / "meta" / "info.json"
    return info.is_file() and b'"codebase_version"' in info.read_bytes()


def read(folder: Path, settings: ReadingSettings, scratch: Path) -> Log:
    import pyarrow as pa

    from rlx.data.readers.arrow import open_parquet as parquet_file
    from rlx.data.readers.table.typed import open_parquet

    info = json.loads((folder / "meta" / "info.json").read_bytes())
    files = [file for file in files_in(folder / "data") if file.suffix == ".parquet"]
    if not files:
        raise DataError("This LeRobot dataset has no Parquet file under data. Download it whole.")
    images = [name for name, feature in info.get("features", {}).items() if feature.get("dtype") in ("image", "video")]
    schema = parquet_file(files[0]).schema_arrow
    names = [field.name for field in schema if field.name not in images and not pa.types.is_struct(field.type)]
    states = tuple(name for name in names if name.startswith("observation."))
    only_images = not states and settings.observations is None
    cameras = chosen_labels(sorted(images), settings, by_default=only_images)
    if only_images and not cameras:
        raise DataError("This LeRobot dataset has no observations but its images. Choose some with data.images.")
    if cameras and (settings.resample or settings.tag is not None or settings.next_observations):
        raise DataError("With images, LeRobot takes no data.resample, data.tag or data.next_observations.")
    # A table needs some column of observations, so without any, one stands in while it is read.
    keys = {"observations": states or ("task_index",), "actions": ("action",) if "action" in names else None}
    settings = dataclasses.replace(settings, **{k: v for k, v in keys.items() if getattr(settings, k) is None})  # type: ignore[arg-type]
    sources = (open_parquet(file, str(file.relative_to(folder)), names) for file in files)
    log = table.read_sources(sources, settings, scratch)
    log.warnings += unused_note([] if cameras else images, settings)
    if only_images:
        log.observations, log.names = np.empty((len(log.ends), 0), np.float32), {**log.names, "observations": ()}
    if cameras:
        writer, numbers = read_frames(folder, info, cameras, files, scratch)
        log.frames = LoggedFrames(writer, numbers if log.order is None else numbers[log.order])
        log.layout = _layout(log.names["observations"])
    version = str(info["codebase_version"])[:8]
    return dataclasses.replace(log, format=f"LeRobot {version}", from_sensors=False)


def _layout(names: tuple[str, ...]) -> Layout:
    """Beside images, an observation is a dictionary, in which each column of lists is one part, as it was logged."""
    parts: list[Part] = []
    for key, group in itertools.groupby(names, key=lambda name: name.partition("[")[0]):
        columns = tuple(group)
        whole = columns == numbered(key, len(columns))
        parts += [Part((key,), (len(columns),))] if whole else [Part((name,), ()) for name in columns]
    return tuple(parts)
