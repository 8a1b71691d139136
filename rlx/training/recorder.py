"""Keeping a loop's members on disk, and resuming them."""

import dataclasses
import logging
import math
import time

from rlx.runs.checkpoints import RETURN, MemberFolder, MemberState
from rlx.training.loop import Loop

log = logging.getLogger("rlx")
_PROGRESS_SECONDS = 5
"""How often curves are written between checkpoints, for those who are watching."""


class Recorder:
    """A callback. `members` are the folders of the loop's members, which may belong to several runs.

    A stack resumes from the checkpoint of its member that is furthest behind. A member that is further on keeps its
    place in the stack, so the others round as they did before, but its folder is left alone until the loop catches up.
    """

    def __init__(self, members: list[MemberFolder]) -> None:
        self._members = members
        self._ahead: dict[int, float] = {}
        """For each member that is further on than the loop, its step; or infinity if it is finished."""
        self._weighed: dict[int, int] = {}
        """For each member, the last step at which its return was compared with its best."""
        self._written = 0.0
        self.saved_step = 0

    def attach(self, loop: Loop) -> None:
        """Resume from the folders' last checkpoints, if they have any, and record from here on."""
        for member in self._members:
            member.repair()
        self._resume(loop)
        loop.callbacks.append(self)
        loop.save_checkpoint = lambda: self.save(loop)
        self._write_progress(loop)

    def _resume(self, loop: Loop) -> None:
        states = [member.load_sound() for member in self._members]
        steps = [state.progress.step if state else -1 for state in states]
        diverged = [state is not None and state.progress.diverged_at is not None for state in states]
        step = min((saved for saved, lost in zip(steps, diverged, strict=True) if not lost), default=max(steps))
        if furthest_behind := states[steps.index(step)]:
            loop.restore([_at_step_of(furthest_behind, state or furthest_behind) for state in states])
            if (path := furthest_behind.progress.path) != loop.path and not loop.finished:
                log.warning(f"This run began on the path {path} and goes on with {loop.path}, which rounds otherwise.")
        self._ahead = {index: step for index, step in enumerate(steps) if step > loop.step}
        loop.pauses = tuple(int(step) for step in self._ahead.values())
        for index, manifest in enumerate(member.manifest() for member in self._members):
            if manifest.status == "finished" and manifest.checkpoints[-1].progress.step == steps[index]:
                self._ahead[index] = math.inf
        self.saved_step = loop.step

    def after_updates(self, loop: Loop) -> None:
        self._keep_best(loop)
        next_to_join = min(self._ahead.values(), default=math.inf)
        if loop.step == next_to_join or (loop.finished and next_to_join < math.inf):
            self.save(loop)
            self._resume(loop)
            self._write_progress(loop)
        elif loop.due(loop.settings.save_freq):
            self.save(loop)
        elif time.monotonic() - self._written > _PROGRESS_SECONDS:
            self._write_progress(loop)

    def _keep_best(self, loop: Loop) -> None:
        for index, member in self._writable() if loop.returns_compare else ():
            score = loop.row(index).get(RETURN)
            if score is not None and loop.diverged_at[index] is None and self._weighed.get(index) != loop.step:
                self._weighed[index] = loop.step
                played = [name for name in loop.row(index) if name.startswith("eval/experience_")]
                rivals = [row for row in loop.histories[index][:-1] if all(name in row for name in played)]
                if all(row.get(RETURN) is None or row[RETURN] < score for row in rivals):
                    member.write_best(loop.progress(index), score, loop.agent_tensors(index))

    def _writable(self) -> list[tuple[int, MemberFolder]]:
        return [(index, member) for index, member in enumerate(self._members) if index not in self._ahead]

    def save(self, loop: Loop, *, stopped: bool = False, named: bool = False) -> None:
        """`named` says that the user asked for this very step."""
        states = loop.snapshot()
        for index, member in self._writable():
            state, status = states[index], loop.status(index, stopped=stopped)
            member.write(status, state.progress, state.history, state.tensors, named=named)
        self._written, self.saved_step = time.monotonic(), loop.step

    def _write_progress(self, loop: Loop) -> None:
        for index, member in self._writable():
            member.write(loop.status(index), loop.progress(index), loop.histories[index], None)
        self._written = time.monotonic()


def _at_step_of(other: MemberState, state: MemberState) -> MemberState:
    """A member's own state or, if that is of another step, a stand-in for it."""
    if state.progress.step == other.progress.step:
        return state
    diverged_at = state.progress.diverged_at if state.progress.step < other.progress.step else None
    return MemberState(
        progress=dataclasses.replace(other.progress, diverged_at=diverged_at),
        history=state.history if diverged_at is not None else other.history,
        tensors=other.tensors,
    )
