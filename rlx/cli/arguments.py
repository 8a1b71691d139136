"""The commands and their arguments."""

import argparse
import difflib
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from rlx.core.errors import UserError, suggest

_KEYS = "Any key of the config can follow as --KEY=VALUE; `rlx config` lists them."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number, at least 1, not {text}")
    return int(text)


def _seed(text: str) -> int:
    return 0 if text == "0" else _count(text)


def _step(text: str) -> int | str:
    if not (text.isdecimal() or text in ("latest", "best")):
        raise argparse.ArgumentTypeError(f"must be a checkpoint's step, latest or best, not {text}")
    return int(text) if text.isdecimal() else text


def _commands(root: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    group = root.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, handler: str, summary: str, *, keys: bool = False) -> argparse.ArgumentParser:
        parser = group.add_parser(
            name, help=summary, description=summary, epilog=_KEYS if keys else None, allow_abbrev=False
        )
        module, function = handler.split(".")
        parser.set_defaults(module=module, function=function, takes_keys=keys)
        parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
        return parser

    out = "where results go; the same command with the same folder resumes (default: under runs/)"
    run = "a run's folder, or a sweep's for its best run or recommended policy"

    parser = command("auto", "verdicts.auto", "From a log to a verdict: train, judge, and write the report.", keys=True)
    parser.add_argument("dataset", nargs="?", metavar="DATASET", help="a path, or a Minari id")
    efforts = "how many seeds and updates, and how wide the networks (default: normal)"
    parser.add_argument("--effort", choices=["quick", "normal", "thorough"], default="normal", help=efforts)
    parser.add_argument("--config", metavar="FILE", help="settings in JSON5 or YAML")
    parser.add_argument("--out", metavar="DIR", help=out)

    parser = command("judge", "verdicts.judge", "Weigh every trained seed against the logged controller.", keys=True)
    parser.add_argument(
        "folders", nargs="+", metavar="DIR", help="sweeps or runs on one log; the first gets the verdict"
    )

    parser = command("pilot", "verdicts.pilot", "Plan and read a few real episodes of the shortlist.", keys=True)
    parser.add_argument("folder", metavar="DIR", help="a folder with a verdict")
    parser.add_argument("--results", metavar="TABLE", help="the episodes so far: policy, return and, with costs, cost")
    parser.add_argument("--episodes", type=_count, metavar="N", help="the most episodes in all (default: 60)")

    parser = command("train", "training.train", "Train one run, with any number of seeds, without Ray.", keys=True)
    parser.add_argument("algorithm", nargs="?", metavar="ALGORITHM", help="one of `rlx list`")
    parser.add_argument("dataset", nargs="?", metavar="DATASET", help="a path, or a Minari id")
    parser.add_argument("--config", metavar="FILE", help="settings in JSON5 or YAML")
    parser.add_argument("--out", metavar="DIR", help=out)
    parser.add_argument("--from", dest="origin", metavar="RUN", help="train on from this run, with its settings")

    parser = command("online", "training.online", "Train one run in an environment, without Ray.", keys=True)
    parser.add_argument("file", nargs="?", metavar="FILE", help="settings in JSON5 or YAML")
    parser.add_argument("--out", metavar="DIR", help=out)
    parser.add_argument("--from", dest="origin", metavar="RUN", help="fine-tune this run, with its settings and data")

    parser = command("sweep", "training.sweep", "Run a sweep on Ray Tune, and rank its runs.", keys=True)
    parser.add_argument("file", metavar="FILE", help="the sweep file")
    parser.add_argument("--out", metavar="DIR", help=out)

    parser.add_argument("--dry-run", action="store_true", help="check every setting, and estimate time and memory")

    command("status", "monitoring.status", "Show how far a sweep or a run has come.").add_argument(
        "folder", metavar="DIR"
    )
    parser = command("report", "reporting.report", "Write a sweep's or a run's results as one HTML page.", keys=True)
    parser.add_argument("folders", nargs="+", metavar="DIR", help="sweeps or runs, or a folder that holds them")
    parser.add_argument("--out", metavar="FILE", help="the page (default: report.html in the first DIR)")
    parser.add_argument(
        "--figures", metavar="FOLDER", help="write the learning curves there as PDF, SVG and PNG instead"
    )
    parser.add_argument("--table", choices=["csv", "markdown", "latex"], help="print datasets by algorithms instead")
    parser = command("sync", "reporting.sync", "Send MLflow and the other trackers what they missed.", keys=True)
    parser.add_argument("folder", metavar="DIR")

    parser = command("demo", "training.demo", "Collect Pendulum data, and sweep three algorithms on it.", keys=True)
    parser.add_argument("--out", metavar="DIR", default="runs/demo", help="where results go (default: runs/demo)")

    parser = command("evaluate", "policies.evaluate", "Score each seed of a run.", keys=True)
    parser.add_argument("run", metavar="RUN", help=run)
    methods = "env rolls out in the environment; fqe and mb_ope estimate from the data alone"
    parser.add_argument("--method", choices=["env", "fqe", "mb_ope"], default="env", help=methods)

    seed = "which of the run's seeds (default: the lowest that did not diverge)"
    parser = command("export", "policies.export", "Write a policy as an ONNX, MLflow or Stable-Baselines3 model.")
    parser.add_argument("run", metavar="RUN", help=run)
    parser.add_argument("--format", choices=["onnx", "mlflow", "sb3"], required=True)
    parser.add_argument("--out", metavar="PATH", required=True, help="a new file, or a new folder for mlflow")
    parser.add_argument("--seed", type=_seed, metavar="N", help=seed)

    parser = command("predict", "policies.predict", "Give a policy's action for each row of a table.", keys=True)
    parser.epilog = "The keys that read a table can follow, such as --data.decimal=comma or --data.episode=batch."
    parser.add_argument("run", metavar="RUN", help=run)
    parser.add_argument("table", metavar="TABLE", help="CSV, Parquet or JSON lines, with the policy's observations")
    parser.add_argument("--out", metavar="FILE", help="a new CSV file (default: standard output)")
    parser.add_argument("--seed", type=_seed, metavar="N", help=seed)

    parser = command("collect", "policies.collect", "Record a policy's episodes as a Minari dataset.")
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id")
    parser.add_argument("--out", metavar="DATASET", required=True, help="a new folder, or a Minari id")
    parser.add_argument("--policy", metavar="random|RUN", default="random", help=f"random (the default), or {run}")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("--experience", action="store_true", help="what the online RUN met as it trained")
    amount.add_argument("--episodes", type=_count, metavar="N", help="how many episodes (default: 100)")
    amount.add_argument("--steps", type=_count, metavar="N", help="whole episodes, until there are this many steps")
    parser.add_argument("--seed", type=_seed, default=0, metavar="N", help="of the episodes and random actions")
    parser.add_argument("--policy-seed", type=_seed, metavar="N", help="which of the run's seeds acts")

    for name in ("train", "online", "export", "predict", "collect"):
        which = "which of RUN's checkpoints; an unfinished run is taken only with this"
        group.choices[name].add_argument("--step", type=_step, metavar="N|latest|best", help=which)
    which = "which of RUN's checkpoints (default: latest)"
    group.choices["evaluate"].add_argument("--step", type=_step, metavar="N|latest|best", help=which)
    for name in ("export", "predict", "collect"):  # the other commands take it as a key of the config
        code = "modules of your own that RUN needs, if you have not used them before"
        group.choices[name].add_argument("--imports", metavar="FILES", help=code)

    for name, summary in (
        ("inspect", "Say what a dataset holds, and what looks wrong."),
        ("convert", "Write a dataset in Minari's format."),
    ):
        parser = command(name, f"datasets.{name}", summary, keys=True)
        parser.add_argument("dataset", nargs="?", metavar="DATASET", help="a path, or a Minari id")
        parser.add_argument("--config", metavar="FILE", help="settings in JSON5 or YAML")
    group.choices["inspect"].add_argument("--html", metavar="FILE", help="also write a page with plots")
    group.choices["convert"].add_argument(
        "--out", metavar="DATASET", required=True, help="a new folder, or a Minari id"
    )
    parser = command("cache", "monitoring.cache", "Show the size of this machine's dataset cache.")
    parser.add_argument("--clear", action="store_true", help="empty it")

    command("list", "catalogue.algorithms", "List the algorithms.", keys=True)
    parser = command("config", "catalogue.config", "Print every setting, as a commented YAML file.", keys=True)
    parser.add_argument("algorithm", nargs="?", metavar="ALGORITHM")
    parser.add_argument("--config", metavar="FILE", help="show the settings that this file gives")
    return dict(group.choices)


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """`keys` holds the --KEY=VALUE overrides, as they were typed."""
    root = _Parser(prog="rlx", description="Offline reinforcement learning on RLlib, Ray Tune and MLflow.")
    commands = _commands(root)
    if not argv or argv[0] in ("-h", "--help"):
        root.parse_args(["--help"])
    if argv[0] not in commands:
        raise UserError(f"There is no command {argv[0]}. {suggest(argv[0], commands)}")
    parser = commands[argv[0]]
    command_words, keys = _split(argv[1:], parser)
    return parser.parse_intermixed_args(command_words, argparse.Namespace(keys=keys))


