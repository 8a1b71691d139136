"""Where `rlx train` puts the runs of D2C's config, when there is no --out."""

from typing import Any

from rlx.config.files import dotted, parsed
from rlx.jobs.offline import OfflineJob
from rlx.jobs.resolving import Inputs, check_job, resolve
from rlx.jobs.running import default_folder_name, train_job
from rlx.runs.destination import out_folder, slug
from rlx.runs.results import Run
from rlx.runs.run_folder import RunFolder
from rlx.tracking.target import choose_target

_NAME, _USUAL_NAME = "train.agent_ckpt_name", "agent"


def checkpoint_name(inputs: Inputs) -> str | None:
    """D2C's name for the agent's checkpoint, which its config always has."""
    given: dict[str, Any] = {key: value for layer in inputs.layers for key, value in dotted(layer)}
    return None if parsed(given.get(_NAME)) is None else str(given[_NAME])


def train_named(algorithm: str | None, inputs: Inputs, name: str) -> Run:
    """The name begins the folder's. The runs share one MLflow store beside their folders, so they can be compared."""
    layers = [*inputs.layers, {"model.model_name": algorithm} if algorithm else {}, {_NAME: None}]
    job = check_job(*resolve(layers, inputs.open, kind=OfflineJob))
    folder = out_folder(None, ("" if name == _USUAL_NAME else f"{slug(name)[:30]}-") + default_folder_name(job))
    if target := choose_target(job.config, folder.parent):
        job = job.with_settings({"tracking.uri": target.uri})
    return train_job(job, RunFolder(folder))
