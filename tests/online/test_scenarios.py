"""Environments as people have them, tasks, hooks, and experiences that arrive later."""

import functools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import rlx
from benchmarks.harness.commands import cli
from benchmarks.harness.runs import weights
from rlx.online import Plugin, Strategy
from tests.support.loops import make_online_loop
from tests.support.settings import BRIEF, OFF, ON

SINGLE = {**BRIEF, "online.num_envs": 1}

SAC = {**SINGLE, **OFF, "eval.max_episode_steps": 10}


def curve(folder, metric):
    curves = rlx.load_curves(folder)
    return curves[curves.metric == metric].value.tolist()


def test_a_factory_a_file_and_an_id_give_the_same_run_with_their_wrappers():
    Path("mine.py").write_text("import gymnasium\ndef make(g=10): return gymnasium.make('Pendulum-v1', g=g)")
    narrow = {"class": "RescaleAction", "min_action": 0, "max_action": 1}
    from_python = [functools.partial(wrappers.RescaleAction, min_action=0, max_action=1)]
    written = {**SAC, "env.external.env_kwargs": {"g": 3}, "env.external.wrappers": [narrow]}
    runs = [
        rlx.train_online("sac", "Pendulum-v1", written),
        rlx.train_online("sac", "mine.py:make", written),
        rlx.train_online("sac", lambda: gymnasium.make("Pendulum-v1", g=3), SAC, wrappers=from_python),
    ]
    assert weights(runs[0].run_dir) == weights(runs[1].run_dir) == weights(runs[2].run_dir)
    assert 0 <= rlx.load_policy(runs[2].run_dir).act([1, 0, 0]) <= 1
    assert rlx.evaluate(runs[1].run_dir).members[0]["value"] == pytest.approx(runs[1].score)
    with pytest.raises(rlx.UserError, match="passed from Python"):
        rlx.evaluate(runs[2].run_dir)
    again = rlx.evaluate(runs[2].run_dir, env=lambda: gymnasium.make("Pendulum-v1", g=3), wrappers=from_python)
    assert again.members[0]["value"] == pytest.approx(runs[2].score)


def test_factories_that_differ_in_a_variable_are_other_runs():
    def factory(g):
        return lambda: gymnasium.make("Pendulum-v1", g=g)

    assert len({rlx.train_online("sac", factory(g), SAC).run_dir for g in (3, 9, 3)}) == 2


def test_an_instance_is_used_itself_and_stays_open():
    class Mine(gymnasium.Wrapper):
        steps = closed = 0

        def step(self, action):
            self.steps += 1
            return self.env.step(action)

        def close(self):
            self.closed += 1

    env, settings = Mine(gymnasium.make("Pendulum-v1")), {**SAC, "online.epoch": 25, "eval.n_eval_episodes": 2}
    run = rlx.train_online("sac", env, {**settings, "train.seeds": [0, 1]}, out="run")
    assert (run.status, env.steps, env.closed) == ("finished", 2 * (60 + 3 * 2 * 10), 0)
    with pytest.raises(rlx.UserError, match="An instance is one environment"):
        rlx.train_online("sac", env, {**settings, "online.num_envs": 2})


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (lambda: 5, {}, "must make one Gymnasium environment"),
        (gymnasium.make_vec("Pendulum-v1", 2), {}, "is none of those"),
        ("Pendulum-v1", {"env.external.wrappers": ["NormalizeObservation"]}, "keeps statistics"),
        ("Pendulum-v1", {"env.external.wrappers": ["ClipActoin"]}, "Did you mean ClipAction"),
        ("Pendulum-v1", {"env.external.task.gravity": 3, "online.tasks": [{"gravity": 5}]}, "would be ignored"),
        ("Pendulum-v1", {"env.external.task.gravity": 3, "online.tasks": lambda _: {"gravity": 5}}, "would be ignored"),
        ("Pendulum-v1", {"online.experiences": [{}, {"env_name": "CartPole-v1"}]}, "has 4 observations and 2 choices"),
        ("Pendulum-v1", {"online.experiences": [{"train": False}]}, "nothing would be learned"),
    ],
)
def test_a_mistake_is_refused_before_training(env, settings, message):
    with pytest.raises(rlx.UserError, match=message):
        rlx.train_online("sac", env, {**SAC, **settings})


