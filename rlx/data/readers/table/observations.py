"""Reading the rows that a trained policy is to act on, from a table that need have no actions or rewards."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlx.core.errors import DataError
from rlx.core.spaces import Spaces, column_names
from rlx.data.chunks import Spool, mapped
from rlx.data.readers import table
from rlx.data.readers.arrays import Picked
from rlx.data.readers.log import damage_reported
from rlx.data.readers.missing import WithoutCodes, hold, longest_hold
from rlx.data.readers.sources import DatasetFiles, files_in
from rlx.data.readers.table.cells import FirstRows
from rlx.data.readers.table.collecting import Collector
from rlx.data.readers.table.columns import Choice, choose, choose_marks, has_actions, listed, matching, usual
from rlx.data.readers.table.marks import Plan
from rlx.data.readers.table.ordering import arrange
from rlx.data.readers.table.source import Cells
from rlx.data.settings import Column, ReadingSettings, TableSettings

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
    """The table's rows in time order, if episodes were asked for and any row has moved or is a copy."""
    places: np.ndarray | None
    """Where each row, or the one that it is a copy of, is in that order."""
    ends: np.ndarray | None
    """Whether each row, in time order, ends an episode. None unless episodes were asked for."""
    first_unplaced: tuple[int, str] | None
    """The first row that has no readable id, time or end flag, and that column. Such a row is all NaN."""
    decimal: str
    """The decimal mark that numbers were read with: point or comma."""
    empty_lines: np.ndarray
    """For each empty line among the table's rows, the row that follows it."""
    locate: Callable[[int], str]
    warnings: list[str]


def read_observations(
    name: str, spaces: Spaces, run: ReadingSettings, given: Mapping[str, Any], scratch: Path, *, episodes: bool
) -> Observed:
    """`given` holds the settings for this table. The result can be read for as long as `scratch` exists."""
    inherited = {key: getattr(run, key) for key in ("decimal", "date_order", "missing", "max_hold", "missing_values")}
    inherited["quality"] = "none" if run.quality == "none" else None
    settings, folder = ReadingSettings(**{**inherited, **given}), table.workplace(scratch)
    known = (*(settings.observations or ()), *spaces.observation_names, *spaces.action_names)
    finding = dataclasses.replace(settings, observations=known)
    with damage_reported(only=(OSError,)), contextlib.ExitStack() as open_files:
        files = [file for file in files_in(DatasetFiles(name).fetch(scratch)) if table.is_table(file)]
        if not files:
            raise DataError(
                "It is not a table. Give a CSV file, a workbook, Parquet or JSON lines, or a folder of them."
            )
        first = next(sources := table.sources(files, finding, folder, usual_sheet=run.sheet))
        clock = _clock_settings(first.names, finding, run, spaces)
        tables, clock = table.on_one_clock(itertools.chain([first], sources), clock, folder)
        if isinstance(tables, list):  # pivoted or resampled
            settings = dataclasses.replace(settings, time=clock.time)
        collector = _Observations(settings, folder, spaces, run, open_files, episodes=episodes)
        for source in tables:
            collector.add(source)
        return collector.observed(given)


def _clock_settings(names: list[str], own: ReadingSettings, run: ReadingSettings, spaces: Spaces) -> ReadingSettings:
    """The run's way to pivot and resample, as far as it fits a table with these columns."""

    def fits(column: Column | None) -> bool:
        is_position = re.fullmatch(r"-?\d+", str(column)) and not has_actions(names, own)
        return column is not None and bool(matching(str(column), names) or is_position)

    keys: dict[str, Any] = {role: getattr(run, role) for role in ("tag", "value", "time") if fits(getattr(run, role))}
    if "time" in keys or own.time is not None or usual("time", names):
        keys["resample"] = run.resample
    keys |= {
        "actions": spaces.action_names,
        "action_shift": run.action_shift,
        "episode": run.episode if isinstance(run.episode, str) else None,
    }
    return dataclasses.replace(own, **{key: value for key, value in keys.items() if getattr(own, key) is None})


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


def _numbered_in_order(names: list[str]) -> bool:
    """Whether names such as obs_0, obs_1 or obs[0], obs[1] show their own order. One column alone does too."""
    parts = [re.fullmatch(r"(.*?)(\d+)\]?", name) for name in names]
    numbered = [(part[1], int(part[2])) for part in parts if part]
    stems, numbers = {stem for stem, _ in numbered}, [number for _, number in numbered]
    return len(names) == 1 or (len(stems) == 1 and numbers == list(range(numbers[0], numbers[0] + len(names))))


