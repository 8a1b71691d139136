"""An SB3 model's state as tensors, where its own `save` would pickle. Each leads with a member axis of 1."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlx.evaluation.policies import ONLINE
from rlx.sb3.arguments import parameters

_NUMBER = "#"
"""Ends the name of a Python number."""
MEAN, VARIANCE = "normalize.mean", "normalize.var"
"""Of the observations, if `VecNormalize` scales them."""


def acting_state(model: Any) -> dict[str, Tensor]:
    """All that the model needs to act, as views of its own weights and statistics."""
    state = model.policy.state_dict(prefix="policy.")
    if (normalizer := model.get_vec_normalize_env()) and normalizer.norm_obs:
        state |= {MEAN: torch.from_numpy(normalizer.obs_rms.mean), VARIANCE: torch.from_numpy(normalizer.obs_rms.var)}
    return {key: tensor[None] for key, tensor in state.items()}


def _statistics(model: Any) -> dict[str, Any]:
    normalizer = model.get_vec_normalize_env()
    names = ["ret_rms", *["obs_rms"] * normalizer.norm_obs] if normalizer else []
    return {name: getattr(normalizer, name) for name in names}


def parts(model: Any) -> dict[str, Any]:
    """The model's optimisers, modules and tensors, besides its policy."""
    names = [name for group in model._get_torch_save_params() for name in group if name != "policy"]
    return {name: operator.attrgetter(name)(model) for name in names}


def pack(prefix: str, values: Mapping[str, Any]) -> dict[str, Tensor]:
    """The tensors, arrays and numbers among the values."""
    packed = {}
    for name, value in values.items():
        if isinstance(value, Tensor | np.ndarray):
            packed[f"{ONLINE}{prefix}/{name}"] = torch.as_tensor(value).detach()[None]
        elif isinstance(value, int | float):
            packed[f"{ONLINE}{prefix}/{name}{_NUMBER}"] = torch.from_numpy(np.array([value]))
    return packed


def unpack(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Any]:
    start = f"{ONLINE}{prefix}/"
    return {
        key.removeprefix(start).removesuffix(_NUMBER): value.item() if key.endswith(_NUMBER) else value[0].clone()
        for key, value in state.items()
        if key.startswith(start)
    }


def model_state(model: Any) -> dict[str, Tensor]:
    """The model's state. Its counters are the numeric attributes that are not its arguments."""
    skipped = {*parameters(type(model)), "start_time", "_num_timesteps_at_start", "_custom_logger"}
    counters = {k: v for k, v in vars(model).items() if isinstance(v, int | float) and k not in skipped}
    state = acting_state(model) | pack("counters", counters)
    for name, moments in _statistics(model).items():
        state |= pack(name, {key: np.array(value, dtype=np.float64) for key, value in vars(moments).items()})
    for name in ("observation_space", "action_space"):  # SB3's `load` compares them with its environment's
        state |= pack(name, {key: getattr(getattr(model, name), key, None) for key in ("low", "high")})
    for name, part in parts(model).items():
        if isinstance(part, torch.optim.Optimizer):
            by_weight = part.state_dict()["state"].items()
            state |= pack(name, {f"{index}.{key}": v for index, moments in by_weight for key, v in moments.items()})
        else:
            state |= pack(name, part.state_dict() if isinstance(part, torch.nn.Module) else {"value": part})
    return state


def load_model(model: Any, state: Mapping[str, Tensor]) -> None:
    """The model keeps its own number of environments."""
    for key, tensor in acting_state(model).items():
        tensor.copy_(state[key])
    vars(model).update({k: v for k, v in unpack("counters", state).items() if k not in ("n_envs", "_custom_logger")})
    for name, moments in _statistics(model).items():
        vars(moments).update({key: value.numpy()[()] for key, value in unpack(name, state).items()})
    for name, part in parts(model).items():
        saved = unpack(name, state)
        if isinstance(part, torch.optim.Optimizer):
            by_weight: dict[int, dict[str, Any]] = {}
            for key, value in saved.items():
                index, _, moment = key.partition(".")
                by_weight.setdefault(int(index), {})[moment] = value
            part.load_state_dict({**part.state_dict(), "state": by_weight})
        elif isinstance(part, torch.nn.Module):
            part.load_state_dict(saved)
        elif part is not None:
            part.data.copy_(saved["value"])


def buffer_state(buffer: Any, rows: int) -> dict[str, Tensor]:
    """The buffer's state. Arrays with a row for each step are cut to their first `rows`."""
    arrays = {
        name: value[:rows] if value.shape[:2] == (buffer.buffer_size, buffer.n_envs) else value
        for name, value in vars(buffer).items()
        if isinstance(value, np.ndarray)
    }
    return pack("buffer", {**arrays, "pos": buffer.pos, "full": buffer.full})


def saved_num_envs(state: Mapping[str, Tensor]) -> int:
    return int(state[f"{ONLINE}buffer/rewards"].shape[2])


def load_buffer(buffer: Any, state: Mapping[str, Tensor]) -> None:
    buffer.reset()
    for name, value in unpack("buffer", state).items():
        if isinstance(value, Tensor):
            getattr(buffer, name)[: len(value)] = value.numpy()
        else:
            setattr(buffer, name, value)
