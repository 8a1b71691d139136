"""What to say about an unknown key. A key is offered only if it means the same, or is spelt almost the same."""

import difflib
from collections.abc import Collection, Iterable

from rlx.core.errors import suggest

_MEANINGS = {
    "gamma": "train.discount",
    "lr": "hp.learning_rate",
    "actor_lr policy_lr": "hp.actor_learning_rate",
    "critic_lr qf_lr": "hp.critic_learning_rate",
    "value_lr vf_lr": "hp.value_learning_rate",
    "alpha_lr": "hp.temperature_learning_rate",
    "tau": "train.update_rate",
    "beta": "hp.inverse_temperature",
    "n_step": "train.n_step",
    "twin_q n_critics num_critics": "hp.critics",
    "fcnet_hiddens hiddens net_arch": "hp.hidden_sizes",
    "train_batch_size train_batch_size_per_learner minibatch_size": "train.batch_size",
    "steps total_steps max_timesteps total_timesteps": "train.total_train_steps",
    "seed": "train.seeds",
    "num_actions": "hp.action_samples",
    "lagrangian": "hp.lagrange",
    "lambda lambda_": "hp.gae_lambda",
    "clip_param": "hp.clip_range",
    "entropy_coeff ent_coef": "hp.entropy_weight",
    "num_epochs n_epochs": "hp.epochs",
}
_OTHER_NAMES = {name: key for names, key in _MEANINGS.items() for name in names.split()}
"""What RLlib, other libraries and papers call a key."""


def _last(key: str) -> str:
    return key.rpartition(".")[2].casefold()


def alike(typed: str, choices: Iterable[str]) -> list[str]:
    """The choices of which `typed` may be a slip. A shared section does not make two keys alike."""

    def ratio(one: str, other: str) -> float:
        return difflib.SequenceMatcher(None, one, other).ratio()

    return [key for key in choices if ratio(_last(typed), _last(key)) >= 0.8 or ratio(typed, key) >= 0.95]


def hint(typed: str, plain: str, algorithm: str, keys: Collection[str], spellings: Collection[str]) -> str:
    """`plain` is `typed` outside any block, `keys` are the algorithm's, and `spellings` all that could be typed."""
    section, _, name = plain.rpartition(".")
    if section in ("", "hp", "train") and (meant := _OTHER_NAMES.get(name)):
        if name == "tau" and "hp.expectile" in keys:
            return f"The rate of the target networks is {meant}, and the paper's τ is hp.expectile."
        if meant in keys and (name != "beta" or algorithm in ("iql", "caps")):
            return f"Did you mean {meant}?"
    elif near := [key for key in spellings if _last(key) == _last(typed)] or alike(typed, spellings):
        return suggest(typed, near)
    if beside := [key.rpartition(".")[2] for key in keys if section and key.rpartition(".")[0] == section]:
        return f"The keys under {section} are {', '.join(beside)}."
    return f"The sections are {', '.join(dict.fromkeys(key.partition('.')[0] for key in keys))}."
