"""Loading as much of a stored run's code as a command needs. For a built-in algorithm and environment, that is none."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rlx.algorithms import registry
from rlx.config.code import import_named
from rlx.config.files import dotted
from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.config.values import checked
from rlx.core import imports
from rlx.core.user_modules import is_installed, module_of
from rlx.envs.making import EnvPlan
from rlx.runs.code import read_copies
from rlx.runs.run_folder import RunFolder


def stored_config(run: RunFolder, overrides: Mapping[str, Any] | None = None) -> Config:
    """A run's latest settings, with its algorithm loaded. Of the overrides, only `imports` is read."""
    load_algorithm(run, overrides or {})
    return build_config(base=run.latest_settings())


def load_algorithm(run: RunFolder, overrides: Mapping[str, Any]) -> None:
    """Load the `imports` among the user's overrides, and then the run's algorithm, in the version that trained it."""
    record, name = run.record, run.record.config["model.model_name"]
    imports.use_stored(read_copies(run.folder, record.code), run.folder / imports.COPIES)
    import_named(checked("imports", tuple[str, ...], dict(dotted(overrides)).get("imports", ())))
    home, stored = registry.home_of(name), record.code.algorithm if record.code else None
    if home and (
        not stored
        or home.startswith("rlx.")
        or imports.is_named(home)
        or (home == stored and imports.is_loaded(stored))
    ):
        return
    imports.at_scope_end(registry.snapshot())
    registry.forget(name)
    _load_until([*filter(None, [stored]), *record.config["imports"]], lambda: registry.home_of(name) is not None)


def load_environment(run: RunFolder, plan: EnvPlan) -> None:
    """Load the run's modules until the environment is registered. `load_algorithm` comes first."""
    code, spec = run.record.code, plan.registration()
    stored_homes = code.environments if code else ()
    home = module_of(spec.entry_point) if spec else ""
    if spec and (home not in stored_homes or imports.is_named(home) or imports.is_loaded(home)):
        return
    _load_until([*stored_homes, *run.record.config["imports"]], lambda: plan.registration() is not None)


def _load_until(sources: Sequence[str], loaded: Callable[[], bool]) -> None:
    import gymnasium

    before = dict(gymnasium.registry)
    imports.at_scope_end(lambda: _restore_environments(before))
    imports.at_scope_end(registry.snapshot())
    for source in sources:
        imports.load_module(source, "The run's imports")
        if loaded():
            return


def _restore_environments(before: Mapping[str, Any]) -> None:
    """Undo the registrations since `before`, except an installed package's, which is imported only once."""
    import gymnasium

    for name, spec in list(gymnasium.registry.items()):
        top = sys.modules.get(module_of(spec.entry_point).partition(".")[0])
        if name not in before and not (top and is_installed(getattr(top, "__file__", None) or "")):
            del gymnasium.registry[name]
    gymnasium.registry.update(before)
