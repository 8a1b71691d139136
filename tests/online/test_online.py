"""rlx's own online algorithms, fine-tuning, and the `rlx online` command."""

import json
import math
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import tensor
from torch.testing import assert_close

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, finish, flags, refused, shell, spawn
from benchmarks.harness.processes import wait_for
from benchmarks.harness.runs import make_job, weights
from benchmarks.harness.samples import SMALL, write_sweep
from benchmarks.harness.tracked import children
from rlx.algorithms import h2o, ppo
from rlx.data.batches.sampling import Batch
from rlx.online import Plugin
from tests.support.loops import make_online_loop
from tests.support.settings import BRIEF, OFF, ON, PROBES

CASES = {
    "sac": ("sac", "Pendulum-v1", OFF),
    "dqn": ("dqn", "CartPole-v1", OFF),
    "ppo": ("ppo", "Pendulum-v1", ON),
    "a2c-discrete": ("ppo", "CartPole-v1", {"model.preset": "a2c"}),
    "h2o": ("h2o", "Pendulum-v1", {**OFF, "online.simulator.gravity": 20}),
}


@pytest.fixture(params=CASES)
def case(request, pendulum):
    name, env, own = CASES[request.param]
    data = {"data.path": str(pendulum)} if name == "h2o" else {}
    return {**BRIEF, "model.model_name": name, "env.external.env_name": env, **own, **data}


def test_a_member_in_a_stack_equals_the_same_member_alone_and_survives_a_neighbours_nan(case):
    stack, alone = (make_online_loop(case, {"train.seeds": seeds}) for seeds in ([3, 7], [7]))
    before = alone.snapshot()[0].tensors
    for values in stack.strategy.algorithm.state().values():
        if values.ndim > 1:
            values[0] = torch.nan
    stack.run()
    alone.run()
    after = alone.snapshot()[0].tensors
    assert [stack.status(member) for member in (0, 1)] == ["diverged", "finished"]
    assert_close(stack.snapshot()[1].tensors, after, atol=1e-4, rtol=1e-3)
    assert not [key for key in after if key.endswith(".flat") and torch.equal(before[key], after[key])]


def test_a_run_resumes_whole_and_its_policy_scores_the_same_again(case):
    first, second = make_online_loop(case), make_online_loop(case)
    first.run(40)
    second.restore(first.snapshot())
    assert_close(second.snapshot()[0].tensors, first.snapshot()[0].tensors, atol=0, rtol=0)
    second.run()
    assert (second.step, second.status(0)) == (60, "finished")

    Path("run.json5").write_text(json.dumps(case))
    done = cli("online", "run.json5", "--out", "run", "--json").json
    assert cli("evaluate", "run", "--json").json["members"][0]["value"] == pytest.approx(done["score"], rel=1e-5)
    assert cli("online", "run.json5", "--out", "run", "--json").json == done
    assert "online.budget was 60" in refused("online", "run.json5", "--out", "run", "--online.budget=80")


@pytest.mark.parametrize(
    ("name", "env", "own"),
    [
        ("sac", "Carry-v0", {"online.budget": 500, "online.warmup_steps": 100, "train.update_rate": 0.05}),
        ("dqn", "CarryChoice-v0", {"online.budget": 500, "online.warmup_steps": 100, "train.update_rate": 0.05}),
        ("ppo", "Carry-v0", {"online.budget": 4000, "hp.rollout_length": 32, "hp.epochs": 4}),
        ("ppo", "CarryChoice-v0", {"online.budget": 2000, "model.preset": "a2c"}),
    ],
)
def test_the_best_action_is_found_where_only_bootstrapping_shows_it(name, env, own):
    common = {"imports": PROBES, "hp.hidden_sizes": [32, 32], "hp.learning_rate": 5e-3, "train.batch_size": 64}
    run = rlx.train_online(name, env, {**common, "online.num_envs": 8, "tracking.enabled": False, **own})
    found = rlx.load_policy(run.run_dir).act([[0, -1, 0], [0, 1, 0]]).ravel()
    np.testing.assert_allclose(found, [0, 2] if "Choice" in env else [-0.6, 0.6], atol=0.25)


