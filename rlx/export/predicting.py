"""A policy's action for each row of a table."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlx.config.loading import build_config
from rlx.core.errors import ConfigError, DataError
from rlx.core.spaces import refuse_images
from rlx.core.wording import counted
from rlx.data.chunks import Spool
from rlx.data.readers.table.observations import Observed, read_observations, read_rows
from rlx.data.settings import ReadingSettings, TableSettings
from rlx.evaluation.trained_policy import TrainedPolicy

log = logging.getLogger("rlx")

_ROWS_AT_ONCE = 8192


@dataclass
class Tally:
    """How many rows are of some kind, and the first of them in the table."""

    count: int = 0
    first: int = 0

    def add(self, rows: np.ndarray) -> None:
        if len(rows):
            self.first = min(self.first, int(rows.min())) if self.count else int(rows.min())
            self.count += len(rows)


class Answers(NamedTuple):
    """For some rows. The actions and distances are NaN where a row has no action."""

    actions: np.ndarray
    unfamiliar: np.ndarray
    distances: np.ndarray


class TableActions:
    """A policy's answers for a table. They are spooled to disk, and read back a chunk at a time."""

    def __init__(self, policy: TrainedPolicy, observed: Observed, scratch: Path, *, shifted: bool) -> None:
        """If the table is `shifted`, each row's action led to its readings."""
        self.policy, self.observed, self._shifted = policy, observed, shifted
        self.blank, self.far, self.unfamiliar = Tally(), Tally(), Tally()
        self._begun = False
        self._applied: np.ndarray | None = None
        self._width = 1 if policy.spaces.discrete else len(policy.spaces.action_names)
        self._answers = Spool(scratch / "answers", np.float64)
        order = observed.order
        for span in _spans(observed.count if order is None else len(order)):
            numbers = np.arange(span.start, span.stop) if order is None else order[span]
            answers = self._answer(numbers, None if observed.ends is None else observed.ends[span])
            self.blank.add(numbers[np.isnan(answers[:, 0])])
            self.far.add(numbers[answers[:, -1] > 1])
            self.unfamiliar.add(numbers[answers[:, -2] == 1])
            self._answers.append(answers)
        self._answers.finish()
        self._places = observed.places

    def read(self, span: slice) -> Answers:
        answers = read_rows(self._answers, span if self._places is None else self._places[span])
        return Answers(answers[:, :-2], answers[:, -2] == 1, answers[:, -1])

    def spans(self) -> Iterator[slice]:
        return _spans(self.observed.count)

    def _answer(self, numbers: np.ndarray, ends: np.ndarray | None) -> np.ndarray:
        """Each row's actions, `unfamiliar` and distance. With `ends`, the rows are steps, in time order."""
        policy, rows = self.policy, self.observed.rows(numbers)
        actions, distances = np.full((len(rows), self._width), np.nan), np.full(len(rows), np.nan)
        usable = np.asarray(policy.usable(rows).all(axis=1))
        if ends is not None:
            self._step_through(numbers, rows, usable, ends, actions)
        elif usable.any():
            actions[usable] = policy.act_on_rows(rows[usable]).reshape(-1, self._width)
        usable &= np.isfinite(actions).all(axis=1)
        actions[~usable] = np.nan
        if policy.knows_distance and usable.any():
            distances[usable] = policy.distance_of_rows(rows[usable])
        return np.column_stack([actions, policy.unfamiliar_rows(rows) | ~usable, distances])

    def _step_through(
        self, numbers: np.ndarray, rows: np.ndarray, usable: np.ndarray, ends: np.ndarray, actions: np.ndarray
    ) -> None:
        """Fill in `actions`. A row's previous action is the table's on the row before, or a first row's own."""
        policy, read = self.policy.unguarded(), self.observed.actions  # the guard has seen all the rows at once
        logged = read(numbers) if read and policy.units.previous_actions else None
        if logged is not None:
            logged[~policy.usable_previous(logged)] = np.nan
        for row in range(len(rows)):
            previous = None if logged is None else self._applied if self._begun else logged[row, None]
            if self._shifted and logged is not None and np.isfinite(logged[row]).all():
                previous = logged[row, None]
            self._begun = bool(usable[row]) and (previous is None or bool(np.isfinite(previous).all()))
            if self._begun:
                actions[row] = policy.act_on_rows(rows[row, None], previous)[0]
            if logged is not None:  # where the table has no action, the policy's own is taken to have been applied
                self._applied = np.where(np.isnan(logged[row]) | self._shifted, actions[row], logged[row])[None]
            if ends[row] or not self._begun:  # training also ends an episode at a row that it drops
                self._begun = False
                policy.reset()


