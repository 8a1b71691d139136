"""D2C's checkpoint prefixes, as rlx's run folders."""

import contextlib
from collections.abc import Iterator

from rlx.config.d2c_keys import FILES
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.storage import open_folder
from rlx.d2c.data import Data, DataMix, DataNoise
from rlx.d2c.script_config import ScriptConfig
from rlx.training.problem import Problem
from rlx.training.run_folder import RECORD, RunFolder


def saved_run(prefix: str) -> RunFolder | None:
    folder = open_folder(prefix)
    return RunFolder(folder) if folder.read(RECORD) else None


def required_run(prefix: str) -> RunFolder:
    if not (run := saved_run(prefix)):
        raise UserError(f"No run is saved at {prefix}. Train it first. rlx does not read D2C's .pth files.")
    return run


@contextlib.contextmanager
def writing(prefix: str, settings: Config, problem: Problem) -> Iterator[RunFolder]:
    """The run at a prefix, begun or taken up. One with other settings is never overwritten."""
    run = RunFolder(open_folder(prefix))
    remedy = "Choose another ckpt_name under train, or delete that folder."
    with run.folder.lock():
        run.check(settings, problem, remedy)
        if saved_run(prefix) and not problem.units.agrees_with(run.record.problem.units):
            raise ConfigError(f"{run.folder} holds a run with other scalers. {remedy}")
        run.open(settings, problem)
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