def test_ppos_advantages_and_loss():
    errors, goes_on = tensor([1.0, 2, 4, 8]).expand(2, 4)[..., None], tensor([1.0, 0, 1, 1]).expand(2, 4)[..., None]
    assert ppo.advantages(errors, goes_on, decay=tensor([0.5, 0]))[..., 0].tolist() == [[2, 2, 8, 8], [1, 2, 4, 8]]
    ratios, advantage = tensor([[2, 2, 0.5, 0.5]]), tensor([[1.0, -1, 1, -1]])
    assert_close(
        ppo.clipped_loss(ratios.log(), advantage, clip_range=tensor([0.2])), -tensor([1.2 - 2 + 0.5 - 0.8]) / 4
    )


def test_a_time_limit_is_bootstrapped_through_and_a_terminal_is_not():
    class Watch(Plugin):
        def edit_batch(self, batch):
            seen.update(batch.discounts.flatten().tolist())
            return batch

    for env, expected in (("Pendulum-v1", {0.5}), ("Carry-v0", {0, 0.5})):
        seen, own = set(), {"imports": PROBES, "env.external.env_name": env, "train.discount": 0.5}
        make_online_loop(BRIEF, OFF, own, {"model.model_name": "sac"}, plugins=[Watch()]).run()
        assert seen == expected


def test_h2os_losses():
    odds = tensor([[math.log(3), 0, 0]])
    assert_close(h2o.classifier_loss(odds, -odds, 1), tensor([math.log(4 / 3) + 3 * math.log(2)]))
    real, simulated, gap = tensor([[[1.0, 3]]]), tensor([[[4.0, 8]]]).log(), tensor([[3.0, 1]])
    assert_close(h2o.value_penalty(real, simulated, gap, variant=False), tensor([math.log(5) - 2]))
    assert_close(h2o.value_penalty(real, simulated, gap, variant=True), tensor([2.25 * math.log(2) - 2]))


def test_sac_has_a_temperature_for_each_task():
    online = {"tasks": [{"action_scale": 0}, {}], "task_per": "env", "observe_task": True}
    loop = make_online_loop(
        BRIEF, OFF, {"model.model_name": "sac", "env.external.env_name": "Pendulum-v1", "online": online}
    )
    loop.run(30)
    algorithm, batch = loop.strategy.algorithm, loop.strategy.draw_batch()
    assert_close(batch.observations[:, -2], batch.tasks - 1)
    loop.strategy.reset_optimizer()
    before, batch.tasks = algorithm.learner.log_temperature.flat.clone(), torch.ones_like(batch.tasks)
    algorithm.update(batch)
    assert (algorithm.learner.log_temperature.flat != before).flatten().tolist() == [False, True]


@pytest.mark.parametrize("name", ["iql", "awac", "cal_ql"])
def test_fine_tuning_starts_from_the_offline_run_and_mixes_its_data_with_new_steps(name, pendulum):
    class Watch(Plugin):
        def edit_batch(self, batch):
            rewards.append(batch.rewards[0])
            return batch

    env = {"env.external.env_name": "Pendulum-v1", "eval": BRIEF["eval"]}
    offline, rewards = rlx.train(name, pendulum, {**SMALL, **env}), []
    own = {"train.start_from": offline.run_dir, "online": {"budget": 30, "warmup_steps": 20, "offline_share": 0.25}}
    tuned = rlx.train_online(overrides=own, plugins=[Watch()])
    from rlx.runs.sweep_folder import find_run

    run = find_run(tuned.run_dir)
    assert run.member(0).history()[0]["eval/return_mean"] == pytest.approx(offline.score, rel=1e-5)
    assert weights(tuned.run_dir)[0].keys() > weights(offline.run_dir)[0].keys()

    cli("collect", "Pendulum-v1", "--policy", tuned.run_dir, "--experience", "--out", "met")
    scale, rewards = run.record.problem.units.reward_scale, torch.stack(rewards).cpu().numpy()
    assert rewards.shape == (10, 32)
    for source, drawn in ((pendulum, rewards[:, :8]), ("met", rewards[:, 8:])):
        known = rlx.load_dataset(source).rewards * scale
        assert np.abs(drawn[..., None] - known).min(axis=2).max() < 1e-5