def _spans(rows: int) -> Iterator[slice]:
    return (slice(start, min(start + _ROWS_AT_ONCE, rows)) for start in range(0, rows, _ROWS_AT_ONCE))


def predict(
    policy: TrainedPolicy, trained_with: ReadingSettings, table: str, overrides: Mapping[str, Any], scratch: Path
) -> TableActions:
    """The result can be read for as long as `scratch` exists."""
    refuse_images(policy.spaces, "rlx predict", "A table holds none, so use rlx.load_policy, or export the policy.")
    if policy.algorithm.acts_on_rewards:
        raise ConfigError(
            f"{policy.algorithm.name} acts on the reward that each of its actions earns, and a table has only those of "
            "other actions. Use rlx.load_policy, and policy.act(observations, reward=reward)."
        )
    in_order = policy.remembers or policy.units.history > 1 or policy.units.previous_actions
    given = _given(overrides)
    try:
        observed = read_observations(table, policy.spaces, trained_with, given, scratch, episodes=in_order)
    except DataError as error:
        raise DataError(f"{table}: {error}") from error
    if policy.units.previous_actions and observed.actions is None:
        raise DataError(
            f"{table}: The policy moves on from the previous actions, so the table needs the applied "
            f"{', '.join(policy.spaces.action_names)}, at least on each episode's first row. Add those columns, or "
            "set data.actions to them."
        )
    prediction = TableActions(
        policy, observed, scratch, shifted=bool(given.get("action_shift", trained_with.action_shift))
    )
    blank, far, rows = prediction.blank, prediction.far, counted(observed.count, "row")
    if blank.count == observed.count:
        raise DataError(f"{table}: No row can be acted on. {_fault(policy, observed, blank.first)}")
    for warning in observed.warnings:
        log.warning(warning)
    if blank.count:
        afresh = " The policy starts afresh after each, as at the start of an episode." if in_order else ""
        log.warning(
            f"The output is blank in {blank.count:,} of {rows}, which cannot be acted on.{afresh} "
            f"The first: {_fault(policy, observed, blank.first)}"
        )
    if (strange := prediction.unfamiliar.count - blank.count) > 0:
        log.warning(
            f"The readings are unlike the training log's in {strange:,} of {rows}. Leave such rows to the plant's own "
            "controller; --json marks each as unfamiliar."
        )
    if far.count:
        log.warning(
            f"The distance is above 1 in {far.count:,} of {rows}, first in row {far.first}. "
            "Such a row lies farther from the training data than 99% of that data does, so trust its action less."
        )
    return prediction


def _fault(policy: TrainedPolicy, observed: Observed, row: int) -> str:
    """Why a row has no action."""
    where, readings = observed.locate(row), observed.rows(slice(row, row + 1))
    if observed.first_unplaced and observed.first_unplaced[0] == row:
        return f"{observed.first_unplaced[1]} is blank or cannot be read in {where}."
    for column in np.flatnonzero(~policy.usable(readings)[0]).tolist():
        name, value = observed.names[column], readings[0, column]
        if not np.isfinite(value):
            return f"{name} is blank or not a number in {where}. It must be finite, with a decimal {observed.decimal}."
        return f"{name} is {value:.10g} in {where}. {policy.guard.fault(column)}"
    if policy.units.previous_actions:
        return f"The action to move on from is blank, or too far outside its bounds, in {where}."
    return f"The policy's action is not finite in {where}."


def _given(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The table's settings on the command line, by field."""
    unused = ("reward", "next_observations", "action_mask")
    names = [item.name for item in dataclasses.fields(TableSettings) if item.name not in unused]
    names += ["missing", "max_hold", "missing_values", "action_shift"]
    keys = {f"data.{name}": name for name in names}
    if others := [key for key in overrides if key not in keys]:
        raise ConfigError(f"Predicting takes only the keys that read a table ({', '.join(keys)}), and not {others[0]}.")
    data = build_config(overrides).data
    return {keys[key]: getattr(data, keys[key]) for key in overrides}
