"""The artifact `policy`: a copy of a run's folder, with the files that make it an MLflow model."""

import dataclasses
import json
import platform
from importlib import metadata
from pathlib import Path

from rlx.core.credentials import Address
from rlx.core.records import encode
from rlx.core.storage import LocalFolder
from rlx.runs.checkpoints import FORMAT as MANIFEST_FORMAT
from rlx.runs.checkpoints import MANIFEST, METRICS
from rlx.runs.code import read_copies, write_copies
from rlx.runs.run_folder import FORMAT, RECORD, RunFolder
from rlx.tracking.signature import signature


def write_policy(run: RunFolder, seeds: list[int], path: Path, run_id: str) -> bool:
    """Copy these seeds' last and best checkpoints, and say whether there were any."""
    copy, config, found = RunFolder(LocalFolder(path)), run.latest_settings(), False
    for seed in (member.seed for member in run.result().members if member.seed in seeds and member.steps):
        source, target = run.member(seed), copy.member(seed).folder
        manifest = source.manifest()
        manifest = dataclasses.replace(manifest, checkpoints=manifest.checkpoints[-1:])
        for name in (*(saved.file for saved in (*manifest.checkpoints, manifest.best) if saved), METRICS):
            target.write(name, source.folder.read(name) or b"")
        target.write(MANIFEST, encode(manifest, MANIFEST_FORMAT))
        found |= bool(manifest.checkpoints)
    record = dataclasses.replace(run.record, config=config | run.member_settings(seeds))
    copy.folder.write(RECORD, encode(record, FORMAT))  # encoded anew, without what format 1 leaked
    if record.code:
        write_copies(copy.folder, record.code, read_copies(run.folder, record.code))
    flavor = {
        "loader_module": "rlx.export.tracked",
        "python_version": platform.python_version(),
        "env": {"virtualenv": "python_env.yaml"},
    }
    model = {
        "artifact_path": "policy",
        "run_id": run_id,
        "mlflow_version": metadata.version("mlflow"),
        "flavors": {"python_function": flavor},
        "signature": signature(record.problem.units),
        "metadata": {"rlx": {"format_version": 1, "run": run.id, "seeds": seeds}},
    }
    environment = {"python": platform.python_version(), "build_dependencies": ["pip"]}
    files = {
        "MLmodel": json.dumps(model, indent=1),  # JSON is YAML too
        "python_env.yaml": json.dumps(environment | {"dependencies": ["-r requirements.txt"]}, indent=1),
        "requirements.txt": _requirements(),
    }
    for name, text in files.items():
        copy.folder.write(name, text.encode())
    return found


def _requirements() -> str:
    """rlx is named by where it was installed from, since its name on PyPI is another project's."""
    origin = json.loads(metadata.distribution("rlx").read_text("direct_url.json") or "{}")
    lines = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in ("mlflow", "numpy", "torch")]
    if url := origin.get("url"):
        url, source = Address.parse(url).public, origin.get("vcs_info")
        lines.append(f"rlx @ {source['vcs']}+{url}@{source['commit_id']}" if source else f"rlx @ {url}")
    return "\n".join(lines) + "\n"
