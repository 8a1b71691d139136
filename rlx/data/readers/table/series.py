"""A table as a series of times and values for each tag, whether a tag has a column or rows of its own."""

import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlx.core.errors import DataError
from rlx.data.dataset import check_size
from rlx.data.readers.table import cells as convert
from rlx.data.readers.table.cells import BadCell, CellUnits
from rlx.data.readers.table.columns import Choice, choose_marks, has_actions, listed, select, usual
from rlx.data.readers.table.quality import state_words
from rlx.data.readers.table.reading import ColumnReader
from rlx.data.readers.table.source import Cells
from rlx.data.settings import ReadingSettings, TableSettings


def long_columns(names: list[str], settings: TableSettings) -> Choice | None:
    """The columns of the tags and of the values, if the table has a row for each value."""
    given = {
        role: select(key, names, role) for role in ("tag", "value") if (key := getattr(settings, role)) is not None
    }
    found = {role: usual(role, names) for role in ("tag", "value")} | given
    if [] in given.values() or (not given and (has_actions(names, settings) or not all(found.values()))):
        return None
    for role, columns in found.items():
        if len(columns) != 1:
            raise DataError(
                f"This is a long table, with a row for each value, but its {role} could be in "
                f"{listed(names[i] for i in columns) or 'any column'}. Set data.{role} to one of {listed(names)}.",
                {f"data.{role}": names[columns[0]]} if columns else None,
            )
    return found


class SeriesReader(ColumnReader):
    """Reads the times, and the episodes' ids if a column has them. A value that is no number is a missing one."""

    ids_are_by_file = False

    def __init__(self, settings: ReadingSettings, folder: Path) -> None:
        super().__init__(settings, folder)
        self.tags: list[str] = []
        self.unreadable = 0
        """How many values are missing, in a long table."""
        self._words: dict[int, set[str]] = {}
        self._switches: set[int] = set()

    @property
    def states(self) -> dict[str, set[str]]:
        """As in `TableSource`."""
        return {self.tags[tag]: words for tag, words in self._words.items() if tag in self._switches}

    def _values(self, cells: Cells, place: int, tags: np.ndarray | None) -> np.ndarray:
        """Of the column at this `place` in a wide table, or of these `tags` in a long one."""
        units = self._units.setdefault(("value", place), CellUnits())
        values = convert.numbers(cells, self._decimal or "point", lenient=True, advice="", units=units, tags=tags)
        if len(rows := state_words(cells, values)):
            tags = np.full(len(cells), place) if tags is None else tags
            self._switches.update(np.unique(tags[convert.is_switch(cells)]).tolist())
            for tag, word in zip(tags[rows[:1000]].tolist(), cells.take(rows[:1000]).to_pylist(), strict=True):
                self._words.setdefault(tag, set()).add(word)
        return values

    def _marks(self, names: list[str], purpose: str) -> Choice:
        episode = self.settings.episode
        if episode is not None and self._may_be_tag(str(episode), names):
            episode = "none"
        chosen = choose_marks(names, TableSettings(time=self.settings.time, episode=episode), [])[0]
        if not chosen.get("time"):
            raise DataError(f"{purpose} needs times. Set data.time to one of {listed(names)}.")
        return {role: chosen[role] for role in ("time", "date", "episode") if chosen.get(role)}

    def _may_be_tag(self, name: str, names: list[str]) -> bool:
        return False


class WideReader(SeriesReader):
    def _choose(self, names: list[str], batch: list[Cells]) -> Choice:
        chosen = self._marks(names, "data.resample")
        if lists := [name for name, cells in zip(names, batch, strict=True) if convert.holds_lists(cells)]:
            raise DataError(f"data.resample takes columns of single numbers, and {lists[0]} holds lists.")
        marks = [i for columns in chosen.values() for i in columns]
        blank = [i for i, cells in enumerate(batch) if cells.null_count == len(cells)]
        columns = [
            i for i, cells in enumerate(batch) if i not in marks and (i in blank or convert.looks_numeric(cells))
        ]
        self.tags = [names[i] for i in columns]
        if not columns:
            raise DataError(f"No column holds numbers. The columns: {listed(names)}.")
        return {**chosen, "observations": columns}

    def _column(self, role: str, place: int, cells: Cells) -> np.ndarray:
        return self._values(cells, place, None) if role == "observations" else super()._column(role, place, cells)


class LongReader(SeriesReader):
    def __init__(self, settings: ReadingSettings, folder: Path) -> None:
        super().__init__(settings, folder)
        self._numbers: dict[str, int] = {}
        self._batch_tags = np.zeros(0, dtype=np.int16)

    def _may_be_tag(self, name: str, names: list[str]) -> bool:
        try:
            return not select(name, names, "episode")
        except DataError:
            return True

    def _choose(self, names: list[str], batch: list[Cells]) -> Choice:
        columns = long_columns(names, self.settings)
        assert columns
        return {**self._marks(names, "A long table"), "tag": columns["tag"], "value": columns["value"]}

    def _converted(self, batch: list[Cells]) -> dict[str, np.ndarray]:
        found = super()._converted(batch)
        self.unreadable += int(np.isnan(found["value"]).sum())
        return found

    def _column(self, role: str, place: int, cells: Cells) -> np.ndarray:
        if role == "tag":
            self._batch_tags = self._tag_numbers(cells)
            return self._batch_tags
        if role != "value":
            return super()._column(role, place, cells)
        values, labels = np.full(len(cells), np.nan), np.isin(self._batch_tags, self._id_tags())
        values[labels] = [zlib.crc32(str(cell).encode()) for cell in cells.filter(pa.array(labels)).to_pylist()]
        cells = pc.if_else(labels, pa.scalar(None, cells.type), cells) if labels.any() else cells
        return np.where(labels, values, self._values(cells, 0, self._batch_tags))

    def _id_tags(self) -> list[int]:
        """A batch's id may be text, so each is given a number."""
        try:
            keys = TableSettings(episode=self.settings.episode, time="none")
            return [] if "episode" in self.choice else choose_marks(self.tags, keys, [])[0].get("episode", [])
        except DataError:  # its first row is still to come
            return []

    def _tag_numbers(self, cells: Cells) -> np.ndarray:
        encoded = cells.cast(pa.string()).dictionary_encode(null_encoding="encode")
        names, places = list(map(convert.label, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
        if "" in names:
            raise BadCell(int(np.argmax(places == names.index(""))), "blank", "Fill it in, or delete the row.")
        for name in names:
            if self._numbers.setdefault(name, len(self.tags)) == len(self.tags):
                self.tags.append(name)
                check_size(columns=len(self.tags))
        return np.asarray(np.array([self._numbers[name] for name in names], dtype=np.int16)[places])
