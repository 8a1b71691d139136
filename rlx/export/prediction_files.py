"""Writing a prediction as CSV or JSON, a chunk of rows at a time."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from rlx.export.predicting import TableActions

# A spreadsheet may also start a cell after a semicolon, a tab or a line break, depending on its locale.
_FORMULA_START = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])""")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*")


def as_text(cell: str | None) -> str | None:
    """The cell with an apostrophe before anything that a spreadsheet would run as a formula."""
    return cell if cell is None or _NUMBER.fullmatch(cell) else _FORMULA_START.sub("'", cell)


def write_csv(prediction: TableActions, file: IO[str]) -> None:
    policy, time_names = prediction.policy, prediction.observed.time_names
    names = [*time_names, *policy.spaces.action_names]
    if policy.knows_distance:
        names.append("distance_from_data" if "distance" in map(str.casefold, names) else "distance")
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(as_text, names))
    for span, times in _with_times(prediction):
        actions, _, distances = prediction.read(span)
        columns = [list(map(as_text, cells)) for cells in times]
        columns += [_cells(column, whole=policy.spaces.whole_actions) for column in actions.T]
        if policy.knows_distance:
            columns.append(_cells(distances))
        writer.writerows(zip(*columns, strict=True))


def write_json(prediction: TableActions, facts: Mapping[str, Any], file: IO[str]) -> None:
    """One object, which holds `facts` too."""
    policy, observed = prediction.policy, prediction.observed
    head = {
        **facts,
        "rows": observed.count,
        "blank_rows": prediction.blank.count,
        "far_rows": prediction.far.count if policy.knows_distance else None,
        "action_names": policy.spaces.action_names,
    }
    actions = (prediction.read(span).actions for span in prediction.spans())
    actions = (chunk[:, 0] if policy.spaces.discrete else chunk for chunk in actions)
    distances = (_cells(prediction.read(span).distances) for span in prediction.spans())
    times = (_joined(columns) for _, columns in _with_times(prediction))
    file.write(json.dumps(head).removesuffix("}"))
    _write_list("time", times if observed.time_names else None, file)
    _write_list("actions", (_cells(chunk, whole=policy.spaces.whole_actions) for chunk in actions), file)
    _write_list("unfamiliar", (prediction.read(span).unfamiliar.tolist() for span in prediction.spans()), file)
    _write_list("distance", distances if policy.knows_distance else None, file)
    file.write("}\n")


def _write_list(key: str, chunks: Iterable[list[Any]] | None, file: IO[str]) -> None:
    file.write(f', "{key}": ')
    if chunks is None:
        file.write("null")
        return
    for number, chunk in enumerate(chunks):
        file.write((", " if number else "[") + json.dumps(chunk, allow_nan=False)[1:-1])
    file.write("]")


def _with_times(prediction: TableActions) -> Iterator[tuple[slice, list[list[str | None]]]]:
    """Spans that cover the table's rows, each with the cells of its time columns."""
    if not prediction.observed.time_names:
        yield from ((span, []) for span in prediction.spans())
        return
    start = 0
    for batch in prediction.observed.times():
        yield slice(start, start + len(batch)), [column.to_pylist() for column in batch.columns]
        start += len(batch)


def _joined(columns: list[list[str | None]]) -> list[str | None]:
    """Each row's date and time as one text."""
    return [" ".join(filter(None, cells)) or None for cells in zip(*columns, strict=True)]


def _cells(values: np.ndarray, *, whole: bool = False) -> list[Any]:
    """A list with an item for each row, which is None if the row is NaN."""
    cells: list[Any] = (np.nan_to_num(values).astype(np.int64) if whole else values).tolist()
    for row in np.flatnonzero(np.isnan(values).reshape(len(values), -1).any(axis=1)):
        cells[row] = None
    return cells
