"""Time zones, and the changes to and from summer time on a clock that names no zone."""

import datetime
import re
import zoneinfo

import numpy as np

_HOUR = 3600
_ZONES = (
    "Z UTC GMT WET=0 BST WEST CET MEZ=1 CEST MESZ EET=2 EEST MSK=3 AEST=10 AEDT=11 ACST=9.5 ACDT=10.5 NZST=12 NZDT=13 "
    "NST=-3.5 NDT=-2.5 ADT=-3 AST EDT=-4 EST CDT=-5 CST MDT=-6 MST PDT=-7 PST AKDT=-8 AKST=-9"
)
"""Only the steps between rows matter, so it does no harm where a name also stands for a zone with no summer time."""
_OFFSETS = {name: float(hours) for names, hours in re.findall(r"([A-Z ]+)=(\S+)", _ZONES) for name in names.split()}
_RULES = (
    "Europe/London", "Europe/Berlin", "Europe/Athens", "America/New_York", "America/Santiago", "Asia/Jerusalem",
    "Africa/Cairo", "Australia/Sydney", "Pacific/Auckland",
)  # fmt: skip
"""A zone for each common rule of when the clocks change."""


def zone_offset(name: str) -> float | None:
    """Seconds ahead of UTC, or None for a name that gives no one offset."""
    if found := re.fullmatch(r"(?:UTC|GMT)?([-+])(\d\d?):?(\d\d)?", name.upper()):
        return int(f"{found[1]}1") * (_HOUR * int(found[2]) + 60 * int(found[3] or 0))
    return _HOUR * _OFFSETS[name.upper()] if name.upper() in _OFFSETS else None


def _hour_gained(seconds: float) -> int:
    """1 if some zone's clock shows this time twice, -1 if one skips it, and otherwise 0."""
    shown = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds)
    for zone in map(zoneinfo.ZoneInfo, _RULES):
        first, second = (shown.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
        if first != second:
            return 1 if second > first else -1
    return 0


def in_a_repeated_hour(times: np.ndarray) -> bool:
    """Whether all these times are ones that some zone's clock shows twice."""
    return all(_hour_gained(hour * _HOUR) > 0 for hour in np.unique(times // _HOUR))


def clock_changes(times: np.ndarray, apart: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The rows after which a local clock, in the file's order, is put back an hour; and those after which forward.

    `apart` marks the rows whose next row is on another clock.
    """
    steps = np.diff(times)
    if apart is not None:
        steps[apart[:-1]] = np.nan
    forward = steps[:100_000][steps[:100_000] > 0]
    if not len(forward) or np.count_nonzero(steps < 0) > max(2, len(steps) // 100):
        return np.zeros(0, dtype=int), np.zeros(0, dtype=int)
    period = np.median(forward)
    back = np.flatnonzero((steps > -_HOUR - 1) & (steps <= 0 if period > 0.9 * _HOUR else steps < 0))
    back = back[(steps[back] < -1.5 * period) | (period > 0.3 * _HOUR)]  # else two rows are swapped
    skipped = np.flatnonzero((steps > _HOUR) & (steps < _HOUR + 1.9 * period) & (period < 1.1 * _HOUR))
    back, skipped = (rows[(times[rows] + 2 * _HOUR) % (24 * _HOUR) <= 6 * _HOUR] for rows in (back, skipped))
    repeated = [
        _hour_gained(times[row + 1]) > 0
        or (steps[row] < -1.5 * period and abs(steps[row] + _HOUR - period) < period / 4)
        for row in back
    ]
    passed = [_hour_gained(times[row] + steps[row] / 2) < 0 for row in skipped]
    return back[np.array(repeated, dtype=bool)], skipped[np.array(passed, dtype=bool)]
