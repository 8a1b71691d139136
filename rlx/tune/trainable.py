"""A sweep's trial on its worker. One class serves every algorithm, so Tune may reuse any actor for any trial."""

import contextlib
import logging
import math
import socket
import statistics
from collections.abc import Iterator
from typing import Any

from ray import tune

from rlx.core.errors import LostLock, RlxError
from rlx.core.garbage import resume_collector
from rlx.core.memory import explained_memory_errors
from rlx.core.records import parse
from rlx.core.storage.outages import expect_answers
from rlx.data.readers.sources import MissingData
from rlx.jobs.job import AgentLoop
from rlx.rllib import algorithm_class
from rlx.rllib.algorithm import RlxAlgorithm
from rlx.rllib.ray_internals import storage_of
from rlx.training.recorder import Recorder
from rlx.tune.assignment import Assignment


class SweepTrial(tune.Trainable):
    """Holds the registered RLlib algorithm that trains its assignment."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["assignment"]["resources"]])

    def setup(self, config: dict[str, Any]) -> None:
        """The algorithm is built in the first step, where a failure can be reported."""
        resume_collector()
        expect_answers()
        self.assignment = parse(Assignment, config["assignment"])
        self.algorithm: RlxAlgorithm | None = None
        self._unmeasured: dict[str, float] | None = None

    def step(self) -> dict[str, Any]:
        with _kept_warnings() as warnings:
            try:
                with explained_memory_errors():
                    self.algorithm = self.algorithm or self._build()
                    result = self.algorithm.train()
                    metrics = self._metrics(self.algorithm) if self.assignment.watched else {}
                steps = dict.fromkeys(("step", "timesteps_total"), result["step"])  # loggers plot against the latter
                return {**metrics, **steps, "done": result["done"], "warnings": warnings}
            except MissingData as error:
                failure = (
                    f"The worker on {socket.gethostname()} cannot see the dataset. {error} "
                    "Put it on a folder that every node shares, or on s3:// or gs://."
                )
            except RlxError as error:  # trying again would not help
                failure = str(error)
        self._stop_algorithm()
        return {"done": True, "failure": failure, "warnings": warnings}

    def _metrics(self, algorithm: RlxAlgorithm) -> dict[str, float]:
        """A CSV logger takes its columns from the first result, so a metric is NaN until it is measured."""
        if self._unmeasured is None:
            self._unmeasured = dict.fromkeys(self.assignment.job.metric_names(), math.nan)
        return self._unmeasured | algorithm.with_loop(_latest_metrics)

    def _build(self) -> RlxAlgorithm:
        self.assignment.enter()
        self.assignment.load_code()
        kind = algorithm_class(self.assignment.config["model.model_name"])
        config = kind.get_default_config()
        config.imports = ()  # the run's own copy is loaded, and the user's file may have been edited since
        return kind(config, driver=self.assignment, storage=storage_of(self))

    def train(self) -> dict[str, Any]:
        result = super().train()
        result.pop("config", None)  # the driver would keep its 300 keys for every trial
        return result

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        if self.algorithm:
            self.algorithm.with_loop(_save_if_unfinished)
        self._stop_algorithm()

    def _stop_algorithm(self) -> None:
        algorithm, self.algorithm = self.algorithm, None
        if algorithm:
            algorithm.stop()


@contextlib.contextmanager
def _kept_warnings() -> Iterator[list[str]]:
    """Collects rlx's warnings for the driver, which does not see a worker's output."""
    kept: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            kept.append(record.getMessage())
        return True

    logging.getLogger("rlx").addFilter(keep)
    try:
        yield kept
    finally:
        logging.getLogger("rlx").removeFilter(keep)


def _latest_metrics(loop: AgentLoop) -> dict[str, float]:
    """Each metric's last value, averaged over the members. One that is not finite makes it NaN."""
    latest = [{name: value for row in history for name, value in row.items()} for history in loop.histories]
    names = dict.fromkeys(name for member in latest for name in member if name not in ("step", "time"))
    values = {name: [member.get(name) for member in latest] for name in names}
    return {name: statistics.fmean(math.nan if one is None else one for one in each) for name, each in values.items()}


def _save_if_unfinished(loop: AgentLoop) -> None:
    """What is already saved is left alone, since by now a scheduler may have replaced it."""
    for callback in loop.callbacks:
        if isinstance(callback, Recorder) and callback.saved_step < loop.step and not loop.update_interrupted:
            with contextlib.suppress(LostLock):
                callback.save(loop, stopped=True)
