"""Measurements as the table in docs/performance.md."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Iterator

import psutil
import torch

from benchmarks.harness import ROOT

SIZES, SWEEP_STEPS = {256: 4, 64: 8}, 20_000
"""rlx's members for each width of network."""
CASES = [("td3_bc", 256), ("iql", 256), ("td3_bc", 64), ("iql", 64), ("bc", 256), ("cql", 256)]


def spread(values: Iterable[float], form: str) -> str:
    low, *rest = ordered = sorted(values)
    return f"{statistics.median(ordered):{form}}" + (f" ({low:{form}}–{rest[-1]:{form}})" if rest else "")


def compared(work: str, peer: str, pairs: list[tuple[float, float]]) -> str:
    ratios = [ours / theirs for ours, theirs in pairs]
    ours, theirs = (f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True))
    return f"| {work} | {peer} | {ours} | {theirs} | {spread(ratios, '.2f')} |"


def update_rows(rounds: list[dict]) -> Iterator[str]:
    for name, width in CASES:
        work, key = f"`{name}`, 2×{width}, {SIZES[width]} members", f"{name} {width}"
        peers = {"d3rlpy": (lambda r, key=key: max(r[f"d3rlpy {key}"], r.get(f"lent {key}", 0)))}
        if name in ("td3_bc", "iql"):
            peers["JAX"] = lambda r, key=key, width=width: max(r[f"jax {key} {k}"] for k in (1, SIZES[width]))
        if f"bfloat16 {name}" in rounds[0] and width == 256:
            yield compared(f"{work}, bfloat16", "d3rlpy", [(r[f"bfloat16 {name}"], peers["d3rlpy"](r)) for r in rounds])
        if width == 256 and name in ("td3_bc", "iql"):
            peers["its products alone"] = lambda r, name=name: r["products"] / r[f"arithmetic {name}"]
        if (name, width) == ("iql", 256):
            peers["RLlib's IQL"] = lambda r: r["rllib"]
        for peer, theirs in peers.items():
            yield compared(work, peer, [(timing[f"rlx {key}"], theirs(timing)) for timing in rounds])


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
