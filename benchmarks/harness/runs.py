"""Setting up a job, and reading what a run has saved."""

from pathlib import Path


def saved_steps(out):
    """The last checkpoint of every member in a sweep's folder, read from the names of their files."""
    folders = Path(out).glob("runs/*/seed-*")
    return [max((int(file.name[5:14]) for file in folder.glob("step-*")), default=0) for folder in folders]


def make_job(*layers, kind=None, **options):
    """A checked job, from the set-up that the commands use. By default the settings decide its `kind`."""
    from rlx.jobs.resolving import check_job, resolve

    return check_job(*resolve(layers, kind=kind), **options)


def weights(run_dir):
    """The bytes of each seed's last checkpoint."""
    from rlx.runs.sweep_folder import find_run

    run = find_run(run_dir)
    return {
        seed: {key: tensor.numpy().tobytes() for key, tensor in run.member(seed).load().tensors.items()}
        for seed in run.seeds
    }


def train_here(spec, out, inputs=None):
    """Train a sweep's trials in this process, so that its command finds them finished and starts no Ray."""
    import dataclasses

    from rlx.config.identity import stacked
    from rlx.core.storage import open_folder
    from rlx.runs.sweep_folder import SweepFolder
    from rlx.tune.opening import open_sweep
    from rlx.tune.plan import Planner

    planner, sweep = Planner(spec, inputs), SweepFolder(open_folder(out))
    runs = {run.id: run for run in planner.runs(sweep)}
    open_sweep(sweep, spec, list(runs.values()))
    for stack in sweep.record.stacks:
        members = [sweep.run(run_id).member(seed) for run_id, seed in stack]
        if not all(member.done() for member in members):
            config = stacked([(runs[run_id].config, seed) for run_id, seed in stack])
            loop, _ = dataclasses.replace(runs[stack[0][0]].job, config=config).resume(members)
            loop.run()
            loop.close()


def auto_here(dataset, keys, out, effort="quick"):
    """`rlx.auto`, with its trials trained in this process. Their weights are those that Ray's workers would give."""
    import rlx
    from rlx.config.files import dotted
    from rlx.config.loading import build_config
    from rlx.core.storage import open_folder
    from rlx.jobs.resolving import Inputs
    from rlx.tune.auto import plan_sweep

    inputs = Inputs(dataset, keys, None)
    typed = {key: value for layer in inputs.layers for key, value in dotted(layer)}
    data = inputs.open(build_config({key: value for key, value in typed.items() if key.startswith("data.")}))
    train_here(plan_sweep(data, typed, effort, open_folder(out)), out, inputs)
    return rlx.auto(dataset, keys, effort=effort, out=out)
