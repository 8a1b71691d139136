"""Reading the rows that a trained policy is to act on, from a table that need have no actions or rewards."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlx.core.errors import DataError
from rlx.core.spaces import Spaces, column_names
from rlx.core.wording import counted
from rlx.data.chunks import Spool, mapped
from rlx.data.readers import table
from rlx.data.readers.log import damage_reported
from rlx.data.readers.sources import DatasetFiles, files_in
from rlx.data.readers.table.cells import looks_numeric
from rlx.data.readers.table.collecting import Collector
from rlx.data.readers.table.columns import Choice, choose, listed, matching
from rlx.data.readers.table.ordering import arrange
from rlx.data.readers.table.source import Cells
from rlx.data.settings import ReadingSettings, TableSettings

_MARKS = ("episode", "time", "terminal", "truncated")


@dataclass(frozen=True, kw_only=True)
class Observed:
    """A table's observations, spooled to disk. A cell that holds no number is NaN."""

    count: int
    names: list[str]
    """The table's name for each of the policy's columns."""
    rows: Callable[[slice | np.ndarray], np.ndarray]
    """Reads [row, column] for these rows of the table, with the columns in the policy's order."""
    actions: Callable[[np.ndarray], np.ndarray] | None
    """Likewise reads the table's own actions, if episodes were asked for and it has them all."""
    time_names: list[str]
    """The table's time column, after its date column if the two are apart. Empty if it has none."""
    times: Callable[[], Iterator[Any]]
    """Reads those columns as text, in Arrow batches."""
    order: np.ndarray | None
    """The table's rows in time order, if episodes were asked for and any row has moved."""
    ends: np.ndarray | None
    """Whether each row, in time order, ends an episode. None unless episodes were asked for."""
    first_unplaced: tuple[int, str] | None
    """The first row that has no readable id, time or end flag, and that column. Such a row is all NaN."""
    decimal: str
    """The decimal mark that numbers were read with: point or comma."""
    locate: Callable[[int], str]
    warnings: list[str]


def read_observations(
    name: str, spaces: Spaces, column: TableSettings, given: Mapping[str, Any], scratch: Path, *, episodes: bool
) -> Observed:
    """`given` holds the settings for this table. The result can be read for as long as `scratch` exists."""
    inherited = {key: getattr(column, key) for key in ("decimal", "date_order")}
    settings = ReadingSettings(**{**inherited, **given})
    known = (*(settings.observations or ()), *spaces.observation_names, *spaces.action_names)
    with damage_reported(only=(OSError,)):
        files = [file for file in files_in(DatasetFiles(name).fetch(scratch)) if table.is_table(file)]
        if not files:
            raise DataError("It is not a table. Give a CSV, TSV, Parquet or JSON lines file, or a folder of them.")
        with table.workplace(scratch) as (folder, connection), contextlib.ExitStack() as open_files:
            collector = _Observations(settings, folder, connection, spaces, column, open_files, episodes=episodes)
            for source in table.sources(files, dataclasses.replace(settings, observations=known), folder, connection):
                collector.add(source)
            if not collector.rows:
                raise DataError("The table has no rows of data.")
            return collector.observed(given)


def read_rows(spool: Spool, rows: slice | np.ndarray) -> np.ndarray:
    """A copy of some rows of a finished spool. The file is mapped afresh, so that its pages do not pile up."""
    return np.array(mapped(spool.path, spool.dtype, spool.shape)[rows])


def _column_of(name: str, names: list[str]) -> int | None:
    """The column that has this name or, for a name such as obs[2], the column of lists that holds it."""
    names = [other.strip() or f"column {i}" for i, other in enumerate(names)]
    found = matching(name, names) or matching(re.sub(r"\[\d+\]$", "", name), names)
    if len(found) > 1:
        raise DataError(f"The columns at positions {listed(map(str, found))} could each be {name}. Rename all but one.")
    return found[0] if found else None


