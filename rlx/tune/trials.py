"""Running a strategy's jobs as Tune trials, each an instance of its algorithm's registered RLlib class."""

import contextlib
import dataclasses
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Experiment, Trial
from ray.tune.search import SearchAlgorithm

from rlx.algorithms import registry
from rlx.config.identity import per_member_keys, stacked
from rlx.config.sweep import SweepSpec
from rlx.core.errors import RlxError
from rlx.rllib import register_with_tune
from rlx.rllib.assignment import Assignment
from rlx.training.sweep_folder import Stack
from rlx.tune.asha import Rungs
from rlx.tune.plan import with_resources
from rlx.tune.strategy import Job, Strategy

log = logging.getLogger("rlx")


class TrialQueue(SearchAlgorithm):
    """Hands Tune its trials. Unlike Tune's own searchers, it may give each a different algorithm."""

    def __init__(self, spec: SweepSpec, strategy: Strategy, rungs: Rungs | None, stopping: Callable[[], bool]) -> None:
        self._spec, self._strategy, self._rungs, self._interrupted = spec, strategy, rungs, stopping
        self.error: RlxError | None = None
        self._sweep, self._working_dir = strategy.sweep, str(Path.cwd())
        self._jobs: dict[str, Job] = {}
        """Those that are with Tune now, by trial id."""
        self._again: list[Job] = []
        self._failures: Counter[tuple[Stack, int]] = Counter()

    def add_configurations(self, experiments: list[Experiment]) -> None:
        self._storage = experiments[0].spec["storage"]

    def stopping(self) -> bool:
        return self.error is not None or self._interrupted()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """If the driver cannot keep its records, as on a full disk, the sweep winds down and then says why."""
        try:
            yield
        except RlxError as error:
            self.error = self.error or error

    def is_finished(self) -> bool:
        return self.stopping() or not (self._jobs or self._again or self._strategy.has_more())

    def next_trial(self) -> Trial | None:
        job = None
        with self.guarded():
            job = None if self.stopping() else self._again.pop(0) if self._again else self._strategy.next_job()
        if job is None:
            return None
        assignment = self._assignment(job)
        name = f"rlx.{assignment.config['model.model_name']}"
        trial = Trial(name, config={"assignment": dataclasses.asdict(assignment)}, storage=self._storage)
        self._jobs[trial.trial_id] = job
        return trial

    def _assignment(self, job: Job) -> Assignment:
        runs, resources = self._strategy.runs, self._spec.resources
        first = runs[job.stack[0][0]]
        stack = stacked([(runs[run_id].config.replace(job.changes), seed) for run_id, seed in job.stack])
        varying = ("train.seeds", *per_member_keys(stack))
        # Tune reuses an actor for any trial that asks for the same resources. Asking for a few bytes of
        # memory, different for each algorithm, keeps it from giving a trial an actor of another class.
        mark = 1 + registry.names().index(stack.model.model_name)
        return Assignment(
            config=with_resources(first.config, resources).flat(),
            stack={key: value for key, value in stack.flat().items() if key in varying},
            problem=first.problem,
            members=tuple(self._sweep.run(run_id).member(seed).folder.location for run_id, seed in job.stack),
            working_dir=self._working_dir,
            resources={"CPU": resources.cpu, "GPU": resources.gpu, "memory": mark},
            milestones=(job.until,) if job.until else self._rungs.steps(first) if self._rungs else (),
            until=job.until,
        )

    def judge(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether the scheduler stops this trial now."""
        if not self._rungs or result["done"] or trial_id not in self._jobs:
            return False
        return self._rungs.judge(self._strategy.runs[self._jobs[trial_id].stack[0][0]], result["step"])

    def ended(self, trial: Trial) -> None:
        job, failure = self._jobs.pop(trial.trial_id), trial.last_result.get("failure")
        if failure:  # rlx's own message: trying again would not help
            self._fail(job, failure, None)
        elif not self.stopping():
            self._strategy.on_end(job, failed=False)

    def crashed(self, trial: Trial) -> None:
        """Try again from the checkpoint. Failures are counted for each checkpoint, so a long run outlives many."""
        job, trace = self._jobs.pop(trial.trial_id), _last_error(trial)
        run_id, seed = job.stack[0]
        place = (job.stack, self._sweep.run(run_id).member(seed).checkpoint_step())
        self._failures[place] += 1
        reason = trace.splitlines()[-1]
        # It may have died between saving a rung and reporting it.
        if self._rungs and self._rungs.judge(self._strategy.runs[run_id], self._sweep.run(run_id).checkpoint_step()):
            self._strategy.on_end(job, failed=False)
        elif self._failures[place] <= self._spec.retries:
            log.info(f"A trial of {run_id} failed, and starts again from step {place[1]:,}: {reason}")
            self._again.append(job)
        else:
            self._fail(job, reason, trace)

    def _fail(self, job: Job, reason: str, trace: str | None) -> None:
        for run_id, seed in job.stack:
            member = self._sweep.run(run_id).member(seed)
            if not member.done():
                member.mark("failed", reason)
            if trace:
                member.folder.write("error.txt", trace.encode())
        self._strategy.on_end(job, failed=True)


def _last_error(trial: Trial) -> str:
    """From the driver's own copy. `Trial.get_error` reads the synced one, which is not there yet."""
    text = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
    return re.sub(r"\x1b\[\d+m", "", text).strip() or "The trial's process died."


class Overseer(tune.Callback, tune.Stopper):
    """Passes Tune's events to the queue, and winds the sweep down when it is asked to stop."""

    def __init__(self, queue: TrialQueue, tick: Callable[[], None]) -> None:
        self._queue, self._tick = queue, tick
        self._drained = False
        self._warned: set[str] = set()

    def __reduce__(self) -> Any:
        """Tune pickles its stopper with its own snapshot, which rlx never reads."""
        return tuple, ()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        for warning in result.get("warnings", ()):
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning(warning)
        with self._queue.guarded():
            return self._queue.judge(trial_id, result) or self._queue.stopping()
        return True

    def stop_all(self) -> bool:
        return self._drained

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        self._drained = self._queue.stopping() and not any(trial.status == Trial.RUNNING for trial in trials)
        with self._queue.guarded():
            self._tick()

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        with self._queue.guarded():
            self._queue.ended(trial)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        with self._queue.guarded():
            self._queue.crashed(trial)


def run_trials(
    spec: SweepSpec, strategy: Strategy, rungs: Rungs | None, stopping: Callable[[], bool], tick: Callable[[], None]
) -> None:
    """Ray must be connected. `tick` is called several times a second."""
    register_with_tune()
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Waiting trials are what makes an autoscaler add nodes.
    slots = int(ray.cluster_resources().get("CPU", 0) / spec.resources.cpu)
    os.environ.setdefault(
        "TUNE_MAX_PENDING_TRIALS_PG", str(strategy.lookahead or max(32 if os.environ.get("RAY_ADDRESS") else 4, slots))
    )
    queue = TrialQueue(spec, strategy, rungs, stopping)
    overseer = Overseer(queue, tick)
    # The run folders are the record. Tune's own files are never read again.
    with tempfile.TemporaryDirectory(prefix="rlx-tune-") as scratch:
        tune.run(
            f"rlx.{registry.names()[0]}",  # Tune wants one name here, but each trial has its own
            name="sweep",
            search_alg=queue,
            storage_path=scratch,
            callbacks=[overseer],
            stop=overseer,
            reuse_actors=True,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if queue.error:
        raise queue.error
