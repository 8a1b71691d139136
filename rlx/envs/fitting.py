"""Checking that an environment fits a dataset's observations and actions."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError
from rlx.core.spaces import Part, Spaces, action_levels_of, action_values_of, columns_and_images
from rlx.data.dataset import Dataset
from rlx.data.scaling import Limits
from rlx.data.units import Units
from rlx.envs.actions import env_action_bounds


def check_fit(env: Any, name: str, spaces: Spaces) -> None:
    """Refuse an environment whose observations or actions are not those of the data."""

    def misfit(what: str, in_env: object, in_data: object) -> ConfigError:
        return ConfigError(
            f"The environment {name} does not fit the data: {what} {in_env}, but the data's {in_data}. "
            "Set env.external.env_name to the environment that the data came from"
            + (", or set data.discrete." if what == "its actions are" else ".")
        )

    layout, images = columns_and_images(env.observation_space)
    for part in spaces.images:
        if images.get(part.path) != (part.shape, np.uint8):
            given = [f"{Part(path, ()).label} {shape} of {dtype}" for path, (shape, dtype) in images.items()]
            raise misfit("its images are", ", ".join(given) or "none", f"hold {part.label} {part.shape} of uint8")
    size = sum(part.size for part in layout)
    if size != spaces.observation_size:
        raise misfit("its observations have", f"{size} values", f"have {spaces.observation_size}")
    if spaces.layout and spaces.layout[0].path and layout != spaces.layout:
        in_env, in_data = ([(part.label, part.shape) for part in parts] for parts in (layout, spaces.layout))
        raise misfit("its observations hold", in_env, f"hold {in_data}")

    if levels := action_levels_of(env.action_space):
        known = spaces.action_levels
        if len(known) != len(levels) or not all(a and set(a) <= set(b) for a, b in zip(known, levels, strict=True)):
            held = f"have the settings {[list(each) for each in known]}" if known else "are not staged"
            raise misfit("its actions have", f"the settings {[list(each) for each in levels]}", held)
        return
    values = action_values_of(env.action_space)
    if (values is not None) != spaces.discrete:
        kinds = ("continuous", "discrete")
        raise misfit("its actions are", kinds[values is not None], f"are {kinds[spaces.discrete]}")
    if values and not set(spaces.action_values or ()) <= set(values):
        raise misfit("its actions are", list(values), f"are {list(spaces.action_values or ())}")
    if not values and (size := int(np.prod(env.action_space.shape))) != spaces.action_size:
        raise misfit("its actions have", f"{size} values", f"have {spaces.action_size}")


def probe(make_env: Callable[[], Any], name: str, spaces: Spaces) -> Limits | None:
    """Make the environment once, check that it fits, and return its action bounds."""
    with contextlib.closing(make_env()) as env:
        check_fit(env, name, spaces)
        try:  # now, and not at the first evaluation
            env.reset(seed=0)
            env.step(env.action_space.sample())
        except Exception as error:
            raise ConfigError(f"The environment {name} fails when it runs: {type(error).__name__}: {error}") from error
        return env_action_bounds(env)


def check_bounds(name: str, units: Units, bounds: Limits | None) -> None:
    """The environment would clip wider actions in silence, and the scores would mean nothing."""
    low, high = np.array(units.action_low), np.array(units.action_high)
    slack = 1e-5 * (high - low)
    if bounds and ((low < bounds[0] - slack).any() or (high > bounds[1] + slack).any()):
        raise _misfit(name, bounds, f"are bounded by {low.min():g} and {high.max():g}")


def check_action_scale(name: str, dataset: Dataset, bounds: Limits) -> None:
    """Actions logged before clipping stray past the bounds. Those on another scale lie far from them."""
    (low, high), (least, most, mean, _) = bounds, dataset.action_stats
    if ((2 * low - high > mean) | (mean > 2 * high - low)).any():
        raise _misfit(name, bounds, f"run from {least.min():g} to {most.max():g}")


def _misfit(name: str, bounds: Limits, in_data: str) -> ConfigError:
    return ConfigError(
        f"The environment {name} does not fit the data: its actions lie between {bounds[0].min():g} and "
        f"{bounds[1].max():g}, but the data's {in_data}. Check env.external.env_name and data.action_bounds."
    )
