"""A ring of made or collected transitions for each member."""

from collections.abc import Mapping

import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.core.state import Stateful
from rlx.data.batches.sampling import Batch


def is_buffered(key: str) -> bool:
    """Whether this key of a state belongs to a `Buffer`, which a policy does not need."""
    return key.rpartition(".")[2].startswith("buffered_")


def filled_rows(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A state whose buffers have only the rows that some member has filled."""
    counts = {
        key: state[key.replace("buffered_rows", "buffered_count")] for key in state if key.endswith("buffered_rows")
    }
    return {key: value[:, : int(counts[key].max())] if key in counts else value for key, value in state.items()}


def load_into(state: Mapping[str, Tensor], saved: Mapping[str, Tensor]) -> None:
    """Overwrite a live state. A saved buffer may have another number of rows."""
    saved = filled_rows(saved)
    for key, tensor in state.items():
        (tensor[:, : saved[key].shape[1]] if key.endswith("buffered_rows") else tensor).copy_(saved[key])


def mixed(batch: Batch, others: Mapping[str, Tensor], kept: int) -> Batch:
    """The batch's first `kept` rows, and then the others."""
    joined = {k: torch.cat([getattr(batch, k)[..., :kept], v], dim=-1) if kept else v for k, v in others.items()}
    return Batch(**{"logged": kept, **vars(batch), **joined})


class Buffer(Stateful):
    def __init__(self, members: Members, capacity: int, widths: Mapping[str, int | None]) -> None:
        """`widths` gives each field's number of features, or None for one value without a feature axis."""
        self._widths, self.fields = widths, tuple(widths)
        self._sizes = [width or 1 for width in widths.values()]
        self.buffered_rows = torch.zeros(len(members), capacity, sum(self._sizes), device=members.device)
        self.buffered_count = torch.zeros(len(members), dtype=torch.int64, device=members.device)
        """How many rows each member has ever added."""

    @property
    def capacity(self) -> int:
        return self.buffered_rows.shape[1]

    def add(self, fields: Mapping[str, Tensor], kept: Tensor | None = None) -> None:
        """Fields are shaped as in a batch. `kept`, as [member, row], picks the rows to add."""
        parts = [fields[name] if width else fields[name][:, None] for name, width in self._widths.items()]
        rows = torch.cat(parts, dim=1).mT
        if kept is None:
            self._put(slice(None), rows)
        else:
            for member, member_rows in enumerate(rows):
                self._put(slice(member, member + 1), member_rows[kept[member]][None])

    def _put(self, members: slice, rows: Tensor) -> None:
        rows = rows[:, -self.capacity :]
        places = self.buffered_count[members, None] + torch.arange(rows.shape[1], device=rows.device)
        self.buffered_rows[members].scatter_(1, (places % self.capacity)[:, :, None].expand_as(rows), rows)
        self.buffered_count[members] += rows.shape[1]

    def sample(self, noise: Tensor) -> dict[str, Tensor]:
        """A uniform draw for each value of `noise`, which is [member, batch] and uniform on [-1, 1)."""
        held = self.buffered_count.clamp(max=self.capacity)[:, None]
        places = ((noise.double() + 1) / 2 * held).long()
        rows = self.buffered_rows.gather(1, places[:, :, None].expand(-1, -1, sum(self._sizes)))
        parts = zip(self._widths.items(), rows.mT.contiguous().split(self._sizes, dim=1), strict=True)
        return {name: part if width else part[:, 0] for (name, width), part in parts}
