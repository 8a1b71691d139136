"""An algorithm's actor, wrapped to take and give the data's own units."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from rlx.algorithms.base import Algorithm, Cues
from rlx.core.errors import DataError, UserError
from rlx.core.streams import stream
from rlx.data.batches.history import History
from rlx.data.familiarity import Familiarity
from rlx.data.units import Scaler, Units
from rlx.envs.task_view import Task, TaskView, whole_task
from rlx.evaluation.in_units import Guard, Novelty, Scaling
from rlx.evaluation.readings import flat_actions, flat_readings
from rlx.evaluation.scoring import Episodes, Scorer
from rlx.evaluation.settings import EvalSettings

PHASE = "phase/"
"""Starts the names of a phase's tensors in a member's checkpoint."""
ONLINE = "online/"
"""Likewise, of those that only an online loop needs."""
_OTHER_ROWS = (
    "This policy keeps a history for each row, so the rows are episodes side by side. "
    "Call reset() before giving it another number of them."
)


class _Draws:
    """A policy's noise. Each episode has a stream of its own, so none depends on how long an earlier one lasted."""

    def __init__(self, seed: int) -> None:
        self._seed, self._episodes = seed, 0
        self._generator: np.random.Generator | None = None

    def end_episode(self) -> None:
        self._generator = None

    def normal(self, rows: int, size: int) -> np.ndarray:
        if self._generator is None:
            self._generator, self._episodes = stream(self._seed, "acting", self._episodes), self._episodes + 1
        return self._generator.standard_normal((rows, size), dtype=np.float32)


class StackPolicy:
    """All members' policies at once."""

    def __init__(self, algorithm: Algorithm, units: Units, device: torch.device, models: Mapping[str, Any]) -> None:
        self.algorithm, self.units, self.device, self.models = algorithm, units, device, models
        used = ("vae_s", *(algorithm.phases if algorithm.plans else ()))
        self.carried = {name: model for name, model in models.items() if name in used}
        """The phases' models that a policy uses, and that its checkpoint therefore holds."""
        self.trained = not self.carried
        """Whether those have their weights."""
        self.scaling, self._history = Scaling(units), History(units.history)
        self.last_answer: np.ndarray | None = None
        """Kept only if the networks see previous actions, or the algorithm has memory."""
        self._draws, self._rows = _Draws(0), 0
        self._rewards: np.ndarray | None = None
        self._last_before: np.ndarray | None = None

    def carried_state(self) -> dict[str, torch.Tensor]:
        return {f"{PHASE}{name}.{k}": v for name, model in self.carried.items() for k, v in model.state().items()}

    def reset(self, seed: int | None = None) -> None:
        """With a `seed`, the noise starts over from it. Otherwise the next episode's is new."""
        self._history.stack = self.last_answer = self._rewards = None
        self._draws, self._rows = self._draws if seed is None else _Draws(seed), 0
        self._draws.end_episode()
        self.algorithm.reset()

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """For a trial of the policy, which starts afresh, and leaves no trace in its memory or its later noise."""
        draws = self._draws
        self.reset(seed)
        try:
            yield
        finally:
            self._draws = draws
            self.reset()

    def score(self, scorer: Scorer, live: Sequence[bool], settings: EvalSettings) -> list[Episodes]:
        with self.seeded(settings.seed):
            return scorer.run(self.act, live, settings, reset=self.reset, pay=self.pay)

    def pay(self, rewards: np.ndarray) -> None:
        """Tell the policy what its last actions earned, as [member, row], in the data's own units."""
        if self.algorithm.acts_on_rewards and np.shape(rewards)[1] == self._rows:
            self._rewards = np.array(rewards, dtype=np.float32)

    def _require_next_step(self, rows: int) -> None:
        if self.algorithm.has_memory() and self._rows not in (0, rows):
            raise DataError(_OTHER_ROWS)
        if self.algorithm.acts_on_rewards and self._rows and self._rewards is None:
            raise DataError(
                f"{self.algorithm.name} acts on the reward that its last action earned. Give it, as in "
                "policy.act(observations, reward=reward), or call reset() to begin another episode."
            )

    @torch.no_grad()
    def choose(
        self, observations: torch.Tensor, applied: torch.Tensor | None = None, noise: np.ndarray | None = None
    ) -> torch.Tensor:
        """One step in scaled units, [member, feature, row] to [member, action, row]. All members get the same noise.

        `applied` are the actions of the step before, as in a batch. `noise`, as [row, number], replaces the draws.
        """
        algorithm, (members, _, rows) = self.algorithm, observations.shape
        self._require_next_step(rows)
        if algorithm.takes_cues():
            noise = self._draws.normal(rows, algorithm.acting_noise) if noise is None else noise
            rewards = None if self._rewards is None else observations.new_tensor(self._rewards)
            drawn = observations.new_tensor(noise.T).repeat(members, 1, 1)
            outputs = algorithm.act_on(observations, Cues(drawn, rewards, applied if algorithm.has_memory() else None))
        else:
            outputs = algorithm.act(observations)
        self._rows, self._rewards = rows, None
        return outputs

    def _applied(self, previous: np.ndarray | None) -> torch.Tensor | None:
        """For an algorithm with memory, the actions of the step before, as in a batch."""
        if self.last_answer is None or not (self.algorithm.has_memory() and self.algorithm.takes_cues()):
            return None
        answer, units = np.atleast_3d(self.last_answer), self.units
        actions = answer if previous is None else np.broadcast_to(previous, answer.shape).astype(np.float64)
        if units.max_move is None:
            return torch.from_numpy(units.scale_actions(actions)).to(self.device).mT
        assert self._last_before is not None
        return torch.from_numpy(units.scale_moves(actions, self._last_before)).to(self.device).mT

    def act(
        self, observations: np.ndarray, previous: np.ndarray | None = None, noise: np.ndarray | None = None
    ) -> np.ndarray:
        """Flat observations [member, row, column] to actions [member, row, ...].

        The `previous` actions are by default the last answer or, after `reset`, the median of the log's first.
        """
        remembered = self.last_answer if previous is None and self._history.stack is None else self._history.stack
        if remembered is not None and remembered.shape[1] != observations.shape[1]:
            raise DataError(_OTHER_ROWS)
        self._require_next_step(observations.shape[1])
        before = None
        if first := self.units.first_action:
            known = next(actions for actions in (previous, self.last_answer, first) if actions is not None)
            before = _tensor(np.broadcast_to(known, (*observations.shape[:2], len(first))))
        inputs = self._history.push(self.scaling.frames(_tensor(observations), before).numpy())
        with torch.no_grad():
            scaled = torch.from_numpy(inputs).to(self.device).mT.contiguous()
            outputs = self.choose(scaled, self._applied(previous), noise)
            actions = self.scaling.actions(outputs.mT.cpu(), before).numpy()
        if before is not None or self.algorithm.has_memory():
            self.last_answer, self._last_before = actions.copy(), None if before is None else before.numpy()
        return actions.astype(np.int64) if self.units.spaces.whole_actions else actions


