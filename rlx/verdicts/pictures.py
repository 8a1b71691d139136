"""The numbers behind the report's pictures, which are stored with the verdict."""

import itertools

import numpy as np

from rlx.data.batches.history import previous_rows
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.evaluation.policies import StackPolicy
from rlx.runs.verdict import Curves
from rlx.verdicts.replay import Paths

_READINGS, _ACTIONS, _STEPS, _WINDOWS = 4, 4, 200, 2
_POINTS, _ROWS, _RESPONSES = 15, 100, 12


def path_pictures(dataset: Dataset, paths: Paths, logged: Paths, outside: np.ndarray, model: int) -> tuple[Curves, ...]:
    """Two stretches of the log in one model: the limited readings, those that change most, and the actions."""
    spread = np.maximum(dataset.observation_stats[3], 1e-30)
    change = paths.mean(np.abs(paths.readings - logged.readings))[model] / spread
    limits = {
        limit.column: [side for side in (limit.low, limit.high) if side is not None] for limit in dataset.info.limits
    }
    moved = [int(column) for column in np.argsort(-change) if not outside[column]]
    columns = [
        ("readings", c, dataset.spaces.observation_names[c]) for c in list(dict.fromkeys([*limits, *moved]))[:_READINGS]
    ]
    columns += [("actions", c, name) for c, name in enumerate(dataset.spaces.action_names[:_ACTIONS])]
    pictures, windows = [], paths.weights.shape[2]
    for number, window in enumerate(
        dict.fromkeys(windows * (2 * n + 1) // (2 * _WINDOWS) for n in range(_WINDOWS)), start=1
    ):
        own, theirs = (each.weights[:_STEPS, model, window] > 0.5 for each in (paths, logged))
        for field, column, name in columns:
            values = [getattr(each, field)[: own.sum(), model, window, column] for each in (paths, logged)]
            pictures.append(
                Curves(
                    title=f"{name}, from start {number}",
                    x_label="step",
                    x=tuple(range(1, int(own.sum()) + 1)),
                    policy=_rounded(values[0]),
                    logged=tuple(
                        value if known else None for value, known in zip(_rounded(values[1]), theirs, strict=False)
                    ),
                    limits=tuple(limits.get(column, ())) if field == "readings" else (),
                )
            )
    return tuple(pictures)


def answers_at(policy: StackPolicy, members: int, readings: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Each member's first answer to each row, as [member, row, action]."""
    with policy.seeded(0):
        answers = policy.act(*(np.tile(part.astype(np.float64), (members, 1, 1)) for part in (readings, previous)))
    return answers.reshape(members, len(readings), -1)


def response_pictures(dataset: Dataset, policy: StackPolicy, members: int, member: int) -> tuple[Curves, ...]:
    """How each action answers a reading, with the others as at logged rows. The steepest pairs are kept."""
    if policy.algorithm.has_memory():  # its answer to a reading depends on all that came before
        return ()
    spaces, sample = dataset.spaces, evenly_spaced(len(dataset), 20_000)
    rows, moves = sample[evenly_spaced(len(sample), _ROWS)], policy.units.max_move is not None
    previous = np.tile(dataset.actions[previous_rows(dataset, rows)], (_POINTS, 1))
    logged = dataset.actions[sample] - moves * dataset.actions[previous_rows(dataset, sample)]
    found = []
    for column in np.flatnonzero(dataset.observation_stats[3] > 0)[:64]:
        values = dataset.observations[sample, column]
        low, high = np.quantile(values, [0.005, 0.995])
        grid = np.linspace(low, high, _POINTS)
        readings = np.tile(dataset.observations[rows].astype(np.float64), (_POINTS, 1))
        readings[:, column] = np.repeat(grid, len(rows))
        answers = (answers_at(policy, members, readings, previous)[member] - moves * previous).reshape(
            _POINTS, len(rows), -1
        )
        nearest = np.abs(values[:, None] - grid).argmin(axis=1)
        for action, name in enumerate(spaces.action_names):
            curve, bins = answers[:, :, action].mean(axis=1), [logged[nearest == n, action] for n in range(_POINTS)]
            picture = Curves(
                title=f"{'The move of ' * moves}{name} against {spaces.observation_names[column]}",
                x_label=spaces.observation_names[column],
                x=_rounded(grid),
                policy=_rounded(curve),
                logged=tuple(_rounded(part.mean(keepdims=True))[0] if len(part) >= 5 else None for part in bins),
            )
            found.append((np.ptp(curve) / max(logged[:, action].std(), 1e-30), action, column, picture))
    steepest = itertools.islice(sorted(found, key=lambda entry: -entry[0]), _RESPONSES)
    return tuple(entry[3] for entry in sorted(steepest, key=lambda entry: entry[1:3]))


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)
