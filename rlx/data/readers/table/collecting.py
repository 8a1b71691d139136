"""Collecting a table's steps: their numbers, and the marks that say how to arrange them."""

import contextlib
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlx.data.chunks import spans
from rlx.data.readers.table.cells import BadCell, FirstRows, holds_integers
from rlx.data.readers.table.columns import Choice, choose, is_batch, is_done
from rlx.data.readers.table.marks import Marks
from rlx.data.readers.table.reading import FLAGS, ColumnReader
from rlx.data.readers.table.source import Cells
from rlx.data.settings import ReadingSettings

_ARRAYS = {name: name for name in ("observations", "actions", "next_observations")} | {
    "reward": "rewards",
    "cost": "costs",
    "action_mask": "masks",
}
"""The log's array for each key."""


class Collector(ColumnReader):
    def __init__(self, settings: ReadingSettings, folder: Path) -> None:
        super().__init__(settings, folder)
        self.integer_actions = True
        self._first_rows: list[Cells] = []

    @property
    def array_names(self) -> dict[str, tuple[str, ...]]:
        return {_ARRAYS[role]: names for role, names in self.names.items()}

    def finish(self) -> tuple[dict[str, np.ndarray], Marks]:
        """The log's arrays in the files' order, and what says how to arrange them."""
        found, none = self.arrays(), np.zeros(self.rows, dtype=bool)
        arrays = {name: found[role] for role, name in _ARRAYS.items() if role in found}
        files = np.repeat(np.arange(len(self.starts), dtype=np.int32), np.diff(self.starts, append=self.rows))
        terminals, truncations, no_action = (
            found.get("terminal", none),
            found.get("truncated", none),
            found["no_action"],
        )
        if truncations.any() and terminals[truncations].all() and is_done(self.name_of("terminal")):
            terminals = terminals & ~truncations  # such a `done` is set at ends of both kinds
        if "first" in found:
            truncations = truncations | np.roll(found["first"], -1)
        if "last" in found:  # in RLDS, that row holds the final observation, and its action means nothing
            truncations, no_action = truncations | found["last"], no_action | (found["last"] & self._ends_on_a_state)

        def alike(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
            same = np.ones(len(rows), dtype=bool)
            for array in arrays.values():
                for span in spans(len(rows), array.shape[1]):
                    one, other = array[rows[span]], array[others[span]]
                    same[span] &= ((one == other) | (np.isnan(one) & np.isnan(other))).all(axis=1)
            return same

        return arrays, Marks(
            groups=found.get("episode", files),
            has_ids="episode" in found,
            flags_end="episode" not in found or (self.settings.episode is None and is_batch(self.name_of("episode"))),
            times=found.get("time"),
            time_name=self.name_of("time") if "time" in found else "",
            in_seconds=self.dates is not None,
            local_clock=self.dates is not None and not self.dates.zoned,
            terminals=terminals,
            truncations=truncations,
            no_action=no_action,
            no_reward=found["no_reward"],
            locate=self.locate,
            alike=alike,
            unit_column=self._unit_column,
        )

    @property
    def _ends_on_a_state(self) -> bool:
        return "next_observations" not in self.choice

    def _unit_column(self) -> str | None:
        """A column of a few values that tells apart the first rows which share a time."""
        rows, candidates = len(self._first_rows[0]), []
        for name, cells in zip(self.sources[0].names, self._first_rows, strict=True):
            with contextlib.suppress(pa.ArrowException):
                pairs = pa.table({"time": self._first_rows[self.choice["time"][0]], "unit": cells})
                if len(pairs.group_by(pairs.column_names).aggregate([])) == rows >= 3 * len(cells.unique()):
                    candidates.append((len(cells.unique()), name))
        return min(candidates)[1] if candidates else None

    def _choose(self, names: list[str], batch: list[Cells]) -> Choice:
        return choose(names, FirstRows(batch), self.settings, self.warnings)

    def _converted(self, batch: list[Cells]) -> dict[str, np.ndarray]:
        found = super()._converted(batch)
        self._first_rows = self._first_rows or batch
        self.integer_actions = self.integer_actions and all(
            holds_integers(batch[i]) for i in self._columns.get("actions", ())
        )
        none = np.zeros(len(batch[0]), dtype=bool)
        no_action = np.isnan(found["actions"]).all(axis=1) if "actions" in found else none
        no_reward = np.isnan(found["reward"][:, 0]) if "reward" in found else none
        if "next_observations" in found:  # a row that leads somewhere is a step, whatever else it lacks
            leads_nowhere = np.isnan(found["next_observations"]).all(axis=1)
            no_action, no_reward = no_action & leads_nowhere, no_reward & leads_nowhere
        self._check_blanks(found, no_action | no_reward)
        if self.settings.action_shift or self.settings.missing == "hold":  # a blank then marks no final state
            no_action, no_reward = none, none if self.settings.action_shift else no_reward
        return {**found, "no_action": no_action, "no_reward": no_reward}

    def _check_blanks(self, found: dict[str, np.ndarray], no_step: np.ndarray) -> None:
        """Refuse a blank id, time or flag, or have its row dropped. A final state needs only its id."""
        for role in ("episode", "time", *FLAGS):
            if (values := found.get(role)) is None:
                continue
            blank = values < 0 if role == "episode" else ~np.isfinite(values).reshape(len(values), -1).any(axis=1)
            blank &= ~no_step | (role == "episode")
            if blank.any():
                self._blank_marks(role, blank)
            found["observations"][blank] = np.inf if self.settings.missing == "hold" else np.nan  # NaN would be held
            if role in FLAGS:
                found[role] = values == 1

    def _blank_marks(self, role: str, blank: np.ndarray) -> None:
        """Called with the rows of a batch whose id, time or flag is blank."""
        if not self.lenient:
            advice = f"Fill it in, set data.{role}=none to ignore the column, {self.or_else}"
            bad = BadCell(int(blank.argmax()), "blank or not finite", advice, droppable=True)
            raise self._refusal(self._columns[role][0], bad)
