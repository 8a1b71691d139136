"""Values that are missing: marking them, holding the last value in their place, or refusing them."""

import dataclasses
from pathlib import Path

import numpy as np

from rlx.core.errors import ConfigError, DataError
from rlx.core.wording import counted
from rlx.data.chunks import spans
from rlx.data.ingest.scan import Scan, arrays_of, finite, names_of, rows_of
from rlx.data.ingest.structure import Structure
from rlx.data.readers.log import Log, width_of
from rlx.data.readers.missing import WithoutCodes, hold, longest_hold
from rlx.data.settings import ReadingSettings


def filled(log: Log, settings: ReadingSettings, folder: Path) -> Log:
    """The log with NaN for `data.missing_values`, and with values held if that is asked for.

    A reward or a cost belongs to one step, so it is never held.
    """
    if settings.max_hold is not None and settings.missing != "hold" and not log.filled:
        raise ConfigError("data.max_hold limits how long a value is held. Set data.missing=hold too.")
    arrays, counts = arrays_of(log), dict[str, int]()
    if settings.missing_values:
        arrays = {name: WithoutCodes(array, settings.missing_values) for name, array in arrays.items()}
    if settings.missing == "hold" and not log.filled:
        longest = longest_hold(settings, log.times, dated=log.dated)
        for name in {name for name, array in arrays.items() if width_of(array)} - {"rewards", "costs"}:
            arrays[name], held = hold(arrays[name], log.ends, log.times, longest, folder / f"held-{name}")
            counts |= {column: count for column, count in zip(names_of(log, name), held.tolist(), strict=True) if count}
    listed = ", ".join(f"{name} ({count:,})" for name, count in sorted(counts.items())[:20])
    notes = [f"The last value was held in {counted(sum(counts.values()), 'blank cell')}: {listed}."] if counts else []
    return dataclasses.replace(log, **arrays, warnings=[*log.warnings, *notes])


def check_blanks(log: Log, scans: dict[str, Scan], structure: Structure, settings: ReadingSettings) -> None:
    """Refuse blanks, unless their rows are to be dropped and that leaves the most of them."""
    name = max(scans, key=lambda name: scans[name].blanks.max(initial=-1))
    column, count, rows = int(scans[name].blanks.argmax()), int(scans[name].blanks.max()), len(log.ends)
    asked, mostly = settings.missing != "refuse", count >= 0.5 * rows
    if not count or (asked and not _leaves_nothing(scans, log)):
        return
    if not asked and not mostly and (settings.missing_values or log.known_gaps):
        return
    blank = np.concatenate([
        ~finite(rows_of(getattr(log, name), span)[:, column]) for span in spans(rows, width_of(getattr(log, name)))
    ]) & structure.needs(name)  # fmt: skip
    row = int(blank.argmax())
    value = rows_of(getattr(log, name), slice(row, row + 1))[0, column]
    found = f"{names_of(log, name)[column]} is {value} in {log.locate(row)}: blank, or not finite in float32."
    found += f" So are {count:,} of its {rows:,} values." if count > 1 else ""
    if name == "actions" and count > 1 and not settings.action_shift and np.array_equal(blank, np.roll(log.ends, 1)):
        raise DataError(
            f"{found} They are each episode's first, as if a row's action led to that row's observation. If it did, "
            "set data.action_shift=1.",
            {"data.action_shift": 1},
        )
    if count >= 0.3 * rows and count > 2 and name not in ("rewards", "costs") and settings.missing != "hold":
        raise DataError(
            f"{found} If it is logged only when it changes, or more slowly than the rest, set data.missing=hold to "
            "keep its last value, and data.max_hold to say for how long. data.missing=split drops all such rows.",
            {"data.missing": "hold"},
        )
    if asked:
        raise DataError(f"{found} That leaves no transition. Fill it in, or leave the column out.")
    raise DataError(
        f"{found} Mend it, or set data.missing=split to end episodes at such rows, or hold to keep the last value.",
        {"data.missing": "split"},
    )


def _leaves_nothing(scans: dict[str, Scan], log: Log) -> bool:
    sound = ~np.any([found.unknown for found in scans.values()], axis=0)
    followed = np.roll(~scans["observations"].unknown, -1) | log.terminals | (log.next_observations is not None)
    return not (sound & followed).any()