def test_tasks_last_some_episodes_are_logged_and_evaluation_may_have_others():
    tasks = {"tasks": [{"gravity": 5}, {"gravity": 15}], "task_per": "episode", "task_every": 2, "observe_task": True}
    settings = {**SAC, "online": {**tasks, "eval_tasks": [{"gravity": 8}, {"gravity": 20}]}}
    settings |= {"eval.max_episode_steps": None, "env.external.env_kwargs": {"max_episode_steps": 10}}
    run = rlx.train_online("sac", "Pendulum-v1", settings, out="run")
    assert curve("run", "episode/task/gravity") == [5, 5, 15, 15, 5, 5]
    assert curve("run", "episode/length") == [10] * 6
    assert cli("collect", "Pendulum-v1", "--policy=run", "--experience", "--out=steps").status == 0
    assert curve("run", "episode/return") == pytest.approx(rlx.load_dataset("steps").episode_returns.tolist())

    unseen = rlx.evaluate("run", {"env.external.task.gravity": 20}).members[0]["value"]
    assert run.members[0].metrics["eval/task_1"] == pytest.approx(unseen)
    assert rlx.evaluate("run").members[0]["value"] == pytest.approx(run.score)
    policy, env = rlx.load_policy("run"), rlx.online.make_env("Pendulum-v1", {"gravity": 20}, observe_task=True)
    seen = env.reset(seed=0)[0]
    assert policy.act(seen[:3], task={"gravity": 20}) == policy.act(seen) != policy.act(seen[:3], task={})
    assert policy.act(np.tile(seen[:3], (4, 1)), task={"gravity": 20}).shape == (4, 1)
    with pytest.raises(rlx.UserError, match="Did you mean gravity"):
        policy.act(seen[:3], task={"gravty": 20})


class Diary(Plugin):
    def attach(self, strategy, context):
        self._calls = []

    def after_update(self, context):
        self._calls.append("after_update")
        context.log("step", context.step)


for _hook in ("before_rollout", "after_rollout", "before_update", "before_eval", "after_eval"):
    setattr(Diary, _hook, lambda self, context, hook=_hook: self._calls.append(hook))


def test_every_hook_is_called_in_its_order_and_may_log():
    settings = {**SINGLE, **ON, "online.budget": 20, "online.epoch": 20, "train.batch_size": 10}
    run = rlx.train_online("ppo", "CartPole-v1", settings, plugins=[diary := Diary()])
    rollout = ["before_rollout", "after_rollout", *["before_update", "after_update"] * 2]
    assert diary._calls == [*rollout, *rollout, "before_eval", "after_eval"]
    assert run.members[0].metrics["plugin/step"] == 15

    rlx.train_online("sac", "Pendulum-v1", {**SAC, "online.budget": 21}, plugins=[diary])
    assert [hook for hook in diary._calls if "eval" not in hook][-6:] == [*rollout[:2], *rollout[:4]]


def test_a_hook_that_would_never_be_called_is_refused():
    class Still(Strategy):
        def choose_actions(self, observations):
            return np.zeros((len(observations), 1))

        def receive_transitions(self, batch): ...

    with pytest.raises(rlx.UserError, match="does not tell plugins of its updates"):
        rlx.train_online(Still(), "Pendulum-v1", {"online.budget": 5}, plugins=[Diary()])
    for name in ("after_updates", "before_training_exp", "on_step", "edit_bacth"):
        with pytest.raises(rlx.UserError, match=f"Mine.{name} is no hook"):
            rlx.train_online("sac", "Pendulum-v1", SAC, plugins=[type("Mine", (Plugin,), {name: print})()])


@pytest.mark.parametrize(
    ("name", "own"), [("sac", {**OFF, "online.plugins": ["ewc", "replay"], "online.replay.size": 32}), ("ppo", ON)]
)
def test_experiences_are_appended_to_a_finished_run_with_another_number_of_environments(name, own):
    first, second, watched = {}, {"task": {"gravity": 15}}, {"task": {"mass": 2}, "train": False}

    def train(out, *experiences, **more):
        settings = {**SINGLE, **own, "train.seeds": [0, 1], "online.experiences": list(experiences), **more}
        return rlx.train_online(name, "Pendulum-v1", settings, out=out)

    short, before = train("run", first), weights("run")
    only_scored = train("run", first, watched)
    assert (only_scored.status, only_scored.steps, weights("run")) == ("finished", 60, before)
    longer = train("run", first, watched, second, **{"online.num_envs": 2})
    assert (longer.status, longer.steps) == ("finished", 120)
    for member, earlier in zip(longer.members, short.members, strict=True):
        lost = earlier.return_mean - member.metrics["eval/experience_0"]
        assert member.metrics["continual/forgetting"] == pytest.approx(lost, abs=1e-3)
    matrix = cli("report", "run", "--json", "--eval.n_eval_episodes=0").json["datasets"][0]["continual"]["run"]
    assert (matrix["trained"], np.isfinite(matrix["matrix"]).all()) == ([0, 2], True)
    assert (
        cli("collect", "Pendulum-v1", "--policy=run", "--experience", "--out=steps", "--json").json["transitions"]
        == 120
    )

    whole = train("whole", first, watched, {**second, "num_envs": 2})
    assert longer.score == pytest.approx(whole.score, rel=0.02)
    with pytest.raises(rlx.UserError, match="may gain experiences after its own"):
        train("run", second, watched, first)


def test_the_number_of_environments_may_change_on_resuming():
    settings = {**SAC, "model.model_name": "sac", "env.external.env_name": "Pendulum-v1"}
    loop, wider = make_online_loop(settings), make_online_loop(settings, {"online.num_envs": 3})
    loop.run(30)
    wider.restore(loop.snapshot())
    wider.run()
    assert (wider.step, wider.snapshot()[0].tensors["learner.actor_optimizer.steps"]) == (60, 40)
