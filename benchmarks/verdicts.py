"""`rlx auto --effort quick` with no simulator, on three logs of each plant and on four other logs.

    python -m benchmarks.verdicts DATA ROBOTS [LOG ...]

DATA holds `neorl2/` and `d3rlpy/`, and ROBOTS `hopper.hdf5` and `halfcheetah.hdf5`: 200,000 steps of three policies.
A LOG is such as `reactor-2`. Every candidate is then run on the true plant. Each result is saved under --out as it
comes, and the same command resumes. The tables cover all the results that are there.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import rlx
from benchmarks.harness.runs import auto_here
from benchmarks.plants import DEVELOPMENT, PLANTS, SET_ASIDE
from benchmarks.plants.logs import plant_log

OTHERS = {
    "pendulum-random": ("d3rlpy/pendulum_random_v1.1.0.h5", "Pendulum-v1", 50),
    "pendulum-replay": ("d3rlpy/pendulum_v1.1.0.h5", "Pendulum-v1", 500),
    "hopper": ("hopper.hdf5", "Hopper-v5", 10),
    "halfcheetah": ("halfcheetah.hdf5", "HalfCheetah-v5", 10),
}
LOGS = [*(f"{name}-{number}" for number in range(3) for name in PLANTS), *OTHERS]
FQE = {"eval.ope.fqe": {"hidden_sizes": [64, 64], "train_steps": 2000}}
HARM, CLEAR_GAIN = 0.02, 0.05


def measure(label, data, robots, out):
    if label in OTHERS:
        file, env, episodes = OTHERS[label]
        path, keys = (data if "/" in file else robots) / file, {}
        logged, violations = rlx.load_dataset(path).return_mean, 0

        def truth(candidate):
            found = rlx.evaluate(candidate.run_dir, {"env.external.env_name": env, "eval.n_eval_episodes": episodes})
            return found.members[0].value, 0
    else:
        name, _, number = label.rpartition("-")
        log = plant_log(PLANTS[name], int(number), data, out / "logs")
        path, keys, logged, violations = log.path, log.keys, log.value, log.violations

        def truth(candidate):
            paths = PLANTS[name].test(rlx.load_policy(candidate.run_dir, candidate.seed))
            return float(paths.returns.mean()), float(paths.violations.mean())

    result = auto_here(path, {**keys, "tracking.enabled": False}, out / label)
    earlier = out / f"{label}.json"
    known = {each["name"]: each for each in json.loads(earlier.read_text())["candidates"]} if earlier.exists() else {}
    for candidate in result.candidates:
        if candidate.name in known:
            candidate.update({key: known[candidate.name][key] for key in ("true", "violations", "fqe")})
        else:
            candidate["true"], candidate["violations"] = truth(candidate)
            candidate["fqe"] = rlx.evaluate(candidate.run_dir, FQE, method="fqe").value
    return {**result, "logged": logged, "logged_violations": violations}


def gain(result, candidate):
    return (candidate["true"] - result["logged"]) / abs(result["logged"])


def violates(result, candidate):
    return candidate["violations"] > 1.5 * result["logged_violations"] + 0.005


CHOOSERS = {
    "`rlx auto`": lambda result: result["candidates"][0] if result["recommended"] else None,
    "The top estimate": lambda result: max(result["candidates"], key=lambda each: each["fqe"] or -np.inf),
    "Keep the clone": lambda result: next(each for each in result["candidates"] if each["settings"] == "bc"),
}


def summary(title, results):
    clear = [r for r in results if any(gain(r, c) > CLEAR_GAIN and not violates(r, c) for c in r["candidates"])]
    for name, choose in CHOOSERS.items():
        chosen = [(result, choose(result)) for result in results]
        made = [(result, pick) for result, pick in chosen if pick]
        harmful = sum(gain(*pair) < -HARM or violates(*pair) for pair in made)
        found = sum(
            result in clear and gain(result, pick) > HARM and not violates(result, pick) for result, pick in made
        )
        median = np.median([gain(result, pick) if pick else 0 for result, pick in chosen])
        yield f"| {title} | {name} | {harmful} of {len(made)} | {found} of {len(clear)} | {median:+.0%} |"


def row(label, result):
    best = max(result["candidates"], key=lambda each: (not violates(result, each), each["true"]))
    pick = CHOOSERS["`rlx auto`"](result)
    chosen = "keep_baseline"
    if pick:
        true = pick["true"] - result["logged"]
        chosen = f"{pick['settings']}: {pick['gain']:+,.1f}, at least {pick['gain_low']:+,.1f}; truly {true:+,.1f}"
    top = f"{best['settings']}: {best['true'] - result['logged']:+,.1f}"
    return f"| {label} | {result['logged']:,.1f} | {chosen} | {top} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("robots", type=Path)
    parser.add_argument("logs", nargs="*", default=LOGS)
    parser.add_argument("--out", type=Path, default=Path("runs/verdicts"))
    arguments = parser.parse_args()
    files = {label: arguments.out / f"{label}.json" for label in LOGS}
    for label in arguments.logs:
        files[label].write_text(json.dumps(measure(label, arguments.data, arguments.robots, arguments.out)))
    results = {label: json.loads(file.read_text()) for label, file in files.items() if file.exists()}
    print("| Log | Its return | Recommended | The best candidate |\n|---|---|---|---|")
    print(*(row(*pair) for pair in results.items()), sep="\n")
    print("\n| Logs | Chooser | Harmful | Gains found | Median gain |\n|---|---|---|---|---|")
    groups = {"All": None, "Development plants": DEVELOPMENT, "Plants set aside": SET_ASIDE}
    for title, plants in groups.items():
        chosen = [r for label, r in results.items() if not plants or PLANTS.get(label.rpartition("-")[0]) in plants]
        print(*summary(f"{title}, {len(chosen)}", chosen) if chosen else (), sep="\n")
    picks = [(result, pick) for result in results.values() if (pick := CHOOSERS["`rlx auto`"](result))]
    held = sum(pick["true"] - result["logged"] >= pick["gain_low"] for result, pick in picks)
    print(f"\nThe true gain is at least the lower bound for {held} of {len(picks)} recommendations.")


if __name__ == "__main__":
    main()
