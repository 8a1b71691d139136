"""Measurements as the table in docs/performance.md."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import psutil
import torch

from benchmarks.harness import ROOT

SIZES, SWEEP_STEPS = {256: 4, 64: 8}, 20_000
"""rlx's members for each width of network."""


class Row(NamedTuple):
    peer: str
    name: str
    width: int
    precision: str = "float32"


_BOTH = ("td3_bc", "iql")
ROWS = [
    *(Row(peer, name, 256) for name in _BOTH for peer in ("d3rlpy", "JAX", "its products alone")),
    Row("RLlib's IQL", "iql", 256),
    *(Row("d3rlpy", name, 256, "bfloat16") for name in _BOTH),
    *(Row(peer, name, 64) for name in _BOTH for peer in ("d3rlpy", "JAX")),
    *(Row("d3rlpy", name, 256) for name in ("bc", "cql")),
]


def spread(values: Iterable[float], form: str) -> str:
    low, *rest = ordered = sorted(values)
    return f"{statistics.median(ordered):{form}}" + (f" ({low:{form}}–{rest[-1]:{form}})" if rest else "")


def compared(work: str, peer: str, pairs: list[tuple[float, float]]) -> str:
    ratios = [ours / theirs for ours, theirs in pairs]
    ours, theirs = (f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True))
    return f"| {work} | {peer} | {ours} | {theirs} | {spread(ratios, '.2f')} |"


def update_rows(rounds: list[dict]) -> Iterator[str]:
    for timings in zip(*(timing["rows"] for timing in rounds), strict=True):
        peer, name, width, precision = timings[0][0]
        work = f"`{name}`, 2×{width}, {SIZES[width]} members" + ("" if precision == "float32" else f", {precision}")
        yield compared(work, peer, [pair for _, pair in timings])


def lines(found: dict[str, list[dict]]) -> Iterator[str]:
    cpu, memory = torch.cpu.get_capabilities()["cpu_name"], psutil.virtual_memory().total / 2**30
    yield (
        f"{len(os.sched_getaffinity(0))} cores of an {cpu} with {torch.backends.cpu.get_cpu_capability()}, "
        f"{memory:.0f} GB, Python {platform.python_version()}, torch {torch.__version__}."
    )
    if rounds := found.get("updates"):
        products = spread((timing["products"] / 1e9 for timing in rounds), ".0f")
        yield f"One core makes matrix products at {products} GFLOP/s. Updates were timed in {len(rounds)} rounds."
    yield "\n| Work | Beside | rlx, a second | The other | Ratio: median (range) |\n" + "|---" * 5 + "|"
    yield from update_rows(rounds) if rounds else ()
    if rounds := found.get("sweep"):
        seconds = " and ".join(spread((timing[side] for timing in rounds), ",.0f") + " s" for side in ("rlx", "d3rlpy"))
        pairs = [(16 * SWEEP_STEPS / timing["rlx"], 16 * SWEEP_STEPS / timing["d3rlpy"]) for timing in rounds]
        yield compared(f"A sweep on both cores, in {seconds}", "two d3rlpy processes", pairs)
    if rounds := found.get("gpu"):
        rate = spread((max(timing["rates"].values()) for timing in rounds), ",.0f")
        yield f"| `td3_bc`, 2×256, {rounds[0]['name']} | | {rate} | | |"
    if rounds := found.get("scaling"):
        yield "\n| `td3_bc`, 2×64, 8 members | ms for a member's update | Private memory, MB |\n|---|---|---|"
        names = {
            "base": "500 updates on 200,000 rows",
            "updates": "Ten times the updates",
            "data": "Ten times the data",
        }
        for key, name in names.items():
            times, memory = zip(*(timing[key] for timing in rounds), strict=True)
            yield f"| {name} | {spread(times, '.2f')} | {spread(memory, '.0f')} |"


def write(found: dict[str, list[dict]]) -> str:
    page, text = ROOT / "docs/performance.md", "\n".join(lines(found))
    page.write_text(re.sub(r"(?s)(?<=<!-- measured -->\n).*(?=\n<!-- end -->)", lambda _: text, page.read_text()))
    return text
