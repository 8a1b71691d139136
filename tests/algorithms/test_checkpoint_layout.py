"""Attribute names are checkpoint keys, so a rename would leave users' stored runs unreadable.

`fixtures/checkpoint_layouts.json` has the key, type and shape of every tensor that released versions wrote. To pin a
new case, add it here and run `python -m tests.algorithms.test_checkpoint_layout`.
That leaves the existing cases as they are.
"""

import json
import os
import re
import tempfile
from pathlib import Path

import pytest
from safetensors import safe_open

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli
from benchmarks.harness.samples import random_episodes
from rlx.algorithms import registry
from tests.support.settings import SMALL_PHASES, small

PINNED = ROOT / "tests/fixtures/checkpoint_layouts.json"
ENVS = {"continuous": "Pendulum-v1", "discrete": "CartPole-v1"}
BRIEF = {"eval.n_eval_episodes": 0, "tracking.enabled": False}
TASKS = [{"gravity": 5}, {"gravity": 15}]
CONTINUAL = {"online.experiences": [{}, {}], "online.warmup_steps": 0, "online.ewc.batches": 1}

MIGRATED = ("stopping.marks", "online/observation_space/", "online/action_space/", "online/counters/_custom_logger")
"""Added or dropped since. tests/runs/test_stored_dynamics.py and tests/sb3/test_sb3.py load the earlier layouts."""

OFFLINE = "awac bc cal_ql caps cql dmil doge edac eql iql mobile mopo mopp por rebrac sql svg td3_bc"
CASES = {
    **{f"offline continuous {name}": {} for name in OFFLINE.split()},
    **{f"offline continuous {name}": {} for name in ("combo", "dt", "flow_bc", "fql", "td3_awr")},
    **{f"offline discrete {name}": {} for name in ("bc", "bcq", "cql")},
    "offline continuous bc likelihood": {"hp.loss": "likelihood"},
    "offline continuous flow_bc candidates": {"hp.candidates": 2},
    "offline continuous bc history": {"data.history": 2},
    "offline continuous bc phases": {"model.train_schedule": ["d", "b", "q", "vae_s", "agent"]},
    "offline discrete bc phases": {"model.train_schedule": ["d", "q", "vae_s", "agent"]},
    "offline continuous cql lagrange": {"hp.lagrange": True},
    "offline continuous cal_ql lagrange": {"hp.lagrange": True},
    "offline continuous mopo mlp": {"env.learned.dynamic_module_type": "mlp"},
    "offline continuous por gradient": {"hp.guide": "gradient", "hp.value_layer_norm": False},
    "offline continuous rebrac plain": {"hp.critic_layer_norm": False},
    **{f"online continuous {name}": {} for name in ("awac", "cal_ql", "h2o", "iql", "sac")},
    "online discrete dqn": {},
    **{f"online {kind} ppo": {"hp.rollout_length": 2, "hp.epochs": 1} for kind in ENVS},
    "online continuous sac tasks": {"online.tasks": TASKS, "online.observe_task": True},
    "online continuous sac plugins": {**CONTINUAL, "online.plugins": ["ewc", "replay"], "online.replay.size": 4},
    "online discrete dqn plugins": {**CONTINUAL, "online.plugins": ["replay", "ewc"], "online.replay.size": 4},
    "online discrete ppo ewc": {"online.experiences": [{}, {}], "online.plugins": ["ewc"], "hp.rollout_length": 2},
    **{f"online {kind} sb3 PPO": {"hp.arguments": {"n_steps": 2, "batch_size": 2, "n_epochs": 1}} for kind in ENVS},
    "online discrete sb3 A2C": {"hp.arguments": {"n_steps": 2}},
    **{
        f"online {'discrete' if name == 'DQN' else 'continuous'} sb3 {name}": {
            "hp.arguments": {"buffer_size": 8, "learning_starts": 0, "train_freq": 1, "batch_size": 2}
        }
        for name in ("SAC", "TD3", "DDPG", "DQN")
    },
}


def layout(case, out):
    """Train a case briefly, and describe the tensors in the last checkpoint of its member and of each phase."""
    how, kind, name, *variant = case.split()
    settings = (
        {"hp.algorithm": variant[0]} if name == "sb3" else small(name) | (SMALL_PHASES if variant == ["phases"] else {})
    )
    settings |= {**BRIEF, "train.total_train_steps": 2, **CASES[case]}
    if how == "offline":
        rlx.train(name, random_episodes(ENVS[kind], 2), settings, out=out)
    else:
        del settings["train.total_train_steps"]
        if name == "h2o":
            cli("collect", ENVS[kind], "--episodes=1", f"--out={out}-data")
            settings["data.path"] = f"{out}-data"
        rlx.train_online(name, ENVS[kind], {**settings, "online.budget": 2}, out=out)
    found = {}
    for file in sorted(Path(out).rglob("step-*.safetensors")):
        with safe_open(file, "pt") as saved:
            tensors = {key: saved.get_slice(key) for key in saved.keys()}  # noqa: SIM118 (it is not iterable)
            described = [
                f"{key}:{part.get_dtype()}{part.get_shape()}".replace(" ", "") for key, part in tensors.items()
            ]
        found[file.parent.name.partition("-")[0]] = " ".join(sorted(described))
    return found


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * ("sb3" in name)) for name in CASES])
def test_a_checkpoint_holds_the_tensors_that_released_versions_wrote(name):
    pinned = json.loads(PINNED.read_text())[name]
    found, wanted = (
        {
            folder: [
                re.sub(r"(buffered_rows:F32.)\d+", r"\1", tensor)  # a buffer loads with any number of rows
                for tensor in tensors.split()
                if not tensor.startswith(MIGRATED)
            ]
            for folder, tensors in side.items()
        }
        for side in (layout(name, "run"), pinned)
    )
    assert found == wanted


def test_every_form_of_every_algorithm_is_pinned():
    for name in registry.names():
        for discrete, form in registry.forms(name).items():
            ways = ["offline"] * form.learns_offline + ["online"] * bool(form.online_mode)
            for how in ways if form.__module__.startswith("rlx.") else ():
                wanted = [how, "discrete" if discrete else "continuous", name]
                assert any(case.split()[:3] == wanted for case in CASES), wanted


if __name__ == "__main__":
    known = json.loads(PINNED.read_text()) if PINNED.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["RLX_CACHE"] = scratch
        known |= {case: layout(case, f"{scratch}/{place}") for place, case in enumerate(CASES) if case not in known}
    PINNED.write_text(json.dumps(known, indent=1) + "\n")
