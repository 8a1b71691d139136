"""Writing Minari datasets, so that a full disk is an error and not a crash."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import UserError
from rlx.core.interrupts import interruptible
from rlx.core.spaces import numbered
from rlx.core.storage.staging import staged_output
from rlx.data.readers.minari import EXTRAS, FORMAT
from rlx.data.readers.sources import is_minari_id, minari_root


def destination(name: str) -> Path:
    """Where a new dataset goes. A name shaped like a Minari id is one, unless it starts in a folder here."""
    as_id = is_minari_id(name) and not Path(name.split("/")[0]).is_dir()
    path = (minari_root() / name if as_id else Path(name).expanduser()).resolve()
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} already exists, and rlx does not overwrite data. Choose another --out.")
    return path


def write_minari(
    name: str,
    episodes: Iterable[dict[str, Any]],
    observation_space: Any,
    action_space: Any,
    metadata: dict[str, Any],
    expected_bytes: int = 0,
) -> dict[str, Any]:
    """Write episodes, each given as the fields of Minari's `EpisodeBuffer`. The dataset appears only whole.

    A long episode may come in pieces. Each after the first has `continues` set, and omits its first observation.
    """
    import minari
    from gymnasium import spaces
    from minari.dataset.minari_storage import MinariStorage

    path = destination(name)
    if isinstance(action_space, spaces.MultiDiscrete):  # in a dataset, they are staged actions
        low, count = action_space.start, action_space.nvec
        metadata = {**metadata, EXTRAS: {"staged": numbered("actions", len(low))}}
        action_space = spaces.Box(low, low + count - 1, dtype=np.int64)
    with staged_output(path, expected_bytes) as folder:
        folder.mkdir()
        storage = MinariStorage.new(folder / "data", observation_space, action_space, jpeg_encoding=False)
        totals = _write_episodes(folder / "data" / "main_data.hdf5", episodes)
        names = {"dataset_id": _dataset_id(path), "minari_version": minari.__version__, "rlx_format": FORMAT}
        storage.update_metadata({**metadata, **names, **totals, "dataset_size": storage.get_size()})
    return {"path": str(path), "episodes": totals["total_episodes"], "transitions": totals["total_steps"]}


def _write_episodes(path: Path, pieces: Iterable[dict[str, Any]]) -> dict[str, int]:
    """Write Minari's layout, and return its totals. Minari's own writer segfaults on a full disk."""
    episodes = steps = 0
    with new_hdf5(path) as writing:
        for piece, following in itertools.pairwise(itertools.chain(pieces, [{}])):
            with writing() as file:
                if not piece.get("continues"):
                    group, first_step = file.create_group(f"episode_{episodes}"), steps
                    attributes = {"id": episodes} | ({"seed": piece["seed"]} if "seed" in piece else {})
                    episodes += 1
                steps += len(piece["rewards"])
                arrays = {key: value for key, value in piece.items() if key not in ("continues", "seed")}
                _add(
                    group,
                    {"infos": {}, **arrays},
                    new=not piece.get("continues"),
                    grows=following.get("continues", False),
                )
                if not following.get("continues"):
                    group.attrs.update(attributes, total_steps=steps - first_step)
    return {"total_episodes": episodes, "total_steps": steps}


def _add(group: Any, arrays: dict[str, Any], *, new: bool, grows: bool) -> None:
    """Only an array that `grows` is chunked, since the index of its chunks takes kilobytes."""
    for key, value in arrays.items():
        if isinstance(value, dict | tuple):
            parts = value if isinstance(value, dict) else {f"_index_{place}": part for place, part in enumerate(value)}
            _add(group.create_group(key) if new else group[key], parts, new=new, grows=grows)
        elif new:
            group.create_dataset(key, data=value, maxshape=(None, *value.shape[1:]) if grows else None)
        else:
            group[key].resize(len(group[key]) + len(value), axis=0)
            group[key][-len(value) :] = value


def _dataset_id(path: Path) -> str:
    root = minari_root().resolve()
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    return name if is_minari_id(name) else "".join(c if c.isalnum() else "-" for c in name) + "-v0"


class _ShieldedFile(io.FileIO):
    """Keeps a failed write from HDF5, which cannot close a file after one, and then segfaults."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


@contextlib.contextmanager
def new_hdf5(path: Path) -> Iterator[Callable[[], contextlib.AbstractContextManager[Any]]]:
    """Gives a function for `with writing() as file`. A failed write, or Ctrl-C, is raised as that block ends."""
    import h5py

    @contextlib.contextmanager
    def writing() -> Iterator[Any]:
        try:
            yield file
        finally:
            if raw.error:
                raise raw.error
        if interrupted():
            raise KeyboardInterrupt

    # Inside a write, Ctrl-C would be a failed write too. Inside one of h5py's finalisers, it would be lost.
    with interruptible() as interrupted, _ShieldedFile(path, "w+") as raw:
        # The groups of HDF5 1.8 are a fraction of the size of the default ones.
        file = h5py.File(raw, "w", track_order=True, libver=("v108", "v108"))
        try:
            yield writing
        finally:
            with writing():
                file.close()
