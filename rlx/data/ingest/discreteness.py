"""Whether a log's actions are choices, stages or amounts."""

from typing import NamedTuple

import numpy as np

from rlx.core.errors import DataError, suggest
from rlx.data.chunks import spans
from rlx.data.dataset import MAX_CHOICES
from rlx.data.ingest.scan import names_of, rows_of
from rlx.data.readers.log import Log, width_of
from rlx.data.settings import ReadingSettings

_FEW, _MOST_STAGES = 32, 10


class ActionKinds(NamedTuple):
    """The first two are as in `Spaces`."""

    choices: tuple[float, ...] | None
    levels: tuple[tuple[float, ...], ...]
    notes: list[str]


def action_kinds(log: Log, steps: np.ndarray, settings: ReadingSettings) -> ActionKinds:
    discrete, names = log.discrete if settings.discrete is None else settings.discrete, names_of(log, "actions")
    asked = _named(log.staged if settings.staged is None else settings.staged, names)
    if discrete is False and not asked:
        return ActionKinds(None, (), [])
    values, count = _distinct(log, steps), np.count_nonzero(steps)
    if len(names) == 1 and not asked and (discrete or _are_choices(log, values[0])):
        return _as_choices(log, values[0], guessed=not discrete)
    guessing = settings.staged is None and discrete is None
    staged = [
        bool(discrete) or name in asked or (guessing and _are_stages(seen) and count >= 4 * len(seen))
        for name, seen in zip(names, values, strict=True)
    ]
    levels = tuple(tuple(seen.tolist()) if is_staged else () for seen, is_staged in zip(values, staged, strict=True))
    for name in (name for name, seen in zip(names, levels, strict=True) if len(seen) > MAX_CHOICES):
        raise DataError(f"{name} takes over {MAX_CHOICES:,} values, which is the limit for a staged action.")
    notes = []
    if guessing and any(staged):
        listed = "; ".join(f"{name} {_listed(seen)}" for name, seen in zip(names, levels, strict=True) if seen)
        notes.append(
            f"The policy will answer only these settings: {listed}. If they are amounts, set data.staged=none."
        )
    few = [1 < len(seen) <= min(_FEW, count / 10) and not (seen % 1).any() for seen in values]
    if guessing and (amounts := [name for name, *is_ in zip(names, few, staged, strict=True) if is_ == [True, False]]):
        keys = "data.discrete=true" if len(names) == 1 else f"data.staged=[{','.join(amounts)}]"
        notes.append(
            f"{', '.join(amounts)} took few values, but the policy may answer between them. If not, set {keys}."
        )
    return ActionKinds(None, levels if any(staged) else (), notes)


def _named(given: tuple[str, ...], names: tuple[str, ...]) -> set[str]:
    by_case = {name.casefold(): name for name in names}
    for name in (name for name in given if name.casefold() not in (*by_case, "none")):
        raise DataError(f"data.staged names {name}, which is no action. {suggest(name, names)}")
    return {by_case[name.casefold()] for name in given if name.casefold() in by_case}


def _listed(values: tuple[float, ...]) -> str:
    return ", ".join(f"{value:g}" for value in values)


def _are_choices(log: Log, values: np.ndarray) -> bool:
    stored_whole = log.integer_actions or np.dtype(log.actions.dtype).kind in "biu" or log.masks is not None
    return stored_whole and 1 < len(values) <= _FEW and not (values % 1).any() and np.abs(values).max() < _FEW


def _are_stages(values: np.ndarray) -> bool:
    """Two other values may well be a step test of a valve that can stand anywhere."""
    small = not (values % 1).any() and values[0] in (-1, 0, 1) and values[-1] <= min(_MOST_STAGES, 2 * len(values))
    return len(values) > 1 and (small or values.tolist() == [0, 100])


def _as_choices(log: Log, values: np.ndarray, *, guessed: bool) -> ActionKinds:
    if len(log.action_values or values) > MAX_CHOICES:
        raise DataError(f"The actions take over {MAX_CHOICES:,} values, which is the limit for discrete ones.")
    if log.action_values and (strays := np.setdiff1d(values, log.action_values)).size:
        raise DataError(f"The action {strays[0]:g} is not one of the choices that the file declares.")
    choices = log.action_values or tuple(values.tolist())
    note = f"The actions are taken as the choices {_listed(choices)}. If they are amounts, set data.discrete=false."
    return ActionKinds(choices, (), [note] if guessed and choices != tuple(range(len(choices))) else [])


def _distinct(log: Log, steps: np.ndarray) -> list[np.ndarray]:
    """Each action's values in rising order. The count stops soon after the limit."""
    values = [np.zeros(0) for _ in range(width_of(log.actions))]
    for span in spans(len(steps), 32 * len(values)):
        if not (counting := [column for column, seen in enumerate(values) if len(seen) <= MAX_CHOICES]):
            break
        actions = rows_of(log.actions, span)[steps[span]]
        for column in counting:
            values[column] = np.union1d(values[column], actions[:, column])
    return values
