"""RLlib's own names for options."""

import importlib
import inspect

import pytest
from ray import tune
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune.search.variant_generator import generate_variants

from rlx import UserError
from rlx.rllib import IQLConfig, PPOConfig, algorithm_class


def configs(name, options):
    """The same options through `training`, and through a dict as Tune makes it."""
    new = algorithm_class(name).get_default_config
    yield lambda: new().training(**options)
    yield lambda: new().update_from_dict(options)
    yield lambda: new().update_from_dict(new().training(**options).to_dict())


@pytest.mark.parametrize(
    ("name", "options", "keys"),
    [
        ("iql", {"actor_lr": 0.1, "lr": 0.2}, {"hp.actor_learning_rate": 0.1, "hp.value_learning_rate": 0.2}),
        ("iql", {"tau": 0.1, "beta": 5}, {"train.update_rate": 0.1, "hp.inverse_temperature": 5, "hp.expectile": 0.7}),
        ("iql", {"twin_q": False, "n_step": 3, "target_network_update_freq": 0}, {"hp.critics": 1, "train.n_step": 3}),
        ("iql", {"model": {"fcnet_activation": "swish"}}, {"model.activation": "silu"}),
        ("iql", {"model": {"fcnet_hiddens": [5], "fcnet_activation": "relu"}}, {"hp.actor_hidden_sizes": (5,)}),
        ("bc", {"beta": 0.0, "model_config": {"fcnet_hiddens": [5]}}, {"hp.actor_hidden_sizes": (5,)}),
        ("cql", {"min_q_weight": 2, "bc_iters": 0}, {"hp.conservative_weight": 2}),
        ("cql", {"alpha_lr": 0.1, "num_actions": 3}, {"hp.temperature_learning_rate": 0.1, "hp.action_samples": 3}),
        ("sac", {"replay_buffer_config": {"capacity": 99}}, {"online.buffer_size": 99}),
        ("sac", {"q_model_config": {"fcnet_hiddens": [5]}}, {"hp.critic_hidden_sizes": (5,)}),
        ("dqn", {"td_error_loss_fn": "huber", "dueling": False}, {"hp.loss": "huber"}),
        ("ppo", {"lambda_": 0.5, "num_epochs": 1}, {"hp.gae_lambda": 0.5, "hp.epochs": 1}),
        (
            "ppo",
            {"train_batch_size_per_learner": 256, "minibatch_size": 8, "settings": {"online.num_envs": 4}},
            {"hp.rollout_length": 64, "train.batch_size": 8},
        ),
    ],
)
def test_an_option_sets_the_key_that_means_the_same(name, options, keys):
    for make in configs(name, options):
        flat = make().engine_config().flat()
        assert {key: flat[key] for key in keys} == keys


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("iql", {"tau": 0.1, "update_rate": 0.2}, "tau and update_rate both set"),
        ("iql", {"n_step": (1, 3)}, "draws none from a range"),
        ("iql", {"actor_lr": [[0, 0.1], [9, 0.01]]}, "no schedule"),
        ("iql", {"min_q_weight": 1}, "iql has nothing that means the same"),
        ("iql", {"model_config": {"fcnet_activation": "elu"}}, "one of relu, silu and tanh"),
        ("iql", {"model_config": DefaultModelConfig(use_lstm=True)}, "data.history"),
        ("iql", {"epsilon_end": 1}, "iql's own are"),
        ("bc", {"beta": 1}, "weighs every action alike"),
        ("cql", {"lagrangian_thresh": 5}, "target_gap"),
        ("dqn", {"target_network_update_freq": 500}, "counts no sampled steps"),
        ("sac", {"replay_buffer_config": {"type": "PrioritizedEpisodeReplayBuffer"}}, "sampled evenly"),
    ],
)
def test_an_option_that_rlx_cannot_follow_is_refused_with_its_reason(name, options, message):
    for make in configs(name, options):
        with pytest.raises(UserError, match=message):
            make().engine_config()


@pytest.mark.parametrize("name", ["marwil", "iql", "cql", "sac", "dqn", "ppo"])
def test_no_option_of_rllibs_own_algorithms_is_unknown_or_ignored(name):
    theirs = getattr(importlib.import_module(f"ray.rllib.algorithms.{name}"), f"{name.upper()}Config")
    options = [key for key in inspect.signature(theirs.training).parameters if key[0] != "_"]
    for option in set(options) - {"self", "kwargs", "clip_actions"}:
        config = algorithm_class(name.replace("marwil", "bc")).get_default_config().training(**{option: "nonsense"})
        with pytest.raises(UserError, match="nonsense"):
            config.engine_config()


def test_a_default_model_config_may_hold_a_search_space(caplog):
    model = DefaultModelConfig(fcnet_hiddens=tune.grid_search([[4], [256, 256]]))
    space = IQLConfig().rl_module(model_config=model).to_dict()
    trials = [IQLConfig().update_from_dict(trial).engine_config() for _, trial in generate_variants(space)]
    assert [trial.hp.critic_hidden_sizes for trial in trials] == [(4,), (256, 256)]
    assert caplog.text.count("iql keeps relu") == 1


def test_input_may_be_a_list_of_local_addresses(pendulum):
    config = IQLConfig().offline_data(input_=[f"local://{pendulum}", pendulum]).training(hidden_sizes=[4])
    assert config.build_algo().with_loop(lambda loop: loop.problem.summary["transitions"]) == 4000


def test_ppo_trains_under_rllibs_names():
    config = PPOConfig().environment("CartPole-v1").rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[4]))
    config.training(train_batch_size=20, minibatch_size=10, num_epochs=1, lambda_=0.9, total_train_steps=20)
    assert "actor_loss" in config.build_algo().train()["learners"]["default_policy"]
    with pytest.raises(UserError, match=r"on_episode_end.*online\.plugins"):
        config.callbacks(on_episode_end=print).build_algo()
