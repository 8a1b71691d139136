"""A key that is called idle changes nothing in a run, and a key that matters is never called idle."""

import dataclasses
import json
from pathlib import Path

import pytest

import rlx
from benchmarks.harness.commands import cli, flags
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL, write_sweep
from rlx.algorithms import registry
from rlx.config.idle import idle_keys
from rlx.config.loading import build_config, for_actions
from rlx.config.sweep import read_sweep
from rlx.core.storage import open_folder
from rlx.runs.sweep_folder import SweepFolder
from rlx.tune.opening import open_sweep
from rlx.tune.plan import Planner
from tests.support.settings import PROBES, SMALL_PHASES, small

_FIT = {"train_steps": 3, "hidden_sizes": [5], "learning_rate": 0.1, "batch_size": 7}
_ENSEMBLE = {"hidden_sizes": [5], "models": 2, "learning_rate": 0.1, "weight_decay": 0.1, "local_mode": False}
SECTIONS = {
    "env.learned": {"dynamic_module_type": "mlp", "with_reward": True, "elites": 1, "train_steps": 3, "batch_size": 7}
    | {"held_out": 0.3, "patience": 1, "prob": _ENSEMBLE, "mlp": _ENSEMBLE},
    "train.phases": {"b": _FIT, "q": {**_FIT, "discount": 0.5}, "vae_s": {**_FIT, "latent_size": 2}},
    "eval.ope.fqe": {**_FIT, "critics": 2, "update_freq": 2, "update_rate": 0.5, "discount": 0.5},
    "eval.ope.mb_ope": {"episode_steps": 2, "rollouts": 2, "discount": 0.5},
}
SHARED = {
    "train": {"discount": 0.5, "n_step": 3, "update_rate": 0.5, "batch_size": 7, "weight_decays": 0.1},
    "train.model_buffer_size": 9,
    "train.phase_seed": 1,
    "train.precision": "bfloat16",
    "data.reward_scaling": "times_100",
}
BRIEF = {"train.total_train_steps": 6, "eval.n_eval_episodes": 0, "train.summary_freq": 2}


def config_of(name, settings, discrete=False):
    return build_config({"model.model_name": name}, settings, for_actions(discrete))


def outcome(run):
    rows = [json.loads(line) for line in Path(run.run_dir, "seed-0/metrics.jsonl").read_text().splitlines()]
    return weights(run.run_dir), [
        {key: value for key, value in row.items() if "time" not in key and "fps" not in key} for row in rows
    ]


def assert_idle_keys_change_nothing(name, discrete, settings, train):
    """Train as set, and again with every key changed that is then called idle."""
    plain = config_of(name, settings, discrete)
    changed = build_config(SECTIONS, SHARED, base=plain.flat()).flat()
    changed |= {"hp.target_gap": 3.0} if "hp.target_gap" in changed else {}
    trials = {key: value for key, value in changed.items() if value != plain.flat()[key]}
    idle = {key: value for key, value in trials.items() if key in idle_keys(plain.replace({key: value}))}
    assert idle
    assert outcome(train({**settings, **idle}, "changed")) == outcome(train(settings, "plain"))


def assert_offline(name, path, settings):
    def train(overrides, out):
        return rlx.train(name, path, overrides, out=out)

    assert_idle_keys_change_nothing(name, "cartpole" in path.name, {**small(name), **BRIEF, **settings}, train)


@pytest.mark.parametrize(
    ("name", "settings", "idle"),
    [
        ("iql", {}, False),
        ("iql", {"hp.actor_hidden_sizes": [8]}, False),
        ("iql", {"hp.hidden_sizes": [8]}, True),
        ("iql", {"model.network": "torch.nn:Linear"}, True),
        ("dt", {}, True),
    ],
)
def test_bfloat16_is_idle_without_two_hidden_layers_of_an_mlp(name, settings, idle):
    assert ("train.precision" in idle_keys(config_of(name, {**settings, "train.precision": "bfloat16"}))) == idle


def test_idle_keys_change_nothing_offline(case):
    assert_offline(*case, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("bc", {"eval.ope.methods": ["fqe"], "eval.ope.fqe.train_steps": 4}),
        ("bc", {"eval.ope.methods": ["fqe"], "eval.ope.fqe.train_steps": 4, "eval.ope.fqe.discount": 0.9}),
        ("bc", {**SMALL_PHASES, "eval.ope.methods": ["mb_ope"], "eval.ope.mb_ope.episode_steps": 3}),
        ("bc", {**SMALL_PHASES, "model.train_schedule": ["d", "b", "q", "vae_s", "agent"], "data.held_out": 0.2}),
        ("bc", {"model.train_schedule": ["q", "agent"], "eval.n_eval_episodes": 1}),
        ("cql", {"hp.lagrange": True}),
        ("bcq", {"hp.target_update_interval": 2}),
        ("cql", {"hp.target_update_interval": 2, "model.actions": "discrete"}),
        ("probe", {"imports": PROBES}),
    ],
)
def test_idle_keys_change_nothing_with_estimates_phases_and_switches(name, settings, pendulum, cartpole):
    assert_offline(name, cartpole if "hp.target_update_interval" in settings else pendulum, settings)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in registry.names() if registry.main_form(name).online_mode])
