"""The README, the changelog and docs/, checked and run from their own text. test_tutorial.py runs the tutorial."""

import argparse
import ast
import builtins
import contextlib
import functools
import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, flags
from benchmarks.harness.samples import pendulum_arrays, write_hdf5
from rlx.algorithms import registry
from rlx.cli.arguments import _commands, parse_arguments
from rlx.config import d2c_keys
from rlx.config.files import dotted, read_file
from rlx.config.loading import _hints, _mapping_around, build_config, plain_key
from rlx.config.sweep import read_sweep
from rlx.jobs.online import OnlineJob
from rlx.jobs.resolving import job_class
from rlx.tune.plan import Planner
from tests.support.settings import SMALL_PHASES

PAGES = {path.stem: path for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")))}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
SHELLS = ("sh", "bash")
every_page = pytest.mark.parametrize("page", PAGES)


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(PAGES[page].read_text()) if language in languages]


def prose(path):
    return FENCE.sub("", path.read_text())


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(PAGES[page]))]


def commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line.partition(" > ")[0], comments=True)[1:] for line in lines if line.startswith("rlx ")]


def is_synopsis(words):
    return any(re.fullmatch(r"\[?[A-Z]{3,}\]?", word) for word in words)


@functools.cache
def hints():
    return {key: hint for name in registry.names() for key, hint in _hints(name).items()}


def exists(key):
    """As a key or a section, of any algorithm, or in D2C's spelling."""
    plain = plain_key(key)
    known = (*hints(), *d2c_keys.SPELLINGS)
    return any(f"{own}.".startswith(f"{plain}.") for own in known) or bool(_mapping_around(plain, hints()))


@every_page
def test_links_and_anchors_resolve(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', re.sub(r"`[^`]+`", "", prose(PAGES[page]))):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], link


@every_page
def test_commands_parse_and_their_flags_and_keys_exist(page):
    shown = [words for code in blocks(page, *SHELLS) for words in commands(code)]
    for words in shown:
        if not is_synopsis(words):
            parse_arguments([word for word in words if not word.startswith("${")])
    parsers = _commands(argparse.ArgumentParser())
    for name, *rest in (*shown, *(words for span in spans(page) for words in commands(span))):
        assert name in (*parsers, "--help")
        for flag in re.findall(r"(?<![\w-])--[\w.-]+", " ".join(rest)):
            key = flag.removeprefix("--").removesuffix(".KEY")
            if flag not in parsers[name]._option_string_actions:
                assert parsers[name].get_default("takes_keys") and (key == "KEY" or exists(key)), (name, flag)


@every_page
def test_keys_in_the_text_exist(page):
    sections = "|".join({key.partition(".")[0] for key in hints()})
    keys = {
        found[1] for span in spans(page) if (found := re.match(rf"-*((?:{sections})(\.[a-z_0-9]+)+)($|[=:])", span))
    }
    others = ("_ckpt_dir", "data.fingerprint", ".json", ".yaml", ".md")  # a D2C script's, MLflow's, and files
    others += ("data.late_resets",) * ("CHANGELOG" in page)  # which says that it is gone
    assert [key for key in keys if not (exists(key) or key.endswith(others))] == []


@every_page
def test_yaml_loads_as_a_config_or_a_sweep(page):
    for code in blocks(page, "yaml"):
        Path("block.yaml").write_text(code)
        if "config" in (content := read_file("block.yaml")):
            spec = read_sweep("block.yaml", {})
            assert [build_config(spec.config, setting) for setting in Planner(spec).settings()]
        else:
            assert build_config(content).model.model_name == dict(dotted(content))["model.model_name"]


def imports_are_slow(page):
    return any(re.search(r"\b(ray|stable_baselines3|onnxruntime)\b", code) for code in blocks(page, "python"))


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.slow] * imports_are_slow(page)) for page in PAGES if blocks(page, "python")],
)
def test_python_compiles_and_names_only_what_exists(page):
    tree, imported = ast.parse("\n".join(blocks(page, "python"))), {}
    compile(tree, page, "exec")
    nodes = list(ast.walk(tree))
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    exec(compile(ast.Module(imports, []), page, "exec"), imported)

    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    assert {node.id for node in names} - {*bound, *imported, *dir(builtins)} == set()
    for node in nodes:
        if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", name := ast.unparse(node)):
            first, *rest = name.split(".")
            if first in imported:
                functools.reduce(getattr, rest, imported[first])


@pytest.mark.slow
def test_python_names_in_the_text_exist():
    found = (re.match(r"rlx(\.\w+)+(?=$|\()", span) for page in PAGES for span in spans(page))
    names = {name[0] for name in found if name}
    assert "rlx.load_policy" in names
    tags = set(re.findall(r'"(rlx\.\w+)"', "".join(file.read_text() for file in (ROOT / "rlx/tracking").glob("*.py"))))
    for name in names - tags - {f"rlx.{algorithm}" for algorithm in registry.names()}:  # MLflow's, and Tune's
        pkgutil.resolve_name(name)


