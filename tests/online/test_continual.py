"""Scenarios of several experiences, their measures, and the plugins against forgetting."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import cli
from rlx.core.wording import number
from rlx.online import Plugin
from rlx.online.evaluator import continual_metrics
from tests.support.loops import make_online_loop
from tests.support.pages import report
from tests.support.settings import BRIEF, OFF, ON

TWO = {
    **BRIEF,
    "env.external.env_name": "Pendulum-v1",
    "online.experiences": [{}, {"task": {"action_scale": -1}}],
    "online.observe_task": True,
}
SAC = {"model.model_name": "sac", **OFF}


def test_forgetting_and_transfer():
    matrix = [[0, 1, 2], [10, 3, 0], [12, 20, 8], [4, 15, 30]]
    stages = {stage - 1: {f"eval/experience_{j}": v for j, v in enumerate(row)} for stage, row in enumerate(matrix)}
    assert continual_metrics(stages) == {"forgetting": (8 + 5) / 2, "backward_transfer": -5.5, "forward_transfer": 4}


def test_every_experience_is_scored_before_training_and_after_each():
    loop = make_online_loop(TWO, SAC)
    loop.run()
    rows = [row for row in loop.histories[0] if "continual/experiences" in row]
    assert [(row["step"], row["continual/experiences"]) for row in rows] == [(0, 0), (60, 1), (120, 2)]
    first, last = rows[1:]
    assert last["continual/forgetting"] == first["eval/experience_0"] - last["eval/experience_0"]
    assert last["eval/return_mean"] == pytest.approx((last["eval/experience_0"] + last["eval/experience_1"]) / 2)
    assert last["eval/experience_0"] != last["eval/experience_1"]


def test_the_matrix_is_in_the_closing_text_and_the_report_and_every_experience_is_scored_again():
    Path("run.json5").write_text(json.dumps({**TWO, **SAC, "train.seeds": [0, 1], "online.budget": 30}))
    text, run = cli("online", "run.json5", "--out=run").out, cli("status", "run", "--json").json
    facts, page = report("run", "--eval.n_eval_episodes=2")
    own = facts["datasets"][0]["continual"]["run"]

    def mean(name):
        return np.mean([member["metrics"][name] for member in run["members"]])

    assert own["experiences"] == ["Pendulum-v1", "Pendulum-v1 action_scale=-1"]
    assert own["matrix"][2] == pytest.approx([mean("eval/experience_0"), mean("eval/experience_1")])
    assert own["measures"]["forgetting"]["value"] == pytest.approx(own["matrix"][1][0] - own["matrix"][2][0])
    assert own["measures"]["forward_transfer"]["value"] == pytest.approx(own["matrix"][1][1] - own["matrix"][0][1])
    for shown in (" ".join(text.split()).lower(), page.text.lower()):
        for stage, row in zip(("before training", "after 0", "after 1"), own["matrix"], strict=True):
            assert " ".join([stage, *map(number, row)]) in shown
        assert number(mean("continual/forgetting")) in shown
        assert not [word for word in ("updates", "the data") if word in shown]
    assert "steps" in page.labels("eval/return_mean against steps")
    again = cli("evaluate", "run", "--json").json["members"]
    assert [m["value"] for m in again] == pytest.approx([m["return_mean"] for m in run["members"]], rel=1e-5)


@pytest.mark.parametrize(
    ("settings", "share"), [({}, 0), ({"online.plugins": ["replay"], "online.replay.share": 0.25}, 0.25)]
)
def test_replay_brings_its_share_of_the_earlier_experience_into_each_batch(settings, share):
    class Watch(Plugin):
        def edit_batch(self, batch):
            shares.append((batch.observations[0, -2] == 0).float().mean().item())
            return batch

    shares = []
    make_online_loop(TWO, SAC, {"online.replay.size": 50} if settings else {}, settings, plugins=[Watch()]).run()
    assert shares == [1] * 40 + [share] * 40


def test_the_buffer_and_the_optimiser_are_kept_or_reset_as_set():
    for reset, (rows, steps) in ((True, (60, 40)), (False, (120, 100))):
        loop = make_online_loop(TWO, SAC, {"online.reset_buffer": reset, "online.reset_optimizer": reset})
        loop.run()
        state = loop.snapshot()[0].tensors
        assert (state["online/buffer.buffered_count"], state["learner.actor_optimizer.steps"]) == (rows, steps)


@pytest.mark.parametrize("own", [SAC, {"model.model_name": "ppo", **ON, "hp.epochs": 15}], ids=["sac", "ppo"])
def test_ewc_changes_nothing_at_weight_0_and_otherwise_holds_the_weights_near_the_last_experiences(own):
    seeds = {"train.seeds": [0, 1], "hp.learning_rate": 1e-2}
    plain = make_online_loop(TWO, own, seeds)
    guarded = make_online_loop(TWO, own, seeds, {"online.plugins": ["ewc"], "online.ewc.weight": [0, 1e9]})
    moved = []
    for loop in (plain, guarded):
        loop.run(60)
        before = loop.strategy.algorithm.learner.actor.flat.clone()
        loop.run()
        moved.append((loop.strategy.algorithm.learner.actor.flat - before).abs().flatten(1).median(dim=1).values)
    assert moved[1][0] == moved[0][0]
    assert moved[1][1] < moved[0][1] / 3


def test_ewcs_gradient_is_that_of_its_penalty_and_survives_a_checkpoint():
    """Each output moves one for one with its own last bias, so F is 1 there."""
    settings = {"online.plugins": ["ewc"], "online.ewc": {"weight": 3, "batches": 400}}
    loop, restored = (make_online_loop(TWO, {"model.model_name": "dqn", **OFF}, settings, CARTPOLES) for _ in range(2))
    loop.run(60)
    restored.restore(loop.snapshot())
    learner = restored.strategy.algorithm.learner
    learner.critic.flat += 0.5
    gradient = torch.zeros_like(learner.critic.flat)
    learner.optimizer.editors[0](learner.critic, gradient)
    assert_close(gradient[0, 0, -2:], torch.full((2,), 2 * 3 * 0.5), rtol=0.2, atol=0)


CARTPOLES = {"env.external.env_name": "CartPole-v1", "online.experiences": [{}, {"task": {"force": -10}}]}


def test_replay_is_refused_on_policy_with_the_reason():
    with pytest.raises(rlx.UserError, match="Replay cannot be used with ppo, because an on-policy loss"):
        make_online_loop(TWO, ON, {"model.model_name": "ppo", "online.plugins": ["replay"]})
