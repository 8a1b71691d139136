"""Replaying chunks of updates as CUDA graphs, so that a chunk costs the host one launch."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rlx.algorithms.base import Algorithm, Metrics
from rlx.core.errors import ConfigError
from rlx.data.batches.sampling import Batch
from rlx.phases.base import Phase

CHUNK = 8
Work = Callable[[], list[Metrics]]
Capture = Callable[[Work], tuple[list[Metrics], Work]]
"""Does some work once, and gives its result and a function that launches the same kernels on the same memory."""


def require_gpu(device: torch.device) -> None:
    if device.type != "cuda":
        raise ConfigError(f"train.cuda_graphs needs a GPU, but the device is {device}. Leave it out.")


def cuda_capture(device: torch.device) -> Capture:
    stream, pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def capture(work: Work) -> tuple[list[Metrics], Work]:
        # Libraries set themselves up at a stream's first call, which a capture forbids, so the real run comes first.
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            first = work()
        torch.cuda.current_stream(device).wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(device), torch.cuda.graph(graph, pool=pool, stream=stream):
            outputs = work()

        def replay() -> list[Metrics]:
            graph.replay()
            return outputs

        return first, replay

    return capture


def _tensors(batch: Batch) -> dict[tuple[bool, str], Tensor]:
    """The batch's tensors, keyed by (is noise, name)."""
    fields = {(False, name): value for name, value in vars(batch).items() if isinstance(value, Tensor)}
    return fields | {(True, name): value for name, value in batch.noise.items()}


class _Chunk:
    """A CUDA graph of consecutive updates, reused when `batch.every` and `batch.before` take the same branches."""

    def __init__(self, learner: Algorithm | Phase, batches: Sequence[Batch]) -> None:
        self._learner, self._first, self._length = learner, batches[0].step, len(batches)
        self._inputs = {key: value.new_empty(len(batches), *value.shape) for key, value in _tensors(batches[0]).items()}
        self._asked: list[tuple[int, Callable[[int], bool], bool]] = []
        self._replay: Work | None = None

    def serves(self, batches: Sequence[Batch]) -> bool:
        return len(batches) == self._length and all(ask(batches[i].step) == was for i, ask, was in self._asked)

    def run(self, batches: Sequence[Batch], capture: Capture) -> list[Metrics]:
        given = [_tensors(batch) for batch in batches]
        for key, inputs in self._inputs.items():
            torch.stack([tensors[key] for tensors in given], out=inputs)
        if self._replay:
            metrics = self._replay()
        else:
            metrics, self._replay = capture(self._work)
        return [{name: value.clone() for name, value in row.items()} for row in metrics]  # a replay overwrites them

    def _work(self) -> list[Metrics]:
        self._asked, metrics = [], []
        for index in range(self._length):
            fields, noise = (
                {name: inputs[index] for (is_noise, name), inputs in self._inputs.items() if is_noise == noisy}
                for noisy in (False, True)
            )
            batch = Batch(**fields, noise=noise, _answer=functools.partial(self._answer, index))
            try:
                metrics.append({k: v.detach() for k, v in self._learner.update(batch).items()})
            except AttributeError as error:
                if (error.name, type(error.obj)) != ("step", Batch) or isinstance(self._learner, Phase):
                    raise
                raise ConfigError(
                    f"{self._learner.name} reads batch.step, which a graph would freeze. Use batch.every or "
                    "batch.before, or set train.cuda_graphs=false."
                ) from error
        return metrics

    def _answer(self, index: int, question: Callable[[int], bool]) -> bool:
        self._asked.append((index, question, answer := question(self._first + index)))
        return answer


class Replayer:
    def __init__(self, learner: Algorithm | Phase, capture: Capture) -> None:
        self._learner, self._capture, self._chunks = learner, capture, list[_Chunk]()
        # Work between updates may read values on the host, so it stays outside the graphs.
        regular = type(learner).between_updates in (Algorithm.between_updates, Phase.between_updates)
        self._length = CHUNK if regular else 1

    def update(self, batches: Sequence[Batch]) -> list[Metrics]:
        """What does not fill a chunk goes one update at a time."""
        metrics: list[Metrics] = []
        while batches:
            length = self._length if len(batches) >= self._length else 1
            in_chunk, batches = batches[:length], batches[length:]
            self._learner.between_updates(in_chunk[0].step)
            if not (chunk := next((chunk for chunk in self._chunks if chunk.serves(in_chunk)), None)):
                self._chunks.append(chunk := _Chunk(self._learner, in_chunk))
            metrics += chunk.run(in_chunk, self._capture)
        return metrics
