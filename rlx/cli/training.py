"""The commands that train: train, online, sweep and demo."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlx import api
from rlx.algorithms import registry
from rlx.cli.d2c_runs import checkpoint_name, train_named
from rlx.cli.outcome import Outcome, overrides
from rlx.cli.text import plan_text, run_text, sweep_text
from rlx.config.sweep import SweepSpec, read_sweep
from rlx.core.interrupts import Interrupted
from rlx.jobs.resolving import Inputs
from rlx.runs.destination import out_folder
from rlx.runs.results import Run
from rlx.saved.collecting import collect
from rlx.tune.dry_run import dry_run
from rlx.tune.opening import default_folder
from rlx.tune.sweeping import complaint, run_sweep


def train(arguments: argparse.Namespace) -> Outcome:
    algorithm, dataset, settings = arguments.algorithm, arguments.dataset, overrides(arguments)
    if algorithm and not dataset and algorithm not in registry.names() and set("./\\") & set(algorithm):
        algorithm, dataset = None, algorithm  # the algorithm is the config's
    settings |= _origin(arguments)
    if arguments.out is None and (name := checkpoint_name(inputs := Inputs(dataset, settings, arguments.config))):
        return _trained(lambda: train_named(algorithm, inputs, name))
    return _trained(lambda: api.train(algorithm, dataset, settings, config=arguments.config, out=arguments.out))


def online(arguments: argparse.Namespace) -> Outcome:
    settings = overrides(arguments) | _origin(arguments)
    return _trained(lambda: api.train_online(overrides=settings, config=arguments.file, out=arguments.out))


def _origin(arguments: argparse.Namespace) -> dict[str, Any]:
    keys = {"train.start_from": arguments.origin, "train.start_step": arguments.step}
    return {key: value for key, value in keys.items() if value is not None}


def _trained(train: Callable[[], Run]) -> Outcome:
    try:
        run = train()
    except Interrupted as stop:
        return Outcome(stop.result.to_json(), run_text(stop.result), 130, str(stop))
    if all(member.status == "diverged" for member in run.members):
        return Outcome(run.to_json(), run_text(run), 1, "Every seed diverged. Try a lower hp.learning_rate.")
    return Outcome(run.to_json(), run_text(run))


def sweep(arguments: argparse.Namespace) -> Outcome:
    spec = read_sweep(arguments.file, overrides(arguments))
    out = arguments.out or default_folder(spec, read_sweep(arguments.file, {}))
    if arguments.dry_run:
        plan = dry_run(spec, out)
        return Outcome(plan, plan_text(plan))
    return _sweep(spec, out)


def _sweep(spec: SweepSpec, out: str) -> Outcome:
    try:
        result = run_sweep(spec, out)
    except Interrupted as stop:
        return Outcome(stop.result.to_json(), sweep_text(stop.result), 130, str(stop))
    trouble = complaint(result)
    return Outcome(result.to_json(), sweep_text(result), 1 if trouble else 0, trouble)


def demo(arguments: argparse.Namespace) -> Outcome:
    here = Path(__file__).parent
    # A wheel carries the file beside this one. A checkout has it at the top.
    file = next(
        path for path in (here / "quickstart.yaml", here.parents[1] / "tune_configs/quickstart.yaml") if path.exists()
    )
    dataset = Path(arguments.out).expanduser().absolute() / "pendulum-random"
    settings = {"data.path": str(dataset), **overrides(arguments)}
    spec = read_sweep(file, settings)
    out_folder(arguments.out, spec.name)  # refuses a bad one before any data is collected
    if not dataset.exists():
        collect("Pendulum-v1", str(dataset), episodes=250)
    return _sweep(spec, arguments.out)
