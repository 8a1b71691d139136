"""The artifact `policy`: a copy of a run's folder, with the files that make it an MLflow model."""

import dataclasses
import functools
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
    config, found = run.latest_settings(), False
    files: dict[str, bytes] = {}
    for seed in (member.seed for member in run.result().members if member.seed in seeds and member.steps):
        source = run.member(seed)
        target = Path(source.folder.location).name
        manifest = source.manifest()
        manifest = dataclasses.replace(manifest, checkpoints=manifest.checkpoints[-1:])
        for name in (*(saved.file for saved in (*manifest.checkpoints, manifest.best) if saved), METRICS):
            files[f"{target}/{name}"] = source.folder.read(name) or b""
        files[f"{target}/{MANIFEST}"] = encode(manifest, MANIFEST_FORMAT)
        found |= bool(manifest.checkpoints)
    record = dataclasses.replace(run.record, config=config | run.member_settings(seeds))
    files[RECORD] = encode(record, FORMAT)  # encoded anew, without what format 1 leaked
    if record.code:
        write_copies(LocalFolder(path), record.code, read_copies(run.folder, record.code))
    flavor = {
        "loader_module": "rlx.export.tracked",
        "python_version": platform.python_version(),
        "env": {"virtualenv": "python_env.yaml"},
    }
    model = {
        "artifact_path": "policy",
        "run_id": run_id,
        "mlflow_version": _version("mlflow"),
        "flavors": {"python_function": flavor},
        "signature": signature(record.problem.units),
        "metadata": {"rlx": {"format_version": 1, "run": run.id, "seeds": seeds}},
    }
    environment = {"python": platform.python_version(), "build_dependencies": ["pip"]}
    texts = {
        "MLmodel": json.dumps(model, indent=1),  # JSON is YAML too
        "python_env.yaml": json.dumps(environment | {"dependencies": ["-r requirements.txt"]}, indent=1),
        "requirements.txt": _requirements(),
    }
    # The copy is uploaded and then deleted, so it does not wait for the disk as a folder's writes do.
    for name, content in (files | {name: text.encode() for name, text in texts.items()}).items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(content)
    return found


_version = functools.cache(metadata.version)


@functools.cache
def _requirements() -> str:
    """rlx is named by where it was installed from, since its name on PyPI is another project's."""
    origin = json.loads(metadata.distribution("rlx").read_text("direct_url.json") or "{}")
    lines = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in ("mlflow", "numpy", "torch")]
    if url := origin.get("url"):
        url, source = Address.parse(url).public, origin.get("vcs_info")
        lines.append(f"rlx @ {source['vcs']}+{url}@{source['commit_id']}" if source else f"rlx @ {url}")
    return "\n".join(lines) + "\n"
