"""The HDF5 files of d3rlpy 2, which hold separate arrays for each episode."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout
from rlx.data.limits import check_size
from rlx.data.log import Log, width_of
from rlx.data.readers.arrays import Flattened, Tree
from rlx.data.readers.episodes import Episode, join


def read(file: Any, scratch: Path) -> Log:
    count = int(file["num_episodes"][()])
    if count < 1:
        raise DataError("The data has no rows.")
    rows = sum(file[f"actions_{number}"].shape[0] for number in range(count))
    check_size(rows=rows, columns=width_of(file["actions_0"]))
    layout = Flattened(_observations(file, 0)).layout
    return join(_episodes(file, count, layout), scratch, format="d3rlpy v2", layout=layout)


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
