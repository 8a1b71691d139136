"""The kernel against torch, on seeded random shapes. Run as a module, it checks the library that it is given."""

import sys

import numpy as np
import torch
from torch.testing import assert_close

from rlx.core.cpu import threads
from rlx.core.members import Members
from rlx.kernel.gathering import gather_scaled
from rlx.kernel.library import load, using
from rlx.nets.mlp import MLP
from rlx.nets.optimizer import Adam
from rlx.nets.weights import Scalars

SIZES = (1, 2, 3, 4, 5, 6, 7, 10, 11, 16, 19, 23, 37, 64)
BATCHES = (1, 2, 7, 8, 15, 16, 17, 33, 63, 64, 65, 129, 240, 255, 256, 257, 531)


def random_network(random):
    members = Members(tuple(range(random.integers(1, 4))), torch.device("cpu"))
    norm = (None, "before", "after")[random.integers(3)]
    hidden = random.choice(SIZES[6:] if norm else SIZES, random.integers(4))  # a norm of few values magnifies rounding
    sizes = [int(size) for size in (random.choice(SIZES), *hidden, random.choice(SIZES))]
    activation = str(random.choice(["relu", "relu", "silu", "tanh"]))
    network = MLP(members, "net", sizes, copies=int(random.integers(1, 4)), layer_norm=norm, activation=activation)
    network.flat += torch.tensor(random.normal(0, 0.1, network.flat.shape), dtype=torch.float32)
    return network, sizes


def check_passes(library, seed):
    random = np.random.default_rng(seed)
    network, sizes = random_network(random)
    network = (network, network, network.first(), network.target())[random.integers(4)]
    shared, batch = random.random() < 0.5, random.choice(BATCHES)
    inputs = random.normal(0, 2, (len(network.flat if shared else network.parts[0]), batch, sizes[0]))
    inputs = torch.tensor(inputs, dtype=torch.float32).mT.requires_grad_(bool(random.random() < 0.7))
    slopes = torch.tensor(random.normal(size=(len(network.parts[0]), sizes[-1], batch)), dtype=torch.float32)
    leaves, results = [leaf for leaf in (inputs, *network.parts) if leaf.requires_grad], []
    for path in (library, None):
        with using(path):
            outputs = (network.forward if shared else network.each)(inputs)
            assert not leaves or ("Networks" in type(outputs.grad_fn).__name__) == bool(path)
            with torch.no_grad():
                assert torch.equal(outputs, (network.forward if shared else network.each)(inputs))
            results.append([outputs, *(torch.autograd.grad(outputs, leaves, slopes) if leaves else ())])
    for ours, torchs in zip(*results, strict=True):
        assert_close(ours, torchs, rtol=0, atol=5e-5 * (1 + torchs.abs().max().item()))


def check_adam(library, seed):
    results = []
    for path in (library, None):
        random = np.random.default_rng(seed)
        network, _ = random_network(random)
        members = Members(tuple(range(len(network.flat))), torch.device("cpu"))
        rate, decay, tracking, limit = torch.tensor(random.uniform(0.01, 0.3, (4, len(members))), dtype=torch.float32)
        extra, target = Scalars(members, 1, 2), network.target()
        options = {"weight_decay": decay * (seed % 2), "max_norm": limit if seed % 3 == 0 else None}
        adam = Adam(network, extra, learning_rate=rate, **options)
        with using(path):
            for step in range(3):
                parts = [*network.parts, *extra.parts]
                loss = sum((part * torch.tensor(random.normal(size=part.shape)).float()).sum() for part in parts)
                adam.step(loss, rate_scale=torch.tensor(0.5) if step else None, target=(target, tracking))
        results.append([network.flat, extra.flat, target.flat, *adam.state().values()])
    assert_close(*results, rtol=1e-4, atol=2e-5)


def check_gather(library, seed):
    random = np.random.default_rng(seed)
    table = random.normal(1e3, 10, (50, random.choice(SIZES))).astype([np.float32, np.float64][seed % 2])
    rows, (center, gain) = (
        random.integers(50, size=(2, 3, random.choice(BATCHES))),
        random.normal(size=(2, table.shape[1])),
    )
    with using(library):
        drawn = gather_scaled(table, rows, center, gain)
    assert np.array_equal(drawn, ((table[rows] - center) * gain).astype(np.float32).swapaxes(-1, -2))


def check(library, cases=150):
    with threads(1):
        for seed in range(cases):
            check_passes(library, seed)
        for seed in range(cases // 6):
            check_adam(library, seed)
            check_gather(library, seed)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        check(load(path))
