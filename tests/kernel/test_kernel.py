"""The native kernel gives what torch gives, and a run is the same on each path wherever that is promised."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, flags, shell
from benchmarks.harness.runs import make_job, weights
from benchmarks.harness.samples import SMALL
from rlx.core.cpu import threads
from rlx.core.members import Members
from rlx.kernel import build
from rlx.kernel.library import usable_forms, using
from rlx.nets.mlp import MLP
from rlx.nets.optimizer import Adam
from rlx.nets.precision import precision
from tests.kernel import agreement

FORMS = usable_forms()
TWO = Members((0, 1), torch.device("cpu"))
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="there is no C++ compiler")


@pytest.fixture
def native():
    if not FORMS:
        pytest.skip("the kernel is not built")
    with threads(1), using(next(iter(FORMS.values()))):
        yield


@needs_compiler
def test_the_install_has_built_the_kernel():
    assert "portable" in FORMS


@pytest.mark.parametrize("form", FORMS)
def test_each_form_that_this_processor_runs_agrees_with_torch(form):
    agreement.check(FORMS[form])


@pytest.mark.slow
@needs_compiler
def test_every_vector_width_agrees_with_torch_under_address_sanitizer(tmp_path):
    """A width that this processor lacks is compiled for the instructions that it has."""
    asked = subprocess.run(["c++", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    if not Path(asked).is_absolute():
        pytest.skip("the compiler has no AddressSanitizer")
    libraries = [tmp_path / f"{form}.so" for form in build.FORMS]
    for path, (form, own) in zip(libraries, build.FORMS.items(), strict=True):
        build.compile_library(path, [*(own if form in FORMS else own[:1]), "-O1", "-fsanitize=address"])
    runtime = subprocess.run(["c++", "-print-file-name=libstdc++.so"], capture_output=True, text=True).stdout.strip()
    env = {**os.environ, "LD_PRELOAD": f"{asked} {runtime}", "ASAN_OPTIONS": "detect_leaks=0"}
    command = [sys.executable, "-m", "tests.kernel.agreement", *libraries]
    done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert b"__asan_report" in libraries[0].read_bytes()


def test_without_a_compiler_nothing_is_built_and_nothing_raised(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert build.build(tmp_path) == []


@pytest.mark.parametrize("activation", ["relu", "silu", "tanh"])
def test_nan_and_huge_values_pass_as_in_torch_and_stay_in_their_own_row(native, activation):
    network, inputs = MLP(TWO, "net", (3, 9, 9, 2), activation=activation), torch.ones(2, 3, 4)
    inputs[0, 1, 2], inputs[1, 0, 0], inputs[1, 0, 1] = torch.nan, 1e6, -300
    ours = network.forward(inputs)
    assert ours.isnan().nonzero().tolist() == [[0, 0, 2], [0, 1, 2]]
    with using(None):
        assert_close(ours, network.forward(inputs), equal_nan=True, rtol=1e-4, atol=1e-5)


def test_a_gradient_can_itself_be_differentiated(native):
    network, results = MLP(TWO, "net", (3, 9, 1), copies=2, activation="tanh"), []
    inputs = torch.linspace(-1, 1, 30).view(2, 3, 5).requires_grad_()
    for path in (next(iter(FORMS.values())), None):
        with using(path):
            (slopes,) = torch.autograd.grad(network.forward(inputs).square().sum(), inputs, create_graph=True)
            results.append(torch.autograd.grad(slopes.square().sum(), network.parts))
    assert_close(*results)


def test_mistakes_are_refused_as_torch_refuses_them(native):
    network = MLP(TWO, "net", (3, 9, 1))
    for wrong in (torch.ones(2, 4, 5), torch.ones(3, 3, 5), torch.ones(2, 3, 5).double(), torch.ones(3, 5)):
        with pytest.raises((RuntimeError, IndexError)):
            network.forward(wrong)
    adam = Adam(network, learning_rate=TWO.values(0.1), weight_decay=TWO.values(0))
    first, second = (network.forward(torch.ones(2, 3, 5)).sum(dim=(1, 2)) for _ in range(2))
    adam.step(first)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        adam.step(second)


def test_a_members_weights_do_not_depend_on_its_neighbours_to_the_bit(native, pendulum):
    settings = {**SMALL, "train.batch_size": 64, "hp.hidden_sizes": [19, 23]}
    alone, among = (rlx.train("td3_bc", pendulum, {**settings, "train.seeds": seeds}) for seeds in ([5], [0, 5, 9]))
    assert weights(alone.run_dir)[5] == weights(among.run_dir)[5]


@pytest.mark.parametrize("name", ["td3_bc", "iql", "cal_ql", "edac", "sql"])
def test_whole_updates_have_the_same_gradients_on_either_path(native, pendulum, name):
    means = []
    for path in (next(iter(FORMS.values())), None):
        loop = make_job(SMALL, {"model.model_name": name, "data.path": str(pendulum), "hp.learning_rate": 1e-6}).start()
        with using(path):
            loop.run(2)
        means.append({key: value for key, value in loop.learner.state().items() if ".mean" in key})
    assert means[0]
    assert_close(*means, rtol=1e-3, atol=1e-5)


def test_bfloat16_rounds_only_the_products_between_hidden_layers():
    network = MLP(Members((0,), torch.device("cpu")), "net", (1, 1, 1, 1))
    network.flat.copy_(torch.tensor([1, 2**-10, 1 + 2**-10, 2**-12, 1 + 2**-11, 300]))
    with precision("bfloat16"):
        assert network.forward(torch.ones(1, 1, 1)).item() == pytest.approx(300 + (1 + 2**-11) * (1 + 2**-12), abs=4e-5)
    assert network.forward(torch.ones(1, 1, 1)).item() == pytest.approx(301.002687, abs=4e-5)


def test_a_run_in_bfloat16_is_another_run_that_stays_near(pendulum):
    settings = {**SMALL, "hp.hidden_sizes": [16, 16]}
    full, half = (rlx.train("iql", pendulum, {**settings, "train.precision": p}) for p in ("float32", "bfloat16"))
    assert weights(full.run_dir) != weights(half.run_dir)
    assert half.members[0].metrics == pytest.approx(full.members[0].metrics, rel=0.05, abs=0.01)


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in FORMS, reason="the kernel is not the usual path here")
def test_rlx_says_which_path_it_is_on_and_when_a_run_changes_it(pendulum):
    command = ["train", "bc", pendulum, "--out=run", *flags({**SMALL, "train.save_freq": 20})]
    assert "Updates run on cpu, with torch." in shell(*command, env={**os.environ, "RLX_KERNEL": "torch"}).err
    for last in Path().glob("run/seed-*/step-000000040*"):
        last.unlink()
    done = cli(*command)
    assert (done.status, f"with rlx's {next(iter(FORMS))} kernel" in done.err) == (0, True)
    assert "began on the path torch" in done.err
