"""Finding out which code a run is about to be trained with."""

import contextlib
import functools
import inspect
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from rlx.algorithms import registry
from rlx.config.code import DATA_FUNCTIONS, references
from rlx.config.tree import Config
from rlx.core import imports, trust
from rlx.core.user_modules import Module, is_installed, is_main_script, module_of
from rlx.runs.code import Code, StoredModule
from rlx.runs.problem import Problem


def describe_code(config: Config, problem: Problem, objects: Sequence[Any] = ()) -> tuple[Code, list[Module]]:
    """The record of a run's code, and the sources to copy. `objects` were passed from Python."""
    algorithm = registry.algorithm_class(config.model.model_name, discrete=problem.units.spaces.discrete)
    plans = [plan for plan in (problem.env, *problem.experiences) if plan]
    entry_points = [spec.entry_point for plan in plans if (spec := plan.registration())]
    environments = [module_of(entry_point) for entry_point in entry_points]
    named = [(key, reference.rpartition(":")[0]) for key, reference in references(config.flat())]

    deciding = [*config.imports, algorithm.__module__, *environments, *map(module_of, objects)]
    deciding += [source for key, source in named if key not in DATA_FUNCTIONS]
    decisive = _user_modules(deciding)
    sources = list(dict.fromkeys([*decisive, *_user_modules([source for _, source in named])]))
    in_script = list(_script_parts([algorithm, *entry_points, *objects]))
    trust.grant(source.sha256 for source in sources)  # the user is running them

    names = Counter(source.name for source in sources)
    modules = [
        StoredModule(
            name=source.name,
            sha256=source.sha256,
            origin=source.path,
            copy=_copy_path(source) if names[source.name] == 1 and not is_main_script(source.path) else None,
            decisive=source in decisive or source in in_script,
        )
        for source in (*sources, *in_script)
    ]
    copied = {module.name for module in modules if module.copy}
    code = Code(
        rlx_version=metadata.version("rlx"),
        rlx_commit=_rlx_commit(),
        commit=_commit(Path.cwd()),
        modules=tuple(modules),
        algorithm=algorithm.__module__ if algorithm.__module__ in copied else None,
        environments=tuple(name for name in dict.fromkeys(environments) if name in copied),
    )
    return code, sources


def _user_modules(sources: Sequence[str]) -> list[Module]:
    """The user's modules among the sources, and all that those import."""
    found = []
    for source in dict.fromkeys(sources):
        file = getattr(sys.modules.get(source), "__file__", None)
        if source != "__main__" and not (file and is_installed(file)):
            by_path = file and Path(file).stem == source  # its folder may not be on the import path
            found += imports.resolve(str(file) if by_path else source)
    return [module for module in dict.fromkeys(found) if not is_installed(module.path)]


def _script_parts(things: Sequence[Any]) -> Iterator[Module]:
    """The definitions that lie in the main script. Only their hashes are kept, so its other lines may change."""
    for thing in things:
        thing = getattr(thing, "func", thing)
        definition = thing if inspect.isclass(thing) or inspect.isfunction(thing) else type(thing)
        if definition.__module__ == "__main__":
            with contextlib.suppress(OSError, TypeError):  # typed at a prompt
                source, name = inspect.getsource(definition), definition.__qualname__
                yield Module(f"__main__.{name}", f"{name} in the main script", source.encode())


def _copy_path(source: Module) -> str | None:
    if source.name.startswith("__main__."):
        return None
    return source.name.replace(".", "/") + ("/__init__.py" if source.is_package else ".py")


@functools.cache
def _rlx_commit() -> str | None:
    clone = Path(__file__).parents[2]
    if (clone / ".git").exists():
        return _commit(clone)
    origin = json.loads(metadata.distribution("rlx").read_text("direct_url.json") or "{}")
    return origin.get("vcs_info", {}).get("commit_id")


def _commit(folder: Path) -> str | None:
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "rev-parse", "--verify", "HEAD"]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.decode().strip()
    return None
