"""robomimic's HDF5 files, with a group for each demonstration. Their images are left out."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout
from rlx.data.dataset import check_size
from rlx.data.readers.arrays import Episode, Flattened, join
from rlx.data.readers.log import Log


def demonstrations(file: Any) -> list[str]:
    """Their names, in the order of their numbers."""
    names = file["data"] if hasattr(file.get("data"), "keys") else ()
    return sorted((name for name in names if re.fullmatch(r"demo_\d+", name)), key=lambda name: int(name[5:]))


def read(file: Any, scratch: Path) -> Log:
    demos = {int(name[5:]): file["data"][name] for name in demonstrations(file)}
    check_size(rows=sum(demo["actions"].shape[0] for demo in demos.values()))
    sensors = next(iter(demos.values())).get("obs", {})
    keys = [key for key in sensors if len(sensors[key].shape) < 3]
    if not keys:
        raise DataError(
            "This robomimic file has no observations that are vectors, and a simulator's states are none. "
            "Add them with robomimic's dataset_states_to_obs.py."
        )
    layout = Flattened({key: sensors[key] for key in keys}).layout
    log = join(_episodes(demos, keys, layout), scratch, format="robomimic", layout=layout, tells_ends_apart=True)
    if images := [key for key in sensors if key not in keys]:
        log.warnings.append(f"The images {', '.join(images)} are not used.")
    return log


def _episodes(demos: dict[int, Any], keys: list[str], layout: Layout) -> Iterator[Episode]:
    for number, demo in demos.items():
        current, following = (
            Flattened({key: demo[name][key] for key in keys}, layout) if name in demo else None
            for name in ("obs", "next_obs")
        )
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
        )
