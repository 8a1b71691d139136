"""Loading the user's own code. Nothing is run unless this user names it now, or has used a file with its hash."""

import contextlib
import importlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from rlx.core import trust
from rlx.core.errors import ConfigError, Damaged, Untrusted, suggest
from rlx.core.records import digest
from rlx.core.storage import Folder, open_folder
from rlx.core.user_modules import Module, find_top_level, is_installed, locate, module_name, with_imports

COPIES = "code"
"""The folder in which a run keeps its copies of the user's modules."""


@dataclass
class _Scope:
    named: dict[str, list[Module]] = field(default_factory=dict)
    """By source, what the user has named, as it was when first read."""
    stored: dict[str, Module] = field(default_factory=dict)
    """By name, the modules of the stored run that is being used."""
    stored_flag: str = ""
    undo: contextlib.ExitStack | None = None


_scope = _Scope()


@contextlib.contextmanager
def code_scope() -> Iterator[None]:
    """The span of one command: the user's files are read once, and a stored run's modules are unloaded at its end."""
    global _scope
    outer = _scope
    with contextlib.ExitStack() as undo:
        _scope = _Scope(named=dict(outer.named), undo=undo)
        try:
            yield
        finally:
            _scope = outer


def at_scope_end(action: Callable[[], object]) -> None:
    if _scope.undo:
        _scope.undo.callback(action)


def name_source(source: str) -> None:
    """Note that the user names this module now, and so trusts it and the modules that it imports."""
    if _key(source) in _scope.named:
        return None
    if is_copies_folder(source):
        return trust.grant(_hashes(open_folder(source)))
    importlib.invalidate_caches()
    if source != "__main__" and (modules := locate(source)):
        trust.grant([_folder_digest(modules[0]), *(module.sha256 for module in modules)])
        if _scope.undo:
            _scope.named[_key(source)] = modules
    return None


def name_function(name: str) -> None:
    """As `name_source`, for `file.py:name` or `module:name`."""
    source = name.rpartition(":")[0]
    if source == "__main__":
        trust.grant([digest(name)])
    elif source:
        name_source(source)


def is_named(name: str) -> bool:
    return any(module.name == name for modules in _scope.named.values() for module in modules)


def is_loaded(source: str) -> bool:
    """Whether the very version that a source stands for is imported already."""
    return module_name(source) in sys.modules and not any(map(_is_stale, resolve(source)))


def is_copies_folder(source: str) -> bool:
    return source.replace(os.sep, "/").rstrip("/").endswith(f"/{COPIES}")


def _hashes(folder: Folder) -> Iterator[str]:
    for name in folder.names():
        yield from (
            [Module(name, "", folder.read(name) or b"").sha256] if name.endswith(".py") else _hashes(folder / name)
        )


def _key(source: str) -> str:
    return os.path.realpath(Path(source).expanduser()) if source.endswith(".py") else source


def _folder_digest(module: Module) -> str:
    return digest(["folder", None if is_installed(module.path) else module.root])


def use_stored(modules: Sequence[Module], copies: Folder) -> None:
    """Let a stored run's modules stand in for the files that its config names, unless the user names others."""
    _scope.stored, _scope.stored_flag = {module.name: module for module in modules}, copies.location


def resolve(source: str) -> list[Module]:
    """The module that a source stands for, and then those that it may import."""
    name = module_name(source)
    same_name = (modules for modules in _scope.named.values() if modules[0].name == name)
    if named := _scope.named.get(_key(source)) or next(same_name, None):
        return named
    if name in _scope.stored:
        return with_imports([_scope.stored[name], *_stored_path(name)], lambda imported, _: _stored_path(imported))
    return locate(source)


def _stored_path(name: str) -> list[Module]:
    """The stored packages that lead to a module, and the module."""
    return [module for known, module in _scope.stored.items() if f"{name}.".startswith(f"{known}.")]


def load_module(source: str, key: str) -> ModuleType:
    """Import a module by its dotted name, or by a `.py` file's path. If it has been edited, it is loaded anew."""
    name = module_name(source)
    if name == "__main__" or (name == source and is_installed(getattr(sys.modules.get(name), "__file__", None) or "")):
        return sys.modules[name]
    if is_loaded(source):
        return sys.modules[name]
    if not (modules := resolve(source)):
        raise ConfigError(f"{key} names {source}, which cannot be imported: there is no such module or file.")
    rival = find_top_level(name.partition(".")[0])
    if rival and rival.origin and is_installed(rival.origin) and not is_installed(modules[0].path):
        raise ConfigError(f"{key} names {source}, but an installed module is called {name} too. Rename the file.")
    with _loading(modules, source, key):
        return importlib.import_module(name)


