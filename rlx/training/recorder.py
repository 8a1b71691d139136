"""Keeping a loop's members on disk, and taking them up again."""

import time

from rlx.training.checkpoints import MemberFolder, latest_common
from rlx.training.loop import Loop

_PROGRESS_SECONDS = 5
"""How often curves are written between checkpoints, for those who are watching."""


class Recorder:
    """A callback. `members` are the folders of the loop's members, which may belong to several runs."""

    def __init__(self, members: list[MemberFolder]) -> None:
        self._members = members
        self._written = 0.0
        self.saved_step = 0

    def attach(self, loop: Loop) -> None:
        """Resume from the folders' last checkpoint, if they have one, and record from here on."""
        if states := latest_common(self._members):
            loop.restore(states)
        self.saved_step = loop.step
        loop.callbacks.append(self)
        self._write_progress(loop)

    def after_updates(self, loop: Loop) -> None:
        if loop.due(loop.settings.save_freq):
            self.save(loop)
        elif time.monotonic() - self._written > _PROGRESS_SECONDS:
            self._write_progress(loop)

    def save(self, loop: Loop, *, stopped: bool = False) -> None:
        for member, (folder, state) in enumerate(zip(self._members, loop.snapshot(), strict=True)):
            folder.write(loop.status(member, stopped=stopped), state.progress, state.history, state.tensors)
        self._written, self.saved_step = time.monotonic(), loop.step

    def _write_progress(self, loop: Loop) -> None:
        for member, folder in enumerate(self._members):
            folder.write(loop.status(member), loop.progress(member), loop.histories[member], None)
        self._written = time.monotonic()
