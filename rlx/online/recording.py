"""Keeping every training step in a member's folder, a file for each checkpoint, and reading them back as episodes."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.numpy

from rlx.core.errors import UserError
from rlx.core.records import refuse_later
from rlx.data.writers.minari import write_minari
from rlx.envs import given
from rlx.envs.fitting import check_fit
from rlx.envs.making import EnvPlan
from rlx.envs.rollout import TransitionBatch, flat_env
from rlx.runs.checkpoints import MemberFolder
from rlx.runs.run_folder import RunFolder
from rlx.training.loop import Loop
from rlx.training.recorder import Recorder

FORMAT = 1
_FIELDS = [item.name for item in dataclasses.fields(TransitionBatch) if item.name != "infos"]


def _name(first_step: int) -> str:
    return f"from-{first_step:012}.safetensors"


class StepRecorder(Recorder):
    """A file is named for its first step, so one that outran the last checkpoint is replaced on resuming."""

    def attach(self, loop: Any) -> None:
        super().attach(loop)
        self._batches: list[TransitionBatch] = []
        loop.step_listeners.append(lambda batch: self._batches.append(dataclasses.replace(batch, infos=())))

    def save(self, loop: Loop, *, stopped: bool = False, named: bool = False) -> None:
        if self._batches:
            fields = {name: np.stack([getattr(batch, name) for batch in self._batches]) for name in _FIELDS}
            for index, member in self._writable():
                member_fields = {
                    name: np.split(values, len(self._members), axis=1)[index].copy() for name, values in fields.items()
                }
                content = safetensors.numpy.save({**member_fields, "format": np.array([FORMAT])})
                (member.folder / "experience").write(_name(self.saved_step), content)
            self._batches.clear()
        super().save(loop, stopped=stopped, named=named)


def recorded_episodes(member: MemberFolder) -> Iterator[dict[str, np.ndarray]]:
    """Episodes as the fields of Minari's `EpisodeBuffer`. An episode that a stop cut off is marked truncated."""
    step, last, open_steps = 0, member.checkpoint_step(), dict[int, list[dict[str, np.ndarray]]]()
    while step < last:
        where = member.folder / "experience"
        try:
            chunk = safetensors.numpy.load(where.read(_name(step)) or b"")
        except safetensors.SafetensorError as error:
            raise UserError(f"{where}/{_name(step)} is missing or damaged. Was online.record off?") from error
        refuse_later(int(chunk.pop("format")[0]), FORMAT, where)
        count, envs = chunk["rewards"].shape
        for env in range(envs):
            starts = np.flatnonzero(chunk["first"][:, env])
            for start, end in zip([0, *starts], [*starts, count], strict=True):
                if start < end:
                    if chunk["first"][start, env] and env in open_steps:
                        yield _episode(open_steps.pop(env))
                    open_steps.setdefault(env, []).append({k: v[start:end, env] for k, v in chunk.items()})
        step += count * envs
    yield from map(_episode, open_steps.values())


def _episode(pieces: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    steps = {name: np.concatenate([piece[name] for piece in pieces]) for name in _FIELDS}
    steps["truncated"][-1] |= not steps["terminated"][-1]
    return {
        "observations": np.concatenate([steps["observations"], steps["next_observations"][-1:]]),
        "actions": steps["actions"],
        "rewards": steps["rewards"],
        "terminations": steps["terminated"],
        "truncations": steps["truncated"],
    }


def save_experience(run: RunFolder | None, seed: int | None, plan: EnvPlan, out: str) -> dict[str, Any]:
    """Write what one of an online run's members met as a Minari dataset, with flat observations."""
    if run is None or not run.record.problem.experiences:
        raise UserError("--experience needs an online run, named with --policy.")
    if seed not in (None, *run.seeds):
        raise UserError(f"{run.folder} has no seed {seed}. Its seeds are {run.seeds}.")
    known = sorted({stage.id for stage in run.record.problem.experiences})
    if plan.id not in known and not any(name.startswith(given.PREFIX) for name in known):
        raise UserError(f"{run.folder} was trained in {', '.join(known)}, not in {plan.id}.")
    member = run.member(min(run.seeds) if seed is None else seed)
    if not member.checkpoint_step():
        raise UserError(f"{member.folder} has no checkpoint yet.")
    with contextlib.closing(flat_env(plan)) as env:
        check_fit(env, plan.id, run.record.problem.units.spaces)
        spec = plan.spec() if plan.id in known else None  # another environment only lends its spaces
        metadata = {"algorithm_name": f"the experience of {run.id}"} | ({"env_spec": json.dumps(spec)} if spec else {})
        return write_minari(out, recorded_episodes(member), env.observation_space, env.action_space, metadata)
