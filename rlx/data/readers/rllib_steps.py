"""RLlib's steps, which come in batches in no reliable order, gathered into episodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Layout
from rlx.data.chunks import spans
from rlx.data.readers.arrays import Columns, Flattened, Picked, Tree, flags, leaves
from rlx.data.readers.log import Log, pickle_refused, width_of

NUMBERS = ("obs", "new_obs", "actions", "rewards", "terminateds", "truncateds", "dones", "t")
IDS = ("eps_id", "agent_id", "agent_index")


def packed_refused(name: str) -> DataError:
    return pickle_refused(
        f"The column {name}",
        "Record again with output_compress_columns=[]. Or, if you trust the file, unpack it with RLlib and "
        "save plain arrays with numpy.savez.",
    )


class Steps:
    def __init__(self, scratch: Path) -> None:
        self.layout: Layout | None = None
        self._columns = Columns(scratch)
        self._names: set[str] | None = None
        self._episodes: dict[tuple[Any, ...], int] = {}
        self._tells_apart = False

    def add(self, batch: Mapping[str, Tree], where: str) -> None:
        """Add rows, given as arrays under RLlib's column names."""
        for name in ("obs", "actions"):
            if name not in batch:
                raise DataError(f"{where} has no {name} column. Record both obs and actions.")
        for name in NUMBERS:
            for path, array in leaves(batch.get(name, ())):
                if array.dtype.kind in "OSU" and array.size and isinstance(array.flat[0], str | bytes):
                    raise packed_refused(name)
                if path and not name.endswith("obs"):
                    raise DataError(f"{name} has several parts, which only observations may have. Record one array.")
        if not (rows := len(batch["actions"])):
            return
        observations = Flattened(batch["obs"], self.layout)
        self.layout = observations.layout
        none = np.zeros(rows, dtype=bool)
        ended, truncated, done = (
            flags(f"In {where}, {name}", batch.get(name, none)) for name in ("terminateds", "truncateds", "dones")
        )
        arrays = {
            "obs": observations[:],
            **{name: batch[name] for name in ("actions", "rewards", "t", *IDS) if name in batch},
            "terminateds": ended,
            "truncateds": truncated,
            "dones": done,
        }
        if "new_obs" in batch:
            arrays["new_obs"] = Flattened(batch["new_obs"], self.layout)[:]
        if wrong := [name for name, array in arrays.items() if len(array) != rows]:
            raise DataError(f"{where} has {rows:,} actions but {len(arrays[wrong[0]]):,} {wrong[0]}. Record it again.")
        self._tells_apart |= "truncateds" in batch
        if "terminateds" not in batch:
            arrays["terminateds"] = done & ~truncated
        arrays["dones"] = ended | arrays.pop("truncateds") | done
        keys = list(zip(*(arrays.pop(name).tolist() for name in IDS if name in arrays), strict=True))
        if "eps_id" in batch:
            arrays["episode"] = np.array([self._episodes.setdefault(key, len(self._episodes)) for key in keys])
        self._names = self._names or set(arrays)
        if different := self._names ^ set(arrays):
            raise DataError(f"{where} and the rows before it differ in having {min(different)}. Read them separately.")
        for name, array in arrays.items():
            self._columns.append(name, array)

    def log(self, format: str, *, in_order: bool, **fields: Any) -> Log:
        """`in_order` says that each episode's rows were added in the order of time. If not, they need t or new_obs."""
        arrays = self._columns.finish()
        done, warnings = arrays["dones"][:, 0], []
        order, ends = np.arange(len(done)), done.copy()
        if "episode" in arrays:
            episodes = arrays["episode"][:, 0]
            order = np.argsort(episodes, kind="stable")
            if "t" in arrays:
                order = _by_step(arrays, order)
            ends = np.append(np.diff(episodes[order]) != 0, True)
            if "t" in arrays:
                ends[:-1] |= np.diff(arrays["t"][order, 0]) != 1
            elif not in_order:
                order, ends = _by_chaining(arrays, order, ends)
            ends |= done[order]
            if (extra := np.count_nonzero(ends) - len(self._episodes)) > 0:
                warnings.append(
                    f"The steps of some episode ids do not join up, which makes {extra:,} more episodes than ids. "
                    "If files of the recording are missing, add them."
                )
            if repeats := len(done) - len(order):
                warnings.append(
                    f"{repeats:,} steps were recorded more than once, and are read once. "
                    "Set RLlib's output_max_rows_per_file to record each only once."
                )
        elif "new_obs" in arrays and (breaks := np.count_nonzero((broken := _breaks(arrays, order)) & ~done)):
            ends |= broken
            warnings.append(
                f"There is no eps_id, and {breaks:,} rows with no end flag are not followed by their new_obs. "
                "Each of them ends an episode. Record eps_id to have the rows put in order."
            )
        return Log(
            format=format,
            observations=Picked(arrays["obs"], order),
            next_observations=Picked(arrays["new_obs"], order) if "new_obs" in arrays else None,
            actions=Picked(arrays["actions"], order),
            rewards=Picked(arrays["rewards"], order) if "rewards" in arrays else None,
            terminals=arrays["terminateds"][order, 0],
            ends=ends,
            marked_episodes="episode" in arrays,
            tells_ends_apart=self._tells_apart,
            maybe_normalised=True,
            layout=self.layout,
            locate=lambda row: f"row {order[row]}",
            warnings=warnings,
            **fields,
        )


