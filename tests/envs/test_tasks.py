"""Tasks, their schedules, and the rollout loop that carries them to every environment."""

import runpy

import gymnasium
import numpy as np
import pytest

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli
from rlx.online import Plugin, Strategy, Timestep, make_env

QUIET = {"tracking.enabled": False, "eval.n_eval_episodes": 2}
CHEETAH = "rlx/HalfCheetahVel-v0"


class Idle(Strategy):
    """Does nothing, and keeps all that it is given."""

    def __init__(self):
        self.contexts, self.batches, self.events = [], [], []

    def build(self, context):
        self.contexts.append(context)

    def choose_actions(self, observations):
        space = self.contexts[0].action_space
        return np.zeros((len(observations), *space.shape), space.dtype)

    def receive_transitions(self, batch):
        self.batches.append(batch)

    def begin_experience(self, experience):
        self.events.append(f"begin {experience.index}")

    def reset_optimizer(self):
        self.events.append("optimizer")

    def reset_buffer(self):
        self.events.append("buffer")

    def column(self, name):
        return np.stack([getattr(batch, name) for batch in self.batches])


def idle(env, settings):
    strategy = Idle()
    return strategy, rlx.train_online(strategy, env, {**QUIET, **settings})


def history(run, name, seed=0):
    from rlx.runs.sweep_folder import find_run

    return {row["step"]: row[name] for row in find_run(run.run_dir).member(seed).history() if name in row}


def test_the_cheetahs_rewards_are_garages():
    action = np.full(6, 0.5)
    for name, task, progress in (
        ("Vel", {"velocity": 1.5}, lambda v: -abs(v - 1.5)),
        ("Dir", {"direction": -1}, np.negative),
    ):
        env = make_env(f"rlx/HalfCheetah{name}-v0", observe_task=True)
        env.reset(seed=0)
        env.set_task(task)
        before = env.unwrapped.data.qpos[0]
        observation, reward, *_ = env.step(action)
        assert reward == pytest.approx(progress((env.unwrapped.data.qpos[0] - before) / 0.05) - 0.05 * 1.5)
        assert observation[17:].tolist() == [1.5 if name == "Vel" else -2]
    assert {task["direction"] for task in env.sample_tasks(40)} == {-1, 1}
    assert np.mean([task["velocity"] for task in make_env(CHEETAH).sample_tasks(4000)]) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Acrobot-v1", "Hopper-v5"]
)
def test_every_parameter_changes_the_motion_and_a_later_task_undoes_it(name):
    env = make_env(name)
    action = env.action_space.high / 2 if hasattr(env.action_space, "high") else 0

    def motion(stepped):
        stepped.reset(seed=1)
        return np.array([stepped.step(action)[0] for _ in range(4 if name == "CartPole-v1" else 25)])

    usual = motion(gymnasium.make(name))
    for key, value in env.default_task.items():
        env.set_task({key: value * 0.3 or 0.5})
        assert not np.allclose(motion(env), usual), key
        env.set_task({})
        np.testing.assert_allclose(motion(env), usual, atol=1e-9)
    env.set_task(env.sample_tasks(1)[0])
    assert env.task != env.default_task


def test_a_transition_keeps_the_two_endings_apart_and_has_the_true_last_observation():
    strategy, _ = idle("CartPole-v1", {"online.budget": 200, "online.num_envs": 2, "eval.max_episode_steps": 9})
    terminated, truncated, following = map(strategy.column, ("terminated", "truncated", "next_observations"))
    assert (terminated & ~truncated).any()
    assert (truncated & ~terminated).any()
    assert (abs(following[..., 2]) > 0.2095).tolist() == terminated.tolist()  # the pole has fallen
    done = (terminated | truncated)[:-1]
    assert (strategy.column("first")[1:] == done).all()
    assert ((strategy.column("observations")[1:] == following[:-1]).all(axis=2) == ~done).all()


def test_the_unit_of_a_budget_and_of_an_interval_counts():
    settings = {"eval.max_episode_steps": 10, "online.eval_every": Timestep(2, "episodes")}
    strategy, run = idle("Pendulum-v1", {**settings, "online.budget": "5 episodes"})
    assert (len(strategy.batches), list(history(run, "eval/return_mean"))) == (50, [20, 40, 50])
    strategy, run = idle("Pendulum-v1", {**settings, "online.budget": 5, "online.num_envs": 2})
    assert (len(strategy.batches), run.steps) == (3, 6)
    with pytest.raises(rlx.UserError, match="50 episodes"):
        idle("Pendulum-v1", {"online.budget": "5 epochs"})


@pytest.mark.parametrize("reset", [True, False])
def test_a_strategy_is_built_once_and_told_of_each_experience(reset):
    experiences = [{"budget": 3}, {"task": {"gravity": 20}, "budget": "1 episode"}]
    settings = {"online.reset_optimizer": reset, "online.reset_buffer": not reset, "eval.max_episode_steps": 10}
    strategy, _ = idle("Pendulum-v1", {**settings, "online.experiences": experiences, "online.observe_task": True})
    assert [context.observation_space.shape for context in strategy.contexts] == [(8,)]
    assert strategy.events == ["begin 0", "optimizer" if reset else "buffer", "begin 1"]
    assert np.flatnonzero(strategy.column("truncated")).tolist() == [2, 12]
    assert strategy.column("observations")[:, 0, 3].tolist() == [0] * 3 + [1] * 10


