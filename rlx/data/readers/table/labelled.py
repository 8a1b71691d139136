"""Reading a small table of labelled numbers, such as a pilot's results, as any other table is read."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.data.readers import table
from rlx.data.readers.log import damage_reported
from rlx.data.readers.sources import DatasetFiles, files_in
from rlx.data.readers.table.collecting import Collector
from rlx.data.readers.table.columns import Choice, listed, matching
from rlx.data.readers.table.source import Cells, TableSource
from rlx.data.settings import ReadingSettings


class _Labelled(Collector):
    def _choose_all(self, source: TableSource, batch: list[Cells]) -> None:
        self.choice = self._choose(source.names, batch)

    def _choose(self, names: list[str], batch: list[Cells]) -> Choice:
        found = []
        for name in map(str, (self.settings.episode, *(self.settings.observations or ()))):
            if len(places := matching(name, names)) != 1:
                raise DataError(f"It must have one column named {name}. Its columns: {listed(names)}.")
            found += places
        return {"episode": found[:1], "observations": found[1:]}

    def _refusal(self, column: int, bad: Any) -> DataError:
        return DataError(
            f"{self.sources[-1].names[column]} is {bad.value} in {self.locate(self.rows + bad.row)}. Mend it."
        )


def read_labelled(name: str, label: str, columns: Sequence[str], scratch: Path) -> tuple[list[str], np.ndarray]:
    """Each row's label, and its numbers as [row, column]."""
    settings = ReadingSettings(episode=label, observations=tuple(columns))
    with damage_reported(only=(OSError,)):
        files = [file for file in files_in(DatasetFiles(name).fetch(scratch)) if table.is_table(file)]
        if not files:
            raise DataError("It is not a table. Give a CSV file, a workbook, Parquet or JSON lines.")
        collector = _Labelled(settings, folder := table.workplace(scratch))
        for source in table.sources(files, settings, folder):
            collector.add(source)
        if not collector.rows:
            return [], np.zeros((0, len(columns)))
        arrays, marks = collector.finish()
        for row, column in np.argwhere(~np.isfinite(arrays["observations"])):
            raise DataError(f"{columns[column]} is blank or not finite in {collector.locate(row)}. Fill it in.")
        return [collector.ids[group][1] for group in marks.groups], np.array(arrays["observations"])
