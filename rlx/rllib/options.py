"""The options of RLlib's BC, MARWIL, IQL, CQL, SAC, DQN and PPO, as rlx's keys, or with why one has none."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, get_args

from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from rlx.algorithms import registry
from rlx.algorithms.base import OnlineMode
from rlx.core.design import Activation
from rlx.core.errors import ConfigError

log = logging.getLogger("rlx")


@dataclass(frozen=True)
class Same:
    """An option that means what a key means, in every algorithm that has the key."""

    key: str
    convert: Callable[[Any], Any] = lambda value: value
    only: tuple[str, ...] = ()
    """The algorithms in which it does, if not all."""

    def fits(self, algorithm: str) -> bool:
        if self.only and algorithm not in self.only:
            return False
        if self.key.startswith("online."):
            return registry.main_form(algorithm).online_mode == OnlineMode.OFF_POLICY
        return not self.key.startswith("hp.") or _has(algorithm, self.key[3:])


@dataclass(frozen=True)
class Fixed:
    """An option that rlx cannot follow. It is taken only at the `values` that say what rlx does anyway."""

    reason: str
    values: tuple[Any, ...] = ()
    only: tuple[str, ...] = ()

    def fits(self, algorithm: str) -> bool:
        return not self.only or algorithm in self.only


def _has(algorithm: str, name: str) -> bool:
    forms = registry.forms(algorithm).values()
    return any(name == item.name for form in forms for item in dataclasses.fields(form.Params))


def refuse(name: str, value: Any, reason: str) -> NoReturn:
    raise ConfigError(f"rlx's engine does not follow RLlib's {name}={value!r}: {reason}.")


def _critics(twin: Any) -> int:
    if twin not in (True, False):
        refuse("twin_q", twin, "it is True or False, and `critics` takes a number")
    return 2 if twin else 1


def _steps(count: Any) -> Any:
    if isinstance(count, list | tuple):
        refuse("n_step", count, "it backs up one number of steps, and draws none from a range")
    return count


def _capacity(buffer: Any) -> Any:
    kind = buffer.get("type", "EpisodeReplayBuffer") if isinstance(buffer, Mapping) else None
    if getattr(kind, "__name__", kind) != "EpisodeReplayBuffer" or buffer.keys() - {"type"} != {"capacity"}:
        refuse("replay_buffer_config", buffer, "its buffer is sampled evenly, and takes only a capacity")
    return buffer["capacity"]


_CQL, _PPO = ("cql", "cal_ql"), ("ppo",)
_WITHOUT_BACKUPS = ("bc", "dmil", "mopp", "ppo", "svg")
_NO_SCHEDULE = Fixed("it takes one value, and no schedule")
_NO_MARWIL = Fixed("it has no MARWIL, and does not normalise advantages by a moving average")
_NO_ATOMS = "its critics give one value, and no distribution"
_NO_NOISE = "its networks have no noisy layers"
_NO_MEMORY = "its networks are not recurrent. For memory, set data.history"
_NO_KL = "it clips the policy's step, and has no KL penalty"
_APART = "the actor and the value share no layer, and each has its own optimiser"
_CLIPPING = "only ppo clips gradients, for each network by itself, at max_gradient_norm"

OPTIONS: dict[str, tuple[Same | Fixed, ...]] = {
    "actor_lr": (Same("hp.actor_learning_rate"),),
    "critic_lr": (Same("hp.critic_learning_rate"),),
    "value_lr": (Same("hp.value_learning_rate"),),
    "alpha_lr": (Same("hp.temperature_learning_rate"),),
    "lr_schedule": (_NO_SCHEDULE,),
    "optimization_config": (Fixed("give actor_lr, critic_lr and alpha_lr"),),
    "adam_epsilon": (Fixed("Adam's ε is 1e-8", (1e-8,)),),
    "grad_clip": (Fixed(_CLIPPING),),
    "tau": (Fixed("it has no target network to set", only=_WITHOUT_BACKUPS), Same("train.update_rate")),
    "target_network_update_freq": (
        Fixed(
            "it counts no sampled steps. Targets follow at the rate tau or, with discrete actions, are copied once "
            "in target_update_interval updates",
            (0,),
        ),
    ),
    "twin_q": (Same("hp.critics", _critics),),
    "n_step": (
        Fixed("it backs up no such sum", (1,), _WITHOUT_BACKUPS),
        Fixed("steps from the environment are backed up one at a time", (1,), ("sac", "dqn", "h2o")),
        Same("train.n_step", _steps),
    ),
    # BC, MARWIL and IQL
    "beta": (
        Same("hp.inverse_temperature", only=("iql", "caps")),
        Fixed("bc weighs every action alike. To favour the better ones, use iql or awac", (0,), ("bc",)),
        Fixed("MARWIL's weighs normalised advantages, and inverse_temperature weighs them as they are", (), ("awac",)),
    ),
    "bc_logstd_coeff": (Fixed("it adds no bonus for a wide policy", (0,)),),
    "moving_average_sqd_adv_norm_update_rate": (_NO_MARWIL,),
    "moving_average_sqd_adv_norm_start": (_NO_MARWIL,),
    "vf_coeff": (Fixed(_APART, (1,)),),
    "burnin_len": (Fixed(_NO_MEMORY, (0,)),),
    # CQL
    "min_q_weight": (Same("hp.conservative_weight"),),
    "num_actions": (Same("hp.action_samples"),),
    "lagrangian": (Same("hp.lagrange"),),
    "lagrangian_thresh": (Fixed("that bounds the gap times min_q_weight, and target_gap the gap itself", (), _CQL),),
    "bc_iters": (Fixed("the actor does not begin by cloning", (0,), _CQL),),
    "temperature": (Fixed("the logsumexp of the gap has a temperature of 1", (1,), _CQL),),
    "deterministic_backup": (Fixed("the backup has no entropy term", (True,), _CQL),),
    # SAC
    "initial_alpha": (Fixed("α starts at 1", (1,), (*_CQL, "sac", "h2o", "mopo", "mobile", "edac")),),
    "target_entropy": (
        Fixed("the target is minus the number of actions", ("auto",), (*_CQL, "sac", "h2o", "mopo", "mobile", "edac")),
    ),
    "num_steps_sampled_before_learning_starts": (Same("online.warmup_steps"), Fixed("it fills no buffer first", (0,))),
    "replay_buffer_config": (Same("online.buffer_size", _capacity),),
    "store_buffer_in_checkpoints": (Fixed("a checkpoint holds any buffer, so that it resumes exactly", (True,)),),
    "training_intensity": (Fixed("set online.updates_per_step, which is this over the batch's size"),),
    # DQN
    "td_error_loss_fn": (Same("hp.loss", only=("dqn",)),),
    "epsilon": (Fixed("ε falls from 1 to final_epsilon, over exploration_share of the steps", (), ("dqn",)),),
    "double_q": (Fixed("the target is always double DQN's", (True,), ("dqn", "bcq", "cql")),),
    "dueling": (Fixed("its critics have no dueling heads", (False,)),),
    "hiddens": (Fixed("its critics have no dueling heads. Give the layers as fcnet_hiddens", ([], ())),),
    "num_atoms": (Fixed(_NO_ATOMS, (1,)),),
    "v_min": (Fixed(_NO_ATOMS),),
    "v_max": (Fixed(_NO_ATOMS),),
    "noisy": (Fixed(_NO_NOISE, (False,)),),
    "sigma0": (Fixed(_NO_NOISE),),
    "before_learn_on_batch": (Fixed("the engine draws its own batches"),),
    "categorical_distribution_temperature": (Fixed("it does not draw actions from a softmax of values", (1,)),),
    "burn_in_len": (Fixed(_NO_MEMORY, (0,)),),
    # PPO
    "lambda_": (Same("hp.gae_lambda"),),
    "clip_param": (Same("hp.clip_range"),),
    "entropy_coeff": (Same("hp.entropy_weight"),),
    "entropy_coeff_schedule": (_NO_SCHEDULE,),
    "num_epochs": (Same("hp.epochs", only=_PPO), Fixed("each batch serves one update", (1,))),
    "minibatch_size": (Same("train.batch_size", only=_PPO), Fixed("each batch serves one update, whole")),
    "shuffle_batch_per_epoch": (Fixed("rows are always drawn in a random order", (True,)),),
    "use_critic": (Fixed("advantages always come from a learned value", (True,), _PPO),),
    "use_gae": (Fixed("advantages are always GAE's. For plain returns, set lambda_=1", (True,), _PPO),),
    "use_kl_loss": (Fixed(_NO_KL, (False,), _PPO),),
    "kl_coeff": (Fixed(_NO_KL, (0,), _PPO),),
    "kl_target": (Fixed(_NO_KL, (), _PPO),),
    "vf_loss_coeff": (Fixed(_APART, (1,), _PPO),),
    "vf_clip_param": (Fixed("the value's loss is not clipped", (math.inf,), _PPO),),
    "vf_share_layers": (Fixed(_APART, (False,)),),
}  # fmt: skip
"""For each option, the first rule that fits the algorithm holds. None, for any option, means that it is not set."""

NETWORKS = {
    "model_config": "hp.hidden_sizes",
    "model": "hp.hidden_sizes",
    "policy_model_config": "hp.actor_hidden_sizes",
    "q_model_config": "hp.critic_hidden_sizes",
}
"""The options that describe networks, and the key that their `fcnet_hiddens` sets."""


def rule_for(name: str, algorithm: str) -> Same | Fixed | None:
    return next((rule for rule in OPTIONS[name] if rule.fits(algorithm)), None)


def translate(name: str, value: Any, algorithm: str) -> dict[str, Any]:
    """The keys that one of `OPTIONS` or `NETWORKS` sets."""
    if name in NETWORKS:
        return _network(name, value, algorithm)
    rule = rule_for(name, algorithm)
    if isinstance(rule, Same):
        return {rule.key: rule.convert(unscheduled(name, value))}
    if rule is None or value not in rule.values:
        refuse(name, value, rule.reason if rule else f"{algorithm} has nothing that means the same")
    return {}


def unscheduled(name: str, value: Any) -> Any:
    """A flat list has a value for each seed. A list of pairs is a schedule."""
    if isinstance(value, list | tuple) and any(isinstance(item, list | tuple) for item in value):
        refuse(name, value, _NO_SCHEDULE.reason)
    return value


def _activation(algorithm: str) -> str | None:
    """That of all the algorithm's networks, if rlx knows of one."""
    built_in = registry.main_form(algorithm).__module__.startswith("rlx.algorithms.")
    return {"ppo": "tanh", "svg": None, "sb3": None, "mopp": None}.get(algorithm, "relu") if built_in else None


