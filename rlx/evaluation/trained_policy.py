"""A trained policy as its user calls it: one member, with its readings checked."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rlx.core.errors import DataError, UserError
from rlx.data.familiarity import Familiarity
from rlx.data.units import Scaler
from rlx.envs.task_view import Task, TaskView, whole_task
from rlx.evaluation.in_units import Guard, Novelty
from rlx.evaluation.policies import StackPolicy, in_float64
from rlx.evaluation.readings import flat_actions, flat_readings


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
        return self.guard.accepts_previous(in_float64(actions)).numpy()

    def unfamiliar(self, observations: Any) -> np.ndarray:
        """A bool for each row: it is unlike all of the log, so hand control back to the plant's own controller."""
        flat = flat_readings(self.spaces, observations)
        flags = self.unfamiliar_rows(np.atleast_2d(flat))
        return flags if flat.ndim == 2 else flags[0]

    def unfamiliar_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.novelty.unfamiliar(in_float64(rows)).numpy()

    def usable(self, rows: np.ndarray) -> np.ndarray:
        """Whether the guard accepts each reading of [row, column]."""
        return self.guard.accepts(in_float64(rows)).numpy()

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
        readings = in_float64(rows)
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
