"""What a user should know of a dataset that is sound enough to train on."""

import numpy as np

from rlx.core.errors import DataError
from rlx.core.wording import counted
from rlx.data.chunks import evenly_spaced
from rlx.data.dataset import Dataset
from rlx.data.scaling import count_clipped
from rlx.data.settings import DataSettings
from rlx.data.units import Units

_FEW_EPISODES, _FEW_TRANSITIONS = 10, 10_000


def little_data_warning(dataset: Dataset) -> str | None:
    if dataset.episodes >= _FEW_EPISODES and len(dataset) >= _FEW_TRANSITIONS:
        return None
    return (
        f"So little data ({counted(dataset.episodes, 'episode')}, {len(dataset):,} transitions) supports no firm "
        "conclusion about a policy, or about an estimate of its value. Log more, or check the policy with care."
    )


def idle_rewards(dataset: Dataset) -> str | None:
    """Why the rewards can teach nothing, if they cannot."""
    if dataset.rewards is None or any(dataset.reward_range):
        return None
    return "Every reward is 0, so no action is better than another. Set data.reward or data.reward_fn."


def refuse_actions_off_scale(dataset: Dataset, units: Units, *, typed: bool) -> None:
    """Actions that were logged before clipping stray past their bounds. Those in other units lie far beyond them."""
    low, high = np.array(units.action_low), np.array(units.action_high)
    sample = dataset.actions[evenly_spaced(len(dataset), 20_000)]
    beyond = np.maximum(low - sample, sample - high)[:, high > low] / (high - low)[high > low]
    far, outside = (beyond > 0.5).mean(axis=0), (beyond > 1e-6).mean() if beyond.size else 0
    if (far > 0.9).any() or (not typed and ((far > 0.5).any() or outside > 0.6)):
        least, most = float(dataset.action_stats[0].min()), float(dataset.action_stats[1].max())
        raise DataError(
            f"The logged actions run from {least:g} to {most:g}, and {outside:.0%} of them lie outside their bounds, "
            f"{low.min():g} to {high.max():g}, so they are in other units. Convert them, or check data.action_bounds "
            "and env.external.env_name."
        )


def dataset_warnings(dataset: Dataset, settings: DataSettings, units: Units, *, bounded: bool) -> list[str]:
    """The readers' warnings, and those about the whole. `bounded` says that the action bounds were declared."""
    warnings = [*dataset.info.warnings, *_constant_columns(dataset)]
    if dataset.rewards is None:
        warnings.append("There are no rewards, so only cloning can train. Set data.reward, or data.reward_fn.")
    elif reason := idle_rewards(dataset):
        warnings.append(f"{reason} Only cloning can train.")
    elif not np.ptp(dataset.rewards) and not dataset.terminals.any():
        warnings.append(
            f"Every reward is {dataset.rewards[0]:g} and no step is terminal, so a policy can only learn to act as the "
            "log does. Set data.terminal, data.done_fn or data.reward_fn."
        )
    if dataset.episodes == 1 and len(dataset) >= 100:
        warnings.append(
            "The data is one unbroken episode, so it has one start state and no part can be held out. "
            "Set data.block_length to cut it into blocks of time."
        )
    warnings += filter(None, [little_data_warning(dataset)])
    if not dataset.spaces.discrete:
        warnings += _clipped_actions(dataset, units) if bounded else _unclipped_actions(dataset)
    if (ignored := (np.array(units.observations.spread) == 0) & (dataset.observation_stats[3] > 0)).any():
        warnings.append(
            f"The policy ignores {_listed(dataset.spaces.observation_names, ignored)}, which never changed in the rows "
            "that its scaler was fitted on. To use it, train a new run on rows in which it varies."
        )
    if settings.observation_bounds is not None:
        warnings += _observations_past_bounds(dataset, units)
    return warnings


def _listed(names: tuple[str, ...], chosen: np.ndarray) -> str:
    picked = [name for name, is_chosen in zip(names, chosen, strict=True) if is_chosen]
    return ", ".join(picked[:10]) + (f" and {len(picked) - 10} more" if len(picked) > 10 else "")


def _constant_columns(dataset: Dataset) -> list[str]:
    spaces, parts = dataset.spaces, []
    observations, actions = (stats[0] == stats[1] for stats in (dataset.observation_stats, dataset.action_stats))
    observations[list(spaces.mask)] = False
    if observations.any():
        parts.append(f"the observation {_listed(spaces.observation_names, observations)}, which the policy will ignore")
    if actions.any():
        parts.append(f"the action {_listed(spaces.action_names, actions)}, which the policy will hold at its value")
    if not parts:
        return []
    return [
        f"These columns never change: {'; '.join(parts)}. If they matter, add data in which they vary with data.mix. "
        "In a table, data.observations and data.actions can leave them out."
    ]


def _clipped_actions(dataset: Dataset, units: Units) -> list[str]:
    counts = count_clipped(dataset, units)
    if not counts.any():
        return []
    low, high = dataset.action_stats[0].min(), dataset.action_stats[1].max()
    return [
        f"{counts.sum():,} action values ({counts.sum() / dataset.actions.size:.1%}) lie outside their bounds and are "
        f"clipped, in {_listed(dataset.spaces.action_names, counts > 0)}. The logged ones run from {low:g} to "
        f"{high:g}. If the bounds are wrong, set data.action_bounds."
    ]


def _unclipped_actions(dataset: Dataset) -> list[str]:
    """An actuator's limits are met often. Extremes that are hardly ever neared are noise, or outliers."""
    low, high = dataset.action_stats[:2]
    sample = dataset.actions[evenly_spaced(len(dataset), 20_000)]
    staged = np.array([bool(levels) for levels in dataset.spaces.action_levels] or [False])
    margin = (high - low) / 20
    rare = ((sample <= low + margin) | (sample >= high - margin)).mean(axis=0) < np.where(staged, 0, 0.04)
    if not rare.any():
        return []
    return [
        "No action bounds are known, so the data's range is used. But the ends of that range are hardly ever neared "
        f"in {_listed(dataset.spaces.action_names, rare)} ({low[rare].min():g} to {high[rare].max():g}), as if "
        "they were logged before clipping. Set data.action_bounds to the actuators' real limits."
    ]


def _observations_past_bounds(dataset: Dataset, units: Units) -> list[str]:
    past = (np.abs(units.observations.scale(dataset.observation_stats[:2])) > 1.001).any(axis=0)
    if not past.any():
        return []
    return [f"Values of {_listed(dataset.spaces.observation_names, past)} lie outside data.observation_bounds."]
