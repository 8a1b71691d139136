"""The commands about data: inspect and convert."""

import argparse
import shlex
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlx.cli.outcome import Outcome, overrides
from rlx.cli.problems import flags, without_problems
from rlx.config.files import read_file
from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.core.errors import ConfigError, UserError
from rlx.core.storage import LocalFolder
from rlx.core.wording import counted, number, table
from rlx.data.dataset import Dataset
from rlx.data.ingest.diagnosis import idle_rewards
from rlx.data.ingest.loading import open_dataset
from rlx.data.settings import DataSettings
from rlx.jobs import inspection

_TRAINING_ONLY = (
    "held_out", "random_share", "history", "reward_scaling", "previous_actions", "max_move", "max_cost_rate",
    "image_shift",
    "observation_scaler", "observation_bounds", "observation_mean", "observation_std",
)  # fmt: skip


def _config(arguments: argparse.Namespace, more: Mapping[str, Any] | None = None) -> Config:
    file = read_file(arguments.config) if arguments.config else {}
    path = {"data.path": arguments.dataset} if arguments.dataset else {}
    return build_config(file, overrides(arguments), path, more or {})


def inspect(arguments: argparse.Namespace) -> Outcome:
    config = _config(arguments)
    if arguments.html and Path(arguments.html).suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The page's name must end in .html, and {arguments.html} does not.")

    def attempt(keys: dict[str, Any]) -> tuple[Dataset, dict[str, Any]]:
        dataset = open_dataset((tried := _config(arguments, keys)).data)
        return dataset, inspection.inspect(tried, dataset)

    def command(found: tuple[Dataset, dict[str, Any]], keys: Mapping[str, Any]) -> str:
        dataset, file = found[0], ["--config", str(arguments.config)] if arguments.config else []
        name = "bc" if dataset.rewards is None or idle_rewards(dataset) else "cql" if dataset.spaces.discrete else "iql"
        name = "bc" if name == "cql" and dataset.spaces.images else name
        words = shlex.join(["rlx", "train", name, config.data.path or "", *file])
        return f"{words} {flags({**overrides(arguments), **keys})}".strip()

    dataset, facts = without_problems(attempt, command)
    facts["command"] = command((dataset, facts), {})
    text = _inspection_text(config.data.path, facts)
    if arguments.html:
        from rlx.report.dataset_page import dataset_page

        path = Path(arguments.html).expanduser().absolute()
        LocalFolder(path.parent).write(
            path.name, dataset_page(Path(config.data.path or "").name, dataset, facts).encode()
        )
        facts["html"], text = str(path), f"{text}\n\nThe page is {path}"
    return Outcome(facts, text)


def _inspection_text(name: str | None, facts: dict[str, Any]) -> str:
    shown = {key: number(value) for key, value in facts.items()}
    lines = [
        f"{name} ({facts['format']})",
        ", ".join(counted(facts[f"{noun}s"], noun) for noun in ("episode", "transition", "terminal")),
    ]
    lines += [f"Dropped: {counted(count, 'row')} {reason}" for reason, count in facts["dropped"].items()]
    if facts["training_transitions"] < facts["transitions"]:
        lines.append("{training_transitions} transitions to train on, {held_out_transitions} held out".format(**shown))
    if facts["return_mean"] is not None:
        lines.append(
            "Return: mean {return_mean}, deviation {return_std}, from {return_min} to {return_max}".format(**shown)
        )
    if images := facts.get("images"):
        listed = ", ".join(f"{label} ({'×'.join(map(str, shape))})" for label, shape in images.items())
        lines.append(f"Images: {listed}; {facts['frames']:,} distinct frames in {facts['frame_bytes'] / 1e6:,.1f} MB")
    if facts["cost_rate"] is not None:
        lines.append(f"Cost rate: {facts['cost_rate']:.3g} for a step")
    lines += [f"The limit on {limit['name']} is broken at {limit['broken']:.2%} of steps" for limit in facts["limits"]]
    if facts["discrete"]:
        lines.append(f"Discrete actions: {', '.join(map(number, facts['action_values']))}")
    else:
        low, high = (
            ", ".join(map(number, side if len(set(side)) > 1 else side[:1])) for side in facts["action_bounds"]
        )
        lines.append(f"Continuous actions, bounded by [{low}] and [{high}]")
    lines += [f"{name} is staged: {', '.join(map(number, levels))}" for name, levels in facts["staged"].items()]
    keys = ("name", "role", "min", "max", "mean", "std")
    lines += ["", table(keys, ([column[key] for key in keys] for column in facts["columns"])), ""]
    if facts["excitation"]:
        rows = [
            (found["action"], f"{found['unexplained']:.1%}", found["deviation"], "yes" if found["enough"] else "no")
            for found in facts["excitation"]
        ]
        lines.append("How much each action varies beyond what the readings and the step before explain:")
        lines += [table(("action", "share of its variance", "deviation", "can the log teach its effect?"), rows), ""]
    lines += [
        textwrap.fill(f"warning: {text}", 110, subsequent_indent="  ", break_on_hyphens=False)
        for text in facts["warnings"]
    ]
    lines += [] if facts["warnings"] else ["Nothing looks wrong."]
    return "\n".join([*lines, "", f"To train on it: {facts['command']}"])


def convert(arguments: argparse.Namespace) -> Outcome:
    config = _config(arguments)
    for name in _TRAINING_ONLY:
        if f"data.{name}" in arguments.keys and getattr(config.data, name) != getattr(DataSettings, name):
            raise ConfigError(f"data.{name} takes effect in training, and a converted dataset does not store it.")
    result = inspection.convert(config, arguments.out)
    done = f"{result['episodes']:,} episodes, {result['transitions']:,} transitions, in {result['path']}"
    return Outcome(result, "\n".join([*(f"warning: {text}" for text in result["warnings"]), *result["notes"], done]))
