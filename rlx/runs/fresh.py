"""A run's scores on the report's fresh episodes, as they are stored in its `fresh.json`."""

import contextlib
from dataclasses import dataclass

from rlx.core.errors import RlxError
from rlx.core.records import RecordFile
from rlx.runs.run_folder import RunFolder

FORMAT = 1


@dataclass(frozen=True)
class FreshScores:
    returns: dict[str, float]
    """Each seed's mean return, by the hash of the weights that earned it."""


def _file(run: RunFolder) -> RecordFile[FreshScores]:
    return RecordFile(run.folder, "fresh.json", FreshScores, FORMAT)


def _hash(run: RunFolder, seed: int) -> str:
    return "".join(saved.sha256 for saved in run.member(seed).manifest().checkpoints[-1:])


def store_fresh(run: RunFolder, returns: list[float]) -> None:
    with contextlib.suppress(RlxError):  # a report may be made of a folder that cannot be written
        _file(run).write(FreshScores({_hash(run, seed): mean for seed, mean in zip(run.seeds, returns, strict=True)}))


def fresh_returns(run: RunFolder) -> dict[int, float | None]:
    with contextlib.suppress(RlxError):  # the next report writes it again
        if scores := _file(run).read(or_spare=True):
            return {seed: scores.returns.get(_hash(run, seed)) for seed in run.seeds}
    return {}
