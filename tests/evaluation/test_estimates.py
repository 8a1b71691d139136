"""Off-policy estimates, on problems whose values are known exactly."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL, write_hdf5, write_sweep
from rlx.evaluation.valuation import valuations
from tests.support.settings import SMALL_PHASES

QUICK = {
    **SMALL_PHASES,
    "eval.ope.fqe": {"hidden_sizes": [32, 32], "train_steps": 800, "batch_size": 64, "learning_rate": 5e-3},
    "env.learned.prob": {"hidden_sizes": [32, 32], "models": 3, "learning_rate": 5e-3},
    "env.learned": {"train_steps": 600, "batch_size": 64},
}
"""The estimates' settings. The policies are clones of one action, which the logged data hardly takes."""


def chain(terminal, action=None, episodes=200, steps=10):
    """A clock that goes round in five steps, or else ends at ten. Each step pays 3 + 2a, with a uniform on [-1, 1]."""
    clock = np.tile(np.arange(steps), episodes)
    actions = np.random.default_rng(0).uniform(-1, 1, len(clock)) if action is None else np.full(len(clock), action)
    shown, following = (values if terminal else values % 5 for values in (clock, clock + 1))
    return write_hdf5(
        f"chain-{terminal}-{action}.hdf5",
        observations=shown[:, None].astype(float),
        next_observations=following[:, None].astype(float),
        actions=actions[:, None] + 1e-3 * np.resize([-1, 1], (len(clock), 1)),
        rewards=3 + 2 * actions,
        terminals=(clock == steps - 1) & terminal,
        timeouts=clock == steps - 1,
    )


def clone_of(action, terminal, **settings):
    own = {"hp.learning_rate": 1e-2, "train.total_train_steps": 100, "data.action_bounds": [-1, 1]}
    return rlx.train("bc", chain(terminal, action), {**SMALL, **own, **settings}, out=f"run{action}").run_dir


def estimates(run, method, terminal, *more, settings):
    words = ("evaluate", run, "--method", method, "--json", f"--data.path={chain(terminal)}", *flags(settings), *more)
    return cli(*words).json


def without_phases(settings):
    return {key: value for key, value in settings.items() if not key.startswith("train.")}


EVALUATION = without_phases(QUICK)


@pytest.mark.parametrize(
    ("method", "terminal", "steps"),
    [("fqe", True, 10), ("fqe", False, np.inf), ("mb_ope", True, 10), ("mb_ope", False, 10)],
)
def test_an_estimate_is_within_5_percent_of_the_exact_value(method, terminal, steps):
    """FQE bootstraps through a time limit. The model-based estimate ends there, as the data's episodes do."""
    gammas = [0.9, 0.8]
    run = clone_of(
        0.75, terminal, **{"train.seeds": [0, 1], "train.discount": gammas, "data.reward_scaling": "times_100"}
    )
    result = estimates(run, method, terminal, settings=EVALUATION)
    exact = [4.5 * (1 - gamma**steps) / (1 - gamma) for gamma in gammas]
    assert [member["value"] for member in result["members"]] == pytest.approx(exact, rel=0.05)
    assert [member["discount"] for member in result["members"]] == gammas
    assert result["method"] == method


@pytest.mark.slow
def test_fqe_reaches_past_the_horizon_of_the_default_discount_with_its_default_updates():
    settings = {"eval.ope.fqe": {"hidden_sizes": [16, 16], "batch_size": 32}}
    assert estimates(clone_of(-0.75, False), "fqe", False, settings=settings)["value"] == pytest.approx(150, rel=0.05)


def test_the_model_stops_at_learned_terminals_and_follows_the_users_functions():
    run = clone_of(0.75, True, **{"train.discount": 1})
    long = {**EVALUATION, "eval.ope.mb_ope.episode_steps": 50}
    assert estimates(run, "mb_ope", True, settings=long)["value"] == pytest.approx(45, rel=0.05)
    Path("own.py").write_text("def pay(a): return 10 * a[:, 0]\ndef end(next_s): return next_s[:, 0] > 3.5")
    own = estimates(run, "mb_ope", True, "--data.reward_fn=own.py:pay", "--data.done_fn=own.py:end", settings=long)
    assert own["value"] == pytest.approx(4 * 7.5, rel=0.1)


