"""A pilot's plan and its episodes so far, as they are stored in a folder's `pilot.json`."""

from dataclasses import dataclass
from typing import Literal

from rlx.core.records import RecordFile
from rlx.core.storage import Folder
from rlx.runs.verdict import Baseline, Pick

FORMAT = 1
BASELINE = "baseline"
Stage = Literal["running", "confirmed", "keep_baseline"]


@dataclass(frozen=True)
class Episode:
    policy: str
    value: float
    cost: float | None = None


@dataclass(frozen=True, kw_only=True)
class Pilot:
    arms: tuple[Pick, ...]
    baseline: Baseline
    budget: int
    """The most episodes, the baseline's among them."""
    episodes: tuple[Episode, ...] = ()
    verdict: Stage = "running"
    winner: Pick | None = None
    dropped: tuple[Pick, ...] = ()


def pilot_file(folder: Folder) -> RecordFile[Pilot]:
    return RecordFile(folder, "pilot.json", Pilot, FORMAT)
