"""The driver's side of a sweep: handing Tune the trials that a search plans, and acting on how they end."""

import contextlib
import dataclasses
import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Experiment, Trial
from ray.tune.search import SearchAlgorithm

from rlx.config.identity import per_member_keys, stacked
from rlx.config.sweep import SweepSpec
from rlx.core import trust
from rlx.core.credentials import redact
from rlx.core.errors import RlxError
from rlx.core.storage import Folder
from rlx.rllib.ray_internals import callbacks_uncounted, error_text, experiment_storage, slim, starting_actors_kept
from rlx.runs.sweep_folder import Stack
from rlx.tune.asha import AshaScheduler
from rlx.tune.assignment import Assignment
from rlx.tune.callbacks import Guarded, keep_logs, trial_name, trial_params
from rlx.tune.capacity import CapacityWatch, bundle
from rlx.tune.plan import with_resources
from rlx.tune.search import Search, TrialPlan
from rlx.tune.trainable import SweepTrial

log = logging.getLogger("rlx")
_TRAINABLE = "rlx_sweep_trial"


class TrialQueue(SearchAlgorithm):
    """Hands Tune its trials. It retries them itself, to count failures for each checkpoint."""

    def __init__(
        self,
        spec: SweepSpec,
        search: Search,
        asha: AshaScheduler | None,
        stopping: Callable[[], bool],
        *,
        watched: bool = False,
    ) -> None:
        self.watched = watched
        self._spec, self._search, self._asha, self._interrupted = spec, search, asha, stopping
        self.error: Exception | None = None
        self._sweep, self._working_dir = search.sweep, str(Path.cwd())
        self._plans: dict[str, TrialPlan] = {}
        """The plans that are with Tune now, by trial id."""
        self._unstarted: set[str] = set()
        self._capacity = CapacityWatch(spec.resources)
        self._again: list[TrialPlan] = []
        self._failures: Counter[tuple[Stack, int]] = Counter()

    def add_configurations(self, experiments: list[Experiment]) -> None:
        self._storage = experiment_storage(experiments[0])

    def stopping(self) -> bool:
        return self.error is not None or self._interrupted()

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """If the driver cannot keep its records, as on a full disk, the sweep winds down and then says why."""
        try:
            yield
        except RlxError as error:
            self.give_up(error)

    def give_up(self, error: Exception) -> None:
        self.error = self.error or error

    def check(self) -> None:
        """Raise if the sweep has lost its lock, or its trials can never start."""
        self._sweep.folder.check_lock()
        if not self.stopping():
            self._capacity.look(running=len(self._plans) > len(self._unstarted), waiting=bool(self._unstarted))

    def is_finished(self) -> bool:
        return self.stopping() or not (self._plans or self._again or self._search.has_more())

    def next_trial(self) -> Trial | None:
        if self._search.lookahead is not None and len(self._unstarted) >= self._search.lookahead:
            return None
        plan = None
        with self.guarded():
            plan = None if self.stopping() else self._again.pop(0) if self._again else self._search.next_plan()
        if plan is None:
            return None
        params = trial_params(plan, self._search.runs)
        trial = Trial(
            _TRAINABLE,
            config={**params, "assignment": dataclasses.asdict(self._assignment(plan))},
            evaluated_params=params,
            trial_name_creator=trial_name,
            storage=self._storage,
        )
        self._plans[trial.trial_id] = plan
        self._unstarted.add(trial.trial_id)
        return trial

    def handed_over(self, trial: Trial) -> None:
        """The trial's process has its assignment, or never will. That is large, and nothing for a logger."""
        self._unstarted.discard(trial.trial_id)
        trial.config.pop("assignment", None)

    def _assignment(self, plan: TrialPlan) -> Assignment:
        runs, resources = self._search.runs, self._spec.resources
        first = runs[plan.stack[0][0]]
        stack = stacked([(runs[run_id].config.replace(plan.changes), seed) for run_id, seed in plan.stack])
        varying = ("train.seeds", *per_member_keys(stack))
        return Assignment(
            config=with_resources(first.config, resources).flat(),
            stack={key: value for key, value in stack.flat().items() if key in varying},
            problem=first.problem,
            members=tuple(self._sweep.run(run_id).member(seed).folder.location for run_id, seed in plan.stack),
            working_dir=self._working_dir,
            resources=bundle(resources),
            milestones=(plan.until,) if plan.until else self._asha.steps(first) if self._asha else (),
            until=plan.until,
            trusted=trust.granted(),
            watched=self.watched,
        )

    def judge(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether the scheduler stops this trial now."""
        if not self._asha or result["done"] or trial_id not in self._plans:
            return False
        return self._asha.judge(self._search.runs[self._plans[trial_id].stack[0][0]], result["step"])

    def ended(self, trial: Trial) -> None:
        plan, failure = self._plans.pop(trial.trial_id), trial.last_result.get("failure")
        if failure:  # rlx's own message: trying again would not help
            self._fail(plan, failure, None)
        elif not self.stopping():
            self._search.on_end(plan, failed=False)

    def crashed(self, trial: Trial) -> None:
        """Try again from the checkpoint. Failures are counted for each checkpoint, so a long run outlives many."""
        plan, trace = self._plans.pop(trial.trial_id), _last_error(trial)
        run_id, seed = plan.stack[0]
        place = (plan.stack, self._sweep.run(run_id).member(seed).checkpoint_step())
        self._failures[place] += 1
        reason = trace.splitlines()[-1]
        # It may have died between saving a rung and reporting it.
        if self._asha and self._asha.judge(self._search.runs[run_id], self._sweep.run(run_id).checkpoint_step()):
            self._search.on_end(plan, failed=False)
        elif self._failures[place] <= self._spec.retries:
            log.info(f"A trial of {run_id} failed, and starts again from step {place[1]:,}: {reason}")
            self._again.append(plan)
        else:
            self._fail(plan, reason, trace)

    def _fail(self, plan: TrialPlan, reason: str, trace: str | None) -> None:
        for run_id, seed in plan.stack:
            member = self._sweep.run(run_id).member(seed)
            if not member.done():
                member.mark("failed", reason)
            if trace:
                member.folder.write("error.txt", trace.encode())
        self._search.on_end(plan, failed=True)


def _last_error(trial: Trial) -> str:
    return redact(re.sub(r"\x1b\[\d+m", "", error_text(trial))).strip() or "The trial's process died."


class SweepCallback(tune.Callback, tune.Stopper):
    """Passes Tune's events to the queue, and winds the sweep down when it is asked to stop."""

    def __init__(self, queue: TrialQueue, tick: Callable[[], None]) -> None:
        self._queue, self._tick = queue, tick
        self._drained = False
        self._warned: set[str] = set()

    def __reduce__(self) -> Any:
        """Tune pickles its stopper with its own snapshot, which rlx never reads."""
        return tuple, ()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        for warning in result.pop("warnings", ()):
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
            self._queue.check()
            self._tick()

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._queue.handed_over(trial)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._queue.handed_over(trial)
        with self._queue.guarded():
            self._queue.ended(trial)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        self._queue.handed_over(trial)
        with self._queue.guarded():
            self._queue.crashed(trial)


class _ClearingUp(tune.Callback):
    """Comes after the user's callbacks, if there are any, when their files of a trial are whole."""

    def __init__(self, queue: TrialQueue, folder: Folder) -> None:
        self._queue, self._folder = queue, folder

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        if self._queue.watched:
            with self._queue.guarded():
                keep_logs(trial, self._folder)
        slim(trial, keep_result=self._queue.watched)

    on_trial_error = on_trial_complete


def run_trials(
    spec: SweepSpec,
    search: Search,
    asha: AshaScheduler | None,
    stopping: Callable[[], bool],
    tick: Callable[[], None],
    callbacks: Sequence[tune.Callback] = (),
) -> None:
    """Ray must be connected. `tick` is called several times a second."""
    tune.register_trainable(_TRAINABLE, SweepTrial)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Waiting trials are what makes an autoscaler add nodes.
    slots = int(ray.cluster_resources().get("CPU", 0) / spec.resources.cpu)
    os.environ.setdefault("TUNE_MAX_PENDING_TRIALS_PG", str(max(32 if os.environ.get("RAY_ADDRESS") else 4, slots)))
    queue = TrialQueue(spec, search, asha, stopping, watched=bool(callbacks))
    callback = SweepCallback(queue, tick)
    users = [Guarded(each, queue.give_up) for each in callbacks]
    # The run folders are the record. Tune's own files are never read again.
    with tempfile.TemporaryDirectory(prefix="rlx-tune-") as scratch, callbacks_uncounted(), starting_actors_kept():
        tune.run(
            _TRAINABLE,
            name="sweep",
            search_alg=queue,
            storage_path=scratch,
            callbacks=[callback, *users, _ClearingUp(queue, search.sweep.folder)],
            stop=callback,
            reuse_actors=True,
            raise_on_failed_trial=False,
            verbose=0,
        )
    if queue.error:
        raise queue.error
