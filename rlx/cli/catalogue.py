"""The commands that say what there is: list and config."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from rlx.cli.outcome import Outcome, overrides
from rlx.config.files import read_file
from rlx.core.wording import table

BUILT_IN = Path(__file__).with_name("algorithms.json")
"""Spares `rlx list` the import of torch. It is the output of `rlx list --json --imports=[]`, which a test checks."""


def algorithms(arguments: argparse.Namespace) -> Outcome:
    may_have_others = arguments.keys or "rlx.algorithms" in sys.modules
    found = _registered(overrides(arguments)) if may_have_others else json.loads(BUILT_IN.read_bytes())["algorithms"]
    rows = [
        (entry["name"], ", ".join(entry["learns"]), ", ".join(entry["actions"]), entry["summary"]) for entry in found
    ]
    return Outcome({"algorithms": found}, table(("name", "learns", "actions", ""), rows))


def _registered(keys: dict[str, Any]) -> list[dict[str, Any]]:
    from rlx.algorithms import registry
    from rlx.config.loading import build_config

    build_config(keys)  # runs any --imports
    return [
        {
            "name": name,
            "actions": ["discrete" if discrete else "continuous" for discrete in sorted(registry.forms(name))],
            "learns": [way for way, able in (("offline", form.learns_offline), ("online", form.online_mode)) if able],
            "presets": list(form.presets),
            "summary": (form.Params.__doc__ or "").partition("\n")[0],
        }
        for name in registry.names()
        for form in [registry.main_form(name)]
    ]


def config(arguments: argparse.Namespace) -> Outcome:
    from rlx.algorithms import registry
    from rlx.config.describing import describe
    from rlx.config.loading import build_config

    named = {"model.model_name": arguments.algorithm} if arguments.algorithm else {}
    settings = build_config(read_file(arguments.config) if arguments.config else {}, overrides(arguments), named)
    registry.require(settings.model.model_name)
    return Outcome(settings.flat(), describe(settings))
