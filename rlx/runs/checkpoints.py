"""One member's folder: its checkpoints, its logged metrics, and the manifest that makes them count."""

import contextlib
import dataclasses
import hashlib
import json
import logging
import math
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from rlx.core.errors import Damaged, LostLock, UserError
from rlx.core.records import decode, encode
from rlx.core.storage import Folder

if TYPE_CHECKING:
    from torch import Tensor

FORMAT = 2
_TENSORS_FORMAT = 1
KEPT = 2
"""If the last checkpoint is damaged, training goes back to the one before."""
MANIFEST, METRICS = "manifest.json", "metrics.jsonl"
_SPARE_METRICS = f".{METRICS}.spare"
"""The curves as they were at the last checkpoint."""
_CHECKPOINT = re.compile(r"step-(?P<step>\d+)-(?P<hash>[0-9a-f]{8})\.safetensors")
_BEST = re.compile(r"best-\d+-[0-9a-f]{8}\.safetensors")
RETURN = "eval/return_mean"
SCORING = "scoring"
"""In `Progress.pending`: an offline run's rollouts and estimates."""

Status = Literal["pending", "running", "finished", "stopped", "diverged", "failed"]
Row = dict[str, Any]
"""`step`, `time`, and the metrics logged at that step. A value that was not finite is None."""
log = logging.getLogger("rlx")


@dataclass(frozen=True, kw_only=True)
class Progress:
    step: int = 0
    seconds: float = 0.0
    """Time that its stack has spent in the update loop."""
    diverged_at: int | None = None
    returns: tuple[float, ...] = ()
    """The episode returns of its latest evaluation."""
    sums: dict[str, tuple[float, int]] = field(default_factory=dict)
    """Each metric's total and count since the last summary, so that resuming does not change its curve."""
    pending: tuple[str, ...] = ()
    """Work that is due at this step and not yet done, such as its evaluation. A resumed run does it first."""
    path: str = "torch"
    """What made the updates: a form of the native kernel, torch on a CPU, or cuda. Each rounds in its own way."""


@dataclass(frozen=True, kw_only=True)
class MemberState:
    progress: Progress
    history: list[Row]
    tensors: "dict[str, Tensor]"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    file: str
    sha256: str
    progress: Progress
    named: bool = False
    """Whether the user asked for this very step to be saved. Then it stands for the run, even an unfinished one."""


@dataclass(frozen=True, kw_only=True)
class Best(Checkpoint):
    """The agent at its highest mean return so far. It has no buffers, so training does not resume from it."""

    return_mean: float


@dataclass(frozen=True, kw_only=True)
class Manifest:
    status: Status = "pending"
    progress: Progress = field(default_factory=Progress)
    """May be ahead of the last checkpoint while the member is running."""
    metrics: dict[str, float | None] = field(default_factory=dict)
    """The latest value of each."""
    checkpoints: tuple[Checkpoint, ...] = ()
    reason: str | None = None
    """Why it failed, or which scheduler stopped it."""
    best: Best | None = None
    started: float | None = None
    """When its training first began, in seconds since 1970."""

    def __post_init__(self) -> None:
        lacks_weights = self.status == "finished" and not self.checkpoints
        lacks_step = self.status == "diverged" and self.progress.diverged_at is None
        named = all(_CHECKPOINT.fullmatch(saved.file) for saved in self.checkpoints)
        named &= self.best is None or bool(_BEST.fullmatch(self.best.file))
        if lacks_weights or lacks_step or not named or not all(math.isfinite(v or 0) for v in self.metrics.values()):
            raise ValueError("the manifest contradicts itself")


