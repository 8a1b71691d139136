"""Streaming the chosen columns of one or more tables to disk, as numbers."""

import bisect
import dataclasses
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlx.core.errors import DataError, suggest
from rlx.core.wording import counted
from rlx.data.chunks import Spool
from rlx.data.dataset import check_size
from rlx.data.readers.table import cells as convert
from rlx.data.readers.table.cells import BadCell, CellUnits
from rlx.data.readers.table.columns import Choice, listed, matching, usual
from rlx.data.readers.table.hints import column_of_dates, refuse_units_that_take_turns
from rlx.data.readers.table.quality import Quality, qualities, state_words
from rlx.data.readers.table.source import Cells, TableSource
from rlx.data.readers.table.times import (
    Dates,
    holds_dates,
    holds_times_of_day,
    on_days,
    past_midnight,
    through_the_years,
)
from rlx.data.settings import ReadingSettings

FLAGS = ("terminal", "truncated", "first", "last")
_MATRICES = ("observations", "actions", "next_observations", "action_mask", "reward", "cost")


class ColumnReader(ABC):
    """The first table decides which columns are used. The others must have columns of the same names."""

    or_else = "or set data.missing=split to drop such rows."
    """The last way out that a message about a bad cell offers."""
    ids_are_by_file = True
    follows_episodes = True

    def __init__(self, settings: ReadingSettings, folder: Path) -> None:
        self.settings, self.folder = settings, folder
        self.lenient = settings.missing != "refuse"
        self.rows = 0
        self.sources: list[TableSource] = []
        self.starts: list[int] = []
        self.warnings: list[str] = []
        self.names: dict[str, tuple[str, ...]] = {}
        """Of the columns under each key."""
        self.ids: list[tuple[int, str]] = []
        """Each episode's file and id."""
        self.choice: Choice = {}
        self.qualities: list[Quality] = []
        self.dates: Dates | None = None
        self._widths: dict[tuple[str, int], int | None] = {}
        self._units: dict[tuple[str, int], CellUnits] = {}
        self._spools: dict[str, Spool] = {}
        self._of_day = self._two_ways = False
        self._days: int | None = None
        """The first file's column of dates, if its times are times of day."""
        # These three are the current file's.
        self._columns: Choice = {}
        self._codes: dict[str, int] = {}
        self._decimal: str | None = None

    @abstractmethod
    def _choose(self, names: list[str], batch: list[Cells]) -> Choice: ...

    def add(self, source: TableSource) -> None:
        check_size(columns=len(source.names))
        before = self.rows
        for batch in source.batches:
            batch = [convert.plain(cells) for cells in batch]
            if self.rows == before:
                self._begin(source, batch)
            check_size(rows=self.rows + len(batch[0]))
            found = self._converted(batch)
            if self.dates and "time" in found:  # apart, so that dates which read one way only are read back once
                found["time"], found["month_first"] = found["time"].T
                self._two_ways |= not np.array_equal(found["time"], found["month_first"], equal_nan=True)
            for name, values in found.items():
                if name not in self._spools:
                    self._spools[name] = Spool(self.folder / name, values.dtype)
                self._spools[name].append(values)
            self.rows += len(batch[0])
        self.warnings += source.warnings
        if self.rows == before:
            self.warnings.append(f"{source.label} has no rows of data. Remove it, or save it again.")

    def locate(self, row: int) -> str:
        number = bisect.bisect_right(self.starts, row) - 1
        return self.sources[number].locate(row - self.starts[number])

    def name_of(self, role: str) -> str:
        return self.sources[0].names[self.choice[role][0]]

    def arrays(self) -> dict[str, np.ndarray]:
        """What was read for each part, in the files' order."""
        if not self.rows:
            raise DataError("The table has no rows of data.")
        found = {name: spool.finish() for name, spool in self._spools.items()}
        if self.dates and "time" in found:
            both = found["time"], found.pop("month_first")
            times = both[self._date_order(np.column_stack(both)) if self._two_ways else 0]
            found["time"] = past_midnight(times) if self._of_day and self._days is None else through_the_years(times)
        return found

    def _begin(self, source: TableSource, batch: list[Cells]) -> None:
        if not self.sources:
            self._choose_all(source, batch)
            days = self.choice.pop("date", [None])[0]
            if "time" in self.choice and holds_dates(batch[self.choice["time"][0]]):
                self.dates = Dates()
                self._of_day = holds_times_of_day(batch[self.choice["time"][0]])
                self._days = days if self._of_day else None
        self.sources.append(source)
        self.starts.append(self.rows)
        self._columns = {role: [self._same(i, source) for i in columns] for role, columns in self.choice.items()}
        self._decimal = self.settings.decimal
        if self.ids_are_by_file:
            self._codes = {}

    def _choose_all(self, source: TableSource, batch: list[Cells]) -> None:
        names = source.names
        if (
            self.settings.time is None
            and not usual("time", names)
            and (time := column_of_dates(names, batch)) is not None
        ):
            self.settings = dataclasses.replace(
                self.settings, time=names[time] if names.count(names[time]) == 1 else time
            )
        self.choice = self._choose(names, batch)
        values = [i for role in ("observations", "actions", "value") for i in self.choice.get(role, ())]
        for name in (names[i] for i in values if names[i] in source.states):
            raise DataError(_states_message(name, source.states[name]))
        if not source.place:  # else that was done before it was pivoted
            self.qualities = qualities(names, batch, self.settings, values, long="tag" in self.choice)
        if self.follows_episodes and "episode" not in self.choice and self.settings.episode is None:
            unused = [i for i in range(len(names)) if not any(i in columns for columns in self.choice.values())]
            unused = [i for i in unused if not any(i == each.column for each in self.qualities)]
            refuse_units_that_take_turns(names, batch, unused, self.choice.get("tag", [None])[0])

    def _without_bad_values(self, batch: list[Cells]) -> None:
        for quality in self.qualities:
            column, *about = (self._same(i, self.sources[-1]) for i in (quality.column, *quality.about))
            try:
                bad = quality.is_bad(batch[column])
            except BadCell as cell:
                raise self._refusal(column, cell) from None
            for i in about if bad.any() else ():
                batch[i] = pc.if_else(bad, pa.scalar(None, batch[i].type), batch[i])

    def quality_notes(self) -> list[str]:
        return [
            f"{self.sources[0].names[each.column]} is {listed(each.bad_words)} in "
            f"{counted(each.bad_words.total(), 'row')}, whose values count as missing. "
            "To use them, set data.quality=none."
            for each in self.qualities
            if each.bad_words
        ]

    def _same(self, column: int, source: TableSource) -> int:
        """Where this file has a column of the first file."""
        first = self.sources[0]
        if source.names == first.names:
            return column
        name = first.names[column]
        if len(found := matching(name, source.names)) != 1:
            raise DataError(
                f"{first.label} has a column {name}, and {source.label} has {len(found) or 'none'} of that name. "
                f"{suggest(name, source.names)} Its columns: {listed(source.names)}. Give all files the same names."
            )
        return found[0]

    def _converted(self, batch: list[Cells]) -> dict[str, np.ndarray]:
        self._without_bad_values(batch)
        self._settle_decimal(batch)
        if self._days is not None:
            time = self._columns["time"][0]
            batch[time] = on_days(batch[self._same(self._days, self.sources[-1])], batch[time])
        found = {}
        for role, columns in self._columns.items():
            parts = []
            for place, column in enumerate(columns):
                try:
                    parts.append(self._column(role, place, batch[column]))
                except BadCell as bad:
                    raise self._refusal(column, bad) from None
            found[role] = np.column_stack(parts) if role in _MATRICES else parts[0]
            if role in _MATRICES and not self.rows:
                self._name(role, parts)
        return found

    def _refusal(self, column: int, bad: BadCell) -> DataError:
        name = self.sources[-1].names[column] or f"Column {column}"
        likely = {"data.missing": "split"} if bad.droppable else None
        return DataError(f"{name} is {bad.value} in {self.locate(self.rows + bad.row)}. {bad.advice}", likely)

    def _name(self, role: str, parts: list[np.ndarray]) -> None:
        names: list[str] = []
        for column, part in zip(self._columns[role], parts, strict=True):
            name = self.sources[0].names[column].strip() or f"column {column}"
            names += [name] if part.ndim == 1 else [f"{name}[{i}]" for i in range(part.shape[1])]
        check_size(columns=len(names))
        self.names[role] = tuple(names)

    def _column(self, role: str, place: int, cells: Cells) -> np.ndarray:
        decimal = self._decimal or "point"
        if role == "episode":
            return self._episodes(cells)
        if role == "time" and self.dates is not None:
            return self.dates.seconds(cells, lenient=self.lenient)
        if role in FLAGS:
            way_out = f", or set data.{role}" * hasattr(self.settings, role)
            advice = f"An end flag must be 0 or 1, true or false, or yes or no. Mend it{way_out}."
            values = convert.numbers(cells, decimal, lenient=self.lenient, advice=advice)
            if len(wrong := np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))):
                raise BadCell(wrong[0], f"{values[wrong[0]]:g}", advice)
            return values
        advice = f"It must be a number, with a decimal {decimal}. Mend it, choose data.{role} anew, {self.or_else}"
        width = self._widths.get((role, place))
        if role != "time" and (width or (not self.rows and convert.holds_lists(cells))):
            values = convert.matrix(cells, width, lenient=self.lenient, advice=advice)
            self._widths[role, place] = values.shape[1]
            if role in ("reward", "cost") and values.shape[1] > 1:
                raise BadCell(0, f"a list of {values.shape[1]}", f"Set data.{role} to a column of single numbers.")
            return values
        units = self._units.setdefault((role, place), CellUnits())
        values = convert.numbers(cells, decimal, lenient=self.lenient, advice=advice, units=units)
        if len(rows := state_words(cells, values)) and convert.is_switch(cells).any():
            name = self.sources[-1].names[self._columns[role][place]]
            raise DataError(_states_message(name, set(cells.take(rows).to_pylist())))
        return values

    def _episodes(self, cells: Cells) -> np.ndarray:
        """A number for each id, and -1 for a blank."""
        try:
            encoded = convert.trimmed(cells.cast(pa.string())).dictionary_encode()
        except pa.ArrowException:
            raise BadCell(0, f"of type {cells.type}", "Set data.episode to a column of numbers or text.") from None
        codes = []
        for name in map(
            convert.label, pc.replace_substring_regex(encoded.dictionary, r"^(\d+)[.,]0$", r"\1").to_pylist()
        ):
            if name not in self._codes:
                self._codes[name] = len(self.ids)
                self.ids.append((len(self.sources), name))
            codes.append(self._codes[name])
        return np.asarray(np.array([*codes, -1], dtype=np.int32)[encoded.indices.fill_null(-1).to_numpy()])

    def _settle_decimal(self, batch: list[Cells]) -> None:
        if self._decimal is not None:
            return
        roles = [
            role for role in self._columns if role not in ("episode", "tag") and (role != "time" or not self.dates)
        ]
        texts = [i for role in roles for i in self._columns[role] if convert.is_text(batch[i])]
        points, commas = ({i: convert.decimal_votes(batch[i], mark) for i in texts} for mark in ".,")
        for_point, for_comma = (sum(count for count, _ in votes.values()) for votes in (points, commas))
        if for_point or for_comma:
            self._decimal = "point" if for_point >= for_comma else "comma"
            return
        for column, (_, unsure) in [*commas.items(), *(points.items() if self.sources[-1].delimiter == ";" else ())]:
            if len(unsure):
                advice = "Its mark may be decimal, or may group thousands. Set data.decimal to point or comma."
                error = self._refusal(column, BadCell(unsure[0], repr(batch[column][int(unsure[0])].as_py()), advice))
                error.likely["data.decimal"] = "comma" if self.sources[-1].delimiter == ";" else "point"
                raise error
        if any(len(unsure) for _, unsure in points.values()):
            self._decimal = "point"

    def _date_order(self, times: np.ndarray) -> int:
        """Which of the two readings of the dates holds: 0 for day first, 1 for month first."""
        failed = np.isnan(times)
        only = [np.flatnonzero(failed[:, 1 - order] & ~failed[:, order]) for order in (0, 1)]
        if self.settings.date_order is not None:
            order = int(self.settings.date_order == "month_first")
            if len(only[1 - order]):
                raise DataError(
                    f"data.date_order is {self.settings.date_order}, "
                    f"but the date in {self.locate(int(only[1 - order][0]))} can only be read the other way."
                )
            return order
        if len(only[0]) and len(only[1]):
            raise DataError(
                f"The date in {self.locate(int(only[0][0]))} has its day first, and that in "
                f"{self.locate(int(only[1][0]))} its month. Write all dates one way."
            )
        if len(only[0]) or len(only[1]):
            return int(len(only[1]) > 0)
        shift = times[:, 0] - times[:, 1]
        if not failed.all() and np.nanmax(shift) - np.nanmin(shift) > 1:  # within one day, both give the same steps
            spans = np.nanmax(times, axis=0) - np.nanmin(times, axis=0)
            raise DataError(
                f"The date in {self.locate(int(np.argmax(np.abs(shift) > 1)))} may have its day or its month first, "
                "and no other date settles it. Set data.date_order to day_first or month_first.",
                {"data.date_order": "day_first" if spans[0] <= spans[1] else "month_first"},
            )
        return 0


def _states_message(name: str, words: set[str]) -> str:
    return (
        f"{name} has states such as {listed(sorted(words))}, beside on or off, and rlx has no number for them. "
        "Write a number for each state."
    )
