"""Reading the tables whose cells have types: Parquet and DataFrames."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlx.core.errors import DataError
from rlx.data.dataset import check_size
from rlx.data.readers.table.source import Cells, TableSource, batch_rows


def open_parquet(path: Path, label: str, columns: list[str] | None = None) -> TableSource:
    import pyarrow.parquet as pq

    def damaged(error: Exception) -> DataError:
        return DataError(f"{label} cannot be read as Parquet, and may be cut off or damaged: {error}")

    try:
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20)
    except (pa.ArrowException, OSError) as error:
        raise damaged(error) from error
    check_size(rows=file.metadata.num_rows, columns=file.metadata.num_columns)

    def batches() -> Iterator[Any]:
        try:
            with file:
                first = next(file.iter_batches(64, columns=columns), None)
                width = first.nbytes // (8 * len(first)) if first else 1  # a list is many values wide
                yield from file.iter_batches(batch_rows(width), columns=columns, use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise damaged(error) from error

    schema = file.schema_arrow
    return flat_source("parquet", label, schema if columns is None else list(map(schema.field, columns)), batches())


def open_frame(frame: Any) -> TableSource:
    """An index that has a name, or holds times, counts as columns after the others."""
    check_size(rows=len(frame), columns=frame.shape[1])
    names = [".".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    series = [frame.iloc[:, i] for i in range(len(names))]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        name = "time" if name is None and values.dtype.kind in "mM" else name
        if name is not None and str(name) not in names:
            names.append(str(name))
            series.append(values.to_series())

    if not names or not len(frame):
        return TableSource(format="dataframe", names=names, batches=iter(()))

    def batch(rows: slice) -> Any:
        return pa.record_batch([_from_pandas(column.iloc[rows]) for column in series], names=names)

    first = batch(slice(64))
    size = batch_rows(first.nbytes // (8 * len(first)))
    batches = (batch(slice(start, start + size)) for start in range(0, len(frame), size))
    return flat_source("dataframe", "", batch(slice(size)).schema, batches)


def _from_pandas(column: Any) -> Cells:
    if column.dtype == object:
        column = column.map(lambda cell: cell.reshape(-1) if isinstance(cell, np.ndarray) else cell)
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of mixed types
        cells = pa.array(column.astype("string"), from_pandas=True)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def flat_source(format: str, label: str, schema: Any, batches: Iterable[Any]) -> TableSource:
    """A source in which each field of a nested object is a column, named parent.field."""

    def names(fields: Any, prefix: str) -> Iterator[str]:
        for field in fields:
            name = prefix + field.name.strip()
            yield from names(field.type, f"{name}.") if pa.types.is_struct(field.type) else [name]

    def leaves(columns: list[Cells]) -> Iterator[Cells]:
        for column in columns:
            yield from leaves(column.flatten()) if pa.types.is_struct(column.type) else [column]

    def cells() -> Iterator[list[Cells]]:
        for batch in filter(len, batches):
            if list(names(batch.schema, "")) != flat_names:
                raise DataError("The nested objects change their keys part way down. Give every row the same keys.")
            yield list(leaves(batch.columns))

    flat_names = list(names(schema, ""))
    return TableSource(format=format, names=flat_names, batches=cells(), label=label)
