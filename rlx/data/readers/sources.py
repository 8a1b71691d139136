"""Finding a dataset by path or Minari id, and knowing when its files have changed."""

import os
import re
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from rlx.core.errors import DataError
from rlx.core.storage.remote import RemoteFolder, is_remote

_MINARI_ID = re.compile(r"([-\w]+/)*[-\w]+-v\d+")
_MARKS = {".lock", ".run.json.spare", ".sweep.json.spare"}
_RLX_FILE = re.compile(
    r"((run|sweep|schedule|choice)\.json|report\.html|mlflow\.db[^/]*)"
    r"|(tensorboard|wandb|mlflow-artifacts|tune-logs)/.*"
    # A user's logs may be in folders of these names too, where rlx writes no such tables.
    r"|(seed-\d+|(runs|phases)/[^/]+|code)/(?!.*\.(?i:csv|tsv|parquet|pq|xlsx?)(\.\w+)?$).*",
    re.DOTALL,
)
_CHECKPOINT = re.compile(r"(.*/)?seed-\d+/step-\d+\.safetensors", re.DOTALL)


class MissingData(DataError):
    """There is nothing at the path, at least on this machine."""


def is_minari_id(name: str) -> bool:
    return _MINARI_ID.fullmatch(name) is not None


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def locate(name: str) -> Path:
    """Where a dataset's files are. A path that exists wins over a Minari id."""
    path = Path(name).expanduser()
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return path.resolve()
    if not is_minari_id(name):
        raise MissingData(f"There is no dataset at {path.absolute()}.")
    if not (minari_root() / name).exists():
        raise MissingData(
            f"There is no dataset at {path.absolute()}, and none with the Minari id {name} in {minari_root()}. "
            f"If it is one of Minari's own, install minari[hf] and run `minari download {name}`."
        )
    return (minari_root() / name).resolve()


def files_in(path: Path) -> list[Path]:
    """A file, or the visible files at any depth in a folder, without those of any run or sweep there."""
    if not path.is_dir():
        return [path]
    found, seen = [], set()
    for folder, inner, names in os.walk(path, followlinks=True):
        seen.add(os.path.realpath(folder))
        inner[:] = [name for name in inner if name[0] != "." and os.path.realpath(Path(folder, name)) not in seen]
        found += [Path(folder, name).relative_to(path).as_posix() for name in names]
    return sorted(path / name for name in users_files(found) if (path / name).is_file())


def signature(path: Path) -> list[tuple[str, int, int, int]]:
    """Values that change whenever the files do, even if an edit keeps their size and modification time."""
    # Either of a Minari dataset's two files stands for both.
    files = files_in(path.parent if path.name in ("main_data.hdf5", "metadata.json") else path)
    stats = {str(file): file.stat() for file in files}
    # A second write in the same tick of the file system's clock would not show, so let that tick pass.
    newest = max((stat.st_ctime_ns for stat in stats.values()), default=0)
    tick = 2.0 if newest % 10**9 == 0 else 0.02
    time.sleep(min(tick, max(0.0, newest / 1e9 + tick - time.time())))
    return [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]


class DatasetFiles:
    """A dataset's files, wherever they are."""

    def __init__(self, name: str) -> None:
        self._place = RemoteFolder(name) if is_remote(name) else locate(name)

    def signature(self) -> list[Any]:
        if isinstance(self._place, Path):
            return [str(self._place), signature(self._place)]
        if not (objects := self._place.objects()):
            raise MissingData(f"There is no dataset at {self._place}.")
        prefix = self._place.key.strip("/")
        inside = {key.removeprefix(prefix).strip("/"): key for key in objects}
        kept = objects if "" in inside else [inside[name] for name in users_files(inside)]
        return [self._place.location, {key: objects[key] for key in kept}]

    def fetch(self, scratch: Path) -> Path:
        """A local path to the files, which are downloaded if need be."""
        return self._place if isinstance(self._place, Path) else self._place.download(scratch / "download")


def users_files(names: Collection[str]) -> list[str]:
    """The files (relative paths with `/`) that are neither hidden nor a run's, whose `--out` may lie in the dataset."""
    homes = set(_homes(names))

    def is_written_by_rlx(name: str) -> bool:
        starts = [0, *(match.end() for match in re.finditer("/", name))]
        in_home = any(name[:start] in homes and _RLX_FILE.fullmatch(name, start) for start in starts)
        return in_home or any(name.startswith(".", start) for start in starts)

    return [name for name in names if not is_written_by_rlx(name)]


def _homes(names: Iterable[str]) -> Iterable[str]:
    """The folders that hold a run or a sweep, each as a prefix. A record may be damaged or gone, so none is read."""
    for name in names:
        if (last := name.rpartition("/")[2]) in _MARKS:
            yield name.removesuffix(last)
        elif match := _CHECKPOINT.fullmatch(name):  # a copy may lack the hidden files
            yield match[1] or ""
            if sweep := re.fullmatch(r"(.*/)?runs/[^/]+/", match[1] or "", re.DOTALL):
                yield sweep[1] or ""
