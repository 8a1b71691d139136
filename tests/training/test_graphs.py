"""The GPU path. On a CPU, a graph is a list of torch's operations, run again on the same memory, with no Python."""

from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5, write_sweep
from rlx.algorithms.bc import BC
from rlx.data.batches.sampling import BatchSource, Sampler
from rlx.kernel.library import using
from rlx.phases.settings import PhaseName
from rlx.training.graphs import Replayer
from rlx.training.phase_loop import PhaseLoop
from rlx.training.phase_plan import PhasePlan
from tests.support.loops import make_loop
from tests.support.settings import SMALL_PHASES, small

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
LONGER = {"train.seeds": [0, 1], "train.total_train_steps": 45, "train.device": "cpu"}
PHASES = [name for name in get_args(PhaseName) if name != "agent"]
FIELDS = (
    "observations", "actions", "rewards", "next_observations", "discounts", "next_actions", "next_action_known",
    "successors", "successor_known", "past_actions", "terminals", "returns", "endless_returns",
)  # fmt: skip


@pytest.fixture(autouse=True)
def on_torchs_path():
    """A GPU has no other."""
    with using(None):
        yield


class Recording(TorchDispatchMode):
    """It refuses what a capture would: a value read by the host, a shape that depends on one, or the host's data."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        masked = operation is torch.ops.aten.index.Tensor and any(
            i is not None and i.dtype == torch.bool for i in args[1]
        )
        varying = torch.Tag.dynamic_output_shape in operation.tags and operation is not torch.ops.aten.index.Tensor
        assert not (masked or varying), f"the shape of {operation} depends on values"
        assert torch.Tag.data_dependent_output not in operation.tags, f"{operation} reads a value on the host"
        assert torch.Tag.nondeterministic_seeded not in operation.tags, f"{operation} has a generator of its own"
        assert operation is not torch.ops.aten.lift_fresh.default, "a tensor is made from the host's data"
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, result))
        return result


def capture(work):
    with Recording() as recording:
        outputs = work()

    @torch.no_grad()
    def replay():
        capture.replays += 1
        for operation, args, kwargs, result in recording.calls:
            for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                if old is not new:
                    old.copy_(new)
        return outputs

    return outputs, replay


def replaying(*arguments):
    loop = make_loop(*arguments)
    loop.replayer, capture.replays = Replayer(loop.policy.algorithm, capture), 0
    return loop


def test_no_update_reads_the_host_or_changes_a_shape_and_its_replay_gives_the_same_weights(case):
    own = {"hp.target_update_interval": 19} if "target_update_interval" in vars(make_loop(*case).config.hp) else {}
    plain, replayed = make_loop(*case, {**LONGER, **own}), replaying(*case, {**LONGER, **own})
    plain.run()
    replayed.run()
    assert capture.replays or plain.policy.algorithm.plans
    assert_close(replayed.policy.algorithm.state(), plain.policy.algorithm.state(), atol=0, rtol=0)
    assert replayed.row(1) | {"time": 0} == plain.row(1) | {"time": 0}


def test_edacs_penalty_replays_too():
    arrays = pendulum_arrays(1)
    data = write_hdf5("two.hdf5", **arrays | {"actions": np.hstack([arrays["actions"], arrays["actions"][::-1]])})
    plain, replayed = make_loop("edac", data, LONGER), replaying("edac", data, LONGER)
    plain.run()
    replayed.run()
    assert capture.replays
    assert_close(replayed.policy.algorithm.state(), plain.policy.algorithm.state(), atol=0, rtol=0)


def phase_loop(name, data, settings):
    loop = make_loop("bc", data, {**SMALL_PHASES, **LONGER, **settings})
    return PhaseLoop(PhasePlan(name, loop.config), loop.data)


@pytest.mark.parametrize("name", PHASES)
def test_a_phases_replay_gives_the_same_weights(name, pendulum):
    plain, replayed = (phase_loop(name, pendulum, {}) for _ in range(2))
    replayed.replayer, capture.replays = Replayer(replayed.learner, capture), 0
    plain.run()
    replayed.run()
    assert capture.replays
    assert_close(replayed.learner.state(), plain.learner.state(), atol=0, rtol=0)


def test_an_update_that_reads_the_step_is_refused(pendulum, monkeypatch):
    monkeypatch.setattr(BC, "update", lambda _, batch: batch.step)
    with pytest.raises(rlx.UserError, match=r"bc reads batch\.step"):
        replaying("bc", pendulum, LONGER).run()


def test_graphs_are_refused_without_a_gpu(pendulum):
    assert "needs a GPU" in refused("train", "bc", pendulum, "--train.cuda_graphs=true", "--train.device=cpu")


def test_a_sweep_with_graphs_and_phases_is_planned_where_there_is_no_gpu(pendulum):
    config = {**small("mopo"), "model.model_name": "mopo", "data.path": pendulum, "train.cuda_graphs": True}
    file = write_sweep("sweep.yaml", config, metric="train/critic_loss", resources={"gpu": 1})
    done = cli("sweep", file, "--dry-run")
    assert done.status == 0, done.err


def test_a_run_that_used_graphs_is_estimated_and_trained_on_by_a_cpu(pendulum):
    record = Path(rlx.train("bc", pendulum, {**SMALL, "eval.n_eval_episodes": 0}).run_dir) / "run.json"
    before, off, after = record.read_text().partition('"train.cuda_graphs": false')
    record.write_text(before + off.replace("false", "true") + after)
    own = {key: value for key, value in SMALL_PHASES.items() if key.startswith("env.")}
    done = cli("evaluate", record.parent, "--method", "mb_ope", "--train.device=cpu", *flags(own))
    assert (bool(off), done.status) == (True, 0), done.err
    done = cli("train", "bc", pendulum, "--from", record.parent, "--train.device=cpu", "--out", "onward")
    assert done.status == 0, done.err


@pytest.mark.parametrize("most_bytes", [10**9, 100])
def test_batches_are_the_same_from_the_device_as_when_streamed(pendulum, most_bytes):
    loop = make_loop("iql", pendulum, {"train.seeds": [0, 1, 2], "data.history": 2, "data.held_out": 0.2})
    data = loop.data
    source = BatchSource(data.dataset, loop.problem.units, data.split.training, FIELDS, (0.9, 0.5, 0.9), n_step=3)
    streamed, moved = (Sampler(source, loop.members, noise={}, batch_size=16) for _ in range(2))
    assert moved.move_to_device(most_bytes) == (most_bytes > 100)
    assert_close(vars(moved.batch(40)), vars(streamed.batch(40)), atol=0, rtol=0)


@needs_gpu
def test_real_graphs_give_the_weights_of_plain_updates(case):
    plain, replayed = (
        make_loop(*case, {**LONGER, "train.device": "cuda", "train.cuda_graphs": graphs}) for graphs in (False, True)
    )
    plain.run()
    replayed.run()
    assert_close(replayed.policy.algorithm.state(), plain.policy.algorithm.state(), atol=1e-5, rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize("name", PHASES)
def test_real_graphs_give_a_phase_the_weights_of_plain_updates(name, pendulum):
    plain, replayed = (
        phase_loop(name, pendulum, {"train.device": "cuda", "train.cuda_graphs": graphs}) for graphs in (False, True)
    )
    plain.run()
    replayed.run()
    assert replayed.replayer
    assert_close(replayed.learner.state(), plain.learner.state(), atol=1e-5, rtol=1e-3)


@needs_gpu
def test_a_gpu_gives_the_weights_of_a_cpu_to_rounding(case, monkeypatch, tmp_path):
    states = []
    for device in ("cpu", "cuda"):
        monkeypatch.setenv("RLX_CACHE", str(tmp_path / device))  # so that each trains its own phases
        loop = make_loop(*case, {**LONGER, "train.device": device, "train.total_train_steps": 20})
        loop.run()
        states.append(loop.policy.algorithm.state())
    assert_close(*states, atol=1e-4, rtol=1e-3, check_device=False)