@pytest.mark.slow
def test_a_run_stopped_and_then_killed_resumes_and_its_experience_is_whole():
    settings = {**BRIEF, **OFF, "online.budget": 800, "train.save_freq": 70, "train.seeds": [0, 1]}
    settings |= {"model.model_name": "sac", "env.external.env_name": "Pendulum-v1", "online.workers": True}
    command = ("online", "--out", "run", *flags(settings))
    for stop, status, chunks in ((signal.SIGINT, 130, 2), (signal.SIGKILL, -9, 6)):
        process = spawn(*command)
        wait_for(lambda count=chunks: len(list(Path("run/seed-1/experience").glob("from-*"))) >= count, process=process)
        process.send_signal(stop)
        assert finish(process).status == status
    assert "from step" in cli(*command, "--online.workers=false").err
    result = cli(
        "collect", "Pendulum-v1", "--policy=run", "--policy-seed=1", "--experience", "--out=met", "--json"
    ).json
    data = rlx.load_dataset("met")
    assert result["transitions"] == len(data) == 800
    assert np.diff(data.episode_starts).max() == 12
    # Each step obeys the pendulum's equation, so none crosses a reset.
    speed = data.observations[:, 2] + (15 * data.observations[:, 1] + 3 * data.actions[:, 0]) * 0.05
    np.testing.assert_allclose(data.next_observations[:, 2], speed.clip(-8, 8), atol=1e-4)


@pytest.mark.slow
def test_a_sweep_of_an_online_file_equals_its_runs_alone_and_reaches_mlflow():
    from mlflow import MlflowClient

    config = {**BRIEF, **OFF, "model.model_name": "sac", "env.external.env_name": "Pendulum-v1", "train.seeds": [0, 1]}
    config |= {"online.experiences": [{}, {"task": {"gravity": 20}}], "online.observe_task": True}
    space = {"hp.learning_rate": {"grid": [1e-3, 1e-2]}}
    rest = {"space": space, "metric": "continual/forgetting", "mode": "min", "members_per_trial": 4}
    file = write_sweep("s.yaml", {**config, "train.total_train_steps": 120, "tracking.enabled": True}, **rest)
    result = shell("sweep", file, "--out=out", "--json").json
    best, other = result["runs"]
    assert (best["status"], best["steps"], best["unit"], best["score"] < other["score"]) == (
        "finished",
        120,
        "steps",
        True,
    )
    alone = rlx.train_online(overrides={**config, **best["params"]})
    forgetting = np.mean([member.metrics["continual/forgetting"] for member in alone.members])
    assert best["score"] == pytest.approx(forgetting, abs=1e-2)
    assert cli("status", "out").out.split()[:4] == ["run", "status", "steps", "continual/forgetting"]

    tracked = children(MlflowClient(result["mlflow"]["tracking_uri"]), result["mlflow"])
    metrics = next(run.data.metrics for run in tracked if run.data.tags["rlx.run"] == best["id"])
    for name in ("continual/forgetting", "continual/backward_transfer", "continual/forward_transfer"):
        assert metrics[name] == pytest.approx(np.mean([member["metrics"][name] for member in best["members"]]))


def test_the_catalogue_says_how_each_learns_and_hides_the_stand_in_for_a_strategy_object():
    learns = {entry["name"]: entry["learns"] for entry in cli("list", "--json").json["algorithms"]}
    assert [learns.get(name) for name in ("bc", "iql", "sac", "strategy")] == [
        ["offline"],
        ["offline", "online"],
        ["online"],
        None,
    ]
    assert "strategy" not in refused("config", "strategy").partition("The algorithms are")[2]


@pytest.mark.parametrize("name", ["sac", "continual"])
def test_the_example_files_run(name):
    brief = flags(
        {**BRIEF, **OFF, "online.budget": 24, "online.replay.size": 20} if name == "continual" else BRIEF | OFF
    )
    assert cli("online", ROOT / f"examples/online_{name}.yaml", *brief, "--json").json["status"] == "finished"


def test_a_policy_that_observes_its_task_collects_data_that_trains_offline():
    own = {"online.tasks": [{"gravity": 5}], "online.observe_task": True}
    run = rlx.train_online("sac", "Pendulum-v1", {**BRIEF, **OFF, **own})
    assert cli("collect", "Pendulum-v1", "--policy", run.run_dir, "--episodes=2", "--out=data").status == 0
    assert set(rlx.load_dataset("data").observations[:, 3]) == {-0.5}
    assert rlx.train("bc", "data", {**SMALL, "eval.n_eval_episodes": 1}).score < 0


