"""Tables: CSV, workbooks, Parquet and JSON lines, and DataFrames."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.data.chunks import Spool, spans
from rlx.data.readers.log import Log
from rlx.data.readers.table import files as table_files
from rlx.data.readers.table.source import TableSource
from rlx.data.settings import Column, ReadingSettings


def is_table(file: Path) -> bool:
    return table_files.kind(file) is not None


def read(files: list[Path], settings: ReadingSettings, scratch: Path) -> Log:
    """One log of all the files. No episode runs from one file into the next, unless they are put on one clock."""
    if settings.sheet is not None and not any(table_files.kind(file) == "workbook" for file in files):
        raise DataError("data.sheet names a workbook's sheet, and this is no workbook. Leave that setting out.")
    return read_sources(sources(files, settings, workplace(scratch)), settings, scratch)


def sources(
    files: list[Path], settings: ReadingSettings, folder: Path, usual_sheet: Column | None = None
) -> Iterator[TableSource]:
    """Each file in natural order, opened when its turn comes. `usual_sheet` is read where a workbook has several."""
    files = sorted(files, key=lambda file: _natural(str(file)))
    for number, (file, label) in enumerate(zip(files, table_files.labels(files), strict=True)):
        yield table_files.open_file(file, label, folder / f"file-{number}", settings, usual_sheet)


def read_frame(frame: Any, settings: ReadingSettings, scratch: Path) -> Log:
    from rlx.data.readers.table.typed import open_frame

    return read_sources([open_frame(frame)], settings, scratch)


def workplace(scratch: Path) -> Path:
    folder = scratch / "table-reader"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _natural(text: str) -> list[Any]:
    """A key that sorts run2 before run10."""
    return [int(part) if index % 2 else part.casefold() for index, part in enumerate(re.split(r"([0-9]+)", text))]


def on_one_clock(
    tables: Iterable[TableSource], settings: ReadingSettings, folder: Path
) -> tuple[Iterable[TableSource], ReadingSettings]:
    """The tables, pivoted and resampled if they need it, and the settings that then read them."""
    from rlx.data.readers.table.pivot import pivoted
    from rlx.data.readers.table.series import long_columns

    tables = iter(tables)
    first = next(tables)
    tables, long = itertools.chain([first], tables), bool(first.names and long_columns(first.names, settings))
    if not long and settings.resample is None:
        return tables, settings
    table, settings = pivoted(tables, settings, folder, long=long)
    return [table], settings


def read_sources(tables: Iterable[TableSource], settings: ReadingSettings, scratch: Path) -> Log:
    from rlx.data.readers.table.collecting import Collector
    from rlx.data.readers.table.ordering import arrange

    tables, settings = on_one_clock(tables, settings, folder := workplace(scratch))
    collector = Collector(settings, folder)
    for source in tables:
        collector.add(source)
    (arrays, marks), ids, first = collector.finish(), collector.ids, collector.sources[0]
    plan = arrange(marks, settings, lambda: sorted(range(len(ids)), key=lambda i: (ids[i][0], _natural(ids[i][1]))))
    order = plan.order
    if order is not None:
        arrays = {name: _gathered(array, order, folder / f"ordered-{name}") for name, array in arrays.items()}
    return Log(
        format=first.format,
        observations=arrays["observations"],
        actions=arrays["actions"],
        rewards=arrays["rewards"][:, 0] if "rewards" in arrays else None,
        costs=arrays.get("costs"),
        masks=arrays.get("masks"),
        next_observations=arrays.get("next_observations"),
        terminals=plan.terminals,
        ends=plan.ends,
        marked_episodes=not marks.flags_end,
        tells_ends_apart=bool({"truncated", "last"} & set(collector.choice)),
        timeouts=(marks.truncations if order is None else marks.truncations[order]),
        times=plan.times,
        dated=marks.in_seconds,
        from_sensors=marks.in_seconds or not marks.has_ids,
        known_gaps=first.known_gaps or bool(collector.quality_notes()),
        filled=first.filled,
        final_states=plan.final_states if plan.final_states.any() else None,
        integer_actions=collector.integer_actions,
        names=collector.array_names,
        order=order,
        locate=lambda row: marks.locate(int(row if order is None else order[row])),
        warnings=[*dict.fromkeys(collector.warnings), *collector.quality_notes(), *plan.warnings],
    )


def _gathered(array: np.ndarray, order: np.ndarray, path: Path) -> np.ndarray:
    spool = Spool(path, array.dtype)
    for span in spans(len(order), array.shape[1]):
        spool.append(array[order[span]])
    return spool.finish()
