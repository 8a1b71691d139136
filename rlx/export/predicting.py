"""A policy's action for each row of a table."""

import dataclasses
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlx.config.loading import build_config
from rlx.core.errors import ConfigError, DataError
from rlx.core.spaces import flatten, unflatten
from rlx.core.wording import counted
from rlx.data.readers.table.observations import Observed, read_observations
from rlx.data.table_settings import TableSettings
from rlx.export.flat_policy import FlatPolicy
from rlx.training.saved import policy_config

log = logging.getLogger("rlx")

_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Prediction:
    actions: np.ndarray
    """[row, action], or [row] if discrete."""
    distances: np.ndarray | None
    """From the training data, if the run has a state VAE."""


def predict(policy: FlatPolicy, table: str, overrides: Mapping[str, Any]) -> Prediction:
    in_order = policy.remembers or policy.units.history > 1
    trained_with = policy_config(policy.run.record.config).data
    try:
        observed = read_observations(table, policy.spaces, trained_with, _given(overrides), episodes=in_order)
        _check_one_hot(policy, observed)
    except DataError as error:
        raise DataError(f"{table}: {error}") from error
    for warning in observed.warnings:
        log.warning(warning)
    chunks = np.split(observed.rows, range(_ROWS_AT_ONCE, len(observed.rows), _ROWS_AT_ONCE))
    with np.errstate(over="ignore"):
        actions = _step_by_step(policy, observed) if in_order else np.concatenate([policy.act(c) for c in chunks])
        computed = np.column_stack([policy.units.observations.scale(observed.rows), actions])
    if len(overflows := np.argwhere(~np.isfinite(computed))):
        raise DataError(f"{table}: row {overflows[0, 0]} holds a value too large to act on.")
    if not policy.trained.knows_distance:
        return Prediction(actions, None)
    distances = np.concatenate([policy.trained.distance(unflatten(policy.spaces.layout, chunk)) for chunk in chunks])
    if len(far := np.flatnonzero(distances > 1)):
        log.warning(
            f"The distance is above 1 in {len(far):,} of {counted(len(distances), 'row')}, first in row {far[0]}. "
            "Such a row lies farther from the training data than 99% of that data does, so trust its action less."
        )
    return Prediction(actions, distances)


def _given(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The table's settings on the command line, by field."""
    names = [
        item.name for item in dataclasses.fields(TableSettings) if item.name not in ("reward", "next_observations")
    ]
    keys = {f"data.{name}": name for name in names}
    if others := [key for key in overrides if key not in keys]:
        raise ConfigError(f"Predicting takes only the keys that read a table ({', '.join(keys)}), and not {others[0]}.")
    data = build_config(overrides).data
    return {keys[key]: getattr(data, keys[key]) for key in overrides}


def _check_one_hot(policy: FlatPolicy, observed: Observed) -> None:
    layout = policy.spaces.layout
    if not any(part.choices for part in layout):
        return
    if len(wrong := np.argwhere(flatten(layout, unflatten(layout, observed.rows)) != observed.rows)):
        row, column = wrong[0]
        raise DataError(
            f"{policy.spaces.observation_names[column]} is {observed.rows[row, column]:g} in row {row}. "
            "It is one of a discrete observation's columns, of which one must be 1 and the others 0."
        )


def _step_by_step(policy: FlatPolicy, observed: Observed) -> np.ndarray:
    actions = []
    for episode in observed.episodes:
        policy.trained.reset()
        actions += [policy.act(observed.rows[row, None])[0] for row in episode]
    return np.array(actions)[np.argsort(np.concatenate(observed.episodes))]
