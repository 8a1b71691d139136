"""The arguments that would build a user's SB3 model again, read from the model."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

from rlx.core.errors import ConfigError
from rlx.sb3.acting import bare_model
from rlx.sb3.arguments import NORMALIZE, NORMALIZE_KEYS, TAKEN, parameters, to_plain

_NOISE: dict[type, dict[str, str]] = {
    NormalActionNoise: {"mean": "_mu", "sigma": "_sigma"},
    OrnsteinUhlenbeckActionNoise: {"mean": "_mu", "sigma": "_sigma", "theta": "_theta", "dt": "_dt"},
}


def arguments_of(model: Any) -> dict[str, Any]:
    """As a config holds them. Training changes none of them, so they tell whether a run is this model's."""
    algorithm, own = type(model), vars(model)
    found = {name: own[name] for name in parameters(algorithm) if name in own and name not in (*TAKEN, "policy")}
    if model.policy_class is not model.policy_aliases.get("MlpPolicy"):
        found["policy"] = model.policy_class
    for kind in ("rollout_buffer", "replay_buffer"):  # SB3 fills these in
        if found.get(f"{kind}_class") in (RolloutBuffer, ReplayBuffer, NStepReplayBuffer):
            kept = {k: v for k, v in own[f"{kind}_kwargs"].items() if k not in ("n_steps", "gamma")}
            found |= {f"{kind}_class": None, f"{kind}_kwargs": kept}
    if "train_freq" in found:
        found["train_freq"] = [model.train_freq.frequency, model.train_freq.unit.value]
    for name in found.keys() & {"learning_rate", "clip_range", "clip_range_vf"}:
        if callable(found[name]) and len(values := {float(found[name](left / 10)) for left in range(11)}) == 1:
            found[name] = values.pop()
    if noise := found.get("action_noise"):
        found["action_noise"] = _noise(getattr(noise, "base_noise", noise))
    if normalizer := model.get_vec_normalize_env():
        found[NORMALIZE] = {name: getattr(normalizer, name) for name in NORMALIZE_KEYS}
    plain = {name: value for name, value in to_plain(found).items() if value is not None and value != {}}
    try:
        bare_model(algorithm, plain, model.observation_space.shape, model.action_space, torch.device("cpu"))
    except ConfigError:  # a class of the user's may set some itself, and then takes them from no caller
        needed = ("policy", "policy_kwargs", NORMALIZE, *["use_sde"] * model.use_sde)
        return {name: value if name in needed else f"<{value}>" for name, value in plain.items()}
    return plain


def _noise(noise: Any) -> Any:
    if type(noise) not in _NOISE:
        return f"<{type(noise).__name__}>"
    values = {name: np.asarray(getattr(noise, attribute)).tolist() for name, attribute in _NOISE[type(noise)].items()}
    return {"class": type(noise).__name__, **values}
