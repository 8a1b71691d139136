"""A sweep's progress: a live table on a terminal, and otherwise a line now and then."""

import datetime
import logging
import time
from collections import Counter
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rlx.core.storage import Folder
from rlx.core.wording import table
from rlx.runs.checkpoints import MemberFolder
from rlx.runs.results import Run, Sweep
from rlx.runs.sweep_folder import SweepFolder

log = logging.getLogger("rlx")


def share_done(runs: list[Run], planned: int = 0) -> float:
    """`planned` counts runs that a search has yet to propose."""
    shares = [1 if run.ended else run.steps / run.total_steps for run in runs]
    return sum(shares) / max(1, planned, len(runs))


def counts_line(runs: list[Run], planned: int = 0) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in Counter(run.status for run in runs).items())
    return f"{share_done(runs, planned):.0%} done: {counts or 'no run yet'}"


def _steps_text(run: Run) -> str:
    """A budget in episodes has only a bound for its total."""
    return f"{run.steps:,}/{run.steps if run.status == 'finished' else run.total_steps:,}"


def status_table(runs: list[Run], metric: str) -> str:
    rows = [(run.id, run.status, _steps_text(run), run.score_text, run.params_text) for run in runs]
    return table(("run", "status", " or ".join(sorted({run.unit for run in runs})), metric, "settings"), rows)


def phases_text(folder: Folder) -> str:
    """The phases that are in training in a sweep's or a run's folder, which its runs' steps do not count."""
    home = folder / "phases"
    manifests = {name: MemberFolder(home / name).manifest() for name in sorted(home.names())}
    return "".join(
        f"; phase {name.partition('-')[0]} is at {manifest.progress.step:,} updates"
        for name, manifest in manifests.items()
        if manifest.status == "running"
    )


class LiveProgress:
    """A context that gives a function to call often. Reading the folders never takes over a tenth of the time."""

    def __init__(self, sweep: SweepFolder, planned: int) -> None:
        self._sweep, self._planned = sweep, planned
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
        self._interactive = self._live.console.is_interactive
        self._due = time.monotonic() + (0 if self._interactive else 15)
        self._began: tuple[float, float] | None = None

    def __enter__(self) -> Callable[[], None]:
        if self._interactive:
            self._live.start()
        return self._tick

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def _tick(self) -> None:
        if (started := time.monotonic()) < self._due:
            return
        sweep = self._sweep.result(active=True)
        line = counts_line(sweep.runs, self._planned) + phases_text(self._sweep.folder) + self._time_left(sweep)
        if self._interactive:
            shown = sorted(sweep.runs, key=lambda run: run.status != "running")[: max(3, self._live.console.height - 4)]
            text = f"{status_table(shown, sweep.metric)}\n\n{line}"
            self._live.update(Text(text, no_wrap=True, overflow="ellipsis"), refresh=True)
        else:
            log.info(line)
        self._due = started + max(1 if self._interactive else 15, 10 * (time.monotonic() - started))

    def _time_left(self, sweep: Sweep) -> str:
        share, now = share_done(sweep.runs, self._planned), time.monotonic()
        if self._began is None or share <= self._began[0]:
            self._began = (share, now)
            return ""
        seconds = (1 - share) * (now - self._began[1]) / (share - self._began[0])
        return f"; about {datetime.timedelta(seconds=round(seconds))} left"