class _Observations(Collector):
    or_else = "or delete the row."

    def __init__(
        self,
        settings: ReadingSettings,
        folder: Path,
        spaces: Spaces,
        run: TableSettings,
        open_files: contextlib.ExitStack,
        *,
        episodes: bool,
    ) -> None:
        """Unless `episodes`, or values are held, the columns that mark episodes are not read."""
        super().__init__(settings, folder)
        self.lenient = True
        self._spaces, self._trained_with, self._wants_episodes, self._by_name = spaces, run, episodes, False
        self._holds = settings.missing == "hold"
        self.follows_episodes = (episodes or self._holds) and run.episode is None
        self._open_files = open_files
        self._time_columns: list[int] = []
        self._time_writer: Any = None
        self._first_unplaced: tuple[int, str] | None = None

    def observed(self, given: Mapping[str, Any]) -> Observed:
        plan, places, held = None, None, {}
        if self._wants_episodes or self._holds:
            arrays, marks = self.finish()
            timed: dict[str, Any] = {"max_gap": self._trained_with.max_gap} if marks.times is not None else {}
            plan = arrange(marks, dataclasses.replace(self.settings, **(timed | dict(given))), self._ids_in_order)
            places = plan.places(self.rows)
            held = self._held(arrays, plan) if self._holds and not self.sources[0].filled else {}
        else:
            self.arrays()
        columns = self._places()

        def read(array: str, rows: slice | np.ndarray) -> np.ndarray:
            if array in held:
                return np.array(held[array][rows if places is None else places[rows]])
            return WithoutCodes(read_rows(self._spools[array], rows), self.settings.missing_values)[:]

        def times() -> Iterator[Any]:
            with pa.OSFile(str(self.folder / "time-text")) as file:
                yield from pa.ipc.open_stream(file)

        logged = [matching(name, list(self.names.get("actions", ()))) for name in self._spaces.action_names]
        if self.settings.actions and len(self.names.get("actions", ())) == len(logged):
            logged = [[place] for place in range(len(logged))]

        return Observed(
            count=self.rows,
            names=[self.names["observations"][column] for column in columns],
            rows=lambda rows: read("observations", rows)[:, columns],
            actions=(lambda rows: read("actions", rows)[:, [found[0] for found in logged]]) if all(logged) else None,
            time_names=[self.sources[0].names[column] for column in self._time_columns],
            times=times,
            order=plan.order if plan and self._wants_episodes else None,
            places=places if self._wants_episodes else None,
            ends=plan.ends if plan and self._wants_episodes else None,
            first_unplaced=self._first_unplaced,
            decimal=self._decimal or "point",
            empty_lines=np.concatenate([
                start + (source.empty_lines() if source.empty_lines else np.zeros(0, dtype=int))
                for start, source in zip(self.starts, self.sources, strict=True)
            ]),
            locate=self.locate,
            warnings=[*self.warnings, *self.quality_notes(), *(plan.warnings if plan else ())],
        )  # fmt: skip

    def _ids_in_order(self) -> list[int]:
        return list(range(len(self.ids)))

    def _held(self, arrays: dict[str, np.ndarray], plan: Plan) -> dict[str, np.ndarray]:
        """The arrays in time order, with their values held as in training."""
        longest = longest_hold(self.settings, plan.times, dated=self.dates is not None)
        return {
            name: hold(
                WithoutCodes(array if plan.order is None else Picked(array, plan.order), self.settings.missing_values),
                plan.ends,
                plan.times,
                longest,
                self.folder / f"held-{name}",
            )[0]
            for name, array in arrays.items()
        }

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
            if self.settings.observations is None and not _numbered_in_order(found):
                raise DataError(
                    f"The policy was trained on columns that had no names, so nothing says which of {listed(found)} "
                    "is which. Set data.observations to them, in the order of the columns that it was trained on."
                )
        else:
            raise DataError(
                f"The policy takes {len(wanted)} observation columns, by position, and the table gives {len(found)}: "
                f"{listed(found)}. Set data.observations to the policy's, in its order."
            )
        return places

    def _choose(self, names: list[str], batch: list[Cells]) -> Choice:
        chosen = self._marks(names, self._trained_with) if self._wants_episodes or self._holds else {}
        self._time_columns = [i for i in self._find_time(names) if not pa.types.is_nested(batch[i].type)]
        return {**chosen, "observations": self._observations(names, batch, chosen)}

    def _find_time(self, names: list[str]) -> list[int]:
        """The columns that the output repeats: the time as given, else as the run named it, else by its usual names."""
        time, run_time = self.settings.time, str(self._trained_with.time)
        laid_out_as_run = all(_column_of(name, names) is not None for name in self._spaces.action_names)
        if time is None and (matching(run_time, names) or (laid_out_as_run and re.fullmatch(r"-?\d+", run_time))):
            time = self._trained_with.time
        unused: dict[str, Any] = dict.fromkeys(("reward", "episode", "terminal", "truncated"), "none")
        try:
            chosen = choose_marks(names, TableSettings(time=time, **unused), [])[0]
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
        found = choose(names, FirstRows(batch), settings, [], needed=("observations",))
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
        chosen = {k: v for k, v in choose_marks(names, TableSettings(reward="none", **roles), [])[0].items() if v}
        if self._wants_episodes and not any(role in chosen for role in _MARKS):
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
