"""Stable-Baselines3 as a strategy: its own `learn` is the reference."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import cli, flags, refused
from rlx.online import Plugin
from rlx.runs.sweep_folder import find_run
from rlx.sb3 import OffPolicy, OnPolicy, saving
from tests.support.loops import make_online_loop

LIMIT, BUDGET = 12, 62
BRIEF = {"tracking.enabled": False, "online.budget": BUDGET, "train.seeds": [3], "train.device": "cpu"}
BRIEF |= {"eval.n_eval_episodes": 1, "eval.max_episode_steps": LIMIT}
NET = {"policy_kwargs": {"net_arch": [8]}}
ON, OFF = {**NET, "n_steps": 8, "batch_size": 8, "n_epochs": 2}, {**NET, "learning_starts": 30, "batch_size": 8}
SDE = {"use_sde": True, "sde_sample_freq": 3}
SQUASHED = {"policy_kwargs": {"net_arch": [8], "squash_output": True, "activation_fn": torch.nn.ELU}}
LEAN = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
DRIFT = {"action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1))}
CASES = {
    "ppo": (PPO, "Pendulum-v1", 3, {**ON, "learning_rate": lambda left: 0.01 * left, "gamma": 0.9}),
    "ppo-discrete": (PPO, "CartPole-v1", 2, {**ON, "n_steps": 16}),
    "ppo-gsde": (PPO, "Pendulum-v1", 1, {**ON, **SDE, **SQUASHED}),
    "a2c": (A2C, "CartPole-v1", 2, NET),
    "a2c-discrete-observations": (A2C, "CliffWalking-v1", 3, NET),
    "sac": (SAC, "Pendulum-v1", 2, {**OFF, "learning_rate": lambda left: 0.01 * left}),
    "sac-gsde": (SAC, "Pendulum-v1", 2, {**OFF, **SDE, "train_freq": 5, "n_steps": 3}),
    "td3": (TD3, "Pendulum-v1", 3, {**OFF, **DRIFT, "train_freq": 2, "gradient_steps": -1, "learning_starts": 45}),
    "ddpg-by-episode": (DDPG, "Pendulum-v1", 1, {**OFF, **DRIFT, "train_freq": (1, "episode")}),
    "dqn": (DQN, "CartPole-v1", 2, {**OFF, "target_update_interval": 10, "exploration_fraction": 1, "buffer_size": 40}),
    "dqn-lean-buffer": (DQN, "CartPole-v1", 1, {**OFF, **LEAN}),
}


def strategy_of(algorithm, arguments):
    return (OnPolicy if algorithm in (PPO, A2C) else OffPolicy)(algorithm, **arguments)


def learned(algorithm, env, count, arguments, seed=3):
    envs = make_vec_env(env, count, env_kwargs={"max_episode_steps": LIMIT, "render_mode": None})
    return algorithm("MlpPolicy", envs, seed=seed, device="cpu", **copy.deepcopy(arguments)).learn(BUDGET)


def saved_policy(run_dir, seed=3):
    tensors = find_run(run_dir).member(seed).load().tensors
    return {key.removeprefix("policy."): value for key, value in tensors.items() if key.startswith("policy.")}


def keys(name, env, arguments, **more):
    own = {"model.model_name": "sb3", "hp.algorithm": name, "hp.arguments": arguments}
    return {**BRIEF, **own, "env.external.env_name": env, **more}


@pytest.mark.parametrize("case", CASES)
def test_a_seeded_run_ends_with_the_weights_of_sb3s_own_learn(case):
    algorithm, env, count, arguments = CASES[case]
    own = {**BRIEF, "online.num_envs": count, "online.eval_every": 35}
    run = rlx.train_online(strategy_of(algorithm, arguments), env, own)
    model = learned(algorithm, env, count, arguments)
    assert model._n_updates and LIMIT in [episode["l"] for episode in model.ep_info_buffer]
    assert_close(saved_policy(run.run_dir), dict(model.policy.state_dict()), atol=0, rtol=0)

    member = run.members[0]
    assert (member.steps, member.metrics["train/n_updates"]) == (model.num_timesteps, model._n_updates)
    returns = [episode["r"] for episode in model.ep_info_buffer]
    assert member.metrics["train/rollout/ep_rew_mean"] == pytest.approx(np.mean(returns), rel=1e-5)
    model.observation_space.seed(0)
    rows = np.stack([model.observation_space.sample() for _ in range(20)])
    wanted = model.predict(rows, deterministic=True)[0]
    np.testing.assert_allclose(rlx.load_policy(run.run_dir).act(rows), wanted, atol=1e-5)


def test_a_config_names_schedules_noise_and_classes_and_its_run_is_like_any_other():
    plain = {**OFF, "policy_kwargs": {"net_arch": [8], "activation_fn": "torch.nn:Tanh"}, "train_freq": [4, "step"]}
    plain |= {"learning_rate": {"class": "LinearSchedule", "start": 0.01, "end": 0.001}, "buffer_size": 1e3}
    plain |= {"action_noise": {"class": "NormalActionNoise", "sigma": 0.3}}
    Path("run.json5").write_text(json.dumps(keys("td3", "Pendulum-v1", plain, **{"train.seeds": [3, 4]})))
    command = ("online", "run.json5", "--out=run", "--hp.arguments.gamma=0.5", "--json")
    done = cli(*command).json

    objects = {**OFF, "policy_kwargs": {"net_arch": [8], "activation_fn": torch.nn.Tanh}, "train_freq": 4, "gamma": 0.5}
    objects |= {"learning_rate": LinearSchedule(0.01, 0.001, 1)}
    objects |= {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.3))}
    model = learned(TD3, "Pendulum-v1", 1, objects, seed=4)
    assert_close(saved_policy("run", 4), dict(model.policy.state_dict()), atol=0, rtol=0)

    values = [member["value"] for member in cli("evaluate", "run", "--json").json["members"]]
    assert values == pytest.approx([member["return_mean"] for member in done["members"]], rel=1e-5)
    assert cli(*command, "--hp.algorithm=TD3").json == done
    assert "hp.arguments was" in refused(*command, "--hp.arguments.tau=0.5")
    collect = ("collect", "Pendulum-v1", "--policy=run", "--policy-seed=4", "--json")
    assert cli(*collect, "--episodes=1", "--out=new").json["episodes"] == 1
    assert cli(*collect, "--experience", "--out=met").json["transitions"] == 64
    np.testing.assert_allclose(rlx.load_dataset("met").rewards, model.replay_buffer.rewards[:64, 0], rtol=1e-6)


def test_evaluation_and_other_users_of_the_global_generators_leave_sb3s_alone():
    def draw():
        np.random.random(), torch.rand(1)

    class Drawing(OnPolicy):
        def choose_actions(self, observations):
            if not self.training:
                draw()
            return super().choose_actions(observations)

    np.random.seed(0)
    run = rlx.train_online(Drawing(PPO, **ON), "CartPole-v1", {**BRIEF, "online.eval_every": 20})
    assert np.random.random() == np.random.RandomState(0).random()
    loop = make_online_loop(keys("ppo", "CartPole-v1", ON))
    while not loop.finished:
        draw()
        loop.run(loop.step + 10)
    assert_close(saved_policy(run.run_dir), dict(loop.strategy.model.policy.state_dict()), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "env", "arguments"),
    [
        ("ppo", "Pendulum-v1", {**ON, **SDE}),
        ("sac", "Pendulum-v1", {**OFF, **SDE, "train_freq": 4, "n_steps": 3}),
        ("dqn", "CartPole-v1", {**OFF, "buffer_size": 20}),
    ],
)
def test_a_run_resumes_whole_in_mid_rollout(name, env, arguments):
    first, second = (make_online_loop(keys(name, env, arguments), {"online.num_envs": 2}) for _ in range(2))
    first.run(44)
    second.restore(first.snapshot())
    assert_close(second.snapshot()[0].tensors, first.snapshot()[0].tensors, atol=0, rtol=0)
    before, after = first.strategy.model, second.strategy.model
    for part, state in before.get_parameters().items():
        assert_close(after.get_parameters()[part].get("state", {}), state.get("state", {}), atol=0, rtol=0)

    first.run(46)
    second.run(46)
    if name == "ppo":  # the episodes that were cut are bootstrapped, and the rollout goes on
        with torch.no_grad():
            values = before.policy.predict_values(torch.tensor(before.rollout_buffer.observations[6]))[:, 0].numpy()
        np.testing.assert_allclose(after.rollout_buffer.rewards[5], before.rollout_buffer.rewards[5] + 0.99 * values)
        assert after.rollout_buffer.episode_starts[6].all()
    else:
        old, new = before.replay_buffer, after.replay_buffer
        rows = np.arange(old.size()) != old.pos - 1
        np.testing.assert_array_equal(new.observations[: new.size()][rows], old.observations[: old.size()][rows])
        assert new.dones[new.pos - 2].all() and (new.timeouts[new.pos - 2] >= 1 - old.dones[old.pos - 2]).all()
    first.run()
    second.run()
    assert (second.step, second.status(0), after._n_updates) == (first.step, "finished", before._n_updates)


@pytest.mark.parametrize("reset", [False, True])
def test_each_experience_has_its_own_schedule_and_may_reset_the_buffer_and_optimiser(reset):
    online = {"budget": 20, "experiences": [{}, {"task": {"gravity": 5}}], "reset_buffer": reset}
    arguments = {**OFF, "learning_starts": 10, "train_freq": 2, "exploration_fraction": 1, "exploration_final_eps": 0}
    loop = make_online_loop(keys("dqn", "CartPole-v1", arguments), {"online": {**online, "reset_optimizer": reset}})
    loop.run(25)
    model = loop.strategy.model
    assert model.exploration_rate == pytest.approx(0.75)
    loop.run()
    counts = {int(own["step"]) for own in model.policy.optimizer.state.values()}
    assert (model.replay_buffer.size(), model._n_updates, counts) == ((20, 10, {5}) if reset else (40, 15, {15}))


@pytest.mark.parametrize(("name", "arguments"), [("ppo", ON), ("td3", OFF)])
def test_a_run_that_diverges_is_marked(name, arguments):
    loop = make_online_loop(keys(name, "Pendulum-v1", {**arguments, "learning_rate": 1e30}))
    loop.run()
    assert loop.status(0) == "diverged"


@pytest.mark.parametrize(("name", "arguments"), [("ppo", ON), ("dqn", OFF)])
def test_a_model_that_diverges_sends_no_further_action(name, arguments):
    class Spoil(Plugin):
        def attach(self, strategy, context):
            self._policy = strategy.model.policy

        def before_update(self, context):
            next(self._policy.parameters()).data.fill_(np.nan)

    loop = make_online_loop(keys(name, "CartPole-v1", arguments), plugins=[Spoil()])
    loop.run()
    assert (loop.status(0), loop.step) == ("diverged", {"ppo": 8, "dqn": 32}[name])


class Bounded(FlattenExtractor):
    def forward(self, observations):
        return observations / torch.tensor(self._observation_space.high)


class OwnLoop(PPO):
    def collect_rollouts(self, *arguments, **options):
        return super().collect_rollouts(*arguments, **options)


class Quick(A2C):
    def __init__(self, policy, env, **arguments):
        super().__init__(policy, env, n_steps=2, **arguments)


def test_a_class_of_ones_own_serves_several_seeds_and_a_changed_schedule_is_refused():
    def train(rate):
        own = {**BRIEF, "train.seeds": [3, 4], "online.budget": 6}
        return rlx.train_online(OnPolicy(Quick, learning_rate=lambda _: rate, **NET), "CartPole-v1", own, out="run")

    assert [member.metrics["train/n_updates"] for member in train(0.1).members] == [3, 3]
    assert rlx.load_policy("run", 4).act([0, 0, 0, 0]) in (0, 1)
    with pytest.raises(rlx.UserError, match=r"schedule 0\.2"):
        train(0.2)


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"hp.algorithm": "ppp"}, "Did you mean PPO?"),
        ({"hp.algorithm": "pathlib:Path"}, "not an on-policy or off-policy"),
        ({"hp.algorithm": "tests.sb3.test_sb3:OwnLoop"}, "its own collect_rollouts"),
        ({"hp.algorithm": "dqn"}, "continuous, which DQN cannot take"),
        ({"hp.arguments.n_step": 3}, "Did you mean n_steps?"),
        ({"hp.arguments.seed": 3}, "Set train.seeds"),
        ({"hp.arguments.gamma": "high"}, "gamma must be a number"),
        ({"hp.arguments.policy_kwargs.layers": 3}, "unexpected keyword argument 'layers'"),
        ({"hp.arguments.policy_kwargs.activation_fn": "os:getcwd"}, "the class of a torch module"),
        ({"hp.arguments.policy_kwargs.features_extractor_class": "tests.sb3.test_sb3:Bounded"}, "register_buffer"),
        ({"hp.arguments.learning_rate.class": "Cosine"}, "must be one of"),
        ({"hp.algorithm": "td3", "hp.arguments.train_freq": [1, "episode"], "online.num_envs": 2}, "num_envs=1"),
        ({"online.experiences": [{}, {}], "online.plugins": "replay"}, "replay cannot be used with PPO"),
        ({"hp.algorithm": "sac", "online.experiences": [{}, {}], "online.plugins": "ewc"}, "ewc cannot be used with"),
        ({"hp.algorithm": "sac"}, "62 steps ends within learning_starts"),
        ({"hp.arguments.normalize.clip": 3}, "normalize has no key clip"),
        ({"hp.arguments.normalize.clip_obs": 0}, "must be above 0"),
        ({"hp.arguments.callback": "os:getcwd"}, "no argument callback"),
        ({"online.experiences": [{}, {}], "online.reset_buffer": False}, "no effect"),
        ({"train.discount": 0.5}, "no effect"),
    ],
)
def test_mistakes_in_a_config_are_refused_before_training(own, message):
    assert message in refused("online", *flags({**keys("ppo", "Pendulum-v1", NET), **own}))
    assert not Path("runs").exists()


def test_mistakes_in_python_are_refused_before_training():
    class Penalty(Plugin):
        def edit_gradient(self, network, gradient):
            gradient += 1

    for message, mistake in {
        "Use rlx.sb3.OffPolicy": lambda: OnPolicy(SAC),
        "callback must be": lambda: OnPolicy(PPO, callback=Penalty),
        "no argument n_epochs": lambda: OffPolicy(SAC, n_epochs=2),
        "discrete, which SAC cannot": lambda: rlx.train_online(OffPolicy(SAC), "CartPole-v1", BRIEF),
        "Penalty .* computes the loss": lambda: rlx.train_online(OnPolicy(PPO), "CartPole-v1", plugins=[Penalty()]),
        "under hp would have no": lambda: rlx.train_online(OnPolicy(PPO), "CartPole-v1", {"hp.arguments.gamma": 0.5}),
    }.items():
        with pytest.raises(rlx.UserError, match=message):
            mistake()
    assert not Path("runs").exists()


def test_a_checkpoint_of_the_released_layout_resumes_and_exports(monkeypatch):
    def released(model, present=saving.model_state):
        kept = {key: tensor for key, tensor in present(model).items() if "_space/" not in key}
        return kept | saving.pack("counters", {"_custom_logger": True})

    settings = keys("sac", "Pendulum-v1", OFF)
    first, second = (make_online_loop(settings) for _ in range(2))
    first.run(44)
    with monkeypatch.context() as patch:
        patch.setattr(saving, "model_state", released)
        second.restore(first.snapshot())
        rlx.train_online(None, None, settings, out="run")
    assert_close(second.snapshot()[0].tensors, first.snapshot()[0].tensors, atol=0, rtol=0)
    assert cli("export", "run", "--format=sb3", "--out=model.zip").status == 0
    model, row = SAC.load("model.zip"), np.array([1.0, 0.0, 0.5])
    assert model.observation_space.high.tolist() == [1, 1, 8]
    np.testing.assert_allclose(model.predict(row, deterministic=True)[0], rlx.load_policy("run").act(row), atol=1e-5)


@pytest.mark.slow
def test_a_policy_exports_and_the_logs_reach_mlflow():
    from mlflow import MlflowClient

    own = {**BRIEF, "tracking.enabled": True, "tracking.uri": "sqlite:///mlflow.db"}
    run = rlx.train_online(OnPolicy(PPO, **ON), "CartPole-v1", own)
    client = MlflowClient(own["tracking.uri"])
    tracked = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    of_run_and_seed = [each.data.metrics["train/value_loss"] for each in tracked]
    assert of_run_and_seed == pytest.approx([run.members[0].metrics["train/value_loss"]] * 2)
    assert cli("export", run.run_dir, "--format=onnx", "--out=policy.onnx", "--json").json["difference"] == 0


@pytest.mark.slow
def test_the_arguments_reach_a_trial_through_rllibs_config():
    from rlx.rllib import SB3Config

    assert SB3Config().training(settings=keys("ppo", "CartPole-v1", ON)).engine_config().hp.arguments == ON


@pytest.mark.slow
def test_without_sb3_rlx_imports_and_names_the_extra():
    script = "import sys; sys.modules['stable_baselines3'] = None; from rlx.cli.main import main; sys.exit(main())"
    words = ["online", "--model.model_name=sb3", "--env.external.env_name=CartPole-v1"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "rlx[sb3]" in done.stderr
