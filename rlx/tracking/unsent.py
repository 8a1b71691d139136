"""For sinks that cannot be asked what they hold: a note, in the job's folder, of how far each curve was sent."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from rlx.core.storage import Folder
from rlx.runs.curves import Point, named_curves
from rlx.runs.results import Run
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import SweepFolder


class Unsent:
    def __init__(self, folder: Folder, sink: str) -> None:
        self._sweep, self.folder = SweepFolder(folder), folder / sink
        self._seen: dict[str, tuple[object, ...]] = {}

    def changed_runs(self, *, active: bool) -> Iterator[tuple[RunFolder, Run]]:
        for folder, run in self._sweep.runs(active=active):
            version = (run.status, len(run.changes), *(member.steps for member in run.members))
            if self._seen.get(run.id) != version:
                yield folder, run
                self._seen[run.id] = version

    @contextmanager
    def points(self, run: RunFolder) -> Iterator[list[tuple[str, Point]]]:
        """The new points in the order of their steps. They count as sent once the block ends."""
        note = self.folder / run.id
        sent = json.loads(note.read("sent.json") or b"{}")
        new = [(name, p) for name, points in named_curves(run).items() for p in points if p.step > sent.get(name, -1)]
        new.sort(key=lambda item: item[1].step)
        yield new
        if new:
            note.write("sent.json", json.dumps({**sent, **{name: point.step for name, point in new}}).encode())
