"""The environment that a config names, and the scale of its scores."""

import dataclasses
import logging

from rlx.config.tree import Config
from rlx.envs.making import EnvPlan, wrapper_plan

log = logging.getLogger("rlx")


def env_plan(config: Config, known: EnvPlan | None) -> EnvPlan | None:
    """The environment that the config names, or else the known one, with the config's arguments."""
    external = config.env.external
    if external.env_name and not (known and known.id == external.env_name):
        known = EnvPlan(id=external.env_name, observe_task=bool(known and known.observe_task))
    wrappers = tuple(map(wrapper_plan, external.wrappers))
    return known and dataclasses.replace(
        known,
        wrappers=wrappers or known.wrappers,
        kwargs={**known.kwargs, **external.env_kwargs},
        task={**(known.task or {}), **external.task} if external.task else known.task,
        max_episode_steps=config.eval.max_episode_steps or known.max_episode_steps,
    )


def score_scale(config: Config, known: tuple[float, float] | None) -> tuple[float, float] | None:
    external = config.env.external
    if not external.score_normalize:
        return None
    if external.score_norm_min is None or external.score_norm_max is None:
        return known
    return external.score_norm_min, external.score_norm_max


def at_own_length(
    scores: tuple[float, float] | None, plan: EnvPlan | None, measured_in: EnvPlan | None
) -> tuple[float, float] | None:
    """Reference scores hold only for episodes as long as those of the environment that they were `measured_in`."""
    import gymnasium

    if scores is None or plan is None or plan.max_episode_steps is None:
        return scores
    own = measured_in.max_episode_steps if measured_in and measured_in.id == plan.id else None
    own = own or getattr(gymnasium.registry.get(plan.id), "max_episode_steps", None)
    if own in (None, plan.max_episode_steps):
        return scores
    log.warning(f"There is no normalised score: its references are for {own:,} steps, not {plan.max_episode_steps:,}.")
    return None
