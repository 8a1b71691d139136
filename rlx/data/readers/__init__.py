"""A reader for each format, and for arrays and DataFrames from Python. Each gives a `Log`."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.settings import changed_fields
from rlx.data.readers import hdf5, lerobot, minari, rllib_files, table
from rlx.data.readers.flat import flat_log, read_npz
from rlx.data.readers.log import Log, damage_reported, pickle_refused
from rlx.data.readers.sources import files_in
from rlx.data.readers.table.files import could_be_table
from rlx.data.settings import ReadingSettings, TableSettings

_BY_SUFFIX = {
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), "HDF5"),
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth", ".joblib"), "pickle"),
    ".npz": "NumPy",
}
_READABLE = (
    "Minari and LeRobot datasets, HDF5 (.h5, .hdf5), .npz, RLlib's recordings, and tables (CSV, TSV, workbooks, "
    "Parquet, JSON lines)"
)
_NOT_DATA = re.compile(r"(readme|licen[cs]e|notes?|changelog)(\.(txt|md))?|~\$.*", re.I)
"""The last is the lock of a workbook that is open."""


@contextlib.contextmanager
def read(path: Path, settings: ReadingSettings, scratch: Path) -> Iterator[Log]:
    """The log at `path`. Its arrays may be read from open files, or from copies under `scratch`."""
    with damage_reported(only=(OSError,)), contextlib.ExitStack() as open_files:
        if lerobot.is_dataset(path):
            with damage_reported():
                log = lerobot.read(path, settings, scratch)
            yield log
            return
        folder = minari.data_folder(path)
        kind, files = ("Minari", [folder]) if folder else _choose(path, as_table=bool(_column_keys(settings)))
        if kind == "table":
            yield table.read(files, settings, scratch)
            return
        refuse_column_keys(settings, f"{kind} data")
        with damage_reported():
            if kind == "Minari":
                log = minari.read(files[0], settings, scratch)
            elif kind == "HDF5":
                log = open_files.enter_context(hdf5.read(files[0], settings, scratch))
            elif kind == "NumPy":
                log = open_files.enter_context(read_npz(files[0], settings, scratch))
            elif kind == "RLlib JSON":
                log = rllib_files.read_json(files, scratch)
            elif kind == "RLlib columns":
                log = rllib_files.read_columns(files, scratch)
            else:
                log = rllib_files.read_episodes(files, scratch)
        yield log


def refuse_column_keys(settings: TableSettings, source: str) -> None:
    """For a source that is not a table, where they would do nothing."""
    if keys := _column_keys(settings):
        raise DataError(f"Only a table takes {', '.join(keys)}, and this is {source}. Leave that setting out.")


def _column_keys(settings: TableSettings) -> list[str]:
    no_mask = settings.action_mask == ("none",)  # which any format takes
    return [
        f"data.{name}" for name in changed_fields(settings, TableSettings) if not (name == "action_mask" and no_mask)
    ]


def _kind(file: Path, as_table: bool) -> str | None:
    if kind := _BY_SUFFIX.get(Path(file.name.lower().removesuffix(".gz")).suffix):
        return kind
    if not as_table:
        with damage_reported(file.name):
            if kind := "RLlib JSON" if rllib_files.holds_batches(file) else rllib_files.kind_of(file):
                return kind
    return "table" if table.is_table(file) else None


def _choose(path: Path, *, as_table: bool) -> tuple[str, list[Path]]:
    """The one format at `path`, and its files. In a folder, files of no known format are passed over."""
    files = [file for file in files_in(path) if file == path or not _NOT_DATA.fullmatch(file.name)]
    inner = [file.parents[1] for file in files if file.match("data/metadata.json") and minari.data_folder(file)]
    if inner:
        raise DataError(f"This folder holds Minari datasets, and is not one itself. Name one, such as {inner[0]}.")
    found: dict[str, list[Path]] = {}
    unread = []
    for file in files:
        if kind := _kind(file, as_table):
            found.setdefault(kind, []).append(file)
        else:
            unread.append(file)
    if "RLlib JSON" in found and not any(file.stat().st_size for file in found.get("table", ())):
        found.pop("table", None)  # a worker that has sampled nothing leaves an empty file
    if not found:
        what = "This folder holds no file in a format" if path.is_dir() else "Its name does not end like a file"
        raise DataError(f"{what} that rlx reads. It reads {_READABLE}.")
    if len(found) > 1:
        listed = ", ".join(f"{kind} ({files[0].relative_to(path)})" for kind, files in found.items())
        raise DataError(f"This folder mixes formats: {listed}. Name one file, or a folder of one format.")
    [(kind, files)] = found.items()
    if kind == "pickle":
        raise pickle_refused(files[0].name)
    if kind in ("HDF5", "NumPy") and len(files) > 1:
        raise DataError(
            f"This folder holds {len(files):,} {kind} files, each a dataset of its own. "
            f"Name one, such as {files[0].relative_to(path)}, and list the others in data.mix."
        )
    for file in unread if kind == "table" else ():
        if could_be_table(file, files):
            raise DataError(
                f"{file.relative_to(path)} looks like one more table, but its name does not end like one. "
                "Rename it to have it read, or move it out of the folder."
            )
    return kind, files


def read_memory(source: Any, settings: ReadingSettings, scratch: Path) -> Log:
    if hasattr(source, "columns"):
        return table.read_frame(source, settings, scratch)
    if not isinstance(source, Mapping):
        raise DataError(
            f"A dataset is a path, a Minari id, a DataFrame or a dict of arrays, not a {type(source).__name__}."
        )
    refuse_column_keys(settings, "a dictionary of arrays")
    return flat_log(_as_arrays(source), "arrays", settings, scratch)


def _as_arrays(source: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return {
            name: _as_arrays(value) if isinstance(value, Mapping) else np.asarray(value)
            for name, value in source.items()
        }
    except ValueError as error:
        raise DataError(
            "An array has rows of different lengths. Join the episodes, and mark their ends. "
            "If they are images that change size, resize them all to one size."
        ) from error
