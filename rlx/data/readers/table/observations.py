"""Reading the rows that a trained policy is to act on, from a table that need have no actions or rewards."""

import dataclasses
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Spaces, column_names
from rlx.core.wording import counted
from rlx.data.readers import table
from rlx.data.readers.faults import damage_reported
from rlx.data.readers.table.cells import looks_numeric
from rlx.data.readers.table.collecting import Collector
from rlx.data.readers.table.columns import Choice, choose, listed, matching
from rlx.data.readers.table.ordering import arrange
from rlx.data.readers.table.source import Cells
from rlx.data.settings import ReadingSettings
from rlx.data.sources import Source, files_in
from rlx.data.table_settings import TableSettings

_MARKS = ("episode", "time", "terminal", "truncated")


@dataclass(frozen=True)
class Observed:
    rows: np.ndarray
    """[row, column], with the rows in the table's order and the columns in the policy's."""
    episodes: list[np.ndarray]
    """The numbers of each episode's rows, in time order."""
    warnings: list[str]


def read_observations(
    name: str, spaces: Spaces, trained_with: TableSettings, given: Mapping[str, Any], *, episodes: bool
) -> Observed:
    """`given` holds the settings for this table. Unless `episodes`, no column but the observations is read."""
    inherited = {key: getattr(trained_with, key) for key in ("decimal", "date_order")}
    settings = ReadingSettings(**{**inherited, **given})
    known = (*(settings.observations or ()), *spaces.observation_names, *spaces.action_names)
    with tempfile.TemporaryDirectory() as scratch, damage_reported(only=(OSError,)):
        files = [file for file in files_in(Source(name).fetch(Path(scratch))) if table.is_table(file)]
        if not files:
            raise DataError("It is not a table. Give a CSV, TSV, Parquet or JSON lines file, or a folder of them.")
        with table.workplace(Path(scratch)) as (folder, connection):
            collector = _Observations(settings, folder, connection, spaces, trained_with if episodes else None)
            for source in table.sources(files, dataclasses.replace(settings, observations=known), folder, connection):
                collector.add(source)
            if not collector.rows:
                raise DataError("The table has no rows of data.")
            arrays, marks = collector.finish()
            rows = collector.for_policy(arrays["observations"])
            collector.note_skipped_lines()
            if not episodes:
                return Observed(rows, [np.arange(len(rows))], collector.warnings)
            timed = {"max_gap": trained_with.max_gap} if marks.times is not None else {}
            plan = arrange(marks, TableSettings(**{**timed, **given}), lambda: list(range(len(collector.ids))))
    order = np.arange(len(rows)) if plan.order is None else plan.order
    return Observed(rows, np.split(order, np.flatnonzero(plan.ends[:-1]) + 1), [*collector.warnings, *plan.warnings])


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
        self, settings: ReadingSettings, folder: Path, connection: Any, spaces: Spaces, marked_by: TableSettings | None
    ) -> None:
        """`marked_by` names the run's own episode columns, if episodes are wanted."""
        super().__init__(settings, folder, connection)
        self._spaces, self._marked_by, self._by_name = spaces, marked_by, False

    def for_policy(self, values: np.ndarray) -> np.ndarray:
        """The collected values, in memory and in the policy's order, with none missing."""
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
        rows = np.array(values[:, places])
        if len(bad := np.argwhere(~np.isfinite(rows))):
            row, column = bad[0]
            raise DataError(
                f"{found[places[column]]} is blank or not finite in {self.locate(int(row))}, so there is no action to "
                f"give. Fill it in, {self.or_else}"
            )
        return rows

    def note_skipped_lines(self) -> None:
        """Whoever pastes the actions beside the table must know that the two are out of step."""
        for source, count in zip(self.sources, np.diff(self.starts, append=self.rows).tolist(), strict=True):
            if source.line and (extra := source.line(count - 1) - source.line(0) + 1 - count):
                self.warnings.append(
                    f"{source.label} has {counted(extra, 'more line')} than rows, because some are empty or a cell "
                    "spans lines. There is an action for each row, and none for an empty line."
                )

    def _choose(self, names: list[str], batch: list[Cells]) -> Choice:
        chosen = self._marks(names, self._marked_by) if self._marked_by else {}
        return {**chosen, "observations": self._observations(names, batch, chosen)}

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
            if given is not None or (own := getattr(run, role)) is None:
                continue
            if matching(str(own), names) or str(own).lower() == "none":
                roles[role] = own
            elif not re.fullmatch(r"-?\d+", str(own)):
                roles[role] = own if "*" in str(own) else "none"
            elif actions:  # with its actions, the table is laid out as the run's was
                roles[role] = own
            else:
                raise DataError(
                    f"The run's data.{role} is position {own}, which may mean another column in a table without "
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