class TrainedPolicy:
    """One member's policy. It needs neither the dataset nor Ray."""

    def __init__(
        self,
        stack: StackPolicy,
        seed: int,
        logged: Scaler | None = None,
        familiar: Familiarity | None = None,
        *,
        guarded: bool = True,
    ) -> None:
        """`logged` is each column's mean and deviation in the log. Unless `guarded`, any finite reading is acted on."""
        self._stack, self.logged, self.familiar, self._guarded = stack, logged, familiar, guarded
        self.task_view: Callable[[], TaskView] = _no_task
        self.seed, self.scaling = seed, stack.scaling
        self.units, self.spaces, self.algorithm = stack.units, stack.units.spaces, stack.algorithm

    @functools.cached_property
    def novelty(self) -> Novelty:
        return Novelty(self.familiar, self.guard)

    @functools.cached_property
    def guard(self) -> Guard:
        return Guard(self.units, self.logged)

    def unguarded(self) -> "TrainedPolicy":
        """The same policy for rlx's own rollouts, in which a policy that runs away must get its bad score."""
        return TrainedPolicy(self._stack, self.seed, self.logged, self.familiar, guarded=False)

    @property
    def remembers(self) -> bool:
        """Whether the algorithm itself keeps something from one step to the next, apart from `data.history`."""
        return self.algorithm.plans or self.algorithm.has_memory()

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. A policy that draws its actions starts its noise over if it is given a `seed`."""
        if seed is not None and (isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0):
            raise UserError(f"A policy's seed must be a whole number, and not negative, but it is {seed!r}.")
        self._stack.reset(seed)

    def act(
        self, observations: Any, *, previous_actions: Any = None, reward: Any = None, task: Task | None = None
    ) -> np.ndarray:
        """Actions for one observation or for rows of them. A call that is refused leaves the history as it was.

        `previous_actions` are those that the plant last applied. Without them, a policy that needs them takes its
        own last answer. With a `task`, the observations are the environment's own, and the task is appended to them.
        `reward` is what each row's last action earned. Only a policy that needs it reads it, from the second step on.
        """
        if task is not None:
            view = self.task_view()
            observations = view.observed(observations, whole_task(task, view.defaults))
        flat, previous = flat_readings(self.spaces, observations), None
        rows = np.atleast_2d(flat)
        follows = self.algorithm.has_memory() and self.algorithm.takes_cues() and self._stack.last_answer is not None
        if previous_actions is not None and (self.units.previous_actions or follows):
            previous = flat_actions(self.spaces, previous_actions, len(rows))
        paid = reward is not None and follows and self.algorithm.acts_on_rewards
        actions = self.act_on_rows(rows, previous, rewards=_rewards(reward, len(rows)) if paid else None)
        return actions if flat.ndim == 2 else actions[0]

    def act_on_rows(
        self,
        rows: np.ndarray,
        previous: np.ndarray | None = None,
        *,
        rewards: np.ndarray | None = None,
        noise: np.ndarray | None = None,
    ) -> np.ndarray:
        """`act`, for flat observations [row, column], previous actions [row, action] and rewards [row].

        `noise`, as [row, number], takes the place of the policy's own draws.
        """
        self._require(rows, self.usable(rows) if self._guarded else np.isfinite(rows))
        if self._guarded and (self.units.previous_actions or previous is not None):
            self._require_previous(previous)
        if rewards is not None:
            self._stack.pay(rewards[None])
        return self._stack.act(rows[None], None if previous is None else previous[None], noise)[0]

    def _require_previous(self, previous: np.ndarray | None) -> None:
        names, units = self.spaces.action_names, self.units
        if previous is None and self._stack.last_answer is None:
            raise DataError(
                "This policy sees the previous actions, and has none since it was loaded or reset. Give the applied "
                f"{', '.join(names)}, as in policy.act(observations, previous_actions=applied)."
            )
        if previous is not None and len(refused := np.argwhere(~self.usable_previous(previous))):
            row, column = refused[0]
            raise DataError(
                f"The previous {names[column]} is {previous[row, column]:.10g} in row {row}, which is too far from "
                f"its bounds, {units.action_low[column]:g} to {units.action_high[column]:g}, to move on from."
            )

    def usable_previous(self, actions: np.ndarray) -> np.ndarray:
        """Whether the guard accepts each previous action of [row, action]."""
        return self.guard.accepts_previous(_tensor(actions)).numpy()

    def unfamiliar(self, observations: Any) -> np.ndarray:
        """A bool for each row: it is unlike all of the log, so hand control back to the plant's own controller."""
        flat = flat_readings(self.spaces, observations)
        flags = self.unfamiliar_rows(np.atleast_2d(flat))
        return flags if flat.ndim == 2 else flags[0]

    def unfamiliar_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.novelty.unfamiliar(_tensor(rows)).numpy()

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """Whether the guard accepts each reading of [row, column]."""
        return self.guard.accepts(_tensor(rows)).numpy()

    @property
    def knows_distance(self) -> bool:
        return "vae_s" in self._stack.carried

    def distance(self, observations: Any) -> np.ndarray:
        """How far each observation lies from the data. Above 1, it is stranger than 99% of the data itself."""
        if not self.knows_distance:
            raise UserError("This run has no state VAE. Train it with model.train_schedule=[vae_s,agent].")
        flat = flat_readings(self.spaces, observations)
        distances = self.distance_of_rows(np.atleast_2d(flat))
        return distances if flat.ndim == 2 else distances[0]

    def distance_of_rows(self, rows: np.ndarray) -> np.ndarray:
        """`distance`, for flat observations [row, column]."""
        readings = _tensor(rows)
        self._require(rows, self.guard.well_formed(readings).numpy())
        inputs = self._stack.scaling.inputs(readings).T[None]
        distances = self._stack.carried["vae_s"].distance(inputs.to(self._stack.device))[0].cpu().numpy()
        # An observation so far out that float32 overflows is as far as any can be.
        return np.nan_to_num(distances, nan=float(np.finfo(np.float32).max)).astype(np.float64)

    def _require(self, rows: np.ndarray, accepted: np.ndarray) -> None:
        if accepted.all():
            return
        row, column = np.argwhere(~accepted)[0]
        value = rows[row, column]
        reason = self.guard.fault(column) if np.isfinite(value) else "A reading must be finite, and not masked."
        raise DataError(f"{self.spaces.observation_names[column]} is {value:.10g} in row {row}. {reason}")


def _rewards(reward: Any, rows: int) -> np.ndarray:
    try:
        rewards = np.ma.asarray(reward, dtype=np.float64).filled(np.nan).ravel()
    except (TypeError, ValueError) as error:
        raise DataError(f"reward must be a number for each row: {error}") from error
    if len(rewards) != rows or not np.isfinite(rewards).all():
        raise DataError(f"reward must be one finite number for each row of observations, and there are {rows:,}.")
    return rewards


def _no_task() -> TaskView:
    raise UserError("This policy does not observe its task. Train it with online.observe_task=true.")


def _tensor(rows: np.ndarray) -> torch.Tensor:
    """A float64 copy, since torch takes neither a read-only array nor a reversed one."""
    return torch.from_numpy(np.array(rows, dtype=np.float64))
