"""A batch's fields for every row of a dataset, kept on the device, so that only row numbers travel there."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rlx.data.batches.fields import Fields
from rlx.data.chunks import spans

_BY_DISCOUNT = ("rewards", "costs", "discounts", "returns", "endless_returns")


class Resident:
    def __init__(self, fields: Fields, names: Sequence[str], device: torch.device) -> None:
        """Nothing is copied until `load`."""
        self._device, self._tables = device, dict[str, Tensor]()
        discounts, which = np.unique(fields.discounts, return_inverse=True)
        self._which = torch.from_numpy(which.reshape(-1, 1)).to(device)
        self._fields = {
            name: fields.at(discounts if name.partition("[")[0] in _BY_DISCOUNT else discounts[:1]) for name in names
        }
        self._rows = len(fields.dataset)
        self.nbytes = self._rows * sum(self._part(name, slice(0, 1)).nbytes for name in names)

    def _part(self, name: str, span: slice) -> Tensor:
        """[discount, row, ...]."""
        fields = self._fields[name]
        rows = np.tile(np.arange(span.start, span.stop), (1, len(fields.discounts), 1))
        return torch.from_numpy(fields.gather(name, rows)[0]).movedim(-1, 1)

    def load(self) -> None:
        for name in self._fields:
            first = self._part(name, slice(0, 1))
            table = self._tables[name] = first.new_empty(len(first), self._rows, *first.shape[2:], device=self._device)
            for span in spans(self._rows, first.numel()):
                table[:, span] = self._part(name, span)

    def gather(self, name: str, rows: Tensor) -> Tensor:
        """As `Fields.gather`."""
        table = self._tables[name]
        return (table[self._which, rows] if len(table) > 1 else table[0][rows]).movedim(2, -1)
