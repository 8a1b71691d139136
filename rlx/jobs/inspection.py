"""Loading, inspecting and converting a dataset, with the same units and warnings that training would have."""

import dataclasses
import logging
from typing import Any

import numpy as np

from rlx.config.loading import build_config
from rlx.config.tree import Config
from rlx.data.chunks import column_stats
from rlx.data.dataset import Dataset
from rlx.data.ingest.loading import open_dataset, reading_keys_set
from rlx.data.limits import Limit
from rlx.data.scaling import count_clipped
from rlx.data.selection import split
from rlx.data.writers.minari import destination
from rlx.evaluation.excitation import excitation
from rlx.jobs.data_checks import check_data_and_env
from rlx.jobs.resolving import Inputs

log = logging.getLogger("rlx")


def checked_dataset(inputs: Inputs) -> Dataset:
    """The dataset, which remembers the settings that take effect only in training."""
    settings = build_config(*inputs.layers)
    data = inputs.open(settings)
    for warning in check_data_and_env(settings, data).warnings:
        log.warning(warning)
    spent, defaults = ("data.path", *reading_keys_set(settings.data)), build_config().flat()
    later = {
        key: value for key, value in settings.flat().items() if key.startswith(("data.", "env.")) and key not in spent
    }
    return dataclasses.replace(
        data, training_keys={key: value for key, value in later.items() if value != defaults[key]}
    )


def inspect(config: Config, dataset: Dataset) -> dict[str, Any]:
    problem, spaces, parts = check_data_and_env(config, dataset), dataset.spaces, split(dataset, config.data)
    units, returns = problem.units, dataset.episode_returns
    excited = [] if spaces.images else excitation(dataset)  # it would count what the images explain as free variation
    stats = {
        "observation": (spaces.observation_names, dataset.observation_stats),
        "action": (spaces.action_names, dataset.action_stats),
    }
    for role, values in (("reward", dataset.rewards), ("cost", dataset.costs)):
        if values is not None:
            stats[role] = ((role,), column_stats(values[:, None]))
    return {
        **dataset.summary(),
        "format": dataset.info.format,
        "fingerprint": dataset.fingerprint,
        **({} if dataset.frames is None else {"frames": len(dataset.frames), "frame_bytes": dataset.frames.nbytes}),
        "return_min": None if returns is None else float(returns.min()),
        "return_max": None if returns is None else float(returns.max()),
        "dropped": dataset.info.dropped,
        "training_transitions": len(dataset if parts.training is None else parts.training),
        "held_out_transitions": len(parts.held_out),
        "action_values": spaces.action_values,
        "staged": {name: each for name, each in zip(spaces.action_names, spaces.action_levels, strict=False) if each},
        "action_mask": [spaces.observation_names[column] for column in spaces.mask],
        "action_bounds": None if spaces.discrete else [units.action_low, units.action_high],
        "clipped_actions": int(np.sum(count_clipped(dataset, units))),
        "env": problem.env.id if problem.env else None,
        "excitation": [{**dataclasses.asdict(found), "enough": found.enough} for found in excited],
        "limits": [
            {"name": limit.name, "low": limit.low, "high": limit.high, "broken": _broken_share(limit, dataset)}
            for limit in units.limits
        ],
        "columns": [
            {"name": name, "role": role, **dict(zip(("min", "max", "mean", "std"), column, strict=True))}
            for role, (names, table) in stats.items()
            for name, column in zip(names, table.T.tolist(), strict=True)
        ],
        "warnings": list(problem.warnings),
    }


def _broken_share(limit: Limit, dataset: Dataset) -> float:
    return float(limit.broken(dataset.next_observations).mean())


def convert(config: Config, out: str) -> dict[str, Any]:
    """Write the dataset in Minari's format, with the bounds and the environment that the config gives."""
    from rlx.data.writers import converting

    destination(out)
    dataset = open_dataset(config.data)
    problem, metadata = check_data_and_env(config, dataset), dataset.info.metadata
    if config.data.action_bounds or (config.env.external.env_name and not dataset.spaces.discrete):
        metadata = dataclasses.replace(metadata, action_bounds=(problem.units.action_low, problem.units.action_high))
    if config.env.external.env_name and problem.env:
        metadata = dataclasses.replace(metadata, env_spec=problem.env.spec(), reference_scores=problem.reference_scores)
    dataset = dataclasses.replace(dataset, info=dataclasses.replace(dataset.info, metadata=metadata))
    return {**converting.convert(dataset, out), "warnings": list(problem.warnings)}
