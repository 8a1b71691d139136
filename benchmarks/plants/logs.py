"""Each plant's logs as files. Log 0 is the published one, where there is one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rlx
from benchmarks.plants.plant import Plant


@dataclass(frozen=True)
class PlantLog:
    path: Path
    keys: dict[str, Any]
    value: float
    """The mean return of the controller that made it."""
    violations: float


def plant_log(plant: Plant, number: int, data: Path, out: Path) -> PlantLog:
    """`data` holds the published logs, under `neorl2/`."""
    published = getattr(plant, "published", None)
    if published and number == 0:
        keys = {"data.action_bounds": list(plant.bounds)}
        return PlantLog(data / published, keys, rlx.load_dataset(data / published, keys).return_mean, 0)
    if not plant.gains:
        settings = {"train.total_train_steps": 5000, "hp.learning_rate": 1e-3, "tracking.enabled": False}
        run = rlx.train("bc", data / published, settings, out=out / f"{plant.name}-logger")
        plant.clone = rlx.load_policy(run.run_dir).unguarded()
    if not (path := out / f"{plant.name}-{number}.csv").exists():
        out.mkdir(parents=True, exist_ok=True)
        plant.log(number).to_csv(path, index=False, float_format="%.7g")
    own = plant.test()
    return PlantLog(path, plant.keys(), float(own.returns.mean()), float(own.violations.mean()))
