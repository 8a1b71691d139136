"""The commands that say what there is: list and config."""

import argparse

from rlx.algorithms import registry
from rlx.algorithms.base import Algorithm
from rlx.cli.outcome import Outcome, overrides
from rlx.config.describing import describe
from rlx.config.files import read_file
from rlx.config.loading import build_config
from rlx.core.wording import table


def algorithms(arguments: argparse.Namespace) -> Outcome:
    build_config(overrides(arguments))  # runs any --imports
    found = [
        {
            "name": name,
            "actions": ["discrete" if discrete else "continuous" for discrete in sorted(registry.forms(name))],
            "learns": _ways(registry.main_form(name)),
            "presets": list(registry.main_form(name).presets),
            "summary": (registry.main_form(name).Params.__doc__ or "").partition("\n")[0],
        }
        for name in registry.names()
    ]
    rows = [
        (entry["name"], ", ".join(entry["learns"]), ", ".join(entry["actions"]), entry["summary"]) for entry in found
    ]
    return Outcome({"algorithms": found}, table(("name", "learns", "actions", ""), rows))


def _ways(form: type[Algorithm]) -> list[str]:
    return [way for way, able in (("offline", form.learns_offline), ("online", form.strategy)) if able]


def config(arguments: argparse.Namespace) -> Outcome:
    named = {"model.model_name": arguments.algorithm} if arguments.algorithm else {}
    settings = build_config(read_file(arguments.config) if arguments.config else {}, overrides(arguments), named)
    registry.require(settings.model.model_name)
    return Outcome(settings.flat(), describe(settings))
