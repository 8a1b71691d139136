"""An environment that raises, hangs or returns NaN costs nothing that was learned."""

import os
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import rlx
from benchmarks.harness.commands import cli, finish, flags, spawn
from benchmarks.harness.processes import wait_for
from rlx.runs.sweep_folder import find_run
from tests.support.loops import make_online_loop
from tests.support.settings import BRIEF, OFF, ON

SINGLE = {**BRIEF, "online.num_envs": 1}


class Plant(gymnasium.Wrapper):
    """Pendulum, with one fault at the step that `plan` names, counted over all instances."""

    plan, sent = {}, []

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1", max_episode_steps=10))

    def step(self, action):
        self.sent.append(action)
        observation, reward, *rest = self.env.step(action)
        fault = self.plan.pop(len(self.sent), None)
        if fault == "raise":
            raise OSError("the cable is out")
        time.sleep(60 * (fault == "hang"))
        return observation * (np.nan if fault == "observation" else 1), np.inf if fault == "reward" else reward, *rest


@pytest.fixture(autouse=True)
def _fresh_plant():
    Plant.plan, Plant.sent = {}, []


SETTINGS = {**SINGLE, "online.epoch": 60, "eval.n_eval_episodes": 1, "eval.max_episode_steps": None}


@pytest.mark.parametrize(("name", "own"), [("sac", OFF), ("ppo", {**ON, "online.plugins": ["ewc"]})])
@pytest.mark.parametrize(
    ("fault", "at", "said"),
    [
        ("raise", 45, "raised OSError: the cable is out, after step 43"),
        ("observation", 45, "returned nan as observation 0, after step 43"),
        ("reward", 45, "returned a reward that is not finite, after step 43"),
        ("hang", 45, r"gave no answer in 2 seconds \(online.step_timeout\), after step 43"),
        ("observation", 65, "returned nan as observation 0, in the evaluation after step 60"),
    ],
)
def test_a_fault_is_named_and_the_run_saved_and_resumed(name, own, fault, at, said):
    Plant.plan = {at: fault}  # the check before training takes the first step
    settings = {**SETTINGS, **own, "online.step_timeout": 2 if fault == "hang" else 600}
    with pytest.raises(rlx.RlxError, match=f"The environment python/Plant-\\w+ {said}"):
        rlx.train_online(name, Plant, settings, out="run")
    assert find_run("run").member(0).load().progress.step == min(at - 2, 60)
    run = rlx.train_online(name, Plant, settings, out="run")
    assert (run.status, run.steps) == ("finished", 60)
    assert np.isfinite(Plant.sent).all()
    recorded = cli("collect", "Pendulum-v1", "--policy=run", "--experience", "--out=steps", "--json")
    assert recorded.json["transitions"] == 60


@pytest.mark.parametrize(("name", "env"), [("sac", "Pendulum-v1"), ("dqn", "CartPole-v1")])
def test_a_member_that_has_diverged_sends_its_environment_nothing(name, env):
    loop = make_online_loop(
        SINGLE, OFF, {"model.model_name": name, "env.external.env_name": env, "train.seeds": [0, 1]}
    )
    loop.run(25)
    for key, tensor in loop.strategy.algorithm.state().items():
        if key.endswith("flat"):
            tensor[0] = np.nan
    loop.run(27)
    broken, sound = (env.unwrapped for env in loop._rollout.envs.envs)
    before = np.array(broken.state), np.array(sound.state)
    loop.run(29)
    assert loop.diverged_at[0] in (26, 27)
    assert np.isfinite(broken.state).all()
    assert (np.array_equal(broken.state, before[0]), np.array_equal(sound.state, before[1])) == (True, False)


def test_a_checkpoint_holds_only_the_filled_rows():
    settings = {**SINGLE, **OFF, "model.model_name": "sac", "env.external.env_name": "Pendulum-v1"}
    loop, restored = (make_online_loop(settings, {"online.budget": 10**6}) for _ in range(2))
    loop.run(30)
    restored.restore(saved := loop.snapshot())
    assert len(saved[0].tensors["online/buffer.buffered_rows"]) == 30
    assert restored.strategy.state()["online/buffer.buffered_rows"].equal(
        loop.strategy.state()["online/buffer.buffered_rows"]
    )


def test_a_budget_within_the_warm_up_still_learns(caplog):
    run = rlx.train_online("sac", "Pendulum-v1", SINGLE)
    assert find_run(run.run_dir).member(0).load().tensors["learner.actor_optimizer.steps"] == 30
    assert "its warm-up is half of it" in caplog.text


HANGS = """
import os, pathlib, time, gymnasium

class Hangs(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 30 and not pathlib.Path("pid").exists():
            pathlib.Path("pid").write_text(str(os.getpid()))
            time.sleep(600)
        return self.env.step(action)
"""


@pytest.mark.slow
def test_sigterm_to_the_group_saves_and_ends_a_worker_that_hangs():
    Path("hangs.py").write_text(HANGS)
    settings = {**SINGLE, **OFF, "model.model_name": "sac", "env.external.env_name": "Pendulum-v1"}
    settings |= {"env.external.wrappers": ["hangs.py:Hangs"], "online.workers": True, "eval.n_eval_episodes": 0}
    process = spawn("online", "--out=run", *flags(settings))
    worker = psutil.Process(int(wait_for(lambda: Path("pid").exists() and Path("pid").read_text(), process=process)))
    os.killpg(process.pid, signal.SIGTERM)
    process.wait(60)
    assert not worker.is_running()
    assert (finish(process).status, find_run("run").checkpoint_step()) == (130, 29)
