"""Writing a prediction as CSV or JSON, a chunk of rows at a time."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from rlx.core.wording import as_text
from rlx.export.predicting import Answers, TableActions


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
        columns += [_cells(*pair) for pair in zip(actions.T, policy.spaces.whole_columns, strict=True)]
        if policy.knows_distance:
            columns.append(_cells(distances))
        writer.writerows(_in_line(prediction, span, list(zip(*columns, strict=True)), [None] * len(names)))


def write_json(prediction: TableActions, facts: Mapping[str, Any], file: IO[str]) -> None:
    """One object, which holds `facts` too."""
    policy, observed = prediction.policy, prediction.observed
    head = {
        **facts,
        "rows": observed.count + len(observed.empty_lines),
        "blank_rows": prediction.blank.count + len(observed.empty_lines),
        "far_rows": prediction.far.count if policy.knows_distance else None,
        "action_names": policy.spaces.action_names,
    }
    whole, one = policy.spaces.whole_actions, 0 if policy.spaces.discrete else slice(None)

    def listed(cells: Callable[[Answers], list[Any]], blank: Any = None) -> Iterator[list[Any]]:
        return (_in_line(prediction, span, cells(prediction.read(span)), blank) for span in prediction.spans())

    times = (_in_line(prediction, span, _joined(columns), None) for span, columns in _with_times(prediction))
    file.write(json.dumps(head).removesuffix("}"))
    _write_list("time", times if observed.time_names else None, file)
    _write_list("actions", listed(lambda answers: _cells(answers.actions[:, one], whole=whole)), file)
    _write_list("unfamiliar", listed(lambda answers: answers.unfamiliar.tolist(), True), file)
    distances = listed(lambda answers: _cells(answers.distances))
    _write_list("distance", distances if policy.knows_distance else None, file)
    file.write("}\n")


def _in_line(prediction: TableActions, span: slice, rows: list[Any], blank: Any) -> list[Any]:
    """The rows with a blank one for each of the table's empty lines, so that they can be pasted beside it."""
    empty = prediction.observed.empty_lines
    counts = np.bincount(empty[(empty >= span.start) & (empty < span.stop)] - span.start, minlength=len(rows))
    if not counts.any():
        return rows
    return [item for row, count in zip(rows, counts.tolist(), strict=True) for item in (*[blank] * count, row)]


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


def _cells(values: np.ndarray, whole: bool = False) -> list[Any]:
    """A list with an item for each row, which is None if the row is NaN."""
    cells: list[Any] = (np.nan_to_num(values).astype(np.int64) if whole else values).tolist()
    for row in np.flatnonzero(np.isnan(values).reshape(len(values), -1).any(axis=1)):
        cells[row] = None
    return cells