def test_rllib_drives_an_online_algorithm_too():
    from rlx.rllib import SACConfig

    config = SACConfig().environment("Pendulum-v1").training(settings={**BRIEF, **OFF}, updates_per_iteration=40)
    algorithm = config.build_algo()
    assert [algorithm.train()["step"] for _ in range(2)] == [40, 60]
    run = rlx.train_online("sac", "Pendulum-v1", {**BRIEF, **OFF})
    assert weights(algorithm.save_to_path("checkpoint")) == weights(run.run_dir)
    algorithm.stop()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--model.model_name=td3_bc"], "cannot learn online"),
        (["--model.model_name=dqn"], "environment's actions are continuous, which dqn cannot take"),
        (["--model.model_name=h2o", "--data.path=null"], "joins logged data with a simulator"),
        (["--model.model_name=ppo", "--online.warmup_steps=5"], "online.warmup_steps would have no effect"),
        (["--online.tasks=[{gravty: 3}]"], "Did you mean gravity?"),
        (["--online.tasks=[{mass: 0}]"], "above 0"),
        (["--online.tasks=none.py:choose"], "cannot be loaded"),
        (["--online.experiences=[{},{env_name: CartPole-v1}]"], "One model goes through all experiences"),
        (["--online.experiences=[{steps: 5}]"], "Unknown key steps"),
        (["--online.reset_optimizer=true"], "online.reset_optimizer would have no effect"),
        (["--online.task_every=2"], "online.task_every would have no effect"),
        (["--online.budget=9", "--train.total_train_steps=8"], "both set"),
        (["--env.external.env_name=null"], "needs an environment"),
    ],
)
def test_mistakes_are_refused_before_training(words, message):
    assert message in refused("online", "--model.model_name=sac", "--env.external.env_name=Pendulum-v1", *words)
    assert not Path("runs").exists()


def test_offline_training_refuses_what_is_online(pendulum):
    assert "rlx online" in refused("train", "sac", pendulum)
    assert "rlx online" in refused("train", "iql", pendulum, "--online.num_envs=2")


@pytest.mark.parametrize(("loss", "expected"), [("mse", (0.25 + 100) / 2), ("huber", (0.125 + 9.5) / 2)])
def test_dqns_loss_by_hand(loss, expected):
    # With zero weights Q is 0, and so the errors are the rewards.
    keys = {"model.model_name": "dqn", "env.external.env_name": "CartPole-v1", "hp.loss": loss}
    dqn, states = make_online_loop(keys, {"train.device": "cpu"}).strategy.algorithm, torch.zeros(1, 4, 2)
    dqn.learner.critic.flat.zero_()
    batch = Batch(
        observations=states,
        next_observations=states,
        actions=torch.tensor([[[0, 1]]]),
        rewards=torch.tensor([[0.5, 10]]),
        discounts=torch.zeros(1, 2),
    )
    assert dqn.update(batch)["critic_loss"].item() == pytest.approx(expected)


@pytest.mark.parametrize(("anneal", "step"), [(False, 0.1), (True, 0.025)])
def test_dqn_anneals_its_rate(anneal, step):
    # Adam's first step is as long as its rate.
    keys = {"model.model_name": "dqn", "env.external.env_name": "CartPole-v1", "hp.learning_rate": 0.1}
    dqn, ones = (
        make_online_loop(keys, {"hp.anneal": anneal, "train.device": "cpu"}).strategy.algorithm,
        torch.ones(1, 4, 1),
    )
    before = dqn.learner.critic.flat.clone()
    fields = {"rewards": ones[:, 0], "discounts": ones[:, 0], "actions": ones[:, :1].long(), "progress": tensor(0.75)}
    dqn.update(Batch(observations=ones, next_observations=ones, **fields))
    assert (dqn.learner.critic.flat - before).abs().max().item() == pytest.approx(step, rel=1e-3)


def test_an_explicit_eval_freq_sets_eval_every_even_at_its_default():
    sac = {**BRIEF, **OFF, "model.model_name": "sac", "env.external.env_name": "Pendulum-v1"}
    assert make_job(sac).config.online.eval_every is None
    assert make_job(sac, {"train.eval_freq": 10_000}).config.online.eval_every == 10_000
