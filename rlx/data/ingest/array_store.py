"""A dataset's arrays on disk: a raw file for each, and `table.json` with their types and shapes."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.records import digest
from rlx.core.spaces import Layout
from rlx.core.storage import LocalFolder
from rlx.data.chunks import Spool, column_stats, mapped
from rlx.data.frames import FrameWriter


class TableWriter:
    def __init__(self, folder: Path, observation_dtype: type, action_dtype: type) -> None:
        folder.mkdir(parents=True)
        self.folder, self.observation_dtype = folder, observation_dtype
        self._dtypes = {
            "observations": observation_dtype,
            "next_observations": observation_dtype,
            "actions": action_dtype,
            "rewards": np.float32,
            "costs": np.float32,
            "terminals": np.bool_,
            "episode_starts": np.int64,
            "frame_numbers": np.int64,
        }
        self._spools: dict[str, Spool] = {}
        self._images: Layout = ()

    def append(self, **arrays: np.ndarray) -> None:
        for name, rows in arrays.items():
            if name not in self._spools:
                self._spools[name] = Spool(self.folder / name, self._dtypes.get(name, np.float64))
            self._spools[name].append(rows)

    def set_frames(self, writer: FrameWriter) -> None:
        """Take over the writer's file, which must be on the same disk."""
        self._spools["frames"], self._images = writer.spool, writer.parts

    def set_episodes(self, lengths: np.ndarray, returns: np.ndarray | None) -> None:
        self.append(episode_starts=np.concatenate([[0], np.cumsum(lengths)]))
        if returns is not None:
            self.append(episode_returns=returns)

    def finish(self) -> str:
        """Complete the folder, and return the fingerprint of its content."""
        if self._images:
            self._spools["frames"].move(self.folder / "frames")
        arrays = {name: spool.finish(durable=True) for name, spool in self._spools.items()}
        content = {name: (spool.shape, spool.hash.hexdigest()) for name, spool in self._spools.items()}
        images = {"images": [(part.path, part.shape) for part in self._images]} if self._images else {}
        fingerprint = digest({**content, **images})
        for name in ("observation", "action"):
            self.append(**{f"{name}_stats": column_stats(arrays[f"{name}s"])})
            self._spools[f"{name}_stats"].finish(durable=True)
        index = {name: (spool.dtype.str, spool.shape) for name, spool in self._spools.items()}
        LocalFolder(self.folder).write("table.json", json.dumps(index).encode())
        return fingerprint


def read_table(folder: Path) -> dict[str, Any]:
    """The arrays, unchecked."""
    index = json.loads((folder / "table.json").read_bytes())
    return {name: mapped(folder / name, dtype, tuple(shape)) for name, (dtype, shape) in index.items()}


def table_checksum(folder: Path) -> str | None:
    """A checksum of every byte of a table, or None if it cannot be read.

    File times cannot stand in for it, because a crash or a failing disk damages a file without changing them.
    """
    sums = {}
    try:
        for name in ("table.json", *json.loads((folder / "table.json").read_bytes())):
            with (folder / name).open("rb", buffering=0) as file:
                sums[name] = 0
                while block := file.read(2**18):
                    sums[name] = zlib.crc32(block, sums[name])
    except (OSError, ValueError, TypeError):
        return None
    return digest(sums)