@pytest.mark.parametrize("workers", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_rewards_show_that_every_worker_and_the_evaluation_used_each_epochs_velocity(workers, caplog):
    asked = []

    def velocity(epoch):
        asked.append(epoch)
        return {"velocity": 10 * (epoch + 1)}

    settings = {"online": {"budget": 90, "epoch": 30, "num_envs": 3, "workers": workers, "tasks": velocity}}
    strategy, run = idle(CHEETAH, {**settings, "eval.max_episode_steps": 20})
    # A cheetah that does nothing hardly moves, so its reward is about minus the target.
    np.testing.assert_allclose(strategy.column("rewards"), np.repeat([-10, -20, -30], 30).reshape(30, 3), atol=1)
    assert history(run, "eval/return_mean") == pytest.approx({30: -200, 60: -400, 90: -600}, abs=5)
    assert (asked, history(run, "task/velocity")) == ([0, 1, 2], {30: 10, 60: 20, 90: 30})
    assert "cannot see it" in caplog.text


@pytest.mark.parametrize(("per", "expected"), [("episode", [[1, 2], [3, 1], [2, 3]]), ("env", [[1, 2, 3]] * 2)])
def test_tasks_change_by_episode_or_stay_with_their_environment(per, expected, caplog):
    tasks = [{"velocity": 10 * number} for number in (1, 2, 3)]
    online = {"budget": 30, "num_envs": len(expected[0]), "tasks": tasks, "task_per": per, "observe_task": True}
    strategy, run = idle(CHEETAH, {"online": online, "eval.max_episode_steps": 5})
    expected = np.repeat(expected, 5, axis=0)
    assert (strategy.column("tasks") + 1 == expected).all()
    assert (strategy.column("observations")[..., -1] == 10 * expected).all()
    np.testing.assert_allclose(strategy.column("rewards"), -10 * expected, atol=1)
    assert [run.members[0].metrics[f"eval/task_{n}"] for n in range(3)] == pytest.approx([-50, -100, -150], abs=2)
    assert "cannot see" not in caplog.text


def test_sampled_tasks_are_seeded_and_a_simulators_fault_stays_out_of_the_evaluation():
    online = {"budget": 6, "epoch": 2, "tasks": "sample", "observe_task": True}
    seen = [idle(CHEETAH, {"online": online, "eval.max_episode_steps": n})[0].column("observations") for n in (3, 4)]
    assert (seen[0][..., -1] == seen[1][..., -1]).all()
    assert len(np.unique(seen[0][..., -1])) == 3

    right, wrong = (idle("Pendulum-v1", {"online.budget": 9, "online.simulator": own}) for own in ({}, {"gravity": 30}))
    assert right[1].score == wrong[1].score
    assert not np.allclose(right[0].column("rewards"), wrong[0].column("rewards"))


@pytest.mark.slow
def test_the_example_trains_sac_with_the_users_velocity(monkeypatch):
    file, real = ROOT / "examples/target_velocity.py", rlx.train_online
    assert len(file.read_text().splitlines()) < 20
    brief = {**QUIET, "online.budget": 120, "online.epoch": 40, "online.warmup_steps": 100}
    brief |= {"eval.max_episode_steps": 10}

    class Rewards(Plugin):
        def after_step(self, batch):
            # A reward is -|speed - target| less the control cost.
            gaps.append(-batch.rewards - 0.05 * np.square(batch.actions).sum(axis=1))

    def train(name, env, own, **more):
        """The example's own function, times 100, so that the cheetah's speed is small beside it."""
        chosen = own["online"]["tasks"]
        own["online"]["tasks"] = lambda epoch: {"velocity": 100 * chosen(epoch)["velocity"]}
        return real(name, env, own | brief, plugins=[Rewards()], **more)

    gaps = []
    monkeypatch.setattr(rlx, "train_online", train)
    example = runpy.run_path(file, run_name="__main__")
    run, targets = example["run"], np.array([100 * example["choose_task"](n)["velocity"] for n in range(3)])
    assert len(set(targets)) == 3
    np.testing.assert_allclose(gaps, np.repeat(targets, 40).reshape(60, 2), atol=3)  # a column for each worker
    np.testing.assert_allclose(list(history(run, "eval/return_mean").values()), -10 * targets, atol=15)
    assert cli("evaluate", run.run_dir, "--json").json["members"][0]["value"] == pytest.approx(run.score, rel=1e-4)
    other = cli("evaluate", run.run_dir, "--json", "--env.external.task.velocity=200").json
    assert other["members"][0]["value"] == pytest.approx(-2000, abs=30)