def _split(words: Sequence[str], parser: argparse.ArgumentParser) -> tuple[list[str], dict[str, Any]]:
    """The command's own arguments, and the overrides. `--KEY VALUE` is taken for `--KEY=VALUE`."""
    flags = list(parser._option_string_actions)
    keys: dict[str, str] = {}
    command_words, remaining = [], list(words)
    while remaining:
        word = remaining.pop(0)
        name, equals, value = word.partition("=")
        if not name.startswith("--") or name in flags:
            if equals and re.fullmatch(r"(hp|data|train|eval|env|model|online|tracking)\.[\w.]+", name):
                raise UserError(f"A setting starts with two dashes: --{word}.")
            command_words.append(word)
            continue
        has_value = equals or (remaining and not remaining[0].startswith("--"))
        if "." not in name and (not parser.get_default("takes_keys") or not has_value or _near(name, flags)):
            raise UserError(f"{parser.prog} has no option {name}. {suggest(name, flags)}")
        if not parser.get_default("takes_keys"):
            raise UserError(f"{parser.prog} takes no settings, such as {name}. See `{parser.prog} --help`.")
        if not has_value:
            raise UserError(f"{name} needs a value, as in {name}=VALUE.")
        keys.pop(name[2:], None)
        keys[name[2:]] = value if equals else remaining.pop(0)
    return command_words, keys


def _near(name: str, flags: list[str]) -> bool:
    return name == "--out" or bool(difflib.get_close_matches(name, flags, cutoff=0.8))
