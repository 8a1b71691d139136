"""Finding the user's own modules, and those that they import, without running any."""

import ast
import functools
import hashlib
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path


@dataclass(frozen=True)
class Module:
    """A module's source, as it was when it was read."""

    name: str
    path: str
    content: bytes
    damaged: bool = False
    """Whether it is a run's copy that no longer has the hash on record."""

    @functools.cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @property
    def is_package(self) -> bool:
        return Path(self.path).name == "__init__.py"

    @property
    def root(self) -> Path:
        """The folder that must be on the import path."""
        depth = 0 if Path(self.path).stem == self.name else self.name.count(".") + self.is_package
        return Path(self.path).parents[depth]


def module_name(source: str) -> str:
    """A source is a `.py` file's path, or a module's dotted name."""
    return Path(source).stem if source.endswith(".py") else source


def module_of(thing: object) -> str:
    """The module that defines a class, a function, an object's class, or an entry point such as `module:Class`."""
    thing = getattr(thing, "func", thing)  # a partial
    return thing.partition(":")[0] if isinstance(thing, str) else str(getattr(thing, "__module__", "builtins"))


def is_installed(path: str | None) -> bool:
    """Whether a module's file belongs to Python, to an installed package or to rlx. Built-in modules have none."""
    if path in (None, "built-in", "frozen"):
        return True
    homes = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1])
    file = Path(str(path))
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or any(map(file.is_relative_to, homes))


def is_main_script(path: str) -> bool:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    return script is not None and os.path.realpath(script) == os.path.realpath(path)


def find_top_level(name: str) -> ModuleSpec | None:
    """Where `import name` would look, if the module were not loaded yet."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def _find(name: str, root: Path) -> Iterator[Module]:
    """The packages that lead to a module, and then the module. Among the user's folders, `root` comes first."""
    top, *inner = name.split(".")
    spec = find_top_level(top) if top else None
    if top and not (spec and spec.origin and is_installed(spec.origin)):
        beside = PathFinder.find_spec(top, [str(root)])
        loaded = getattr(sys.modules.get(top), "__spec__", None)
        spec = beside if beside and beside.origin else spec or beside or loaded
    while spec is not None:
        if spec.origin in ("built-in", "frozen") or (spec.origin and not spec.origin.endswith(".py")):
            yield Module(top, spec.origin, f"{top} {spec.origin}".encode())  # compiled, so known by its name
        elif spec.origin and Path(spec.origin).is_file():
            yield Module(top, spec.origin, Path(spec.origin).read_bytes())
        if not (inner and inner[0] and spec.submodule_search_locations):
            return
        part = inner.pop(0)
        folders = [Path(folder, part) for folder in _locations(spec)]
        top, spec = f"{top}.{part}", PathFinder.find_spec(part, _locations(spec))
        if spec and not spec.origin:  # a namespace package's own list would look on the import path
            spec.submodule_search_locations = [str(folder) for folder in folders if folder.is_dir()]


def _locations(spec: ModuleSpec) -> list[str]:
    return list(spec.submodule_search_locations or ())


def locate(source: str) -> list[Module]:
    """A module, and then every module of the user's that it imports, at any depth. Empty if there is none.

    A name is looked for in the working folder too. So is a file's name, if its path leads nowhere.
    """
    name, path = module_name(source), Path(source).expanduser()
    if source.endswith(".py") and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
        waiting = [Module(name, str(path.resolve()), path.read_bytes())]
    else:
        waiting = list(_find(name, Path.cwd()))[::-1]
        if not waiting or waiting[0].name != name:
            return []
    return waiting[:1] if is_installed(waiting[0].path) else with_imports(waiting, _find_user_modules)


def with_imports(first: list[Module], find: Callable[[str, Module], Iterable[Module]]) -> list[Module]:
    """Some modules, and then all that they import. `find` looks up a name that a module imports."""
    found: dict[str, Module] = {}
    waiting = list(first)
    while waiting:
        module = waiting.pop(0)
        if found.setdefault(module.name, module) is module:
            waiting += [
                other for name in _imported_names(module) for other in find(name, module) if other.name not in found
            ]
    return list(found.values())


def _find_user_modules(name: str, importer: Module) -> list[Module]:
    found = () if _is_library(name.partition(".")[0]) else _find(name, importer.root)
    return [module for module in found if module.path.endswith(".py") and not is_installed(module.path)]


def _is_library(top: str) -> bool:
    """A shortcut past most imports, which are of libraries that are loaded already."""
    file = getattr(sys.modules.get(top), "__file__", None)
    return top == "__main__" or (file is not None and is_installed(file))


@functools.lru_cache(maxsize=1024)
def _imported_names(module: Module) -> Sequence[str]:
    """Every name in the module's import statements that may be a module's."""
    try:
        tree = ast.parse(module.content)
    except (SyntaxError, ValueError):  # running the module will say so
        return ()
    package, names = module.name.split(".")[: None if module.is_package else -1], []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else []
            names += [".".join(filter(None, [*start, node.module, alias.name])) for alias in node.names]
    return names
