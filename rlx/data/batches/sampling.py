"""Batches for every member, gathered a block of updates at a time."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlx.core.members import Members
from rlx.core.settings import PerMember
from rlx.core.streams import BLOCK, Noise, stream
from rlx.data.batches.fields import OBSERVED, Fields
from rlx.data.batches.images import largest_shift
from rlx.data.batches.resident import Resident
from rlx.data.batches.windows import window
from rlx.data.dataset import Dataset
from rlx.data.units import Units


class Batch:
    """One update's data, in scaled units. It has the fields that the algorithm asked for."""

    step: int
    """How many updates came before this one. A CUDA graph can follow `every` and `before`, but not this."""
    progress: Tensor
    """`step` as a share of the run: a scalar."""
    noise: dict[str, Tensor]
    observations: Tensor
    """[member, feature, batch]."""
    actions: Tensor
    """[member, action, batch], in [-1, 1]. Discrete actions are [member, 1, batch], the choices' numbers.
    With `data.max_move`, they are moves."""
    applied_actions: Tensor
    """The absolute actions, which differ from `actions` only with `data.max_move`."""
    rewards: Tensor
    """[member, batch]. With `train.n_step`, the discounted sum over that many steps, or to the episode's end."""
    next_observations: Tensor
    """Those after the steps that `rewards` covers."""
    discounts: Tensor
    """[member, batch]: the weight of their value, which is γ to the number of steps, or 0 after a terminal."""
    next_actions: Tensor
    """The actions logged at `next_observations`."""
    next_action_known: Tensor
    """[member, batch]: 0 where the episode has ended and there is no such action, and otherwise 1."""
    successors: Tensor
    """The observations one step on, whatever `train.n_step` is."""
    successor_known: Tensor
    """[member, batch]: 0 at a terminal after which the log has no observation, and otherwise 1."""
    past_actions: Tensor
    """The applied actions one step earlier, or at an episode's start its own."""
    terminals: Tensor
    """[member, batch]: 1 where this very step is a true terminal."""
    returns: Tensor
    """[member, batch]: the discounted sum of rewards to the episode's end."""
    endless_returns: Tensor
    """The same, if an episode with no terminal went on earning its last reward."""
    returns_to_go: Tensor
    """[member, batch]: the plain sum of the data's own rewards to the episode's end, with no discount or scaling."""
    times: Tensor
    """[member, batch]: the step's number in its episode. An episode with no terminal is counted so that it ends when
    the log's longest does, and so a time says how many steps are left."""
    costs: Tensor
    """[member, batch], unscaled, and summed over `train.n_step` steps as `rewards` is."""
    other_costs: Tensor
    """[member, batch]: this step's cost, without that of `data.limits`."""

    tasks: Tensor
    """[member, batch]: online, each step's place in the list of tasks."""
    logged: int
    """In a batch that mixes the dataset with other steps, how many of its first rows are the dataset's."""

    def __init__(self, **fields: Any) -> None:
        self.__dict__.update(fields)

    def window(self, field: str, length: int) -> Tensor:
        """[member, ..., step, batch], if `batch_fields` holds `window(field, length)`."""
        return getattr(self, window(field, length))

    def every(self, interval: int) -> bool:
        """Whether this is the last update of an interval."""
        return self._answer(lambda step: (step + 1) % interval == 0)

    def before(self, count: int) -> bool:
        """Whether this is among the first so many updates."""
        return self._answer(lambda step: step < count)

    def _answer(self, question: Callable[[int], bool]) -> bool:
        return question(self.step)

    if TYPE_CHECKING:  # an on-policy algorithm names the fields of its own examples

        def __getattr__(self, name: str) -> Tensor: ...


class _WithImages(Batch):
    """A block of images would fill the memory, so each update's are gathered when it first reads them."""

    def __getattr__(self, name: str) -> Tensor:
        if f"_{name}" not in vars(self):
            raise AttributeError(name)
        return vars(self)[f"_{name}"]()


def bootstrapped(places: np.ndarray, resamples: np.ndarray, count: int) -> np.ndarray:
    """The row at each place of each resample. It is a hash of the two (SplitMix64's), so no resample is stored."""
    mixed = (places + (resamples + 1) * count).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed % np.uint64(count)).astype(np.int64)


class BatchSource(NamedTuple):
    """Which fields of which rows a batch is made of."""

    dataset: Dataset
    units: Units
    rows: np.ndarray | None
    """Those to draw from, if not all."""
    fields: Sequence[str]
    discount: PerMember
    n_step: int = 1
    image_shift: int | None = None


