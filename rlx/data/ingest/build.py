"""From logged rows to checked transitions."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from rlx.core.errors import DataError
from rlx.core.spaces import Spaces, plain_layout
from rlx.data.chunks import spans
from rlx.data.dataset import Info
from rlx.data.ingest.action_scale import may_be_normalised, refuse_unknown_scale, rescaled
from rlx.data.ingest.alignment import check_alignment, shifted
from rlx.data.ingest.array_store import TableWriter
from rlx.data.ingest.blanks import check_blanks, filled
from rlx.data.ingest.discreteness import action_kinds
from rlx.data.ingest.functions import StepFunction
from rlx.data.ingest.jumps import measure_moves
from rlx.data.ingest.masks import with_masks
from rlx.data.ingest.resets import cut_at_other_frames, cut_at_resets, join_runs_of_terminals, mend_late_resets
from rlx.data.ingest.scan import Scan, arrays_of, check_shapes, finite, names_of, rows_of, scan
from rlx.data.ingest.sensors import frozen_rows, refuse_wild_values
from rlx.data.ingest.structure import Structure
from rlx.data.ingest.time_limits import mend_time_limits
from rlx.data.ingest.unfilled import unfilled_rows
from rlx.data.limits import Limit, limit_costs, read_limits
from rlx.data.readers.log import Log, logged_cost_name, width_of
from rlx.data.settings import ReadingSettings


def build(
    log: Log, settings: ReadingSettings, functions: Mapping[str, StepFunction], folder: Path
) -> tuple[TableWriter, Info]:
    """Check a log, and write its transitions under `folder`."""
    if "reward_fn" in functions:
        log = dataclasses.replace(log, rewards=None)
    if not log.frames and settings.images not in (None, ("none",)):
        raise DataError("data.images is set, but the observations hold no images. Leave that setting out.")
    check_shapes(log)
    if log.costs is None and settings.cost is not None and logged_cost_name(settings):
        raise DataError(f"data.cost names {settings.cost}, but the data has no such costs. Use data.cost_fn, or none.")
    limits = read_limits(settings.limits, names_of(log, "observations"))
    log = filled(log, settings, folder.parent)
    if settings.rescale_actions not in (None, "none"):
        log = rescaled(log, settings.rescale_actions)
    unfilled, log = unfilled_rows(log), shifted(log) if settings.action_shift else log
    structure = Structure(log)
    structure.drop_unfilled(unfilled)
    scans = {name: scan(log, name, structure.needs(name)) for name in arrays_of(log)}
    warnings = [*log.warnings, *_check_values(log, structure, scans, settings)]
    warnings += _settle_episodes(log, structure, scans, settings, functions)

    usable = structure.usable()
    if not usable.any():
        raise DataError("The data holds no transition: no sound row is followed by another in its episode.")
    if settings.action_shift is None and width_of(log.observations):
        warnings += check_alignment(log, usable & structure.linked)
    (choices, levels, notes), mask = action_kinds(log, usable, settings), tuple[int, ...]()
    if choices and settings.action_mask != ("none",):
        log, choices, mask = with_masks(log, choices, usable, structure.linked)
    elif settings.action_mask not in (None, ("none",)):
        raise DataError("data.action_mask is for one column of discrete actions. If these are, set data.discrete=true.")
    unsure = (
        log.maybe_normalised and not choices and not settings.rescale_actions and may_be_normalised(scans["actions"])
    )
    if unsure and log.metadata.action_bounds:
        refuse_unknown_scale(log.metadata.action_bounds)  # type: ignore[arg-type]
    spaces = Spaces(
        layout=log.layout or plain_layout(width_of(log.observations)),
        observation_names=names_of(log, "observations"),
        action_names=names_of(log, "actions"),
        action_values=choices,
        action_levels=levels,
        mask=mask,
        images=log.frames.writer.parts if log.frames else (),
    )
    table = TableWriter(folder, scans["observations"].dtype, scans["actions"].dtype)
    _write(table, log, structure, functions, limits)
    sources = {"logged": log.costs is not None, "cost_fn": "cost_fn" in functions}
    return table, Info(
        format=log.format,
        spaces=spaces,
        metadata=log.metadata,
        dropped=structure.dropped(),
        warnings=(*warnings, *notes),
        maybe_normalised=unsure,
        limits=limits,
        cost_sources=tuple(name for name, used in sources.items() if used),
    )


def _check_values(log: Log, structure: Structure, scans: dict[str, Scan], settings: ReadingSettings) -> list[str]:
    """Refuse or drop the rows whose values are missing or cannot be real."""
    check_blanks(log, scans, structure, settings)
    rest = np.any([found.unknown for name, found in scans.items() if name != "observations"], axis=0)
    structure.drop_missing(scans["observations"].unknown, rest)
    if settings.trust_values:
        return []
    sound = {name: structure.needs(name) & ~found.unknown for name, found in scans.items()}
    refuse_wild_values(log, scans, sound, settings)
    if not log.from_sensors or settings.missing == "hold" or log.filled:
        return []
    frozen, notes = frozen_rows(log, scans["observations"])
    structure.drop_missing(frozen, frozen, "with a frozen reading")
    return notes


def _settle_episodes(
    log: Log,
    structure: Structure,
    scans: dict[str, Scan],
    settings: ReadingSettings,
    functions: Mapping[str, StepFunction],
) -> list[str]:
    """Settle where episodes end, and which ends are terminals. The result says what was mended."""

    def applied(function: StepFunction, dtype: type) -> np.ndarray:
        results: np.ndarray = np.zeros(len(log.ends), dtype)
        for rows, steps in _steps(log, structure):
            results[rows] = function(steps, lambda index, rows=rows: log.locate(rows[index]))  # type: ignore[misc]
        return results

    def rewards() -> np.ndarray | None:
        if "reward_fn" in functions:
            return applied(functions["reward_fn"], np.float32)
        return (
            None if log.rewards is None else np.nan_to_num(rows_of(log.rewards, slice(None))[:, 0].astype(np.float64))
        )

    notes: list[str] = []
    if settings.split_at_jumps is not False and not width_of(log.observations):
        if settings.split_at_jumps:
            raise DataError("data.split_at_jumps=true looks for jumps in vectors, and the observations are images.")
        notes += cut_at_other_frames(log, structure)
    elif settings.split_at_jumps is not False:
        moves = measure_moves(log, scans["observations"].spread, structure.ends)
        notes += join_runs_of_terminals(log, structure, moves)
        notes += mend_late_resets(log, structure, moves)
        notes += cut_at_resets(log, structure, moves, every_jump=bool(settings.split_at_jumps))
    if isinstance(settings.time_limit, int):
        structure.apply_time_limit(settings.time_limit)
    elif settings.time_limit is None and not log.tells_ends_apart:
        notes += mend_time_limits(structure, rewards)
    if "done_fn" in functions:
        structure.add_terminals(applied(functions["done_fn"], bool))
    structure.settle(settings.block_length)
    return notes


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

    if frames := log.frames:
        rows = np.flatnonzero(structure.usable())
        led_to = frames.current[rows + structure.linked[rows]] if frames.following is None else frames.following[rows]
        table.append(frame_numbers=np.column_stack([frames.current[rows], led_to]))
        table.set_frames(frames.writer)

    starts = structure.starts()
    real = np.logical_or.reduceat(structure.logged(), starts)
    lengths = np.add.reduceat(structure.usable(), starts, dtype=np.int64)[real]
    table.set_episodes(lengths, None if rewards is None else np.add.reduceat(rewards, starts, dtype=np.float64)[real])
