"""The suite that every registered algorithm passes, in each of its forms."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import cli, flags, spawn
from benchmarks.harness.processes import end_group, wait_for
from benchmarks.harness.runs import weights
from rlx.algorithms import registry
from rlx.config.identity import per_member_keys
from tests.support.loops import make_loop
from tests.support.settings import small


def member_state(loop, member):
    return loop.snapshot()[member].tensors


def test_a_member_in_a_stack_equals_the_same_member_alone(case):
    defaults = make_loop(*case).config
    middle = {key: defaults.flat()[key] for key in per_member_keys(defaults) if not key.startswith("online.")}
    varied = {key: [0.5 * value, value, 0.9 * value] for key, value in middle.items()}
    stack = make_loop(*case, {"train.seeds": [3, 7, 5], **varied})
    alone = make_loop(*case, {"train.seeds": [7]})
    stack.run()
    alone.run()
    assert_close(member_state(stack, 1), member_state(alone, 0), atol=1e-5, rtol=1e-3)
    assert stack.histories[1][-1] | {"time": 0} == pytest.approx(
        alone.histories[0][-1] | {"time": 0}, rel=1e-3, abs=1e-5
    )


def test_training_moves_every_network_and_seeds_differ(case):
    loop = make_loop(*case, {"train.seeds": [0, 1]})
    carried = {key: value[0].to("cpu", copy=True) for key, value in loop.policy.carried_state().items()}
    before = member_state(loop, 0) | carried
    loop.run()
    after, other = member_state(loop, 0), member_state(loop, 1)
    networks = [key for key in after if key.endswith(".flat")]
    assert networks
    assert not [key for key in networks if torch.equal(before[key], after[key])]
    own = [key for key in networks if after[key].numel() > 2 and not key.startswith("phase/")]
    assert not [key for key in own if torch.equal(after[key], other[key])]
    assert loop.row(0) | {"time": 0} != loop.row(1) | {"time": 0}


def test_a_member_that_goes_nan_leaves_the_others_untouched(case):
    sound, broken = (make_loop(*case, {"train.seeds": [0, 1, 2], "train.summary_freq": 10}) for _ in range(2))
    sound.run()
    broken.run(10, stop=lambda: broken.policy.algorithm.plans)  # a planner would go straight to its end
    for tensor in broken.policy.algorithm.state().values():
        if tensor.ndim > 1:
            tensor[1] = torch.nan
    broken.run()
    assert [broken.status(member) for member in range(3)] == ["finished", "diverged", "finished"]
    for member in (0, 2):
        assert_close(member_state(broken, member), member_state(sound, member), atol=0, rtol=0)


def test_a_restored_loop_goes_on_to_the_bit(case):
    whole, first, second = (make_loop(*case, {"train.seeds": [0, 1]}) for _ in range(3))
    whole.run()
    first.run(13)
    second.restore(first.snapshot())
    second.run()
    assert_close(second.policy.algorithm.state(), whole.policy.algorithm.state(), atol=0, rtol=0)
    assert second.row(1) | {"time": 0} == pytest.approx(whole.row(1) | {"time": 0}, rel=1e-12)


@pytest.mark.slow
def test_a_run_killed_and_started_again_gives_the_same_weights(case, monkeypatch):
    settings = flags({**small(case[0]), "train.seeds": [0, 1], "train.total_train_steps": 300, "train.save_freq": 7})
    monkeypatch.setenv("RLX_CACHE", "own")  # a phase that another test trained would be copied, and never killed
    process = spawn("train", *case, "--out", "killed", *settings)
    watched = "phases/d-*" if registry.main_form(case[0]).plans else "seed-1"
    wait_for(lambda: len(list(Path("killed").glob(f"{watched}/*.safetensors"))) >= 2, process=process)
    end_group(process)
    assert process.returncode == -signal.SIGKILL
    assert rlx.load_results("killed").steps.max() < 300

    assert "from step" in cli("train", *case, "--out", "killed", *settings).err
    monkeypatch.setenv("RLX_CACHE", "other")  # so that the phases are trained again too
    assert cli("train", *case, "--out", "whole", *settings, "--train.save_freq=300").status == 0
    assert weights("killed") == weights("whole")


@pytest.mark.slow
def test_a_policy_in_a_new_process_without_its_dataset_gives_the_same_actions(case, monkeypatch, tmp_path):
    name, data = case[0], shutil.copy(case[1], "data.hdf5")
    loop = make_loop(name, data, {"train.seeds": [4, 2]})
    loop.run()
    rlx.train(name, data, {**small(name), "train.seeds": [4, 2]}, out="run")
    observations = np.random.default_rng(0).normal(size=(5, loop.problem.units.spaces.observation_size))
    Path(data).unlink()
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "empty"))

    script = (
        f"import json, sys, rlx; print(json.dumps(rlx.load_policy('run').act({observations.tolist()}).tolist()));"
        "assert not {'ray', 'mlflow', 'gymnasium', 'h5py'} & set(sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert json.loads(printed) == rlx.load_policy("run", seed=2).act(observations).tolist()
    atol = 1e-6 if loop.policy.device.type == "cpu" else 1e-4  # a loaded policy acts on the CPU
    np.testing.assert_allclose(json.loads(printed), loop.policy.act(np.stack([observations] * 2))[1], atol=atol)


def test_the_command_line_and_rllib_give_the_same_weights(case):
    from rlx.rllib import algorithm_class

    name, data = case
    assert cli("train", *case, "--out", "run", "--train.seeds=[0,1]", *flags(small(name))).status == 0
    config = algorithm_class(name).get_default_config().offline_data(input_=data)
    algorithm = config.training(seeds=[0, 1], settings=small(name), updates_per_iteration=15).build_algo()
    expected = [True] if registry.main_form(name).plans else [False, False, True]
    assert [algorithm.train()["done"] for _ in expected] == expected
    assert weights(algorithm.save_to_path("checkpoint")) == weights("run")

    policy = rlx.load_policy("run")
    observations = torch.randn(4, policy.spaces.observation_size)
    found = algorithm.get_module().forward_inference({"obs": observations})["actions"]
    np.testing.assert_allclose(found, policy.act(observations.numpy()), atol=1e-6)
    algorithm.stop()
