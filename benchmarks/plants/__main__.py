"""svg with its defaults on each plant, over 3 seeds; and svg and caps under a limit that their free forms break.

    python -m benchmarks.plants DATA [NAME ...]

DATA holds `neorl2/`. A NAME is a plant's, or `reactor-tight` or `kiln-tight`. Each result is saved under --out as it
comes, and the same command resumes.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

import rlx
from benchmarks.plants import PLANTS, SET_ASIDE
from benchmarks.plants.logs import plant_log

SEEDS = [0, 1, 2]
TIGHT = {"reactor-tight": ("TI101", 83), "kiln-tight": ("shell", 328)}
MODEL_FREE = {"train.total_train_steps": 10_000, "hp.hidden_sizes": [64, 64], "hp.learning_rate": 1e-3}


def trained(name, plant, log, settings, out):
    """Each seed's episodes on the true plant."""
    keys = {**log.keys, "train.seeds": SEEDS, "tracking.enabled": False, "data.history": plant.history}
    run = rlx.train(name, log.path, {**keys, "data.previous_actions": plant.history > 1, **settings}, out=out)
    return [plant.test(rlx.load_policy(run.run_dir, seed)) for seed in SEEDS]


def with_defaults(plant, data, out):
    log, started = plant_log(plant, 0, data, out), time.process_time()
    paths = trained("svg", plant, log, {}, out / plant.name)
    return {
        "seconds": time.process_time() - started,
        "logged": log.value,
        "logged_violations": log.violations,
        "tuned": float(plant.tuned().returns.mean()) if plant.gains else None,
        "returns": [float(each.returns.mean()) for each in paths],
        "violations": [float(each.violations.mean()) for each in paths],
    }


def under_tight_limit(label, data, out):
    plant, (reading, limit) = PLANTS[label.removesuffix("-tight")], TIGHT[label]
    log, column = plant_log(plant, 0, data, out), plant.readings.index(reading)
    tight = {"data.limits": {reading: [None, limit]}, "data.max_cost_rate": 0.01}
    found = {"log": [plant.test()], "svg, free": trained("svg", plant, log, {}, out / plant.name)}
    for name, algorithm, settings in (
        ("svg", "svg", tight),
        ("iql", "iql", MODEL_FREE),
        ("caps", "caps", MODEL_FREE | tight),
    ):
        found[name] = trained(algorithm, plant, log, settings, out / f"{label}-{name}")
    return {
        name: {
            "returns": [float(each.returns.mean()) for each in paths],
            "violations": [float((each.readings[:, 1:, column] > limit).mean()) for each in paths],
        }
        for name, paths in found.items()
    }


def rows(label, result):
    if label in TIGHT:
        for name, found in result.items():
            yield f"| {label} | {name} | {np.mean(found['returns']):,.1f} | {np.mean(found['violations']):.2%} |"
        return
    plant, logged, tuned, mean = PLANTS[label], result["logged"], result["tuned"], np.mean(result["returns"])
    share = "" if tuned is None else f"{(mean - logged) / (tuned - logged):.0%}" if mean > logged else "a loss"
    score = f" (score {100 * (mean - plant.reference[0]) / np.ptp(plant.reference):.1f})" if plant.reference else ""
    cells = [
        label + "*" * (plant in SET_ASIDE),
        plant.trait,
        f"{logged:,.1f}",
        "" if tuned is None else f"{tuned:,.1f}",
        f"{mean:,.1f} ± {np.std(result['returns'], ddof=1):.1f}{score}",
        share,
        f"{result['logged_violations']:.2%}, {max(result['violations']):.2%}" if plant.limits else "",
        f"{result['seconds']:.0f} s",
    ]
    yield f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", default=[*PLANTS, *TIGHT])
    parser.add_argument("--out", type=Path, default=Path("runs/plants"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for label in arguments.names:
        if not (file := arguments.out / f"{label}.json").exists():
            measure, subject = (under_tight_limit, label) if label in TIGHT else (with_defaults, PLANTS[label])
            file.write_text(json.dumps(measure(subject, arguments.data, arguments.out)))
        print(*rows(label, json.loads(file.read_text())), sep="\n", flush=True)


if __name__ == "__main__":
    main()
