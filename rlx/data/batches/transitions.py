"""Chosen rows of a dataset as tensors, for work that is not an update's batch."""

from collections.abc import Sequence

import numpy as np
import torch

from rlx.core.members import Members
from rlx.core.streams import stream
from rlx.data.batches.fields import Fields
from rlx.data.batches.sampling import Batch
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.data.units import Units


class Transitions:
    """Each field has the shape that it has in a `Batch`, and covers one step."""

    def __init__(
        self, dataset: Dataset, units: Units, device: torch.device, rows: np.ndarray | None = None, discount: float = 1
    ) -> None:
        """`rows` are those to pick from, if not all."""
        self.dataset, self.units, self.rows, self._device = dataset, units, rows, device
        self._fields = Fields(dataset, units, np.array([discount], dtype=np.float32), 1)

    def __len__(self) -> int:
        return len(self.dataset if self.rows is None else self.rows)

    def at(self, rows: np.ndarray, fields: Sequence[str]) -> Batch:
        """`rows` are the dataset's own row numbers, as [member, row]."""
        gathered = {name: self._fields.gather(name, rows[None])[0] for name in fields}
        return Batch(**{name: torch.from_numpy(v).to(self._device).contiguous() for name, v in gathered.items()})

    def row_numbers(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.rows is None else self.rows[positions]

    def sample(self, max_count: int, fields: Sequence[str]) -> Batch:
        """Evenly spaced rows, for one member."""
        return self.at(self.row_numbers(evenly_spaced(len(self), max_count))[None], fields)

    def draw(self, members: Members, name: str, number: int, count: int, fields: Sequence[str]) -> Batch:
        """Random rows for each member, which depend only on its seed, the name and the number."""
        picks = [stream(seed, name, number).integers(len(self), size=count) for seed in members.seeds]
        return self.at(self.row_numbers(np.stack(picks)), fields)

    def start_rows(self, max_count: int) -> np.ndarray:
        """The first rows of evenly spaced episodes."""
        starts = np.unique(self.dataset.episode_starts)[:-1]
        return starts[evenly_spaced(len(starts), max_count)]
