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
