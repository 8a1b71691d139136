"""Getting each phase's model: from where it was saved, or by training it, once, among all who need it."""

import contextlib
import logging
import time
from collections.abc import Callable, Generator, Mapping, Sequence

from rlx.config.schedule import DYNAMICS
from rlx.core.errors import Busy, RlxError, UserError
from rlx.core.state import Stateful
from rlx.core.storage import Folder, LocalFolder
from rlx.data.ingest.cache import cache_root
from rlx.runs.checkpoints import MemberFolder, MemberState
from rlx.runs.summaries import PhaseFit
from rlx.training.data import TrainingData
from rlx.training.phase_loop import ERROR, PhaseLoop
from rlx.training.phase_plan import PhasePlan
from rlx.training.progress import ProgressBar
from rlx.training.recorder import Recorder

log = logging.getLogger("rlx")
Work = Generator[None, None, None]
"""Yields wherever it may be paused."""


class PhaseStore:
    """A phase's folder is a member's, named for its data and settings. Whoever holds its lock trains it."""

    def __init__(
        self, data: TrainingData, models: Mapping[str, Stateful], home: Folder | None, *, read_only: bool = False
    ) -> None:
        """`models` are filled in. A `home` that is `read_only` is looked in, but new phases go to the cache alone."""
        self._data, self._models = data, models
        self._cache = LocalFolder(cache_root() / "phases")
        self._home = home if home and not read_only else self._cache
        self._others = [place for place in (home, self._cache) if place and place is not self._home]
        self._waiting = [PhasePlan(name, data.config) for name in models]
        self._work: Work | None = None
        self.metrics: dict[str, float] = {}

    @property
    def ready(self) -> bool:
        return not self._waiting

    def advance(self, stop: Callable[[], bool] = lambda: False) -> bool:
        """Work until every model is filled in, or until `stop` says so. A later call goes on from there."""
        work, self._work = self._work or self._obtain_all(), None
        for _ in work:
            if stop():
                self._work = work
                break
        return self.ready

    def close(self) -> None:
        """Save a phase that is under way, and let others take it up."""
        if self._work:
            self._work.close()
            self._work = None

    def _obtain_all(self) -> Work:
        while self._waiting:
            plan = self._waiting[0]
            try:
                yield from self._obtain(plan)
            except Busy:
                self._waiting.append(self._waiting.pop(0))
                time.sleep(0.2)
                yield
            else:
                self._waiting.pop(0)

    def _obtain(self, plan: PhasePlan) -> Work:
        name = plan.folder_name(self._data.problem.fingerprint, self._data.units)
        member = MemberFolder(self._home / name)
        state, trained = _finished(member), False
        if state is None:
            with member.folder.lock():
                found = (_finished(MemberFolder(place / name)) for place in (self._home, *self._others))
                if state := next(filter(None, found), None):
                    _keep(member, state)
                else:
                    yield from self._train(plan, member)
                    state, trained = member.load(), True
        # The cache only saves time, so it is no failure if another process has it, or if it is full.
        with contextlib.suppress(RlxError):
            if trained and self._home is not self._cache:
                with (self._cache / name).lock():
                    _keep(MemberFolder(self._cache / name), state)
        self._take(plan, state, trained)

    def _train(self, plan: PhasePlan, folder: MemberFolder) -> Work:
        loop, recorder = PhaseLoop(plan, self._data), Recorder([folder])
        recorder.attach(loop)
        resumed = f", from step {loop.step:,}" if loop.step else ""
        log.info(f"Phase {plan.name}: training {plan.phase_class.title} in {folder.folder}{resumed}.")
        try:
            with ProgressBar(loop) as bar:
                loop.callbacks.append(bar)
                while not loop.finished:
                    loop.run(loop.step + 8)
                    yield
        finally:
            if not (loop.finished or loop.update_interrupted):
                recorder.save(loop, stopped=True)
        if loop.diverged_at[0] is not None:
            raise RlxError(f"Phase {plan.name} diverged by step {loop.step:,}. Lower its rate, under {plan.section}.")

    def _take(self, plan: PhasePlan, state: MemberState, trained: bool) -> None:
        weights = {key.removeprefix("model."): v for key, v in state.tensors.items() if key.startswith("model.")}
        self._models[plan.name].load_member(0, weights)
        steps, error = state.progress.step, state.history[-1][ERROR]
        measures = {name: value for name, value in state.history[-1].items() if name in plan.phase_class.measures}
        self.metrics |= {f"{plan.name}/{name}": v for name, v in {ERROR: error, "steps": steps, **measures}.items()}
        fit, done = PhaseFit.of(plan.name, self.metrics), "done" if trained else "already done"
        log.info(f"Phase {plan.name}: {done}, {steps:,} updates, {fit.text}.")
        if fit.poor:
            log.warning(f"{fit.doubt} More data, data.history or more sensors may help.")
        errors = [row[ERROR] for row in state.history if ERROR in row]
        if plan.name not in DYNAMICS or plan.settings.dynamic_module_type == "hybrid":  # its rate has fallen to 0
            return
        if steps == plan.steps and still_improving(errors):
            log.warning(f"The dynamics were still improving after {steps:,} updates. Raise {plan.section}.train_steps.")


def still_improving(errors: Sequence[float]) -> bool:
    """Whether the error fell by a tenth over the second half. The last is the elites' alone, so it is left out.

    HalfCheetah's falls by under a fifth at each doubling, yet ten times the updates doubles mb_ope's rank correlation.
    """
    return len(errors) < 4 or errors[-2] < 0.9 * errors[len(errors) // 2 - 1]


def _finished(folder: MemberFolder) -> MemberState | None:
    with contextlib.suppress(UserError):  # a damaged one is trained again
        return folder.load() if folder.manifest().status == "finished" else None
    return None


def _keep(folder: MemberFolder, state: MemberState) -> None:
    if _finished(folder) is None:
        folder.repair()
        folder.write("finished", state.progress, state.history, state.tensors, kept=1)
