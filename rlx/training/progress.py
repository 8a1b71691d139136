"""A progress bar with a time estimate or, where there is no terminal, a line now and then."""

import datetime
import logging
import time
from typing import Self

from rlx.runs.results import RETURN, mean_and_error
from rlx.training.loop import Loop

log = logging.getLogger("rlx")


class ProgressBar:
    """A callback, and a context that holds the bar."""

    def __init__(self, loop: Loop) -> None:
        from rich import console, progress

        self._began = (loop.step, time.monotonic())
        self._printed = loop.step
        self._score = ""
        terminal = console.Console(stderr=True)
        columns = (progress.BarColumn(), progress.TextColumn("{task.description}", markup=False))
        self._bar = progress.Progress(
            *columns,
            console=terminal,
            refresh_per_second=2,
            disable=not terminal.is_interactive,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=loop.settings.total_train_steps, completed=loop.step)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def after_updates(self, loop: Loop) -> None:
        train = loop.settings
        returns = [row[RETURN] for row in map(loop.row, range(len(train.seeds))) if row.get(RETURN) is not None]
        if returns:
            self._score = f", return {mean_and_error(returns)[0]:,.1f}"
        rate = (loop.step - self._began[0]) / (time.monotonic() - self._began[1])
        left = datetime.timedelta(seconds=round(max(0, train.total_train_steps - loop.step) / rate) if rate > 0 else 0)
        line = f"{loop.step:,}/{train.total_train_steps:,} {loop.unit}, {left} left{self._score}"
        self._bar.update(self._task, completed=loop.step, description=line)
        if (
            self._bar.disable
            and loop.seconds
            and (loop.finished or loop.step // train.print_freq > self._printed // train.print_freq)
        ):
            self._printed = loop.step
            log.info(line)