def test_a_run_is_estimated_with_the_reward_function_that_trained_it():
    Path("own.py").write_text("def pay(a): return a[:, 0]")
    run = rlx.train("bc", chain(True), {**SMALL, **SMALL_PHASES, "data.reward_fn": "own.py:pay"}).run_dir
    before = cli("evaluate", run, "--method", "mb_ope", "--json").json["value"]
    Path("own.py").write_text("def pay(a): return -a[:, 0]")
    assert cli("evaluate", run, "--method", "mb_ope", "--json").json["value"] == before != 0


def test_an_edited_reward_function_is_refused_if_the_run_has_no_copy_of_it():
    Path("own.py").write_text("def pay(a): return a[:, 0]")
    run = rlx.train("bc", chain(True), {**SMALL, **SMALL_PHASES, "data.reward_fn": "own.py:pay"}).run_dir
    record = Path(run, "run.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "code": None}))  # as format 1 had it
    Path("own.py").write_text("def pay(a): return -a[:, 0]")
    words = ("evaluate", run, "--method", "mb_ope", "--imports=own.py")
    assert "no longer gives the rewards" in refused(*words)
    assert cli(*words, "--env.learned.with_reward=true").status == 0


def test_discrete_policies_are_estimated_too():
    choices = np.random.default_rng(0).choice([2, 5], 600, p=[0.3, 0.7])
    arrays = {"observations": np.resize([0.0, 1, 2], (600, 1)), "actions": choices, "rewards": choices}
    own = {"eval.ope.methods": ["fqe", "mb_ope"], "train.discount": 1, "hp.learning_rate": 1e-2}
    own |= {"eval.ope.fqe.train_steps": 300, "env.learned.train_steps": 300, "data.discrete": True}
    own |= {"data.time_limit": "none"}
    run = rlx.train("bc", {**arrays, "terminals": np.resize([0, 0, 1], 600)}, {**SMALL, **QUICK, **own})
    metrics = run.members[0].metrics
    assert (metrics["eval/fqe"], metrics["eval/mb_ope"]) == pytest.approx((15, 15), rel=0.05)
    assert metrics["support/action_gap"] == pytest.approx(0.3, abs=0.08)
    assert metrics["support/unsupported"] == 0


def test_the_spreads_are_over_start_states_and_over_models():
    first, second = valuations(torch.tensor([[[1.0, 3], [3, 9]], [[2, 2], [2, 2]]]))
    assert first[:3] == pytest.approx((4, 2, 8**0.5))
    assert second[:3] == (2, 0, 0)
    assert valuations(torch.ones(1, 1, 3))[0].model_spread is None


def test_actions_that_the_data_never_takes_are_reported_as_unsupported():
    run = clone_of(0.75, True)
    for logged, gap, share in ((0.75, 0, 0), (-0.25, 0.5, 1)):
        words = (f"--data.path={chain(True, logged)}", "--eval.ope.fqe.train_steps=1")
        member = cli("evaluate", run, "--method", "fqe", "--json", *words).json["members"][0]
        assert (member["action_gap"], member["unsupported"]) == pytest.approx((gap, share), abs=0.03)


def test_estimates_that_cannot_be_made_or_would_mislead_say_so(pendulum):
    train = ("train", "bc", pendulum, *flags({**SMALL, **SMALL_PHASES, "eval.ope.fqe.train_steps": 5}))
    assert "too few backups" in cli(*train, "--eval.ope.methods=fqe").err
    assert "carry only 30%" in cli(*train, "--eval.ope.methods=mb_ope", "--eval.ope.mb_ope.episode_steps=30").err
    assert "no limit" in refused(*train, "--eval.ope.methods=fqe", "--train.discount=1")
    assert "Use mb_ope" in refused("train", "mopp", pendulum, "--eval.ope.methods=fqe")
    unpaid = write_hdf5("unpaid.hdf5", observations=np.arange(9.0)[:, None], actions=np.arange(9.0)[:, None] / 7)
    assert "needs rewards" in refused("train", "bc", unpaid, "--eval.ope.methods=fqe")
    assert "hp.actor_learning_rate" in refused("evaluate", clone_of(0.75, True), "--method=fqe", "--hp.learning_rate=1")

    config = {"model.model_name": "bc", "data.path": pendulum}
    file = write_sweep("s.json", config, space={"train.discount": {"grid": [0.9, 0.99]}}, metric="eval/fqe")
    assert "different discounts" in refused("sweep", file, "--dry-run")