# Each kind of work gets these on top of what the page gives it. Networks and seeds stay the page's own.
BRIEF = {"eval.n_eval_episodes": 1, "eval.max_episode_steps": 5}
UNTRACKED = {**BRIEF, "tracking.enabled": False}
OFFLINE = {**UNTRACKED, **SMALL_PHASES, "train.total_train_steps": 4, "eval.ope.fqe.train_steps": 4}
ONLINE = {**UNTRACKED, "online.budget": 16, "online.epoch": 8}


def with_less(words):
    """A sweep is planned and timed, which checks every setting and needs no Ray."""
    command = words[0]
    if command == "collect":
        return words if "--experience" in words else [*words, "--episodes=2"]
    if command == "sweep":
        return [*words, *flags(BRIEF), "--dry-run"]
    if command == "evaluate" and "--method" in words:
        return words
    return [*words, *flags({"train": OFFLINE, "online": ONLINE, "evaluate": BRIEF, "report": BRIEF}.get(command, {}))]


def briefly(train, less):
    def call(algorithm, source=None, overrides=None, **options):
        return train(algorithm, source, {**dict(dotted(overrides or {})), **less}, **options)

    return call


def is_to_run(words):
    """The demo needs Ray, and `make wheel-check` runs it. A page may collect again what the README did."""
    collected = words[0] == "collect" and Path(words[words.index("--out") + 1]).exists()
    return not (is_synopsis(words) or words[0] == "demo" or collected)


def succeed(words):
    done = cli(*with_less(words))
    assert done.status == 0, f"rlx {' '.join(words)}\n{done.err}"


def follow(page):
    """Run a page's blocks in order, but for synopses and for what needs Ray. Gives how many steps that was."""
    scope, steps = {}, 0
    for language, code in FENCE.findall(PAGES[page].read_text()):
        is_shell = language in SHELLS and "rlx auto" not in code  # test_tutorial.py runs that
        todo = [words for words in commands(code) if is_to_run(words)] if is_shell else []
        if module := re.match(r"# (\S+\.py)", code):
            Path(module[1]).write_text(code)
        if language == "yaml":
            name = re.match(r"# (\S+\.yaml)|", code)[1]
            Path(name or "block.yaml").write_text(code)
            if not name and "config" in read_file("block.yaml"):
                todo = [["sweep", "block.yaml", "--data.path=data/pendulum"]]
            elif not name:
                online = job_class(build_config(read_file("block.yaml"))) is OnlineJob
                todo = [["online", "block.yaml"] if online else ["train", "--config", "block.yaml"]]
        for words in todo:
            succeed(words)
        if runs := language == "python" and not re.search(r"^(from|import) ray\b", code, re.MULTILINE):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(rlx, "train", briefly(rlx.train, OFFLINE))
                patch.setattr(rlx, "train_online", briefly(rlx.train_online, ONLINE))
                exec(compile(code, page, "exec"), scope)
        steps += len(todo) + runs
    return steps


@pytest.fixture(scope="module")
def after_the_readme(tmp_path_factory):
    """A clone in which the README has been followed."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("readme")):
        for name in ("examples", "tune_configs"):
            Path(name).symlink_to(ROOT / name)
        assert follow("README")
    return folder


@pytest.mark.slow
def test_the_readme_leads_to_a_finished_run(after_the_readme):
    assert list(rlx.load_results(after_the_readme / "runs/first")["status"]) == ["finished"] * 3


def a_readers_own_files():
    """Those that the pages take the reader to have."""
    arrays = pendulum_arrays(1)
    np.savez("log.npz", **arrays)
    Path("data/d4rl/mujoco").mkdir(parents=True)
    write_hdf5("data/d4rl/mujoco/hopper_medium-v2.hdf5", **arrays)
    Path("model_config.json5").write_text("{model: {model_name: 'td3_bc'}}")
    columns = np.hstack([arrays["observations"][:, :2], arrays["actions"]])
    table = pandas.DataFrame(columns, columns=["temperature 1", "temperature 2", "heater"]).rename_axis("Time (sec)")
    table.to_csv("plant.csv")
    table.drop(columns="heater").to_csv("today.csv")
    succeed(["train", "bc", "plant.csv", "--data.actions=heater", "--out", "runs/plant"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        "data",
        "formats",
        "tables",
        "models",
        "estimates",
        "deploy",
        "d2c",
        "sweeps",
        "online",
        "sb3",
        "images",
        "networks",
    ],
)
def test_a_page_is_followed(page, after_the_readme, monkeypatch):
    shutil.copytree(after_the_readme, ".", symlinks=True, dirs_exist_ok=True)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    if page == "sb3":
        monkeypatch.setitem(ONLINE, "online.budget", 104)  # past its learning_starts
    a_readers_own_files()
    assert follow(page)