def load_function(name: str, key: str) -> Callable[..., Any]:
    """The function at `file.py:name` or `module:name`. Its file is run anew, so an edit is never missed."""
    source, _, attribute = name.rpartition(":")
    if not source:
        raise ConfigError(f"{key} is {name}, but must name a function as file.py:name or module:name.")
    if source == "__main__":
        if not trust.is_trusted(digest(name)):
            raise Untrusted(f"{key} is {name}, a function of another script. Name your own with --{key}.")
        module = sys.modules[source]
    elif not (modules := resolve(source)):
        raise ConfigError(f"{key} names {source}, which cannot be loaded: there is no such module or file.")
    else:
        with _loading(modules, source, key):
            module = _run_anew(modules[0]) if modules[0].path.endswith(".py") else importlib.import_module(source)
    if attribute.endswith("<lambda>"):
        raise ConfigError(f"{key} was a lambda, which a run cannot keep. Define it in a file, as file.py:name.")
    if not callable(function := getattr(module, attribute, None)):
        known = [found for found, value in vars(module).items() if callable(value)]
        raise ConfigError(f"{key}: {source} has no function {attribute}. {suggest(attribute, known)}")
    return function


def _run_anew(source: Module) -> ModuleType:
    module = module_from_spec(_spec(source))
    module.__name__ = f"_rlx_user_{source.name}"
    sys.modules[module.__name__] = module
    exec(_Loader(source).get_code(source.name), vars(module))
    return module


def _is_stale(module: Module) -> bool:
    """Whether another version of the module is loaded."""
    if (loaded := sys.modules.get(module.name)) is None:
        return False
    if isinstance(loader := getattr(loaded, "__loader__", None), _Loader):
        return loader.source.content != module.content
    file = Path(getattr(loaded, "__file__", None) or "")
    return not file.is_file() or file.read_bytes() != module.content


@contextlib.contextmanager
def _loading(modules: list[Module], source: str, key: str) -> Iterator[None]:
    """Within the block, importing any of these modules runs the very content that was checked."""
    is_stored = _scope.stored.get(modules[0].name) is modules[0]
    for module in modules:
        if module.damaged:
            raise Damaged(f"{module.path} is missing or has been changed. Name the module to use with --imports.")
        if not trust.is_trusted(module.sha256):
            flag = _scope.stored_flag if is_stored else source
            raise Untrusted(
                f"This run needs the code in {module.path}, which you have not used before. Read it and, if you "
                f"trust it, add --imports={shlex.quote(flag)} (in Python, give that as `imports`)."
            )
    user_modules = {module.name: module for module in modules if not is_installed(module.path)}
    if user_modules and trust.is_trusted(_folder_digest(modules[0])) and str(modules[0].root) not in sys.path:
        sys.path.append(str(modules[0].root))  # for what the module imports later
    replaceable = [name for name in user_modules if not is_installed(getattr(sys.modules.get(name), "__file__", ""))]
    before = {name: sys.modules.get(name) for name in replaceable}
    if any(_is_stale(user_modules[name]) for name in replaceable):
        _set_modules(dict.fromkeys(replaceable))
    if is_stored:
        at_scope_end(lambda: _set_modules(before))
    finder = _Finder({name: user_modules[name] for name in replaceable})
    sys.meta_path.insert(0, finder)
    try:
        yield
    except Exception as error:
        raise ConfigError(
            f"{key} names {source}, which cannot be imported: {type(error).__name__}: {error}."
        ) from error
    finally:
        sys.meta_path.remove(finder)


def _set_modules(modules: Mapping[str, ModuleType | None]) -> None:
    for name, module in modules.items():
        sys.modules.pop(name, None)
        sys.modules.update({name: module} if module else {})


class _Loader(SourceFileLoader):
    """A loader that skips Python's bytecode cache, which misses an edit made within the same second."""

    def __init__(self, source: Module) -> None:
        super().__init__(source.name, source.path)
        self.source = source

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.source.content, self.path, "exec", dont_inherit=True)


def _spec(module: Module) -> ModuleSpec:
    spec = spec_from_file_location(module.name, module.path, loader=_Loader(module))
    assert spec
    if module.is_package and not trust.is_trusted(_folder_digest(module)):
        spec.submodule_search_locations = []  # the folder may hold files that were not checked
    return spec


class _Finder:
    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name in self._modules:
            return _spec(self._modules[name])
        if any(known.startswith(f"{name}.") for known in self._modules):  # a folder with no __init__.py
            others = (finder.find_spec(name, path) for finder in sys.meta_path if not isinstance(finder, _Finder))
            found = next(filter(None, others), None)
            return found if found and not found.origin else ModuleSpec(name, None, is_package=True)
        return None


def import_installed(package: str) -> None:
    """Import a package that a dataset names, if it is installed: never from the working folder or the dataset."""
    if package in sys.modules or not package.isidentifier() or package in sys.stdlib_module_names:
        return
    spec = find_top_level(package)
    if spec is None or spec.origin is None:
        return
    if not is_installed(spec.origin):  # such as an editable install, or a folder on PYTHONPATH
        module, script = Module(package, spec.origin, b""), getattr(sys.modules.get("__main__"), "__file__", None)
        working = [".", os.environ.get("TUNE_ORIG_WORKING_DIR", "."), str(Path(script or "").parent)]
        holds_data = module.is_package and any(Path(module.path).parent.rglob("data/metadata.json"))
        if holds_data or module.root.resolve() in [Path(folder).resolve() for folder in working]:
            return
    with contextlib.suppress(ImportError):
        importlib.import_module(package)
