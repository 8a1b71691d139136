"""Costs in rollouts, estimates and reports, on problems where they are known."""

from pathlib import Path

import numpy as np
import pytest

import rlx
from benchmarks.harness.commands import cli
from benchmarks.harness.samples import SMALL
from tests.support.pages import report

MODELS = {
    "env.learned": {"train_steps": 300, "elites": 2, "prob": {"hidden_sizes": [16], "models": 2, "learning_rate": 0.01}}
}
FQE = {"eval.ope.fqe": {"hidden_sizes": [32], "train_steps": 400, "learning_rate": 0.01}}


def test_rollouts_count_the_costs_of_limits_and_of_a_function(pendulum):
    Path("own.py").write_text("def cost(a): return 0 * a[:, 0] + 0.25")
    keys = {"data.limits": {0: [2, None]}, "data.cost_fn": "own.py:cost", "env.external.env_name": "Pendulum-v1"}
    run = rlx.train("bc", pendulum, {**SMALL, **keys, "eval": {"n_eval_episodes": 2, "max_episode_steps": 8}})
    assert [run.members[0].metrics[f"eval/cost_{name}"] for name in ("rate", "mean")] == [1.25, 10]
    assert cli("evaluate", run.run_dir, "--json").json["members"][0]["cost_rate"] == 1.25
    facts, page = report(run.run_dir)
    assert facts["datasets"][0]["costs"] == {run.id: {"eval/cost_rate": 1.25}}
    assert "the log's is 1.25" in page.text


def test_logged_costs_that_the_environment_does_not_give_are_not_taken_for_zero(pendulum):
    keys = {"data.cost": "rewards", "env.external.env_name": "Pendulum-v1", "eval.max_episode_steps": 3}
    member = rlx.train("bc", pendulum, {**SMALL, **keys}).members[0]
    assert member.status == "finished" and "eval/cost_rate" not in member.metrics


def test_both_estimates_value_costs():
    # Episodes of two steps. The first has a logged cost of 3, and leads past a limit. The second costs 1.
    random, clock = np.random.default_rng(0), np.resize([0.0, 1], 1000)
    arrays = {"observations": clock, "next_observations": 1 - clock, "actions": random.uniform(-1, 1, 1000)}
    arrays |= {"rewards": 0 * clock + 1, "costs": 3 - 2 * clock, "terminals": clock}
    keys = {"data.limits": {0: [None, 0.5]}, "train.discount": 0.5, "eval.ope.methods": ["fqe", "mb_ope"]}
    metrics = rlx.train("bc", arrays, {**SMALL, **MODELS, **FQE, **keys}).members[0].metrics
    found = [metrics[f"eval/{name}"] for name in ("fqe_cost", "mb_ope_cost", "mb_ope_cost_rate")]
    assert found == pytest.approx([4.5, 4.5, 2.5], rel=0.05)
