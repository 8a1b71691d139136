"""robomimic's HDF5 files, with a group for each demonstration."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout
from rlx.data.dataset import check_size
from rlx.data.frames import FrameWriter
from rlx.data.readers.arrays import Episode, Flattened, join, leaves, vector_layout
from rlx.data.readers.images import Key, check_images, chosen_images, frames_of, unused_note
from rlx.data.readers.log import Log
from rlx.data.settings import ReadingSettings

_SIDES = ("obs", "next_obs")


def demonstrations(file: Any) -> list[str]:
    """Their names, in the order of their numbers."""
    names = file["data"] if hasattr(file.get("data"), "keys") else ()
    return sorted((name for name in names if re.fullmatch(r"demo_\d+", name)), key=lambda name: int(name[5:]))


def read(file: Any, settings: ReadingSettings, scratch: Path) -> Log:
    demos = {int(name[5:]): file["data"][name] for name in demonstrations(file)}
    check_size(rows=(rows := sum(demo["actions"].shape[0] for demo in demos.values())))
    sensors = next(iter(demos.values())).get("obs", {})
    keys = [key for key in sensors if len(sensors[key].shape) < 3]
    cameras: dict[Key, Any] = {
        (key,): (sensors[key].shape[1:], sensors[key].dtype) for key in sorted(sensors) if key not in keys
    }
    images = chosen_images(cameras, settings, by_default=not keys)
    if not keys and not images:
        raise DataError(
            "This robomimic file has no observations to read, and a simulator's states are none. "
            "Add them with robomimic's dataset_states_to_obs.py."
        )
    layout, writer = vector_layout({(key,): sensors[key] for key in sorted(keys)}), None
    if images:
        for number, demo in demos.items():
            for name in [name for name in _SIDES if name in demo]:
                check_images(images, dict(leaves(demo[name])), f"demo_{number}/{name}", demo["actions"].shape[0])
        writer = FrameWriter(images, scratch, rows + len(demos))
    episodes = _episodes(demos, layout, writer)
    log = join(episodes, scratch, writer, format="robomimic", layout=layout, tells_ends_apart=True)
    log.warnings += unused_note([] if images else [key for key in sensors if key not in keys], settings)
    return log


def _episodes(demos: dict[int, Any], layout: Layout, writer: FrameWriter | None) -> Iterator[Episode]:
    keys = [part.path[0] for part in layout or (writer.parts if writer else ())]
    for number, demo in demos.items():
        current, following = (
            Flattened({key: demo[name][key] for key in keys}, layout) if name in demo else None for name in _SIDES
        )
        numbers = None
        if writer:
            frames = [frames_of(writer.parts, dict(leaves(demo[name]))) for name in _SIDES if name in demo]
            numbers = writer.add_pairs(*frames) if len(frames) == 2 else writer.add(*frames)[:, None]
        rewards, dones = (np.asarray(demo[name]).reshape(-1) if name in demo else None for name in ("rewards", "dones"))
        # `dones` is 1 at each step of success, or at the last row however that went. Success pays 1.
        terminals = np.zeros(demo["actions"].shape[0], dtype=bool)
        if dones is not None and len(dones):
            terminals[-1] = dones[-1] and (dones[-2:].all() or (rewards is not None and rewards[-1] >= 1))
        yield Episode(
            number=number,
            observations=current,
            next_observations=following,
            actions=demo["actions"],
            rewards=rewards,
            terminals=terminals,
            frames=numbers,
        )