def _by_step(arrays: dict[str, np.ndarray], order: np.ndarray) -> np.ndarray:
    """The rows by episode and step, less repeats. Ids that several episodes share keep the order they came in."""
    episodes, steps = arrays["episode"][:, 0], arrays["t"][:, 0]
    by_step = np.lexsort((steps, episodes))
    again = np.flatnonzero((np.diff(episodes[by_step]) == 0) & (np.diff(steps[by_step]) == 0))
    for name in ("obs", "actions"):
        for span in spans(len(again), width_of(arrays[name])):
            first, second = by_step[again[span]], by_step[again[span] + 1]
            if not np.array_equal(arrays[name][first], arrays[name][second], equal_nan=True):
                return order
    return np.delete(by_step, again + 1)


def _breaks(arrays: dict[str, np.ndarray], order: np.ndarray) -> np.ndarray:
    """Whether each row's new_obs differs from the obs of the row after it."""
    broken = np.zeros(len(order), dtype=bool)
    for span in spans(len(order) - 1, width_of(arrays["obs"])):
        broken[span] = (arrays["new_obs"][order[span]] != arrays["obs"][order[1:][span]]).any(axis=1)
    return broken


def _by_chaining(arrays: dict[str, np.ndarray], order: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A new order and new ends, in which each row's new_obs is the next row's obs."""
    stops = np.flatnonzero(ends) + 1
    faults = (_breaks(arrays, order) | arrays["dones"][order, 0]) & ~ends
    pieces: list[np.ndarray] = []
    for rows, faulty in zip(np.split(order, stops[:-1]), np.split(faults, stops[:-1]), strict=True):
        trails = _trails(arrays, rows) if faulty.any() else [rows]
        if len(trails) > 1:  # RLlib can write its whole buffer again after each sample
            steps = np.hstack([arrays[name][rows] for name in ("obs", "actions", "new_obs", "dones")])
            distinct = rows[np.sort(np.unique(steps, axis=0, return_index=True)[1])]
            trails = min(trails, _trails(arrays, distinct), key=len)
        pieces += trails
    order = np.concatenate(pieces)
    ends = np.zeros(len(order), dtype=bool)
    ends[np.cumsum([len(piece) for piece in pieces]) - 1] = True
    return order, ends


def _trails(arrays: dict[str, np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    """The rows, as the fewest unbroken runs of steps.

    An observation can recur, so this is Hierholzer's walk over a graph whose edges are the steps. An extra
    node, None, leads to where runs start and follows where they end.
    """
    dtype = np.result_type(arrays["obs"], arrays["new_obs"])
    edges: dict[bytes | None, list[tuple[bytes | None, int]]] = defaultdict(list)
    surplus: Counter[bytes | None] = Counter()
    for row in rows[::-1].tolist():
        source = arrays["obs"][row].astype(dtype).tobytes()
        target = None if arrays["dones"][row, 0] else arrays["new_obs"][row].astype(dtype).tobytes()
        edges[source].append((target, row))
        surplus[source] += 1
        surplus[target] -= 1
    for node, count in surplus.items():
        if node is not None:
            edges[None] += [(node, -1)] * count
            edges[node][:0] = [(None, -1)] * -count
    trails: list[list[int]] = [[]]
    for first in [None, *reversed(edges)]:
        stack = [(first, -1)]
        while stack:
            if onward := edges[stack[-1][0]]:
                stack.append(onward.pop())
            elif (row := stack.pop()[1]) >= 0:
                trails[-1].append(row)
            elif trails[-1]:
                trails.append([])
    return [np.array(trail[::-1]) for trail in reversed(trails) if trail]


def stacked(items: list[Any], space: Mapping[str, Any] | None = None) -> Tree:
    """Arrays with a row for each item. `space` is RLlib's description of one item, if it is known."""
    first, inner = items[0] if items else None, (space or {}).get("spaces")
    if isinstance(first, dict):
        return {key: stacked([item[key] for item in items], inner and inner[key]) for key in first}
    if isinstance(first, list) and (inner or any(isinstance(part, dict | np.ndarray) for part in first)):
        return tuple(stacked([item[at] for item in items], inner and inner[at]) for at in range(len(first)))
    return np.asarray(items)
