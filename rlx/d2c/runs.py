"""D2C's checkpoint prefixes, as rlx's run folders."""

import contextlib
from collections.abc import Iterator

from rlx.config.d2c_keys import FILES
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.storage import open_folder
from rlx.d2c.data import Data, DataMix, DataNoise
from rlx.d2c.script_config import ScriptConfig
from rlx.runs.opening import check_run, open_run
from rlx.runs.problem import Problem
from rlx.runs.run_folder import RunFolder


def saved_run(prefix: str) -> RunFolder | None:
    run = RunFolder(open_folder(prefix))
    return run if run.record_file.exists() else None


def required_run(prefix: str) -> RunFolder:
    if not (run := saved_run(prefix)):
        raise UserError(f"No run is saved at {prefix}. Train it first. rlx does not read D2C's .pth files.")
    return run


REMEDY = "Choose another ckpt_name under train, or delete that folder."


def run_to_write(prefix: str, settings: Config, problem: Problem) -> RunFolder:
    """The run at a prefix, unless that has weights that were trained under other settings or scalers."""
    run = RunFolder(open_folder(prefix))
    old = check_run(run, settings, problem, remedy=REMEDY)
    if old and run.has_checkpoints() and not problem.units.agrees_with(old.problem.units):
        raise ConfigError(f"{run.folder} holds a run with other scalers. {REMEDY}")
    return run


@contextlib.contextmanager
def writing(prefix: str, settings: Config, problem: Problem) -> Iterator[RunFolder]:
    """The run at a prefix, begun or taken up, and locked."""
    run = run_to_write(prefix, settings, problem)
    with run.folder.lock():
        open_run(run, settings, problem, remedy=REMEDY)
        yield run


def data_of(config: ScriptConfig, run: RunFolder | None = None) -> Data:
    """The config's data, where a script gave none. It decides the script's units, so it must be the run's."""
    if run and run.record.config["data.action_noise"] and config.current().get("train.action_noise"):
        data: Data = DataNoise(config)
    else:
        mixed = isinstance(config.current().get(FILES), list | tuple)
        data = DataMix(config) if mixed else Data(config)
    if run:
        require_trained_on(data, run)
    return data


def require_trained_on(data: Data, run: RunFolder) -> None:
    if data.dataset.fingerprint != run.record.problem.fingerprint:
        raise ConfigError(
            f"{run.folder} was trained on other data than {data.settings.path} gives now. "
            "Name that data again, or train under another ckpt_name."
        )
