"""The judge's verdict, as it is stored in a folder's `verdict.json`."""

from dataclasses import dataclass, field
from typing import Literal

from rlx.core.errors import Damaged, UserError
from rlx.core.records import RecordFile
from rlx.core.storage import Folder, open_folder
from rlx.data.limits import Limit
from rlx.runs.run_folder import RunFolder

FORMAT = 1
RECORD = "verdict.json"
METRIC = "verdict"
"""As a sweep's metric: no number ranks its runs, and the judge chooses among them."""

Finding = Literal["likely_better", "cannot_tell", "likely_worse", "vetoed"]
Numbers = tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Pick:
    """One seed of one run, with the very weights that were judged."""

    name: str
    run: str
    """The run's folder: relative to the verdict's if it lies inside, so that the two can move together."""
    seed: int
    sha256: str

    def run_folder(self, home: Folder) -> RunFolder:
        outside = self.run.startswith("/") or "://" in self.run
        return RunFolder(open_folder(self.run) if outside else home / self.run if self.run else home)

    def verified(self, home: Folder) -> RunFolder:
        run = self.run_folder(home)
        if [saved.sha256 for saved in run.member(self.seed).manifest().checkpoints[-1:]] != [self.sha256]:
            raise UserError(f"{run.folder} no longer has the weights that were judged. Run `rlx judge {home}` again.")
        return run

    def to_json(self, home: Folder) -> dict[str, object]:
        return {"run_dir": self.run_folder(home).folder.location, "seed": self.seed, "name": self.name}


@dataclass(frozen=True, kw_only=True)
class Candidate:
    pick: Pick
    settings: str
    verdict: Finding
    gain: float | None = None
    """Over the logged controller, in the return of an episode. None if there is no ground for an estimate."""
    gain_low: float | None = None
    gain_high: float | None = None
    cost_rate: float | None = None
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """The logged controller, from the log itself."""

    value: float
    """The mean return of an episode."""
    deviation: float
    episodes: int
    steps: float
    """The mean length of an episode."""
    cost_rate: float | None
    cost_deviation: float | None
    """Of an episode's summed cost."""
    usual_cost: float
    allowed_cost_rate: float | None
    limits: tuple[Limit, ...]


@dataclass(frozen=True, kw_only=True)
class Curves:
    """One picture: the policy beside the logged controller."""

    title: str
    x_label: str
    x: Numbers
    policy: Numbers
    logged: tuple[float | None, ...]
    limits: Numbers = ()


@dataclass(frozen=True, kw_only=True)
class Verdict:
    inputs: str
    """Names the candidates and the settings, so that the same command need not judge again."""
    dataset: str
    basis: Literal["models", "environment", "none"]
    baseline: Baseline
    candidates: tuple[Candidate, ...]
    """The most promising first."""
    recommended: Pick | None = None
    shortlist: tuple[Pick, ...] = ()
    reasons: tuple[str, ...] = ()
    """Why nothing is recommended."""
    checks: tuple[str, ...] = ()
    """How the judge's own evidence was tested."""
    advice: tuple[str, ...] = ()
    """The tests on the plant that would let a later log teach more."""
    pictured: str | None = None
    paths: tuple[Curves, ...] = ()
    responses: tuple[Curves, ...] = ()
    settings: dict[str, object] = field(default_factory=dict)
    """The environment's keys that the judge was given."""

    def candidate(self, pick: Pick) -> Candidate:
        return next(candidate for candidate in self.candidates if candidate.pick == pick)


def verdict_file(folder: Folder) -> RecordFile[Verdict]:
    return RecordFile(folder, RECORD, Verdict, FORMAT)


def read_verdict(folder: Folder) -> Verdict | None:
    try:
        return verdict_file(folder).read()
    except Damaged:
        raise Damaged(f"{folder}/{RECORD} is missing or damaged. Run `rlx judge {folder}` again.") from None
