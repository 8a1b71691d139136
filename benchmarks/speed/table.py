"""Measurements as the table in docs/performance.md."""

import os
import platform
import re
import statistics
from collections.abc import Iterable, Iterator

import psutil
import torch

from tests.helpers import ROOT

SIZES, SWEEP_STEPS = {256: 4, 64: 8}, 20_000
"""rlx's members for each width of network."""
CASES = {
    ("td3_bc", 256): 2.3, ("iql", 256): 2.3, ("td3_bc", 64): 10, ("iql", 64): 10, ("bc", 256): 4, ("cql", 256): 1.4,
}  # fmt: skip
"""With the target ratio to d3rlpy."""


def spread(values: Iterable[float], form: str) -> str:
    low, *rest = ordered = sorted(values)
    return f"{statistics.median(ordered):{form}}" + (f" ({low:{form}}–{rest[-1]:{form}})" if rest else "")


def compared(work: str, peer: str, pairs: list[tuple[float, float]], target: float) -> str:
    ratios = [ours / theirs for ours, theirs in pairs]
    ours, theirs = (f"{statistics.median(side):,.0f}" for side in zip(*pairs, strict=True))
    met = "met" if statistics.median(ratios) >= target else "missed"
    return f"| {work} | {peer} | {ours} | {theirs} | {spread(ratios, '.2f')} | {target:g} | {met} |"


def update_rows(rounds: list[dict]) -> Iterator[str]:
    for (name, width), target in CASES.items():
        work, key = f"`{name}`, 2×{width}, {SIZES[width]} members", f"{name} {width}"
        peers = {"d3rlpy": (lambda r, key=key: max(r[f"d3rlpy {key}"], r[f"lent {key}"]), target)}
        if width == 256 and name in ("td3_bc", "iql"):
            peers["JAX"] = (lambda r, name=name: max(r[f"jax {name} {k}"] for k in (1, SIZES[256])), 1)
            peers["its products alone"] = (lambda r, name=name: r["products"] / r[f"arithmetic {name}"], 0.7)
        if (name, width) == ("iql", 256):
            peers["RLlib's IQL"] = (lambda r: r["rllib"], 4)
        for peer, (theirs, goal) in peers.items():
            yield compared(work, peer, [(own[f"rlx {key}"], theirs(own)) for own in rounds], goal)


def lines(found: dict[str, list[dict]]) -> Iterator[str]:
    cpu, memory = torch.cpu.get_capabilities()["cpu_name"], psutil.virtual_memory().total / 2**30
    yield (
        f"{len(os.sched_getaffinity(0))} cores of an {cpu} with {torch.backends.cpu.get_cpu_capability()}, "
        f"{memory:.0f} GB, Python {platform.python_version()}, torch {torch.__version__}."
    )
    if rounds := found.get("updates"):
        products = spread((own["products"] / 1e9 for own in rounds), ".0f")
        yield f"One core makes matrix products at {products} GFLOP/s. Updates were timed in {len(rounds)} rounds."
    yield "\n| Work | Beside | rlx, a second | The other | Ratio: median (range) | Target | |\n" + "|---" * 7 + "|"
    yield from update_rows(rounds) if rounds else ()
    if rounds := found.get("sweep"):
        seconds = " and ".join(spread((own[side] for own in rounds), ",.0f") + " s" for side in ("rlx", "d3rlpy"))
        pairs = [(16 * SWEEP_STEPS / own["rlx"], 16 * SWEEP_STEPS / own["d3rlpy"]) for own in rounds]
        yield compared(f"A sweep on both cores, in {seconds}", "two d3rlpy processes", pairs, 6)
    if rounds := found.get("gpu"):
        work, pairs = f"`td3_bc`, 2×256, {rounds[0]['name']}", [(max(own["rates"].values()), 1e5) for own in rounds]
        yield compared(work, "the target", pairs, 1)
    if rounds := found.get("scaling"):
        yield "\n| `td3_bc`, 2×64, 8 members | ms for a member's update | Private memory, MB |\n|---|---|---|"
        names = {
            "base": "500 updates on 200,000 rows",
            "updates": "Ten times the updates",
            "data": "Ten times the data",
        }
        for key, name in names.items():
            times, memory = zip(*(own[key] for own in rounds), strict=True)
            yield f"| {name} | {spread(times, '.2f')} | {spread(memory, '.0f')} |"


def write(found: dict[str, list[dict]]) -> str:
    page, text = ROOT / "docs/performance.md", "\n".join(lines(found))
    page.write_text(re.sub(r"(?s)(?<=<!-- measured -->\n).*(?=\n<!-- end -->)", lambda _: text, page.read_text()))
    return text
