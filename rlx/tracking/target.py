"""Where a job is tracked."""

import importlib.util
import logging
import os
import re
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlx.config.tree import Config, WandbSettings
from rlx.core import credentials, trust
from rlx.core.errors import ConfigError, Untrusted
from rlx.core.records import digest
from rlx.core.storage import Folder, LocalFolder
from rlx.runs.destination import in_ray_job

log = logging.getLogger("rlx")
_SQLITE = "sqlite:///"
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "ceph", "gpfs", "beegfs", "fuse", "9p", "afs")


@dataclass(frozen=True)
class WandbTarget:
    settings: WandbSettings
    directory: str


@dataclass(frozen=True)
class Target:
    uri: str
    """Without its credentials, which `credentials.held` has."""
    experiment: str | None
    """None leaves it to MLflow's variable MLFLOW_EXPERIMENT_ID, or to the default."""
    source: str
    """The command or the script that made the results."""
    tensorboard: bool
    wandb: WandbTarget | None

    @property
    def database(self) -> Path | None:
        return Path(self.uri.removeprefix(_SQLITE)) if self.uri.startswith(_SQLITE) else None


def choose_target(config: Config, out: Folder) -> Target | None:
    settings, wandb, home = with_store(config).tracking, config.train.wandb, _local_home(out)
    if not settings.enabled:
        return None
    if wandb.project and importlib.util.find_spec("wandb") is None:
        raise ConfigError(
            "train.wandb.project needs wandb. Install rlx with its extra: pip install 'path/to/rlx[wandb]'."
        )
    uri = settings.uri or f"{_SQLITE}{home / 'mlflow.db'}"
    trust.grant(filter(None, [settings.uri and digest(uri), wandb.project and digest([wandb.entity, wandb.project])]))
    in_wandb = WandbTarget(wandb, str(home)) if wandb.project else None
    return Target(uri, settings.experiment, _source(), settings.tensorboard, in_wandb)


def _source() -> str:
    """Without the arguments, which may hold a password."""
    program = Path(sys.argv[0])
    is_rlx = program.stem == "rlx" or program.parts[-2:] == ("rlx", "__main__.py")
    return " ".join(["rlx", *sys.argv[1:2]]) if is_rlx else program.name or "python"


def stored_tracking(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A run's tracking settings, for `rlx sync`. They may name only a place that this user has named before."""
    settings = {key: value for key, value in stored.items() if key.startswith(("tracking.", "train.wandb."))}
    uri, entity, project = (settings[key] for key in ("tracking.uri", "train.wandb.entity", "train.wandb.project"))
    if "tracking.uri" in given or os.environ.get("MLFLOW_TRACKING_URI"):
        settings["tracking.uri"] = None
    elif uri and not trust.is_trusted(digest(uri)):
        raise Untrusted(
            f"This run was tracked in {uri}, which you have not used before, and which would be sent your MLflow "
            f"credentials. To send the run there, add --tracking.uri={shlex.quote(uri)}, or name a store of your own."
        )
    if project and not trust.is_trusted(digest([entity, project])):
        if "train.wandb.project" not in given:
            log.warning(
                f"The run's wandb project is not one of yours. To send it there, add --train.wandb.project={project}."
            )
        settings |= {"train.wandb.project": None, "train.wandb.entity": None}
    return settings | {"tracking.enabled": True}


def with_store(config: Config) -> Config:
    """The store and the experiment from the environment. The address is made absolute, so that it names one store."""
    settings = config.tracking
    uri = settings.uri or credentials.hold(os.environ.get("MLFLOW_TRACKING_URI", ""))
    experiment = settings.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or None
    if not (settings.enabled and (uri or experiment)):
        return config
    return config.replace({"tracking.uri": _absolute(uri) if uri else None, "tracking.experiment": experiment})


def _absolute(uri: str) -> str:
    if uri.startswith("file:"):
        raise ConfigError(f"tracking.uri is {uri}, but MLflow has retired its file store. Use {_SQLITE}PATH.db.")
    if uri.startswith(_SQLITE) or not ("://" in uri or re.fullmatch(r"databricks(-uc)?|arn:.+", uri)):
        if "://" not in uri and (re.match(r"[\w.@%-]+:\d+(/|$)", uri) or credentials.held(uri).has_secret):
            raise ConfigError(f"tracking.uri is {uri}. A server's address starts with its scheme: http://{uri}.")
        path = Path(uri.removeprefix(_SQLITE)).expanduser()
        if in_ray_job() and not path.is_absolute():
            raise ConfigError(f"tracking.uri is {uri}, which would be deleted with the Ray job's working folder.")
        is_file = uri.startswith(_SQLITE) or path.suffix in (".db", ".sqlite")
        uri = f"{_SQLITE}{(path if is_file else path / 'mlflow.db').resolve()}"
    return uri


def _local_home(out: Folder) -> Path:
    """For the default database: --out, unless that is remote or shared, where SQLite's locks cannot be trusted."""
    # MLflow reads "?", "#" and "%" in a database's path as parts of a URI.
    if isinstance(out, LocalFolder) and not _is_shared(out.path) and not set("?#%") & set(out.location):
        return out.path
    return trust.data_home() / digest(out.location)[:12]


def _is_shared(path: Path) -> bool:
    import psutil

    mounts = [mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)]
    return bool(mounts) and max(mounts, key=lambda m: len(m.mountpoint)).fstype.startswith(_NETWORK_FILE_SYSTEMS)
