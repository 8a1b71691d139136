"""A new dataset from the episodes of others: mixed by share, the best ones, with noisy actions."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rlx.core.errors import ConfigError, DataError
from rlx.core.spaces import Spaces
from rlx.core.streams import stream
from rlx.data.chunks import spans
from rlx.data.dataset import Dataset, Info, Metadata
from rlx.data.frames import FrameWriter
from rlx.data.ingest.array_store import TableWriter
from rlx.data.scaling import action_bounds
from rlx.data.selection import episode_rows, share_of
from rlx.data.settings import DataSettings

KEYS = ("mix_shares", "best_episodes", "action_noise", "action_bounds", "seed")
"""The settings that the result depends on."""


def is_needed(settings: DataSettings) -> bool:
    return bool(settings.mix or settings.mix_shares or settings.best_episodes < 1 or settings.action_noise)


def mix(parts: Sequence[Dataset], settings: DataSettings, folder: Path) -> tuple[TableWriter, Info]:
    names = [settings.path or "the arrays", *settings.mix]
    info = _joined_info(parts, names)
    chosen = _choose_episodes(parts, settings)
    if settings.action_noise and info.spaces.discrete:
        raise ConfigError("data.action_noise is for continuous actions, and these are discrete.")
    bounds = [action_bounds(part, settings, None) for part in parts]
    low, high = np.min([side[0] for side in bounds], axis=0), np.max([side[1] for side in bounds], axis=0)
    noise = stream(settings.seed, "data/action_noise")

    dtypes = (np.result_type(*(getattr(part, name) for part in parts)).type for name in ("observations", "actions"))
    table = TableWriter(folder, *dtypes)
    columns = ("observations", "actions", "next_observations", "terminals", "rewards", "costs")
    picked = [episode_rows(part, episodes) for part, episodes in zip(parts, chosen, strict=True)]
    if info.spaces.images:
        _copy_frames(parts, picked, table)
    for part, rows in zip(parts, picked, strict=True):
        for span in spans(len(rows), part.observations.shape[1]):
            chunk = {name: getattr(part, name)[rows[span]] for name in columns if getattr(part, name) is not None}
            if settings.action_noise:
                change = noise.normal(0, settings.action_noise, chunk["actions"].shape) * (high - low) / 2
                chunk["actions"] = (chunk["actions"] + change).clip(low, high)
            table.append(**chunk)
    lengths = np.concatenate([np.diff(part.episode_starts)[kept] for part, kept in zip(parts, chosen, strict=True)])
    if not lengths.any():
        raise DataError("The chosen episodes hold no transition. Raise data.best_episodes or data.mix_shares.")
    table.set_episodes(lengths, None if parts[0].rewards is None else _returns(parts, chosen))
    return table, info


def _copy_frames(parts: Sequence[Dataset], picked: Sequence[np.ndarray], table: TableWriter) -> None:
    numbers = [np.asarray(part.frame_numbers)[rows] for part, rows in zip(parts, picked, strict=True)]
    used = [np.unique(each) for each in numbers]
    writer = FrameWriter(parts[0].spaces.images, table.folder.parent, sum(map(len, used)))
    for part, old, kept in zip(parts, numbers, used, strict=True):
        frames = np.asarray(part.frames)
        table.append(frame_numbers=writer.add(frames[number] for number in kept)[np.searchsorted(kept, old)])
    table.set_frames(writer)


def _returns(parts: Sequence[Dataset], chosen: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.asarray(part.episode_returns)[kept] for part, kept in zip(parts, chosen, strict=True)])


def _choose_episodes(parts: Sequence[Dataset], settings: DataSettings) -> list[np.ndarray]:
    """For each dataset, the numbers of the episodes to keep, in order."""
    shares = settings.mix_shares or (1.0,) * len(parts)
    if len(shares) != len(parts):
        raise ConfigError(
            f"data.mix_shares needs {len(parts)} values: one for data.path, then one for each of data.mix."
        )
    chosen = [
        np.sort(
            stream(settings.seed, f"data/mix/{number}").permutation(part.episodes)[: share_of(part.episodes, share)]
        )
        for number, (part, share) in enumerate(zip(parts, shares, strict=True))
    ]
    if settings.best_episodes == 1:
        return chosen
    if parts[0].rewards is None:
        raise ConfigError("data.best_episodes needs rewards. Set data.reward, or data.reward_fn.")
    returns = _returns(parts, chosen)
    best = np.zeros(len(returns), dtype=bool)
    best[np.argsort(-returns, kind="stable")[: share_of(len(returns), settings.best_episodes)]] = True
    masks = np.split(best, np.cumsum([len(kept) for kept in chosen])[:-1])
    return [kept[mask] for kept, mask in zip(chosen, masks, strict=True)]


def _joined_info(parts: Sequence[Dataset], names: Sequence[str]) -> Info:
    first = parts[0]
    if len(parts) == 1:
        return first.info
    for part, name in zip(parts[1:], names[1:], strict=True):
        if reason := _mismatch(first, part):
            raise DataError(f"{name} cannot be mixed with {names[0]}: {reason}.")
    choices = sorted({value for part in parts for value in part.spaces.action_values or ()})
    staged = zip(*(part.spaces.action_levels for part in parts), strict=False)  # an amount in any is one in all
    levels = tuple(tuple(sorted(set().union(*each))) if all(each) else () for each in staged)
    declared = [part.info.metadata for part in parts]
    metadata = {
        item.name: next(filter(None, (getattr(each, item.name) for each in declared)), None)
        for item in dataclasses.fields(Metadata)
    }
    return dataclasses.replace(
        first.info,
        format=" + ".join(dict.fromkeys(part.info.format for part in parts)),
        spaces=dataclasses.replace(first.spaces, action_values=tuple(choices) or None, action_levels=levels),
        metadata=Metadata(**metadata),
        dropped=dict(sum((Counter(part.info.dropped) for part in parts), Counter[str]())),
        warnings=tuple(
            f"{name}: {text}" for part, name in zip(parts, names, strict=True) for text in part.info.warnings
        ),
    )


def _mismatch(first: Dataset, other: Dataset) -> str | None:
    def shape(spaces: Spaces) -> str:
        actions = "discrete" if spaces.discrete else len(spaces.action_names)
        return f"{spaces.observation_size} observations and {actions} actions"

    if shape(first.spaces) != shape(other.spaces):
        return f"it has {shape(other.spaces)}, against {shape(first.spaces)}"
    if first.spaces.images != other.spaces.images:
        ours, theirs = (side.summary().get("images", "none") for side in (first, other))
        return f"its images are {theirs}, against {ours}"
    layouts = first.spaces.layout, other.spaces.layout
    if all(layout and layout[0].path for layout in layouts) and layouts[0] != layouts[1]:
        return "its observations have other keys"
    for kind in ("observation_names", "action_names"):
        ours, theirs = ([name.casefold() for name in getattr(side.spaces, kind)] for side in (first, other))
        if any(name in ours and ours[place] != name for place, name in enumerate(theirs)):
            return "its columns come in another order; name them in data.observations and data.actions"
    if (first.rewards is None) != (other.rewards is None):
        return "only one of them has rewards; set data.reward_fn to give both the same"
    if first.info.cost_sources != other.info.cost_sources:
        return "only one of them has logged costs; set data.cost=none"
    bounds = (first.info.metadata.action_bounds, other.info.metadata.action_bounds)
    return "they declare different action bounds" if all(bounds) and bounds[0] != bounds[1] else None