class Sampler:
    """Draws transitions uniformly, with replacement. A batch depends only on the seed and the step."""

    def __init__(
        self,
        source: BatchSource | None,
        members: Members,
        *,
        noise: Mapping[str, Noise],
        batch_size: int,
        total_steps: int = 1,
        earlier_steps: int = 0,
        resamples: int = 1,
    ) -> None:
        """Without a source, a batch has only its noise.

        `earlier_steps` were taken by the run that this one trains on from, and are not drawn again.
        With several `resamples`, a batch is that many side by side, each from its own fixed bootstrap of the rows.
        """
        self._source, self._members, self._noise = source, members, noise
        self._batch_size, self._resamples = batch_size * resamples, resamples
        if source:
            discounts = np.broadcast_to(np.array(source.discount, dtype=np.float32), len(members))
            self._fields = Fields(source.dataset, source.units, discounts, source.n_step)
        self._total_steps = total_steps
        self._first_block = -(-earlier_steps // BLOCK)
        self._block: tuple[int, list[Batch]] = (-1, [])
        self._resident: Resident | None = None
        self._map: Callable[..., Any] = map
        self._images: dict[str, tuple[tuple[int, int], Tensor]] = {}
        """For each field with images, the block and the step that last read it, and what they got."""

    def move_to_device(self, max_bytes: int) -> bool:
        """Keep the data on the device if it fits, and say whether it did. Batches are the same either way."""
        assert self._source
        # One core draws random numbers more slowly than a GPU uses them.
        self._map = ThreadPoolExecutor().map
        resident = Resident(self._fields, self._source.fields, self._members.device)
        if resident.nbytes <= max_bytes:
            resident.load()
            self._resident = resident
        return self._resident is not None

    def batch(self, step: int) -> Batch:
        block, offset = divmod(step, BLOCK)
        if self._block[0] != block:
            self._block = (-1, [])  # free the old block first
            self._block = (block, self._draw(block))
        return self._block[1][offset]

    def _draw(self, block: int) -> list[Batch]:
        number, size = self._first_block + block, self._batch_size
        fields = self._gather(self._source, number) if self._source else {}
        noise = {
            name: self._on_device(self._drawn(f"noise/{name}", number, partial(spec.draw, batch_size=size))).unbind()
            for name, spec in self._noise.items()
        }
        steps = np.arange(block * BLOCK, (block + 1) * BLOCK)
        fields["progress"] = self._on_device((steps / self._total_steps).astype(np.float32)).unbind()
        kind = _WithImages if self._source and self._source.units.spaces.images else Batch
        return [
            kind(
                step=int(step),
                noise={name: values[offset] for name, values in noise.items()},
                **{name: values[offset] for name, values in fields.items()},
            )
            for offset, step in enumerate(steps)
        ]

    def _gather(self, source: BatchSource, number: int) -> dict[str, Sequence[Any]]:
        count, size = len(source.dataset if source.rows is None else source.rows), self._batch_size
        rows = self._drawn("batch", number, lambda generator: generator.integers(count, size=(BLOCK, size)))
        if self._resamples > 1:
            rows = bootstrapped(rows, np.arange(size) * self._resamples // size, count)
        rows = rows if source.rows is None else source.rows[rows]
        if resident := self._resident:
            places = self._on_device(rows)
            return {name: resident.gather(name, places).contiguous().unbind() for name in source.fields}
        later = [name for name in source.fields if name in OBSERVED and source.units.spaces.images]
        now = [name for name in source.fields if name not in later]
        return {
            **{name: self._on_device(self._fields.gather(name, rows)).unbind() for name in now},
            **{f"_{name}": self._gatherers(source, name, number, rows) for name in later},
        }

    def _gatherers(self, source: BatchSource, name: str, number: int, rows: np.ndarray) -> list[Callable[[], Tensor]]:
        """For each update of a block, what gives a field with images."""
        reach = np.array([[largest_shift(part, source.image_shift)] for part in source.units.spaces.images])
        shape = (BLOCK, self._batch_size, len(reach), 2)
        shifts = self._drawn(f"shifts/{name}", number, lambda generator: generator.integers(-reach, reach + 1, shape))

        def gather(offset: int) -> Tensor:
            if name not in self._images or self._images[name][0] != (number, offset):
                images = self._fields.shifted(name, rows[offset], shifts[offset], self._members.device)
                self._images[name] = (number, offset), images
            return self._images[name][1]

        return [partial(gather, offset) for offset in range(BLOCK)]

    def _drawn(self, name: str, number: int, draw: Callable[[np.random.Generator], np.ndarray]) -> np.ndarray:
        """[step, member, ...]."""
        return np.stack(list(self._map(lambda seed: draw(stream(seed, name, number)), self._members.seeds)), axis=1)

    def _on_device(self, block: np.ndarray) -> Tensor:
        tensor, device = torch.from_numpy(block), self._members.device
        if device.type == "cuda":  # a copy from pageable memory would wait for the updates before it
            tensor = tensor.pin_memory()
        return tensor.to(device, non_blocking=True).contiguous()