class MemberFolder:
    """Only the one trial that trains a member writes here."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._published: bytes | None = None

    def manifest(self) -> Manifest:
        content = self.folder.read(MANIFEST)
        if content is None and self.checkpoint_files():
            content = self.folder.read(MANIFEST) or b""  # a writer may have made both just now
        return Manifest() if content is None else decode(Manifest, content, FORMAT, f"{self.folder}/{MANIFEST}")

    def checkpoint_files(self) -> list[str]:
        return [name for name in self.folder.names() if _CHECKPOINT.fullmatch(name)]

    def repair(self) -> None:
        """Rebuild a damaged manifest from the checkpoints' own files, whose names hold their steps and hashes."""
        with contextlib.suppress(Damaged):
            self.manifest()
            return
        rows, checkpoints = self._rows(), []
        for name in self.checkpoint_files():
            sha256, step = hashlib.sha256(self.folder.read(name) or b"").hexdigest(), int(name.split("-")[1])
            diverged_at = next((row["step"] for row in rows if row["step"] <= step and None in row.values()), None)
            if name.endswith(f"-{sha256[:8]}.safetensors"):
                progress = Progress(step=step, diverged_at=diverged_at, pending=(SCORING,))
                checkpoints.append(Checkpoint(file=name, sha256=sha256, progress=progress))
        progress = checkpoints[-1].progress if checkpoints else Progress()
        metrics = _latest(row for row in rows if row["step"] <= progress.step)
        log.warning(f"{self.folder}/{MANIFEST} was damaged, and is rebuilt from the checkpoints beside it.")
        manifest = Manifest(status="stopped", progress=progress, metrics=metrics, checkpoints=tuple(checkpoints))
        self._publish(dataclasses.replace(manifest, best=self._found_best(rows)))

    def _found_best(self, rows: list[Row]) -> Best | None:
        returns = {row["step"]: row.get(RETURN) for row in rows}
        for name in sorted(filter(_BEST.fullmatch, self.folder.names()), reverse=True):
            sha256, step = hashlib.sha256(self.folder.read(name) or b"").hexdigest(), int(name.split("-")[1])
            if name.endswith(f"-{sha256[:8]}.safetensors") and (score := returns.get(step)) is not None:
                return Best(file=name, sha256=sha256, progress=Progress(step=step), return_mean=score)
        return None

    def done(self, *, verify: bool = False) -> bool:
        """Whether the member needs no more training. `verify` also checks that its last checkpoint is sound."""
        manifest = self.manifest()
        if manifest.status not in ("finished", "diverged"):
            return False
        return not verify or bool(manifest.checkpoints and self._content(manifest.checkpoints[-1]))

    def checkpoint_step(self, *, verify: bool = False) -> int:
        """The last step that is saved with its scores. With `verify`, a damaged checkpoint does not count."""
        scored = [saved for saved in reversed(self.manifest().checkpoints) if not saved.progress.pending]
        return next((saved.progress.step for saved in scored if not verify or self._content(saved)), 0)

    def adopt(self, donor: MemberState) -> None:
        """Take another member's checkpoint as this one's only one. The curves so far stay this member's."""
        self.write("running", donor.progress, self.history(), donor.tensors, kept=1)

    def _content(self, saved: Checkpoint) -> bytes | None:
        content = self.folder.read(saved.file) or b""
        return content if hashlib.sha256(content).hexdigest() == saved.sha256 else None

    def history(self, until: int | None = None) -> list[Row]:
        """The rows up to a step: by default, the one in the manifest."""
        manifest = self.manifest()
        rows, whole = _read_rows(self.folder.read(METRICS))
        rows = [row for row in rows if row["step"] <= manifest.progress.step]
        if not (whole and _latest(rows).items() >= manifest.metrics.items()):
            rows = [row for row in self._rows() if row["step"] <= manifest.progress.step]
            if manifest.status != "running" and not _latest(rows).items() >= manifest.metrics.items():
                log.warning(f"{self.folder}/{METRICS} is missing or damaged, so its curves lack some points.")
                if manifest.status == "finished":  # the manifest has the last row's values
                    last = {"step": manifest.progress.step, "time": rows[-1]["time"] if rows else 0}
                    rows = [*(row for row in rows if row["step"] < last["step"]), last | manifest.metrics]
        return [row for row in rows if until is None or row["step"] <= until]

    def _rows(self) -> list[Row]:
        """Every row that can still be read, from the curves or their spare copy."""
        rows = [row for name in (METRICS, _SPARE_METRICS) for row in _read_rows(self.folder.read(name))[0]]
        return sorted({row["step"]: row for row in rows}.values(), key=lambda row: row["step"])

    def write(
        self,
        status: Status,
        progress: Progress,
        history: list[Row],
        tensors: "dict[str, Tensor] | None",
        *,
        kept: int = KEPT,
        named: bool = False,
    ) -> None:
        """Record progress, with a checkpoint if there are tensors. Nothing counts until the manifest is written."""
        manifest = self._own_manifest()
        checkpoints = [saved for saved in manifest.checkpoints if saved.progress.step <= progress.step]
        curves = "".join(json.dumps(row) + "\n" for row in history).encode()
        if tensors is not None:
            name, sha256, content = _packed("step", progress.step, tensors)
            new = Checkpoint(file=name, sha256=sha256, progress=progress, named=named)
            if self._published is None or name not in (saved.file for saved in checkpoints) or not self._content(new):
                self.folder.write(name, content)
            checkpoints = [*(saved for saved in checkpoints if saved.progress.step < progress.step), new][-kept:]
            self.folder.write(_SPARE_METRICS, curves)
        self.folder.write(METRICS, curves)
        manifest = Manifest(
            status=status,
            progress=progress,
            metrics=_latest(history),
            checkpoints=tuple(checkpoints),
            best=manifest.best,
            started=manifest.started or (history[0]["time"] if history else round(time.time(), 3)),
        )
        self._publish(manifest)
        if tensors is not None:
            self._delete_unnamed(manifest)

    def write_best(self, progress: Progress, return_mean: float, tensors: "dict[str, Tensor]") -> None:
        """Keep these weights as the best, unless better ones are kept from before a fault."""
        manifest = self._own_manifest()
        if manifest.best is None or manifest.best.return_mean < return_mean or not self._content(manifest.best):
            name, sha256, content = _packed("best", progress.step, tensors)
            self.folder.write(name, content)
            best = Best(file=name, sha256=sha256, progress=progress, return_mean=return_mean)
            self._publish(manifest := dataclasses.replace(manifest, best=best))
            self._delete_unnamed(manifest)

    def _own_manifest(self) -> Manifest:
        if self._published is not None and (found := self.folder.read(MANIFEST)) != self._published:
            with contextlib.suppress(Damaged):
                decode(Manifest, found or b"", FORMAT, self.folder)
                raise LostLock(self.folder)  # a sound manifest that this object did not write is another writer's
            self.repair()
        return self.manifest()

    def _delete_unnamed(self, manifest: Manifest) -> None:
        named = {saved.file for saved in (*manifest.checkpoints, manifest.best) if saved}
        for name in self.folder.names():
            if name.endswith((".safetensors", ".partial")) and name not in named:
                self.folder.delete(name)

    def reopen(self) -> None:
        """There is more to train on. Its returns so far were over fewer experiences, so none is the best."""
        if (manifest := self.manifest()).status != "diverged":
            status: Status = "stopped" if manifest.status == "finished" else manifest.status
            self._publish(dataclasses.replace(manifest, status=status, best=None))

    def mark(self, status: Status, reason: str | None = None) -> None:
        self._publish(dataclasses.replace(self.manifest(), status=status, reason=reason))

    def _publish(self, manifest: Manifest) -> None:
        content, self._published = encode(manifest, FORMAT), None  # a write that fails may have gone through
        self.folder.write(MANIFEST, content)
        self._published = content

    def load(self, step: int | Literal["best"] | None = None) -> MemberState:
        """The checkpoint at a step: by default, the last one."""
        import safetensors.torch

        manifest = self.manifest()
        found = [saved for saved in manifest.checkpoints if step in (None, saved.progress.step)]
        found += [manifest.best] if manifest.best and step == "best" else []
        if not found:
            raise UserError(f"{self.folder} has no checkpoint yet.")
        saved = found[-1]
        content = self._content(saved)
        if content is None:
            raise Damaged(f"The checkpoint {self.folder}/{saved.file} is missing or damaged.")
        history = self.history(saved.progress.step)
        return MemberState(progress=saved.progress, history=history, tensors=safetensors.torch.load(content))

    def load_sound(self) -> MemberState | None:
        """The last checkpoint that is not damaged, if there is one."""
        for saved in reversed(self.manifest().checkpoints):
            try:
                return self.load(saved.progress.step)
            except Damaged as error:
                log.warning(f"{error} Training goes back to an earlier step.")
        return None


def _packed(kind: str, step: int, tensors: "dict[str, Tensor]") -> tuple[str, str, bytes]:
    """A file's name, hash and content. The name has the hash, so no file that a manifest names is ever replaced."""
    import safetensors.torch

    content = safetensors.torch.save(tensors, {"format": str(_TENSORS_FORMAT)})
    sha256 = hashlib.sha256(content).hexdigest()
    return f"{kind}-{step:09}-{sha256[:8]}.safetensors", sha256, content


def _read_rows(content: bytes | None) -> tuple[list[Row], bool]:
    """The sound rows of a `metrics.jsonl`, and whether every line is one."""
    rows, lines = [], (content or b"").splitlines()
    for line in lines:
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
            row = json.loads(line)
            if type(row["step"]) is int and row["time"] >= 0 and all(v is None or v - v == 0 for v in row.values()):
                rows.append(row)
    return rows, len(rows) == len(lines)


def _latest(rows: Iterable[Row]) -> dict[str, float | None]:
    return {key: value for row in rows for key, value in row.items() if key not in ("step", "time")}
