"""rlx's side."""

import functools
import time
from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.common import arrays, rate, serve, timed
from rlx.config.loading import build_config
from rlx.core.cpu import updating
from rlx.data.ingest.loading import open_dataset
from rlx.jobs.offline import OfflineJob
from rlx.training.offline_loop import OfflineLoop


def make_loop(name: str, width: int, members: int, settings: dict | None = None) -> OfflineLoop:
    own = {"model.model_name": name, "hp.hidden_sizes": [width, width], "train.seeds": range(members)}
    config = build_config({**own, "train.device": "cpu"}, settings or {})
    dataset = open_dataset(config.data, source=None if config.data.path else arrays())
    return OfflineJob.check(config, dataset).start()


@timed
def updates(name: str, width: int, members: int, precision: str = "float32") -> Callable[[], int]:
    loop, steps = make_loop(name, width, members, {"train.precision": precision}), 4 if name == "cql" else 32

    def work() -> int:
        loop.run(loop.step + steps)
        return steps * members

    return work


def gpu_updates(name: str, width: int, members: int) -> float:
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    loop = make_loop(name, width, members, {"train.device": "cuda", "train.cuda_graphs": True})

    def work() -> int:
        loop.run(loop.step + loop.settings.summary_freq)  # a summary waits for the device
        return loop.settings.summary_freq * members

    return rate(work, 5)


@functools.cache
def arithmetic(name: str, width: int) -> float:
    """The floating-point operations in the matrix products of one member's update."""
    loop = make_loop(name, width, 1)
    with FlopCounterMode(display=False) as counter:
        loop.run(2)
    return counter.get_total_flops() / 2


def product_rate() -> float:
    """Operations a second in 256×256 products that stay in the cache, with the quicker of torch's libraries."""
    left, right, out = torch.randn(3, 2, 256, 256)

    def work() -> int:
        torch.bmm(left, right, out=out)
        return 4 * 256**3

    with updating():
        tuned = rate(work)
    return max(tuned, rate(work, 0.1))


def scaling(path: str, steps: int) -> tuple[float, float]:
    """Milliseconds for a member's update, and megabytes of private memory at the end."""
    loop = make_loop("td3_bc", 64, 8, {"data.path": path})
    loop.run(32)
    started = time.perf_counter()
    loop.run(32 + steps)
    with open("/proc/self/status") as status:  # noqa: PTH123
        private = next(int(line.split()[1]) for line in status if line.startswith("RssAnon"))
    return (time.perf_counter() - started) / steps / 8 * 1e3, private / 1024


if __name__ == "__main__":
    serve(updates, gpu_updates, arithmetic, product_rate, scaling)
