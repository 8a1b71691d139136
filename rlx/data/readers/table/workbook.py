"""A workbook's sheet, written out as text, so that titles, units and totals are found as in a CSV file."""

import csv
import datetime
import itertools
import re
import zipfile
from pathlib import Path
from typing import Any

from rlx.core.errors import DataError, suggest
from rlx.data.readers.table.columns import listed, matching
from rlx.data.settings import Column

_MAX_CELLS = 50_000_000


def sheet_as_text(path: Path, label: str, wanted: Column | None, usual: Column | None, copy: Path) -> Path:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_size(path, label)
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
            sheet = _sheet(workbook, label, usual if wanted is None and usual in workbook.sheet_names else wanted)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise DataError(f"{label} cannot be read as a workbook, and may be damaged or locked: {error}") from error
    with copy.open("w", encoding="utf-8", newline="") as text:
        rows = ([_text(cell) for cell in row] for row in sheet.iter_rows()) if sheet.height else ()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return copy


def _check_size(path: Path, label: str) -> None:
    """calamine fills the whole rectangle, so one stray cell far from the table would take all memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
            with archive.open(name) as sheet:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', sheet.read(4096))
            columns = sum(26**place * (letter - 64) for place, letter in enumerate(corner[1][::-1])) if corner else 0
            if corner and columns * int(corner[2]) > _MAX_CELLS:
                raise DataError(
                    f"A sheet of {label} reaches to {corner[1].decode()}{int(corner[2])}, and the limit is "
                    f"{_MAX_CELLS:,} cells. Delete what lies beyond the table, or save it as CSV."
                )


def _sheet(workbook: Any, label: str, wanted: Column | None) -> Any:
    names = workbook.sheet_names
    if wanted is not None:
        found = matching(str(wanted), names) or [i for i in range(len(names)) if str(i) == str(wanted)]
        if len(found) != 1:
            raise DataError(f"{label} has no sheet {wanted}. {suggest(str(wanted), names)} It has {listed(names)}.")
        return workbook.get_sheet_by_index(found[0])
    kinds = [(str(each.typ), str(each.visible)) for each in workbook.sheets_metadata]
    shown = [i for i, (kind, state) in enumerate(kinds) if kind.endswith("WorkSheet") and state.endswith(".Visible")]
    sheets = [workbook.get_sheet_by_index(i) for i in shown or [0]]
    tables = [sheet for sheet in sheets if _holds_numbers(sheet)] or sheets[:1]
    if len(tables) > 1:
        raise DataError(
            f"The sheets {listed(sheet.name for sheet in tables)} of {label} each hold a table. Set data.sheet to one.",
            {"data.sheet": max(tables, key=lambda sheet: sheet.height).name},
        )
    return tables[0]


def _holds_numbers(sheet: Any) -> bool:
    rows = itertools.islice(sheet.iter_rows(), 100) if sheet.height else ()
    return sum(sum(_text(cell).lstrip("-")[:1].isdigit() for cell in row) >= 2 for row in rows) >= 2


def _text(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
