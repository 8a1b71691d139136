"""The units of a run that has an environment and no data."""

import contextlib

import numpy as np

from rlx.algorithms import registry
from rlx.core.errors import ConfigError
from rlx.core.spaces import (
    Spaces,
    action_levels_of,
    action_values_of,
    column_names,
    columns_and_images,
    image_part,
    numbered,
)
from rlx.data.units import Scaler, Units
from rlx.envs.actions import env_action_bounds
from rlx.envs.making import EnvPlan


def env_units(plan: EnvPlan) -> Units:
    """With no data to fit a scaler on, observations stay as they are."""
    with contextlib.closing(plan.make()) as env:
        (layout, images), levels = columns_and_images(env.observation_space), action_levels_of(env.action_space)
        values, bounds = None if levels else action_values_of(env.action_space), env_action_bounds(env)
    low, high = bounds or (np.array(values)[:1], np.array(values)[-1:])
    if not np.isfinite([low, high]).all():
        raise ConfigError(f"The actions of {plan.id} have no bounds. Give it some, as RescaleAction does.")
    if images and () not in images:
        raise ConfigError(
            f"The observations of {plan.id} hold images in a dictionary or a tuple. Online, rlx takes one image alone, "
            "or vectors: wrap the environment to give either."
        )
    names = column_names(layout)
    spaces = Spaces(
        layout=layout,
        observation_names=names,
        action_names=numbered("actions", len(low)),
        action_values=values,
        action_levels=levels,
        images=tuple(image_part(path, *found) for path, found in images.items()),
    )
    scaler = Scaler.of(np.zeros(len(names)), np.ones(len(names)))
    return Units(spaces=spaces, observations=scaler, action_low=tuple(low.tolist()), action_high=tuple(high.tolist()))


def check_actions(plan: EnvPlan, name: str) -> None:
    """Refuse MultiDiscrete actions for one of rlx's own algorithms, which would explore between the settings."""
    mode = registry.main_form(name).online_mode
    with contextlib.closing(plan.make()) as env:
        if mode and mode.is_native and action_levels_of(env.action_space):
            raise ConfigError(
                f"The actions of {plan.id} are MultiDiscrete, which {name} cannot take. "
                "Stable-Baselines3's PPO and A2C can: set model.model_name=sb3."
            )
