"""HDF5 files in the layouts of D4RL, d3rlpy and robomimic."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout
from rlx.data.dataset import check_size
from rlx.data.readers import robomimic
from rlx.data.readers.arrays import Episode, Flattened, Tree, join
from rlx.data.readers.flat import flat_log
from rlx.data.readers.log import Log, width_of
from rlx.data.settings import ReadingSettings


@contextlib.contextmanager
def read(path: Path, settings: ReadingSettings, scratch: Path) -> Iterator[Log]:
    import h5py

    with h5py.File(path, "r") as file:
        if "num_episodes" in file and "columns" in file:
            yield _d3rlpy_log(file, scratch)
        elif robomimic.demonstrations(file):
            yield robomimic.read(file, settings, scratch)
        elif "episode_0" in file:
            raise DataError(
                "This looks like a Minari file, but no metadata.json lies beside it. "
                "Name the whole dataset's folder, as Minari 0.5 or later saves it."
            )
        else:
            yield flat_log(file, "d3rlpy v1" if "episode_terminals" in file else "D4RL HDF5", settings, scratch)


def _d3rlpy_log(file: Any, scratch: Path) -> Log:
    """d3rlpy 2 stores separate arrays for each episode."""
    count = int(file["num_episodes"][()])
    if count < 1:
        raise DataError("The data has no rows.")
    rows = sum(file[f"actions_{number}"].shape[0] for number in range(count))
    check_size(rows=rows, columns=width_of(file["actions_0"]))
    layout = Flattened(_observations(file, 0)).layout
    return join(_episodes(file, count, layout), scratch, format="d3rlpy v2", layout=layout, tells_ends_apart=True)


def _observations(file: Any, number: int) -> Tree:
    name = f"observations_{number}"
    parts = itertools.takewhile(file.__contains__, (f"{name}_{position}" for position in itertools.count()))
    return tuple(file[part] for part in parts) or file[name]


def _episodes(file: Any, count: int, layout: Layout) -> Iterator[Episode]:
    for number in range(count):
        actions = file[f"actions_{number}"]
        terminals = np.zeros(actions.shape[0], dtype=bool)
        terminals[-1:] = file[f"terminated_{number}"][()]
        yield Episode(
            number=number,
            observations=Flattened(_observations(file, number), layout),
            actions=actions,
            rewards=file[f"rewards_{number}"],
            terminals=terminals,
        )
