"""Tables: CSV, TSV, Parquet and JSON lines, and DataFrames."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.data.chunks import Spool, spans
from rlx.data.readers.log import Log
from rlx.data.readers.table import files as table_files
from rlx.data.readers.table.source import TableSource, database
from rlx.data.settings import ReadingSettings


def is_table(file: Path) -> bool:
    return table_files.kind(file) is not None


def read(files: list[Path], settings: ReadingSettings, scratch: Path) -> Log:
    """One log of all the files. No episode runs from one file into the next."""
    with workplace(scratch) as (folder, connection):
        return _log(sources(files, settings, folder, connection), settings, folder, connection)


def sources(files: list[Path], settings: ReadingSettings, folder: Path, connection: Any) -> Iterator[TableSource]:
    """Each file in natural order, opened when its turn comes."""
    files = sorted(files, key=lambda file: _natural(str(file)))
    for number, (file, label) in enumerate(zip(files, table_files.labels(files), strict=True)):
        yield table_files.open_file(file, label, folder / f"file-{number}", settings, connection)


def read_frame(frame: Any, settings: ReadingSettings, scratch: Path) -> Log:
    from rlx.data.readers.table.typed import open_frame

    with workplace(scratch) as (folder, connection):
        return _log([open_frame(frame)], settings, folder, connection)


@contextlib.contextmanager
def workplace(scratch: Path) -> Iterator[tuple[Path, Any]]:
    folder = scratch / "table-reader"
    folder.mkdir(parents=True, exist_ok=True)
    with database(folder) as connection:
        yield folder, connection


def _natural(text: str) -> list[Any]:
    """A key that sorts run2 before run10."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"([0-9]+)", text))]


def _log(tables: Iterable[TableSource], settings: ReadingSettings, folder: Path, connection: Any) -> Log:
    from rlx.data.readers.table.collecting import Collector
    from rlx.data.readers.table.ordering import arrange

    collector = Collector(settings, folder, connection)
    for source in tables:
        collector.add(source)
    if not collector.rows:
        raise DataError("The table has no rows of data.")
    arrays, marks = collector.finish()
    ids = collector.ids
    plan = arrange(marks, settings, lambda: sorted(range(len(ids)), key=lambda i: (ids[i][0], _natural(ids[i][1]))))
    order = plan.order
    if order is not None:
        arrays = {name: _gathered(array, order, folder / f"ordered-{name}") for name, array in arrays.items()}
    return Log(
        format=collector.sources[0].format,
        observations=arrays["observations"],
        actions=arrays["actions"],
        rewards=arrays["rewards"][:, 0] if "rewards" in arrays else None,
        costs=arrays.get("costs"),
        next_observations=arrays.get("next_observations"),
        terminals=plan.terminals,
        ends=plan.ends,
        marked_episodes=marks.has_ids,
        final_states=plan.final_states if plan.final_states.any() else None,
        integer_actions=collector.integer_actions,
        names=collector.names,
        locate=lambda row: marks.locate(int(row if order is None else order[row])),
        warnings=[*dict.fromkeys(collector.warnings), *plan.warnings],
    )


def _gathered(array: np.ndarray, order: np.ndarray, path: Path) -> np.ndarray:
    spool = Spool(path, array.dtype)
    for span in spans(len(order), array.shape[1]):
        spool.append(array[order[span]])
    return spool.finish()
