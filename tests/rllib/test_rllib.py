"""The adapter uses private names of RLlib's, so this is also the contract test for a new Ray."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module import RLModule
from ray.tune.schedulers import ASHAScheduler

import rlx
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5
from rlx.rllib import BC, IQL, IQLConfig, SACConfig, register_with_tune, with_tasks


@pytest.fixture
def config(pendulum):
    config = IQLConfig().environment("Pendulum-v1").offline_data(input_=str(pendulum)).evaluation(evaluation_duration=2)
    return config.training(hidden_sizes=[16, 16], train_batch_size_per_learner=32, updates_per_iteration=10)


@pytest.fixture(scope="module")
def cluster():
    ray.init(address="local", num_cpus=2, num_gpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
    register_with_tune()
    yield
    ray.shutdown()


def test_the_classes_are_rllibs_own_kind(config):
    algorithm = config.build_algo()
    assert type(algorithm) is IQL
    assert isinstance(algorithm, Algorithm)
    assert isinstance(IQL.get_default_config(), AlgorithmConfig)
    assert isinstance(algorithm.get_module(), RLModule)
    assert IQLConfig().expectile == 0.7


def test_rllibs_options_reach_the_engine(config):
    config.training(lr=0.01, actor_learning_rate=3e-4, gamma=0.5, expectile=0.9, settings={"train.weight_decays": 0.1})
    engine = config.debugging(seed=5).engine_config()
    assert (engine.hp.critic_learning_rate, engine.hp.actor_learning_rate, engine.hp.expectile) == (0.01, 3e-4, 0.9)
    train = engine.train
    assert (train.discount, train.seeds, train.batch_size, train.weight_decays) == (0.5, (5,), 32, 0.1)
    assert IQLConfig().rl_module(model_config={"fcnet_hiddens": [7]}).engine_config().hp.value_hidden_sizes == (7,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lrr": 3}, "Did you mean lr"),
        ({"hp.expectil": 0.9}, r"Did you mean hp\.expectile"),
        ({"expectile": 2}, "out of range"),
        ({"grad_clip": 1.0}, "does not follow RLlib's grad_clip"),
        ({"evaluation_config": {"explore": True}}, "cannot explore"),
        ({"explore": True}, "cannot explore"),
        ({"callbacks_on_episode_end": print}, "never call RLlib's on_episode_end.*evaluation_num_env_runners"),
        ({"callbacks": type("Old", (RLlibCallback,), {"on_learn_on_batch": print})}, "never call.* on_learn_on_batch"),
        ({"num_learners": 2}, "num_learners"),
        ({"env": "Hopper-v5"}, "does not fit"),
        ({"env": None, "evaluation_interval": 1}, "Cannot evaluate"),
    ],
)
def test_what_rllib_would_take_in_silence_is_refused(config, change, message):
    with pytest.raises(rlx.UserError, match=message):
        IQL({**config.to_dict(), **change})


def test_scores_are_reported_only_when_fresh(config):
    algorithm = config.training(seeds=[0, 1]).evaluation(evaluation_interval=2).build_algo()
    results = [algorithm.train() for _ in range(3)]
    assert ["evaluation" in result for result in results] == [False, True, False]
    assert all(result["learners"]["default_policy"]["critic_loss"] > 0 for result in results)
    scores = algorithm.evaluate()
    each = [member["return_mean"] for member in scores["members"]]
    assert scores["env_runners"]["episode_return_mean"] == pytest.approx(np.mean(each))
    assert scores["env_runners"]["num_episodes"] == 4


def test_the_algorithms_callbacks_fire_once_as_a_class_and_as_functions(config):
    hooks = ["on_algorithm_init", "on_evaluate_start", "on_evaluate_end", "on_train_result", "on_checkpoint_loaded"]

    def noting(hook):
        return lambda *_, algorithm, **__: vars(algorithm).setdefault("heard", []).append(hook)

    functions = {hook: noting(hook) for hook in hooks}
    config.callbacks(type("Own", (RLlibCallback,), functions), **functions).evaluation(evaluation_interval=1)
    algorithm = config.build_algo()
    algorithm.train()
    algorithm.load_checkpoint(algorithm.save_to_path("saved"))
    assert algorithm.heard == [hook for hook in hooks for _ in range(2)]
    assert IQL.from_checkpoint("saved").heard[2:] == ["on_checkpoint_loaded"] * 2
    with pytest.raises(rlx.UserError, match="cannot explore"):
        algorithm.get_module().forward_exploration({"obs": torch.zeros(1, 3)})


def test_from_checkpoint_opens_a_sweep_and_its_runs():
    stored = shutil.copytree(Path(__file__).parents[1] / "fixtures/stored/v2", "stored")
    observations = torch.randn(2, 3)
    for folder in ("stored/sweep", next(Path(stored, "sweep/runs").iterdir())):
        actions = Algorithm.from_checkpoint(folder).get_module().forward_inference({"obs": observations})["actions"]
        np.testing.assert_allclose(actions, rlx.load_policy(folder).act(observations.numpy()), atol=1e-6)
    with pytest.raises(rlx.UserError, match="a run of TD3BC"):
        BC.from_checkpoint("stored/sweep")
    with pytest.raises(rlx.UserError, match="unfinished"):
        Algorithm.from_checkpoint("stored/stopped")
    assert Algorithm.from_checkpoint("stored/stopped", step="latest", seed=1).with_loop(lambda loop: loop.step) == 20
    assert Algorithm.from_checkpoint("stored/online").with_loop(lambda loop: loop.finished)


def test_a_run_that_is_opened_scores_and_saves_as_it_did(pendulum):
    run = rlx.train("iql", pendulum, {**SMALL, "hp.expectile": 0.9, "env.external.env_name": "Pendulum-v1"})
    algorithm = IQL.from_checkpoint(run.run_dir)
    assert algorithm.config.expectile == 0.9
    assert algorithm.evaluate()["return_mean"] == run.score
    assert weights(IQL.from_checkpoint(algorithm.save_to_path("a")).save_to_path("b")) == weights(run.run_dir)


def test_an_environment_registered_with_tune(config):
    tune.register_env("short", lambda context: gymnasium.make("Pendulum-v1", max_episode_steps=context["steps"]))
    scores = config.environment("short", env_config={"steps": 7}).build_algo().evaluate()
    assert scores["env_runners"]["episode_len_mean"] == 7


def test_a_checkpoint_resumes_to_the_bit_and_opens_without_the_dataset(config, pendulum):
    algorithm = config.offline_data(input_=Path(shutil.copy(pendulum, "data.hdf5"))).build_algo()
    algorithm.train()
    saved = algorithm.save_to_path("first")
    observations = torch.randn(3, 3)
    actions = algorithm.get_module().forward_inference({"obs": observations})["actions"]

    Path("data.hdf5").rename("away.hdf5")
    restored = Algorithm.from_checkpoint(saved)
    module = RLModule.from_checkpoint(Path("first/learner_group/learner/rl_module/default_policy").absolute())
    for found in (restored.get_module(), module):
        assert torch.equal(found.forward_inference({"obs": observations})["actions"], actions)
    assert restored.evaluate()["return_mean"] == algorithm.evaluate()["return_mean"]
    for pickled in Path("first").rglob("*.pkl"):
        pickled.unlink()
    np.testing.assert_allclose(rlx.load_policy("first").act(observations.numpy()), actions, atol=1e-6)

    Path("away.hdf5").rename("data.hdf5")
    assert restored.train()["training_iteration"] == algorithm.train()["training_iteration"] == 2
    assert weights(restored.save_to_path("a")) == weights(algorithm.save_to_path("b"))


def test_a_restored_state_keeps_the_new_learning_rate(config):
    donor, frozen = config.build_algo(), config.training(lr=1e-30).build_algo()
    donor.train()
    frozen.set_state(donor.get_state())
    frozen.train()
    assert (
        weights(frozen.save_to_path("a"))[0]["learner.actor.flat"]
        == weights(donor.save_to_path("b"))[0]["learner.actor.flat"]
    )


def test_weights_are_never_paired_with_other_scalers(config):
    saved = config.build_algo().save_to_path("saved")
    other = config.offline_data(input_=write_hdf5("other.hdf5", **pendulum_arrays(2))).build_algo()
    with pytest.raises(rlx.UserError, match="other scalers"):
        other.restore_from_path(saved)
    onward = config.training(lr=1e-30, settings={"train.start_from": saved}).build_algo()
    onward.train()
    assert rlx.load_policy(onward.save_to_path("onward")).act([1, 0, 3]) == rlx.load_policy(saved).act([1, 0, 3])


@pytest.mark.slow
def test_a_plain_tuner(cluster, config, tmp_path):
    def note_device(*, algorithm, result, **_):
        result["device"] = algorithm.with_loop(lambda loop: loop.config.train.device)

    def fit(**options):
        metric = "evaluation/env_runners/episode_return_mean"
        return tune.Tuner(
            "rlx.iql",
            param_space=config,
            tune_config=tune.TuneConfig(metric=metric, mode="max", reuse_actors=True, **options),
            run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
        ).fit()

    config.training(beta=tune.grid_search([1, 2]), total_train_steps=50).evaluation(evaluation_interval=2)
    config.callbacks(on_train_result=note_device)
    results = fit(scheduler=ASHAScheduler(grace_period=1, reduction_factor=3), max_concurrent_trials=1)
    assert (len(results), results.num_errors) == (2, 0)
    assert [rlx.load_results(result.checkpoint.path)["hp.inverse_temperature"][0] for result in results] == [1, 2]
    curve = results[0].metrics_dataframe
    assert curve["training_iteration"].tolist() == [2, 4, 5]
    assert curve["evaluation/env_runners/episode_return_mean"].nunique() == 3
    assert [result.metrics["device"] for result in results] == ["cpu", "cpu"]  # they reserved no GPU
    best = results.get_best_result()
    assert (
        Algorithm.from_checkpoint(best.checkpoint).evaluate()["return_mean"]
        == best.metrics["evaluation"]["return_mean"]
    )
    if not torch.cuda.is_available():
        config.training(beta=1).learners(num_gpus_per_learner=1)
        assert "reserved a GPU, but torch" in str(fit().errors[0])


@pytest.mark.slow
def test_a_remote_learner_and_a_remote_env_runner(cluster, config):
    local = config.build_algo()
    config.learners(num_learners=1).evaluation(evaluation_num_env_runners=1, evaluation_interval=1)
    config.callbacks(on_episode_end=lambda *, metrics_logger, **_: metrics_logger.log_value("ended", 1, reduce="sum"))
    remote = config.build_algo()
    local.train()
    scores = remote.train()["evaluation"]["env_runners"]
    assert (scores["episode_len_mean"], scores["ended"]) == (200, 2)
    assert -2000 < scores["episode_return_mean"] < 0
    assert weights(remote.save_to_path("a")) == weights(local.save_to_path("b"))
    remote.restore_from_path("b")
    remote.stop()


def cheetah_ppo(runners):
    """Its episodes last 5 steps, in which the cheetah hardly moves, so each reward is about minus the target."""
    config = PPOConfig().environment("rlx/HalfCheetahVel-v0", env_config={"max_episode_steps": 5})
    config.env_runners(num_env_runners=runners, num_envs_per_env_runner=2, num_cpus_per_env_runner=0.5)
    config.training(train_batch_size_per_learner=20, minibatch_size=20, num_epochs=1)
    config.evaluation(evaluation_num_env_runners=runners, evaluation_interval=1, evaluation_duration=2)
    return config.rl_module(model_config={"fcnet_hiddens": [8]}).reporting(metrics_num_episodes_for_smoothing=1)


def targets(result):
    """The lowest and the highest that the returns show, in hundreds."""
    return [round(-result["env_runners"][f"episode_return_{side}"] / 500) for side in ("max", "min")]


@pytest.mark.slow
def test_each_epochs_task_reaches_rllibs_remote_env_runners_without_new_environments(cluster):
    def made(algorithm):
        groups = (algorithm.env_runner_group, algorithm.eval_env_runner_group)
        return [group.foreach_env_runner(lambda own: id(own.env), local_env_runner=False) for group in groups]

    config = with_tasks(cheetah_ppo(1), lambda epoch: {"velocity": 100 * (epoch + 1)}, observe_task=True)
    algorithm = config.build_algo()
    before = made(algorithm)
    for target in (1, 2, 3):
        result = algorithm.train()
        assert targets(result) == targets(result["evaluation"]) == [target, target]
        assert result["task"] == {"velocity": 100 * target}
    assert targets(algorithm.evaluate()) == [3, 3]
    assert made(algorithm) == before
    saved = algorithm.save_to_path(str(Path("saved").absolute()))
    algorithm.stop()

    local = with_tasks(cheetah_ppo(0), [{"velocity": 100 * n} for n in (5, 6, 7, 8)], observe_task=True).build_algo()
    local.restore_from_path(saved)
    assert targets(local.train()["evaluation"]) == [8, 8]
    local.stop()


@pytest.mark.slow
def test_tasks_change_by_episode_in_rllibs_env_runners(cluster, caplog):
    algorithm = with_tasks(cheetah_ppo(0), [{"velocity": 100}, {"velocity": 300}], per="episode").build_algo()
    episodes = algorithm.env_runner.sample(num_episodes=6)
    assert [round(-episode.get_return() / 500) for episode in episodes] == [1, 1, 3, 3, 1, 1]
    assert "cannot see it" in caplog.text
    algorithm.stop()
    with pytest.raises(rlx.UserError, match="Did you mean velocity"):
        with_tasks(cheetah_ppo(0), [{"velocty": 1}])


@pytest.mark.slow
def test_an_online_algorithms_env_runners_evaluate_at_the_present_task(cluster):
    online = {"budget": 20, "epoch": 10, "tasks": [{"velocity": 100}, {"velocity": 200}], "observe_task": True}
    config = SACConfig().environment("rlx/HalfCheetahVel-v0")
    config.training(
        hidden_sizes=[8], updates_per_iteration=10, settings={"online": online, "eval.max_episode_steps": 5}
    )
    config.evaluation(evaluation_num_env_runners=1, evaluation_interval=1, evaluation_duration=2)
    algorithm = config.reporting(metrics_num_episodes_for_smoothing=1).build_algo()
    scores = [algorithm.train()["evaluation"] for _ in range(2)]
    assert [targets(own) for own in scores] == [[1, 1], [2, 2]]
    assert "members" not in scores[0]  # which rlx's own evaluator would give
    algorithm.stop()
