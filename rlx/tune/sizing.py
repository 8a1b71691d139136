"""How many members to put in a trial."""

import math

import psutil
import torch

from rlx.config.sweep import SweepSpec
from rlx.core.cpu import cores
from rlx.jobs.costs import PROCESS_BYTES
from rlx.tune.opening import pack
from rlx.tune.plan import PlannedRun


def members_for(total: int, seeds: int, *, slots: int, free_bytes: float, member_bytes: float) -> int:
    """The most members that fit in half of a slot's free memory and leave no slot idle, in whole runs if one fits."""
    max_members = max(1, min(math.ceil(total / slots), int(free_bytes / slots / 2 / member_bytes)))
    return max_members - max_members % seeds if max_members > seeds else max_members


def suggest_members(spec: SweepSpec, runs: list[PlannedRun], member_bytes: float, dataset_bytes: int) -> int | None:
    """`members_per_trial` for this machine, or None if the trials need a GPU that it lacks, or the search decides."""
    if spec.scheduler or spec.search == "optuna" or (spec.resources.gpu and not torch.cuda.is_available()):
        return None
    if spec.resources.gpu:
        devices = range(torch.cuda.device_count())
        slots = max(1, int(len(devices) / spec.resources.gpu))
        free = sum(torch.cuda.mem_get_info(device)[0] for device in devices) - slots * dataset_bytes
    else:
        slots = max(1, int(cores() / spec.resources.cpu))
        free = psutil.virtual_memory().available - slots * PROCESS_BYTES
    seeds = [len(run.config.train.seeds) for run in runs]
    stacks = pack(runs, sum(seeds))
    max_members = members_for(sum(seeds), max(seeds), slots=slots, free_bytes=free, member_bytes=member_bytes)
    return min(max_members, max(map(len, stacks)))
