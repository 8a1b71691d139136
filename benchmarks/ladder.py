"""Whether an algorithm earns a place in `rlx auto`: its true returns beside those of the ladder's own rungs.

    python -m benchmarks.ladder DATA [PLANT ...]

DATA holds `neorl2/`. Each development plant has one log. `rlx auto --effort quick` runs on it, and the others train
with its budget and its history. Each result is saved under --out as it comes, and the same command resumes.
"""

import argparse
import json
from pathlib import Path

import rlx
from benchmarks.harness.runs import auto_here
from benchmarks.learning import SMALL_COMBO
from benchmarks.plants import DEVELOPMENT, PLANTS
from benchmarks.plants.logs import plant_log
from benchmarks.verdicts import violates

OTHERS = [
    ("flow_bc", {"hp.candidates": 32}),
    *((name, {"hp.actor_penalty": penalty}) for name in ("fql", "td3_awr") for penalty in (1, 0.1)),
    ("combo", SMALL_COMBO),
]
INHERITED = ("data.history", "data.previous_actions", "train.total_train_steps")
SMALL = {"hp.hidden_sizes": [64, 64], "hp.learning_rate": 1e-3}


def measure(plant, data, out):
    def truth(algorithm, run_dir):
        paths = plant.test(rlx.load_policy(run_dir))
        return {"name": algorithm, "true": float(paths.returns.mean()), "violations": float(paths.violations.mean())}

    log = plant_log(plant, 0, data, out / "logs")
    keys = {**log.keys, "tracking.enabled": False}
    verdict = auto_here(log.path, keys, out / plant.name / "auto")
    rungs = rlx.load_results(out / plant.name / "auto")
    found = [truth(row.algorithm, row.run_dir) for row in rungs.itertuples() if row.status == "finished"]
    found += [truth("recommended", verdict.recommended["run_dir"])] if verdict.recommended else []
    keys |= rungs[rungs.algorithm == "bc"][list(INHERITED)].to_dict("records")[0] | SMALL
    for place, (name, own) in enumerate(OTHERS):
        run = rlx.train(name, log.path, keys | own, out=out / plant.name / f"{name}-{place}")
        found += [truth(name, run.run_dir)] if run.status == "finished" else []
    return {"logged": log.value, "logged_violations": log.violations, "candidates": found}


def best(result, names):
    """The best true return among those that keep the plant's limits."""
    kept = [each["true"] for each in result["candidates"] if each["name"] in names and not violates(result, each)]
    return f"{max(kept):,.0f}" if kept else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("plants", nargs="*", default=[plant.name for plant in DEVELOPMENT])
    parser.add_argument("--out", type=Path, default=Path("runs/ladder"))
    arguments, others = parser.parse_args(), list(dict(OTHERS))
    columns = [("recommended",), ("svg",), ("bc", "iql", "td3_bc", "caps"), *((name,) for name in others)]
    print("| Plant | The log |", *(f"{', '.join(names)} |" for names in columns))
    for name in arguments.plants:
        if not (file := arguments.out / f"{name}.json").exists():
            file.write_text(json.dumps(measure(PLANTS[name], arguments.data, arguments.out)))
        result = json.loads(file.read_text())
        print(f"| {name} | {result['logged']:,.0f} |", *(f"{best(result, names)} |" for names in columns), flush=True)


if __name__ == "__main__":
    main()