def model_entries(model: DefaultModelConfig, algorithm: str) -> dict[str, Any]:
    """Its sizes, and the fields that were changed. One at its default cannot be told from one that was not set."""
    defaults, activation = vars(DefaultModelConfig()), _activation(algorithm)
    if model.fcnet_activation == defaults["fcnet_activation"] != activation:
        log.warning(
            f"fcnet_activation is at DefaultModelConfig's default, {model.fcnet_activation}, so it counts as not set, "
            f"and {algorithm} keeps {activation or 'its own'}."
        )
    return {name: value for name, value in vars(model).items() if name == "fcnet_hiddens" or value != defaults[name]}


def _network(option: str, model: Any, algorithm: str) -> dict[str, Any]:
    if isinstance(model, DefaultModelConfig):
        model = model_entries(model, algorithm)
    if not isinstance(model, Mapping):
        refuse(option, model, "it must be a dict, or a DefaultModelConfig")
    idle = vars(DefaultModelConfig()) | {"vf_share_layers": False, "post_fcnet_hiddens": [], "custom_model_config": {}}
    keys = {NETWORKS[option]: model["fcnet_hiddens"]} if "fcnet_hiddens" in model else {}
    for name, value in model.items():
        if name == "fcnet_activation":
            value = "silu" if value == "swish" else value
            if value != _activation(algorithm):
                if NETWORKS[option] != "hp.hidden_sizes" or value not in get_args(Activation):
                    refuse(name, value, "all of an agent's networks share one of relu, silu and tanh")
                keys["model.activation"] = value
        elif name != "fcnet_hiddens" and value != idle.get(name):
            plain = "its networks are plain layers, of the sizes in fcnet_hiddens"
            refuse(name, value, _NO_MEMORY if "lstm" in name else _APART if name == "vf_share_layers" else plain)
    return keys
