"""From a historian's series to an ordinary table, with a row for each tick of one clock and a column for each tag."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlx.core.errors import DataError
from rlx.core.wording import counted, duration
from rlx.data.chunks import Spool, mapped
from rlx.data.readers.missing import WithoutCodes, length_of, longest_hold
from rlx.data.readers.table import sampling
from rlx.data.readers.table.columns import choose_marks, has_actions, listed, select, usual
from rlx.data.readers.table.sampling import Series
from rlx.data.readers.table.series import LongReader, SeriesReader, WideReader
from rlx.data.readers.table.source import Cells, TableSource, batch_rows
from rlx.data.readers.table.timeline import Lanes, SummerTime
from rlx.data.readers.table.zones import in_a_repeated_hour
from rlx.data.settings import ReadingSettings, TableSettings

_MAX_CELLS = 2_000_000_000
_ROUND_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 21_600, 86_400)


def pivoted(
    sources: Iterable[TableSource], settings: ReadingSettings, folder: Path, *, long: bool
) -> tuple[TableSource, ReadingSettings]:
    """One table of all the sources, and the settings that read it."""
    (folder := folder / "pivot").mkdir()
    reader = (LongReader if long else WideReader)(settings, folder)
    for source in sources:
        reader.add(source)
    table = _Pivot(reader, folder)
    marks = {role: reader.name_of(role) for role in ("time", "episode") if role in reader.choice}
    return table.source(), dataclasses.replace(settings, **(marks if long else {}))  # type: ignore[arg-type]


class _Pivot:
    def __init__(self, reader: SeriesReader, folder: Path) -> None:
        self._reader, self._settings, self._folder, found = reader, reader.settings, folder, reader.arrays()
        self._times, self._episodes, self._dated = found["time"], found.get("episode"), reader.dates is not None
        self._values = found["value"] if "value" in found else found["observations"]
        self._warnings, self._gaps = [*reader.warnings, *reader.quality_notes()], bool(reader.unreadable)
        self._silent: list[str] = []
        self._placed = self._check_places()
        self._rows_by_tag: list[np.ndarray] | None = None
        if "tag" in found:
            order, counts = np.argsort(found["tag"], kind="stable").astype(np.int32), np.bincount(found["tag"])
            self._rows_by_tag = np.split(order, np.cumsum(counts)[:-1])
        resample, self._hold = self._settings.resample, self._settings.missing == "hold"
        self._period = resample and length_of("data.resample", resample, self._times, dated=self._dated)
        self._phase = sampling.phase_of(self._times, self._period) if self._period else 0
        self._lanes = Lanes(self._times, self._episodes, self._period or 1, self._phase)
        local, tags = reader.dates is not None and not reader.dates.zoned, range(len(reader.tags))
        self._summer = SummerTime(self._times[self._rows(tag)] for tag in tags if local)
        self._series = [self._tidy(tag) for tag in tags]
        self._long, self._times = self._rows_by_tag is not None, np.fmax.reduce(self._times, keepdims=True)
        del self._rows_by_tag, self._values, self._placed  # they are most of the memory

    def _check_places(self) -> np.ndarray:
        placed = np.isfinite(self._times) & (True if self._episodes is None else self._episodes >= 0)
        if not placed.all() and (not self._reader.lenient or not placed.any()):
            raise DataError(
                f"The time or the id is blank in {self._reader.locate(int(placed.argmin()))}. Fill it in, or set "
                "data.missing=split to drop such rows.",
                {"data.missing": "split"},
            )
        return np.asarray(placed)

    def _rows(self, tag: int) -> np.ndarray:
        """In a wide table, a blank is no record."""
        if self._rows_by_tag is None:
            return np.flatnonzero(~np.isnan(self._values[:, tag]) & self._placed)
        return self._rows_by_tag[tag][self._placed[self._rows_by_tag[tag]]]

    def _tidy(self, tag: int) -> Series:
        """A tag's records in order, with one for each time."""
        rows = self._rows(tag)
        times = self._lanes.laid(self._summer.steady(self._times[rows]), self._episodes_of(rows))
        values = self._values[rows] if self._rows_by_tag else self._values[rows, tag]
        values = WithoutCodes(values, self._settings.missing_values)[:] if self._settings.missing_values else values
        if (np.diff(times) <= 0).any():
            order = np.argsort(times, kind="stable")
            rows, times, values = rows[order], times[order], values[order]
            again = np.flatnonzero(np.diff(times) == 0)
            twins = again[np.abs(values[again] - values[again + 1]) > 0] + 1
            if len(twins) and self._dated and in_a_repeated_hour(self._times[rows[twins]]):  # sorted by the local time
                values[twins], self._gaps = np.nan, True
            else:
                self._refuse_twins(tag, rows[twins], len(rows))
            times, values = np.delete(times, again), np.delete(values, again)
        if self._hold and self._period:
            times, values = times[~np.isnan(values)], values[~np.isnan(values)]
        return Series(times, values)

    def _episodes_of(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self._episodes is None else self._episodes[rows]

    def _refuse_twins(self, tag: int, rows: np.ndarray, records: int) -> None:
        """On a slower clock, the last of a few values that share a time is the one in force."""
        if len(rows) > (records // 100 if self._period else 0):
            raise DataError(
                f"{self._reader.tags[tag]} has two values for one time in {counted(len(rows), 'row')}, first in "
                f"{self._reader.locate(int(rows.min()))}. If several units share the table, set data.episode to the "
                "column that tells them apart. Else delete the rows that are wrong."
            )

    def _clock(self) -> np.ndarray:
        times = np.zeros(0)
        for start in range(0, len(self._series), some := len(self._series) // 8 + 1):
            times = np.unique(np.concatenate([times, *(each.times for each in self._series[start : start + some])]))
        if not len(times):
            raise DataError("No tag has a value that is a number.")
        steps, apart = np.diff(times), np.diff(self._lanes.episode_of(times)) != 0
        within = steps[~apart]
        if self._period:
            outage = max(1.5 * self._period, 10 * np.quantile(within, 0.9, method="lower") if len(within) else 0)
            return sampling.ticks_among(times, self._period, max(outage, self._longest_hold() or 0), apart)
        common = np.median(within) if len(within) else 0
        busiest = max(len(each.times) for each in self._series)
        if busiest < 0.9 * len(times) and np.mean(np.abs(within - common) <= common / 10) < 0.8:
            step = self._round_step()
            raise DataError(
                f"The tags do not share their times: there are {len(times):,}, and no tag has over {busiest:,}. Set "
                f"data.resample to the step at which the policy will act, such as {step}.",
                {"data.resample": step},
            )
        return times

    def _round_step(self) -> str | float:
        steps = list(filter(None, (each.step() for each in self._series)))
        steps = steps or [min(np.median(np.diff(each.times)) for each in self._series if len(each.times) > 1)]
        step = float(np.quantile(steps, 0.5, method="lower"))
        if not self._dated:
            return float(f"{step:.2g}")
        step = min(_ROUND_STEPS, key=lambda each: abs(np.log(each / step)))
        unit, length = next((pair for pair in (("h", 3600), ("min", 60)) if step >= pair[1]), ("s", 1))
        return f"{step / length:g}{unit}"

    def _longest_hold(self) -> float | None:
        return None if self._settings.max_hold is None else longest_hold(self._settings, self._times, dated=self._dated)

    def _roles(self, names: list[str]) -> dict[str, str]:
        """The part that each tag plays, if that is not an observation's."""
        settings, chosen = self._settings, choose_marks(names, TableSettings(time="none", episode="none"), [])[0]
        chosen["actions"] = [i for i, name in enumerate(names) if has_actions([name], TableSettings())]
        chosen["episode"] = [] if "episode" in self._reader.choice else usual("episode", names)
        for role in ("actions", "reward", "cost", "terminal", "truncated", "episode"):
            if (given := getattr(settings, role)) is not None:
                chosen[role] = []
                for item in given if role == "actions" else [given]:
                    with contextlib.suppress(DataError):  # whoever reads the table says what it lacks
                        chosen[role] += select(item, names, role)
        if self._period and any(name.casefold().startswith(("next_", "next.o")) for name in names):
            raise DataError("This table holds next observations, which data.resample would put out of step.")
        return {names[i]: role for role, columns in chosen.items() for i in columns}

    def _column(self, name: str, series: Series, role: str | None, ticks: np.ndarray) -> np.ndarray:
        if not len(series.times) or name in self._reader.states:
            return np.full(len(ticks), np.nan)
        oldest, period = self._lanes.start_of(ticks), self._period
        if not period:
            return sampling.last_known(series, ticks, 0, oldest if role == "episode" else ticks)
        step, series = series.step(), sampling.on_the_beat(series, period)
        if self._settings.action_shift and role in ("actions", "reward", "cost") and len(series.times) > 1:
            starts = np.append(2 * series.times[0] - series.times[1], series.times[:-1])  # of the steps that led there
            series, ticks = Series(starts, series.values), ticks - period
        if role in ("reward", "cost"):
            return sampling.total(series, ticks, period, np.nan if step and step <= period else 0)
        if role in ("terminal", "truncated", "first", "last"):
            return np.nan_to_num(sampling.total(series, ticks, period, 0)).clip(max=1)
        # A tag that is logged by the clock and falls silent has failed. One that is logged on change has not changed.
        longest = self._longest_hold() or (max(1.5 * step, period) if step and not self._hold else np.inf)
        if role != "episode" and longest < np.inf:
            oldest = np.maximum(oldest, ticks - longest)
            if (
                not self._hold
                and np.isnan(sampling.last_known(series, ticks, period, oldest))[ticks > series.times[0]].any()
            ):
                self._silent.append(name)
        return (sampling.applied if role == "actions" else sampling.last_known)(series, ticks, period, oldest)

    def source(self) -> TableSource:
        reader, ticks, long = self._reader, self._clock(), self._long
        if not len(ticks):
            raise DataError("All its times lie between two ticks of data.resample. Give it a longer stretch.")
        if len(ticks) * len(reader.tags) > _MAX_CELLS:
            raise DataError(
                f"Its clock would have {counted(len(ticks), 'row')} for {counted(len(reader.tags), 'tag')}, and the "
                f"limit is {_MAX_CELLS:,} cells. Set data.resample to another step."
            )
        marks = {reader.name_of(role): role for role in ("time", "episode") if role in reader.choice}
        names = [*marks, *reader.tags] if long else reader.sources[0].names
        roles, spool = self._roles(names), Spool(self._folder / "columns", np.float64)
        for name in reader.tags:
            spool.append(self._column(name, self._series.pop(0), roles.get(name), ticks)[None])
        spool.finish()
        places = range(len(marks), len(names)) if long else reader.choice["observations"]
        ids = pa.array([name for _, name in reader.ids], pa.string())

        def batches() -> Iterator[list[Cells]]:
            for start in range(0, len(ticks), size := batch_rows(len(names))):
                part, values = ticks[start : start + size], mapped(spool.path, spool.dtype, spool.shape)
                cells = [pa.nulls(len(part)) for _ in names]
                for place, column in zip(places, np.array(values[:, start : start + size]), strict=True):
                    whole = not (np.abs(column) > 2**53).any() and not np.nansum(column % 1)
                    cells[place] = pa.array(column, pa.float64(), from_pandas=True).cast(pa.int64() if whole else "f8")
                for name, role in marks.items():
                    mark = self._time_cells(part) if role == "time" else ids.take(self._lanes.episode_of(part))
                    cells[names.index(name)] = mark
                yield cells

        return TableSource(
            format=reader.sources[0].format + ", long" * long,
            names=names,
            batches=batches(),
            place=lambda row: f"the row for {self._time_cells(ticks[row : row + 1])[0]}",
            known_gaps=self._gaps or bool(self._period),
            filled=bool(self._period),
            states=reader.states,
            warnings=[*self._warnings, *self._notes(len(ticks), long)],
        )

    def _time_cells(self, ticks: np.ndarray) -> Cells:
        times = self._summer.shown(self._lanes.own(ticks))
        if self._reader.dates is None:
            return pa.array(times.round(9) if (times % 1).any() else times.astype(np.int64))
        unit, scale = ("us", 1e6) if (times.round(4) % 1).any() else ("s", 1)
        kind = pa.timestamp(unit, "UTC" if self._reader.dates.zoned else None)
        return pa.array((times * scale).round().astype(np.int64), kind)

    def _notes(self, ticks: int, long: bool) -> Iterator[str]:
        if long:
            yield f"This long table was turned into {counted(ticks, 'row')}, with a column for each tag."
        if self._reader.unreadable:
            yield f"{counted(self._reader.unreadable, 'value')} had a bad quality or no number, and counted as missing."
        if self._silent:
            yield (
                f"At some ticks, {listed(self._silent)} had no recent value. If a tag is logged only when it changes, "
                "set data.missing=hold."
            )
        if self._period:
            step = duration(self._period) if self._dated else f"{self._period:g}"
            yield (
                f"The rows were put on a clock with a step of {step}. A reading is the last one known, an action is "
                "its mean over the step, and a reward is its sum."
            )