class _Observations(Collector):
    or_else = "or delete the row."

    def __init__(
        self,
        settings: ReadingSettings,
        folder: Path,
        connection: Any,
        spaces: Spaces,
        column: TableSettings,
        open_files: contextlib.ExitStack,
        *,
        episodes: bool,
    ) -> None:
        """Unless `episodes`, the columns that mark episodes are not read."""
        super().__init__(settings, folder, connection)
        self.lenient = True
        self._spaces, self._trained_with, self._wants_episodes, self._by_name = spaces, column, episodes, False
        self._open_files = open_files
        self._time_columns: list[int] = []
        self._time_writer: Any = None
        self._first_unplaced: tuple[int, str] | None = None

    def observed(self, given: Mapping[str, Any]) -> Observed:
        places, spool, plan = self._places(), self._spools["observations"], None
        self._note_skipped_lines()
        if self._wants_episodes:
            marks = self.finish()[1]
            timed = {"max_gap": self._trained_with.max_gap} if marks.times is not None else {}
            plan = arrange(marks, TableSettings(**{**timed, **given}), lambda: list(range(len(self.ids))))
        else:
            for each in self._spools.values():
                each.finish()

        def times() -> Iterator[Any]:
            with pa.OSFile(str(self.folder / "time-text")) as file:
                yield from pa.ipc.open_stream(file)

        logged = [matching(name, list(self.names.get("actions", ()))) for name in self._spaces.action_names]
        if self.settings.actions and len(self.names.get("actions", ())) == len(logged):
            logged = [[place] for place in range(len(logged))]

        def actions(rows: np.ndarray) -> np.ndarray:
            return read_rows(self._spools["actions"], rows)[:, [found[0] for found in logged]]

        return Observed(
            count=self.rows,
            names=[self.names["observations"][place] for place in places],
            rows=lambda rows: read_rows(spool, rows)[:, places],
            actions=actions if all(logged) else None,
            time_names=[self.sources[0].names[column] for column in self._time_columns],
            times=times,
            order=plan.order if plan else None,
            ends=plan.ends if plan else None,
            first_unplaced=self._first_unplaced,
            decimal=self._decimal or "point",
            locate=self.locate,
            warnings=[*self.warnings, *(plan.warnings if plan else ())],
        )

    def _places(self) -> list[int]:
        """Where each of the policy's columns is among those collected."""
        wanted, found = self._spaces.observation_names, list(self.names["observations"])
        if self._by_name:
            if missing := [name for name in wanted if not matching(name, found)]:
                raise self._lacks(missing, found)
            places = [matching(name, found)[0] for name in wanted]
            if len(places) < len(found):
                raise DataError(f"The policy takes {listed(wanted)}, but the table's lists hold {listed(found)}.")
        elif len(found) == len(wanted):
            places = list(range(len(found)))
            if self.settings.observations is None:
                self.warnings.append(f"The observations were taken by position, from: {listed(found)}.")
        else:
            raise DataError(
                f"The policy takes {len(wanted)} observation columns, by position, and the table gives {len(found)}: "
                f"{listed(found)}. Set data.observations to the policy's, in its order."
            )
        return places

    def _note_skipped_lines(self) -> None:
        """Whoever pastes the actions beside the table must know that the two are out of step."""
        for source, count in zip(self.sources, np.diff(self.starts, append=self.rows).tolist(), strict=True):
            if source.line and (extra := source.line(count - 1) - source.line(0) + 1 - count):
                self.warnings.append(
                    f"{source.label} has {counted(extra, 'more line')} than rows, because some are empty or a cell "
                    "spans lines. There is an action for each row, and none for an empty line."
                )

    def _choose(self, names: list[str], batch: list[Cells]) -> Choice:
        chosen = self._marks(names, self._trained_with) if self._wants_episodes else {}
        self._time_columns = [i for i in self._find_time(names) if not pa.types.is_nested(batch[i].type)]
        return {**chosen, "observations": self._observations(names, batch, chosen)}

    def _find_time(self, names: list[str]) -> list[int]:
        """The columns that the output repeats: the time as given, else as the run named it, else by its usual names."""
        time, run_time = self.settings.time, str(self._trained_with.time)
        laid_out_as_run = all(_column_of(name, names) is not None for name in self._spaces.action_names)
        if time is None and (matching(run_time, names) or (laid_out_as_run and re.fullmatch(r"-?\d+", run_time))):
            time = self._trained_with.time
        unused: dict[str, Any] = dict.fromkeys(("observations", "actions", "next_observations"), ("none",))
        unused |= dict.fromkeys(("reward", "episode", "terminal", "truncated"), "none")
        try:
            chosen = choose(names, lambda _: False, TableSettings(time=time, **unused), [], needed=())
        except DataError as error:
            if self.settings.time is not None:
                raise
            self.warnings.append(f"The output has no time column. {error}")
            return []
        return [
            i for i in (*chosen.get("date", ()), *chosen.get("time", ())) if names[i] not in self._spaces.action_names
        ]

    def _converted(self, batch: list[Cells]) -> dict[str, np.ndarray]:
        if self._time_columns:
            texts = [self._time_text(column, batch) for column in self._time_columns]
            times = pa.record_batch(texts, names=list(map(str, self._time_columns)))
            if self._time_writer is None:
                file = self._open_files.enter_context((self.folder / "time-text").open("wb"))
                self._time_writer = self._open_files.enter_context(pa.ipc.new_stream(file, times.schema))
            self._time_writer.write_batch(times)
        return super()._converted(batch)

    def _time_text(self, column: int, batch: list[Cells]) -> Cells:
        """The current file's cells for a time column of the first file. They are blank if this file lacks it."""
        try:
            return batch[self._same(column, self.sources[-1])].cast(pa.string())
        except (DataError, pa.ArrowException):
            return pa.nulls(len(batch[0]), pa.string())

    def _blank_marks(self, role: str, blank: np.ndarray) -> None:
        first = (self.rows + int(blank.argmax()), self.sources[-1].names[self._columns[role][0]])
        self._first_unplaced = min(first, self._first_unplaced or first)

    def _observations(self, names: list[str], batch: list[Cells], marks: Choice) -> list[int]:
        wanted = self._spaces.observation_names
        if self.settings.observations is None:
            columns = {name: _column_of(name, names) for name in wanted}
            self._by_name = None not in columns.values()
            if self._by_name:
                return list(dict.fromkeys(column for column in columns.values() if column is not None))
            headerless = all(re.fullmatch(r"column \d+", name) for name in wanted)
            if not headerless and wanted != column_names(self._spaces.layout):
                raise self._lacks([name for name, column in columns.items() if column is None], names)
        taken: dict[str, Any] = {role: marks[role][0] for role in _MARKS if role in marks}
        settings = dataclasses.replace(self.settings, **taken)
        found = choose(names, lambda i: looks_numeric(batch[i]), settings, [], needed=("observations",))
        return found["observations"]

    def _marks(self, names: list[str], run: TableSettings) -> Choice:
        """The columns that end episodes, and the actions, whose blanks show a row to be a final state."""
        logged = [_column_of(name, names) for name in self._spaces.action_names]
        actions = () if None in logged else tuple(dict.fromkeys(logged))
        roles: dict[str, Any] = {"actions": self.settings.actions or actions or ("none",)}
        for role in _MARKS:
            roles[role] = given = getattr(self.settings, role)
            if given is not None or (column := getattr(run, role)) is None:
                continue
            if matching(str(column), names) or str(column).lower() == "none":
                roles[role] = column
            elif not re.fullmatch(r"-?\d+", str(column)):
                roles[role] = column if "*" in str(column) else "none"
            elif actions:  # with its actions, the table is laid out as the run's was
                roles[role] = column
            else:
                raise DataError(
                    f"The run's data.{role} is position {column}, which may mean another column in a table without "
                    f"actions. Set data.{role} for this table, or to none. Its columns: {listed(names)}."
                )
        settings = TableSettings(observations=("none",), next_observations=("none",), reward="none", **roles)
        chosen = choose(names, lambda _: False, settings, [], needed=())
        if not any(role in chosen for role in _MARKS):
            self.warnings.append(
                "The policy remembers earlier rows, and no column marks episodes, so each file was taken as one. "
                "Set data.episode or data.time if it holds several."
            )
        return chosen

    def _lacks(self, missing: list[str], names: list[str]) -> DataError:
        return DataError(
            f"The policy needs {listed(missing)}, which the table lacks. Its columns: {listed(names)}. "
            f"If they go by other names, set data.observations to those for {listed(self._spaces.observation_names)}."
        )