def test_idle_keys_change_nothing_online(name, pendulum):
    discrete = name == "dqn"
    own = {
        "sb3": {"hp.arguments": {"n_steps": 4, "batch_size": 4}},
        "ppo": {"hp.rollout_length": 4},
        "dqn": {"online.warmup_steps": 0, "hp.target_update_interval": 2},
        "h2o": {"online.warmup_steps": 0, "data.path": pendulum},
    }.get(name, {"online.warmup_steps": 0})
    settings = {**own, "online.budget": 8, "eval.n_eval_episodes": 1, "tracking.enabled": False}

    def train(overrides, out):
        return rlx.train_online(name, "CartPole-v1" if discrete else "Pendulum-v1", overrides, out=out)

    assert_idle_keys_change_nothing(name, discrete, settings, train)


@pytest.mark.parametrize(
    ("name", "settings", "idle"),
    [
        ("bc", {}, []),
        ("bc", {"train.n_step": 3, "train.discount": 0.5, "train.batch_size": 7}, ["train.discount", "train.n_step"]),
        ("bc", {"train.discount": 0.5, "eval.ope.methods": ["fqe"]}, []),
        ("bc", {"train.discount": 0.5, "model.train_schedule": ["q", "agent"]}, []),
        ("iql", {"env.learned.elites": 2, "train.n_step": 3}, ["env.learned.elites"]),
        ("iql", {"env.learned.elites": 2, "eval.ope.methods": ["mb_ope"]}, []),
        (
            "iql",
            {"eval.ope.fqe.critics": 2, "train.phases.b.batch_size": 7},
            ["train.phases.b.batch_size", "eval.ope.fqe.critics"],
        ),
        ("mopo", {"env.learned.mlp.models": 2, "train.model_buffer_size": 9}, ["env.learned.mlp.models"]),
        ("cql", {"hp.target_gap": 3}, ["hp.target_gap"]),
        ("probe", {"imports": PROBES, **SHARED, "env.learned.with_reward": True}, ["train.phase_seed"]),
    ],
)
def test_which_keys_are_idle(name, settings, idle):
    assert idle_keys(config_of(name, settings)) == idle


def test_an_idle_key_is_named_and_does_not_make_another_run(pendulum):
    first = cli("train", "bc", pendulum, "--out=run", *flags(SMALL), "--train.n_step=3", "--json")
    assert "no effect on training bc: train.n_step." in first.err
    again = cli("train", "bc", pendulum, "--out=run", *flags(SMALL), "--train.n_step=5", "--json")
    assert again.json["members"] == first.json["members"]


def test_a_sweep_trains_no_copies_unless_its_folder_holds_them(pendulum, caplog):
    space = {"model.model_name": {"grid": ["bc", "iql"]}, "train.discount": {"grid": [0.9, 0.95]}}
    config = {"data.path": pendulum, "env.external.env_name": "Pendulum-v1"}
    planner = Planner(read_sweep(write_sweep("sweep.yaml", config, space=space), {}))
    assert [run.config.model.model_name for run in planner.runs()] == ["bc", "iql", "iql"]
    assert caplog.text.count("no effect on training bc: train.discount.") == 1
    copies = [planner.run(setting).id for setting in planner.settings()]
    sweep = SweepFolder(open_folder("sweep"))
    open_sweep(sweep, planner.spec, [planner.run(setting) for setting in planner.settings()])
    assert [run.id for run in planner.runs(sweep)] == copies


def test_a_stored_run_keeps_its_id_after_a_default_has_changed(pendulum):
    space = {"hp.actor_penalty": {"grid": [0.01, 0.1]}}
    config = {"model.model_name": "rebrac", "data.path": pendulum, "env.external.env_name": "Pendulum-v1"}
    planner = Planner(read_sweep(write_sweep("sweep.yaml", config, space=space), {}))
    low, default = planner.runs()
    sweep = SweepFolder(open_folder("sweep"))
    open_sweep(sweep, planner.spec, [dataclasses.replace(low, id=default.id), dataclasses.replace(default, id="old")])
    assert [(run.id, run.config.hp.actor_penalty) for run in planner.runs(sweep)] == [(default.id, 0.01), ("old", 0.1)]
