"""d3rlpy, through `fit`, with no logging, no progress bar and no saving."""

import time

import d3rlpy
import torch

from benchmarks.speed.common import BATCH, arrays, serve

DATA = d3rlpy.dataset.MDPDataset(**arrays())


def fit(name: str, width: int, steps: int, seed: int = 0, **own: float) -> list[float]:
    """The time at which each update ended."""
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    encoder, algos, times = d3rlpy.models.VectorEncoderFactory([width, width]), d3rlpy.algos, []
    networks = {"actor_encoder_factory": encoder, "critic_encoder_factory": encoder}
    kind, settings = {
        "td3_bc": (algos.TD3PlusBCConfig, networks),
        "iql": (algos.IQLConfig, {**networks, "value_encoder_factory": encoder}),
        "bc": (algos.BCConfig, {"encoder_factory": encoder}),
        "cql": (algos.CQLConfig, {**networks, "alpha_learning_rate": 0}),  # no Lagrange multiplier, as in rlx
    }[name]
    kind(batch_size=BATCH, **settings, **own).create(device="cpu:0").fit(
        DATA,
        n_steps=steps,
        n_steps_per_epoch=steps,
        show_progress=False,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        callback=lambda *_: times.append(time.perf_counter()),
    )
    return times


def updates(name: str, width: int, one_dnn: bool) -> float:
    """`one_dnn` lends it the switch in rlx/core/cpu.py."""
    torch.backends.mkldnn.matmul.fp32_precision = "bf16" if one_dnn else "none"
    steps = 8 if name == "cql" else 60
    times = fit(name, width, steps + 4)
    return steps / (times[-1] - times[3])


def sweep_run(alpha: float, seed: int, steps: int) -> float:
    """The seconds of its updates alone."""
    times = fit("td3_bc", 64, steps, seed, alpha=alpha)
    return times[-1] - times[0]


if __name__ == "__main__":
    serve(updates, sweep_run)
