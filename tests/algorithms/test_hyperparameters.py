"""Every hyperparameter of every registered algorithm changes what the algorithm learns.

Stable-Baselines3's hyperparameters are its own, and tests/sb3 checks that they reach it.
"""

import dataclasses
import functools
import json
import typing

import numpy as np
import pytest
import torch

from benchmarks.harness.runs import make_job
from benchmarks.harness.samples import write_hdf5
from rlx.algorithms import registry
from tests.support.settings import small

UPDATES = 6
ONLINE = {"online.budget": 16, "online.num_envs": 2, "eval.n_eval_episodes": 1, "eval.max_episode_steps": 5}
FOR_MODE = {"off_policy": {"online.warmup_steps": 8}, "on_policy": {"hp.rollout_length": 4, "hp.epochs": 2}}

VALUES = {
    "actor_decay_steps": 2,
    "clip_range": 1e-6,
    "decay_steps": 2,
    "distance_steps": 2,
    "final_epsilon": 1,
    "fixed_temperature": 0.2,
    "gap_floor": 100,
    "least_ratio": 0.999,
    "max_weight": 0.1,
    "noise_clip": 0.01,
    "rollout_freq": 2,
    "rollout_size": 7,
    "target_gap": 100,
    "target_return": 5,
    "target_update_interval": 2,
    "threshold": 0.999,
    "warmup_share": 1,
}
"""The value to try, where there is no default to halve, or half of it would not bind within a few updates."""
CONDITIONS = {
    "target_gap": {"hp.lagrange": True},
    "exploration_share": {"hp.exploration_share": 1, "online.budget": 40},
    "floor_at_zero": {"hp.penalty": 100},
    "taught_share": {"hp.taught_share": 1},
    "tolerance": {"hp.tolerance": 2},
    "range_penalty": {"hp.horizon": 10},
    "uncertainty": {"hp.uncertainty": "largest_std"},
    "flow_bc": {"hp.candidates": 2},
    "dmil": {"hp.model_steps": 2, "hp.rollout_freq": 3},
}
"""The settings under which a hyperparameter acts, by its name or by its algorithm's."""
ONLY_FOR_ACTING = (("dt", "target_return"), ("flow_bc", "flow_steps"), ("flow_bc", "candidates"))


def forms():
    for name in registry.names():
        for form in registry.forms(name).values():
            if form.__module__.startswith("rlx."):
                if form.learns_offline:
                    yield form, False
                if form.online_mode and form.online_mode.is_native:
                    yield form, True


def hyperparameters():
    for form, online in forms():
        label = form.name + "-discrete" * form.discrete + "-online" * online
        marks = [] if label in ("bc", "td3_bc") else [pytest.mark.slow]
        for field in dataclasses.fields(form.Params):
            yield pytest.param(form, online, field.name, id=f"{label}-{field.name}", marks=marks)


def other_values(form, name, value):
    if name in VALUES:
        return [VALUES[name]]
    if typing.get_origin(hint := typing.get_type_hints(form.Params)[name]) is typing.Literal:
        return [choice for choice in typing.get_args(hint) if choice not in (value, "auto")]
    match value:
        case bool():
            return [not value]
        case int():
            return [value + 1]
        case float():
            return [value / 2 or 0.5]
        case tuple():
            return [[size + 1 for size in value]]
    raise AssertionError(f"Add a value to try for {name} to VALUES.")


def write_log(path, action_size):
    """Its rewards are positive and its episodes time out, so that cal_ql's floor binds, and sparse_rewards moves it."""
    generator = np.random.default_rng(0)
    return write_hdf5(
        path,
        observations=generator.uniform(-1, 1, (200, 3)),
        actions=generator.uniform(-1, 1, (200, action_size)),
        rewards=generator.uniform(0, 1, 200),
        terminals=np.zeros(200),
        timeouts=np.arange(200) % 20 == 19,
    )


@pytest.fixture(scope="module")
def train(tmp_path_factory, cartpole):
    """A function from settings to the hyperparameters and what was learned: weights, or else actions."""
    folder = tmp_path_factory.mktemp("data")
    # Pendulum takes one action, but with one action edac's diversity term is constant.
    one_action, two_actions = (write_log(folder / f"{size}.hdf5", size) for size in (1, 2))

    @functools.cache
    def train(form, online, settings, acting=False):
        base = {**small(form.name), "model.model_name": form.name, "train.device": "cpu"}
        if online:
            del base["train.total_train_steps"]
            base |= {**ONLINE, **FOR_MODE[form.online_mode]}
            base["env.external.env_name"] = "CartPole-v1" if form.discrete else "Pendulum-v1"
            if form.needs_dataset or form.learns_offline:
                base["data.path"] = cartpole if form.discrete else one_action
        else:
            base |= {"train.total_train_steps": UPDATES, "data.path": cartpole if form.discrete else two_actions}
        loop = make_job(base, json.loads(settings)).start()
        loop.run()
        assert loop.status(0) == "finished"
        if form.plans or acting:
            actions = []
            for observations in np.random.default_rng(0).normal(size=(2, 1, 8, 3)):
                actions.append(loop.policy.act(observations))
                loop.policy.pay(np.ones((1, 8)))
            return loop.config.hp, {"actions": torch.tensor(np.array(actions))}
        state = (loop.strategy if online else loop.policy).algorithm.state()
        return loop.config.hp, {key: tensor for key, tensor in state.items() if key.endswith(".flat")}

    return train


def changed(before, after):
    """A network that only one side has does not count, since it might be unused."""
    return [key for key in before.keys() & after.keys() if not torch.equal(before[key], after[key])]


@pytest.mark.parametrize(("form", "online", "name"), list(hyperparameters()))
def test_a_hyperparameter_changes_what_is_learned(train, form, online, name):
    settings = CONDITIONS.get(form.name, {}) | CONDITIONS.get(name, {})
    acting = (form.name, name) in ONLY_FOR_ACTING
    params, before = train(form, online, json.dumps(settings), acting)
    for value in other_values(form, name, getattr(params, name)):
        _, after = train(form, online, json.dumps({**settings, f"hp.{name}": value}), acting)
        assert changed(before, after), f"{name}={value} learns the same as {name}={getattr(params, name)}"


@pytest.mark.slow
@pytest.mark.parametrize(("form", "online"), list(forms()))
def test_the_same_hyperparameters_learn_the_same(train, form, online):
    """Otherwise the test above would pass by chance."""
    settings = json.dumps(CONDITIONS.get(form.name, {}))
    (_, first), (_, second) = train(form, online, settings, False), train.__wrapped__(form, online, settings)
    assert first
    assert not changed(first, second)
