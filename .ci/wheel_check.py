"""Shows that a built wheel, and an install from a local git URL, each run `rlx demo` outside the checkout.

Each is tried with a compiler, where it must use the native kernel, and without one, where it must use torch.

    make wheel-check

The wheel is built from the working tree, and the git URL gives the last commit. Each goes into a fresh venv. To save
downloading them again, the dependencies that it requires, and no others, are linked in from the venv that runs this.
"""

import contextlib
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections.abc import Iterator
from importlib.metadata import Distribution, distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
# Beside the checkout there may be a wrapper that confines a command to loopback.
CONFINED = list(ROOT.parent.glob("shared/bin/loopback-only"))
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "MLFLOW_TRACKING"))}

NEED_EXTRAS = {"rlx.sb3": "rlx[sb3]", "rlx.tracking.wandb_mirror": "wandb", "rlx.tune.optuna_search": "optuna"}
"""Modules that may fail to import, and what their error then names."""
IMPORT_ALL = f"""
import importlib, pathlib, sys, rlx
home = pathlib.Path(rlx.__file__).resolve().parent
assert home.is_relative_to(sys.prefix), f"rlx is imported from {{home}}"
for file in sorted(set(home.rglob("*.py")) - {{home / "__main__.py"}}):
    name = ".".join(file.relative_to(home.parent).with_suffix("").parts).removesuffix(".__init__")
    try:
        importlib.import_module(name)
    except Exception as error:
        if not any(name.startswith(own) and extra in str(error) for own, extra in {NEED_EXTRAS}.items()):
            raise
"""
SAY_PATH = "import torch; from rlx.kernel.library import path_text; print(path_text(torch.device('cpu')))"


def run(*command: object, folder: Path = ROOT, **environment: str) -> str:
    words, given = list(map(str, command)), {**ENVIRONMENT, **environment}
    return subprocess.run(words, cwd=folder, env=given, check=True, text=True, stdout=subprocess.PIPE).stdout


def pip(compiler: str, *words: object) -> None:
    run(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir", *words, CXX=compiler)


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - started:.0f} s", flush=True)


def required(package: Distribution, extra: str, seen: set[tuple[str, str]]) -> Iterator[Distribution]:
    """All that installing a package with an extra would bring."""
    for need in map(Requirement, package.requires or ()):
        if need.marker is None or need.marker.evaluate({"extra": extra}):
            found = distribution(need.name)
            for own in ("", *need.extras):
                if (found.name, own) not in seen:
                    seen.add((found.name, own))
                    yield found
                    yield from required(found, own, seen)


def install(source: object, home: Path, compiler: str) -> Path:
    """Gives the new venv's site-packages."""
    venv.create(home, symlinks=True)
    pip(compiler, "--python", home / "bin/python", "install", "--no-deps", "--no-compile", source)
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (installed,) = distributions(name="rlx", path=[str(site)])
    for package in required(installed, "", set()):
        for top in {file.parts[0] for file in package.files or ()} - {"..", "__pycache__"}:
            with contextlib.suppress(FileExistsError):  # a namespace that several share
                (site / top).symlink_to(str(package.locate_file(top)))
    return site


def check(name: str, source: object, files: list[str], scratch: Path, compiler: str) -> None:
    home, work = scratch / name / "venv", scratch / name / "work"
    work.mkdir(parents=True)
    with timed(f"{name}: install"):
        site = install(source, home, compiler)
    if missing := [file for file in (*files, "rlx/cli/quickstart.yaml") if not (site / file).is_file()]:
        sys.exit(f"The {name} install lacks {', '.join(missing)}.")
    with timed(f"{name}: import every module"):
        run(*CONFINED, home / "bin/python", "-c", IMPORT_ALL, folder=work)
    path = run(home / "bin/python", "-c", SAY_PATH, folder=work).strip()
    if ("rlx's" in path) != (compiler == "c++"):
        sys.exit(f"The {name} install trains on {path}.")
    with timed(f"{name}: rlx demo, on {path}"):
        printed = run(*CONFINED, home / "bin/rlx", "demo", "--json", folder=work, RLX_CACHE=str(work / "cache"))
    sweep = json.loads(printed)
    if not sweep["best"] or sweep["mlflow"]["error"]:
        sys.exit(f"The demo has no best run, or was not tracked: {sweep['mlflow']}")
    with timed(f"{name}: rlx report"):
        run(*CONFINED, home / "bin/rlx", "report", "runs/demo", folder=work)
    print(f"{name}: the best run is {sweep['best']['id']}, with {sweep['best']['score']:.0f}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="rlx-wheel-") as folder:
        scratch = Path(folder).resolve()
        present = [file for file in run("git", "ls-files", "rlx").splitlines() if (ROOT / file).exists()]
        commit = run("git", "rev-parse", "HEAD").strip()
        committed = run("git", "ls-tree", "-r", "--name-only", commit, "rlx").splitlines()
        for compiler in ("c++", "no-compiler"):
            with timed(f"wheel-{compiler}: build"):
                pip(compiler, "wheel", "--no-deps", "--wheel-dir", scratch / compiler, ROOT)
            check(f"wheel-{compiler}", *(scratch / compiler).glob("*.whl"), present, scratch, compiler)
            check(f"git-{compiler}", f"git+{ROOT.as_uri()}@{commit}", committed, scratch, compiler)


if __name__ == "__main__":
    main()
