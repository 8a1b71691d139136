"""What a run records of the code that trained it, and its copies of the user's modules."""

import contextlib
import dataclasses
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rlx.core import imports
from rlx.core.storage import Folder
from rlx.core.user_modules import Module


@dataclass(frozen=True, kw_only=True)
class StoredModule:
    name: str
    sha256: str
    origin: str
    """Where its file was."""
    copy: str | None
    """Its path under the run's `code/`. The main script, which may hold a password, is never copied."""
    decisive: bool
    """Whether an edit makes another run. A data function's module is judged by the data's fingerprint instead."""

    def __post_init__(self) -> None:
        if self.copy is not None and not re.fullmatch(r"([^/\\.][^/\\]*/)*[^/\\]+\.py", self.copy):
            raise ValueError("a copy must lie inside the run's folder")


@dataclass(frozen=True, kw_only=True)
class Code:
    rlx_version: str
    rlx_commit: str | None
    """If rlx runs from a clone, or was installed from a git URL."""
    commit: str | None
    """The working folder's, if that is in a git repository."""
    modules: tuple[StoredModule, ...] = ()
    algorithm: str | None = None
    """The user's module that defines the algorithm, if one does."""
    environments: tuple[str, ...] = ()
    """The user's modules that define the run's environments."""

    @property
    def needed(self) -> tuple[str, ...]:
        """The modules that training must import first."""
        return (*filter(None, [self.algorithm]), *self.environments)


def edited_modules(old: Code, new: Code) -> list[str]:
    """The files whose changes would change the run's result. A file that was only moved or renamed is not one."""
    before, after = ({module.name: module for module in code.modules if module.decisive} for code in (old, new))
    hashes_before, hashes_after = ({module.sha256 for module in side.values()} for side in (before, after))
    replaced = bool(hashes_before - hashes_after)
    return [
        module.origin
        for name, module in after.items()
        if (module.sha256 != before[name].sha256 if name in before else replaced and module.sha256 not in hashes_before)
    ]


def write_copies(run: Folder, code: Code, sources: Iterable[Module]) -> None:
    contents = {source.sha256: source.content for source in sources}
    for module in code.modules:
        if module.copy and module.sha256 in contents:
            folder, name = _place(run, module.copy)
            if folder.read(name) != contents[module.sha256]:
                folder.write(name, contents[module.sha256])


def read_copies(run: Folder, code: Code | None) -> list[Module]:
    """The run's modules. One that is still where it was keeps that path, so it finds the files beside it."""
    found = []
    for module in code.modules if code else ():
        if module.copy:
            (folder, name), origin, source = _place(run, module.copy), Path(module.origin), None
            with contextlib.suppress(OSError):  # such as in another user's home
                source = Module(module.name, module.origin, origin.read_bytes()) if origin.is_file() else None
            if source is None or source.sha256 != module.sha256:
                source = Module(module.name, f"{folder}/{name}", folder.read(name) or b"")
            found.append(dataclasses.replace(source, damaged=source.sha256 != module.sha256))
    return found


def _place(run: Folder, copy: str) -> tuple[Folder, str]:
    parent, _, name = f"{imports.COPIES}/{copy}".rpartition("/")
    return run / parent, name
