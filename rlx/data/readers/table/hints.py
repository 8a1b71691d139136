"""What a table's first rows show of its clock and its units, where the columns' names do not."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlx.core.errors import DataError
from rlx.data.readers.table.cells import is_text, looks_numeric, mask
from rlx.data.readers.table.columns import listed
from rlx.data.readers.table.source import Cells

_FIRST = 2000
_DATE = r"^\W*(\d{4}-\d\d-\d\d|\d+[-/. ]\w+[-/. ]\d+\b.*\d:\d\d|\d\d?[/.]\d\d?[/.]\d{4}|\d\d?:\d\d:\d\d)"
_UNIT = re.compile(r"(unit|device|machine|line|zone|room|asset|site|env)[\W_]*(id|no|number)?", re.I)


def column_of_dates(names: list[str], batch: list[Cells]) -> int | None:
    """The one column whose dates or times run on from row to row."""
    found = []
    for column, cells in enumerate(cells[:_FIRST] for cells in batch):
        dated = is_text(cells) and mask(pc.match_substring_regex(cells, _DATE)).mean() > 0.5
        if (dated or pa.types.is_timestamp(cells.type)) and len(pc.unique(cells)) > max(1, len(cells) / 50):
            found.append(column)
    if not all(batch[found[0]].equals(batch[column]) for column in found[1:]):
        raise DataError(
            f"{listed(names[i] for i in found)} each hold times, and they differ. Set data.time to the one that holds "
            "for the whole row. If each tag has its own, save the table with a row for each value."
        )
    return found[0] if found else None


def refuse_units_that_take_turns(names: list[str], batch: list[Cells], unused: list[int], tag: int | None) -> None:
    """Two units' rows would be read as one path. In a long table, the rows of its first `tag` show them."""
    rows = np.arange(min(_FIRST, len(batch[0])))
    if tag is not None:
        rows = rows[mask(pc.equal(batch[tag][:_FIRST], batch[tag][0]))]
    for column, name in enumerate(names):
        cells = batch[column]
        labelled = column in unused and is_text(cells) and not looks_numeric(cells)
        if (labelled or _UNIT.fullmatch(name.strip())) and not pa.types.is_nested(cells.type):
            codes = cells.take(rows).cast(pa.string()).dictionary_encode(null_encoding="encode").indices.to_numpy()
            count = int(codes.max(initial=0)) + 1
            in_turn = 1 < count <= len(codes) / 4 and np.mean(codes[count:] == codes[:-count]) > 0.8
            if in_turn and np.mean(codes[1:] != codes[:-1]) > 0.8:
                raise DataError(
                    f"The {count} values of {name} take turns from row to row, as if several units shared the table. "
                    f"If they do, set data.episode={name}. If not, set data.episode=none.",
                    {"data.episode": name},
                )
