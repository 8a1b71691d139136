"""A run's whole SB3 model, built again from its config and checkpoint, and the files that SB3's own `load` reads."""

import contextlib
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

from rlx.core.errors import UserError
from rlx.envs.rollout import flat_env
from rlx.runs.run_folder import RunFolder
from rlx.runs.stored_code import load_environment
from rlx.sb3 import saving
from rlx.sb3.arguments import algorithm_class, is_description
from rlx.sb3.building import build_model, undisturbed
from rlx.sb3.relay import Relay, channels_first

_CPU = torch.device("cpu")


def rebuild(
    run: RunFolder, name: str, arguments: Mapping[str, Any], saved: Mapping[str, Tensor]
) -> tuple[Any, list[str]]:
    """The model, and the arguments that are left at their defaults because they were objects."""
    state, lost = (
        {key: tensor[None] for key, tensor in saved.items()},
        [k for k, v in arguments.items() if is_description(v)],
    )
    known = {key: value for key, value in arguments.items() if key not in lost}
    count = saving.unpack("counters", state)["n_envs"]
    with undisturbed(_CPU), warnings.catch_warnings(action="ignore"):  # SB3's are about training
        model = build_model(algorithm_class(name), known, *_spaces(run, state), num_envs=count, seed=None, device=_CPU)
    saving.load_model(model, state)
    if normalizer := model.get_vec_normalize_env():  # as after SB3's own training, it shows that one is needed
        model._last_original_obs = np.zeros((count, *normalizer.observation_space.shape))
    return model, lost


def _spaces(run: RunFolder, state: Mapping[str, Tensor]) -> tuple[Any, Any]:
    spaces = run.record.problem.units.spaces
    choices = [spaces.action_values] if spaces.action_values else spaces.action_levels
    if any(each[0] for each in choices):
        raise UserError("These actions are not counted from 0, as SB3's own model would count them. Use --format onnx.")
    observations, actions = (_box(saving.unpack(name, state)) for name in ("observation_space", "action_space"))
    if observations is None:  # an older checkpoint holds no spaces
        load_environment(run, plan := run.record.problem.experiences[0])
        with contextlib.closing(flat_env(plan)) as env:
            return env.observation_space, env.action_space
    if spaces.action_levels:
        return observations, gymnasium.spaces.MultiDiscrete([len(each) for each in choices])
    return observations, gymnasium.spaces.Discrete(spaces.action_size) if spaces.discrete else actions


def _box(bounds: Mapping[str, Tensor]) -> gymnasium.spaces.Box | None:
    if not bounds:
        return None
    low, high = bounds["low"].numpy(), bounds["high"].numpy()
    return gymnasium.spaces.Box(low, high, dtype=low.dtype.type)


def write(model: Any, path: Path, statistics: Path | None) -> Callable[[np.ndarray], np.ndarray]:
    """Save the model and its `VecNormalize`, and give the deterministic policy that SB3 loads from those files."""
    with path.open("wb") as file:
        model.save(file)
    with path.open("rb") as saved, undisturbed(_CPU), warnings.catch_warnings(action="ignore"):
        loaded = type(model).load(saved, device=_CPU)
    scale: Callable[[np.ndarray], Any] = np.asarray
    if statistics:
        model.get_vec_normalize_env().save(str(statistics))
        scale = VecNormalize.load(str(statistics), Relay(model.observation_space, model.action_space, 1)).normalize_obs

    def predict(rows: np.ndarray) -> np.ndarray:
        given = rows.astype(np.float32) if rows.ndim == 2 else channels_first(rows)
        return loaded.predict(scale(given), deterministic=True)[0]

    return predict
