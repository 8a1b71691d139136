"""From logged rows to checked transitions."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Spaces, plain_layout
from rlx.data.chunks import spans
from rlx.data.dataset import Info
from rlx.data.ingest.array_store import TableWriter
from rlx.data.ingest.diagnosis import time_limit_warnings
from rlx.data.ingest.discreteness import action_choices
from rlx.data.ingest.functions import StepFunction
from rlx.data.ingest.jumps import find_jumps, jump_warnings
from rlx.data.ingest.scan import Scan, arrays_of, check_shapes, finite, names_of, rows_of, scan
from rlx.data.ingest.structure import Structure
from rlx.data.limits import Limit, limit_costs, read_limits
from rlx.data.readers.log import Log, logged_cost_name, width_of
from rlx.data.settings import ReadingSettings


def build(
    log: Log, settings: ReadingSettings, functions: Mapping[str, StepFunction], folder: Path
) -> tuple[TableWriter, Info]:
    """Check a log, and write its transitions under `folder`."""
    if "reward_fn" in functions:
        log = dataclasses.replace(log, rewards=None)
    check_shapes(log)
    if log.costs is None and settings.cost is not None and logged_cost_name(settings):
        raise DataError(f"data.cost names {settings.cost}, but the data has no such costs. Use data.cost_fn, or none.")
    limits = read_limits(settings.limits, names_of(log, "observations"))
    structure = Structure(log)
    if settings.late_resets:
        structure.delay_ends()
    scans = _scan(log, structure, settings)
    warnings = [*log.warnings, *_cut(log, structure, scans, settings, functions.get("done_fn"))]

    usable = structure.usable()
    if not usable.any():
        raise DataError("The data holds no transition: no sound row is followed by another in its episode.")
    choices, doubts = action_choices(log, usable, settings.discrete)
    spaces = Spaces(
        layout=log.layout or plain_layout(width_of(log.observations)),
        observation_names=names_of(log, "observations"),
        action_names=names_of(log, "actions"),
        action_values=choices,
    )
    table = TableWriter(folder, scans["observations"].dtype, scans["actions"].dtype)
    _write(table, log, structure, functions, limits)
    sources = {"logged": log.costs is not None, "cost_fn": "cost_fn" in functions}
    return table, Info(
        format=log.format,
        spaces=spaces,
        metadata=log.metadata,
        dropped=structure.dropped(),
        warnings=(*warnings, *doubts),
        limits=limits,
        cost_sources=tuple(name for name, used in sources.items() if used),
    )


def _scan(log: Log, structure: Structure, settings: ReadingSettings) -> dict[str, Scan]:
    needed = dict.fromkeys(arrays_of(log), structure.steps) | {"observations": np.ones_like(structure.steps)}
    return {
        name: scan(log, name, needed=rows if settings.missing == "refuse" else None) for name, rows in needed.items()
    }


def _cut(
    log: Log, structure: Structure, scans: dict[str, Scan], settings: ReadingSettings, done_fn: StepFunction | None
) -> list[str]:
    """Settle the episodes, and return warnings about their ends."""
    if settings.time_limit:
        structure.apply_time_limit(settings.time_limit)
    warnings = time_limit_warnings(structure)
    rest = np.any([found.unknown for name, found in scans.items() if name != "observations"], axis=0)
    structure.drop_missing(scans["observations"].unknown, rest)

    jumps = find_jumps(log, scans["observations"].spread, structure.ends, structure.terminals)
    if settings.split_at_jumps:
        structure.cut_at(jumps.crossing, jumps.broken & ~rest)
    else:
        warnings += jump_warnings(log, dataclasses.replace(jumps, broken=jumps.broken & ~rest))
    if done_fn:
        done = np.zeros_like(structure.ends)
        for rows, steps in _steps(log, structure):
            done[rows] = done_fn(steps, lambda index, rows=rows: log.locate(rows[index]))  # type: ignore[misc]
        structure.add_terminals(done)
    structure.settle(settings.block_length)
    return warnings


def _steps(log: Log, structure: Structure) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """The usable rows, a chunk at a time: their numbers, and their values under a step function's names."""
    usable = structure.usable()
    follows = np.roll(usable & structure.linked, 1)
    for span in spans(len(usable), width_of(log.observations) + width_of(log.actions)):
        kept = np.flatnonzero(usable[span])
        if not len(kept):
            continue
        observations = rows_of(log.observations, slice(span.start, span.stop + 1))
        if log.next_observations is not None:
            following = rows_of(log.next_observations, span)[kept]
        else:  # a terminal with no row after it repeats its own observation, which nothing bootstraps from
            following = observations[kept + structure.linked[span][kept]]
        lead = min(1, span.start)
        actions = rows_of(log.actions, slice(span.start - lead, span.stop))
        past = actions[kept + lead - follows[span][kept]]
        yield (
            span.start + kept,
            {"past_a": past, "s": observations[kept], "a": actions[kept + lead], "next_s": following},
        )


def _write(
    table: TableWriter, log: Log, structure: Structure, functions: Mapping[str, StepFunction], limits: tuple[Limit, ...]
) -> None:
    rewards = None
    if log.rewards is not None or "reward_fn" in functions:
        rewards = np.zeros(len(log.ends), dtype=np.float32)
        for span in spans(len(rewards), 1) if log.rewards is not None else ():
            chunk = rows_of(log.rewards, span)[:, 0]
            rewards[span] = np.where(finite(chunk), chunk, 0)

    for rows, steps in _steps(log, structure):

        def locate(index: int, rows: np.ndarray = rows) -> str:
            return log.locate(rows[index])

        table.append(observations=steps["s"], actions=steps["a"], next_observations=steps["next_s"])
        table.append(terminals=structure.terminals[rows])
        if rewards is not None:
            if "reward_fn" in functions:
                rewards[rows] = functions["reward_fn"](steps, locate)
            table.append(rewards=rewards[rows])
        costs = [functions["cost_fn"](steps, locate)] if "cost_fn" in functions else []
        if log.costs is not None:
            costs.append(rows_of(log.costs, slice(rows[0], rows[-1] + 1))[rows - rows[0], 0])
        if limits:
            costs.append(limit_costs(limits, steps["next_s"].astype(table.observation_dtype)))
        if costs:
            table.append(costs=sum(costs[1:], costs[0]))

    starts = structure.starts()
    real = np.logical_or.reduceat(structure.logged(), starts)
    lengths = np.add.reduceat(structure.usable(), starts, dtype=np.int64)[real]
    table.set_episodes(lengths, None if rewards is None else np.add.reduceat(rewards, starts, dtype=np.float64)[real])
