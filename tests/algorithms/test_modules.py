"""Any torch module as a network or an encoder, and the activation and layer norm as settings."""

import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import rlx
from benchmarks.harness.commands import cli, shell
from benchmarks.harness.runs import make_job, weights
from benchmarks.harness.samples import SMALL
from rlx.core.design import Design
from rlx.core.members import Members
from rlx.extend import MLP, Network
from rlx.nets.optimizer import Adam

MINE = """
import torch
from torch import nn

class Residual(nn.Module):
    def __init__(self, inputs, outputs, width=8):
        super().__init__()
        self.first, self.last, self.spare = nn.LazyLinear(width), nn.Linear(width, outputs), nn.Linear(1, 1)
        self.block = nn.Sequential(nn.BatchNorm1d(width), nn.GELU(), nn.Dropout(0.2), nn.Linear(width, width))

    def forward(self, rows):
        hidden = self.first(rows)
        return self.last(hidden + self.block(hidden))

def Sines(inputs):
    return nn.Sequential(nn.Linear(inputs, 7), nn.Tanh())

def Narrow(inputs, outputs):
    return nn.Linear(inputs, outputs + 1)

def Broken(inputs, outputs):
    return nn.Linear(inputs + 1, outputs)
"""
BOTH = {"model.network": "mine.py:Residual", "model.network_kwargs.width": 6, "model.encoder": "mine.py:Sines"}
TWO = Members((0, 1), torch.device("cpu"))


@pytest.fixture(autouse=True)
def _mine():
    Path("mine.py").write_text(MINE)


def test_a_network_learns_as_the_plain_module_does_under_torchs_adam():
    def make():
        return nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.GELU(), nn.Linear(5, 2))

    network, plain = Network(TWO, "net", make, torch.randn(2, 3)), make()
    target, inputs = network.target(), torch.randn(2, 3, 16, generator=torch.Generator().manual_seed(0))
    nn.utils.vector_to_parameters(network.flat[1, 0].clone(), plain.parameters())
    ours, torchs = (
        Adam(network, learning_rate=TWO.values(0.01), weight_decay=TWO.values(0)),
        torch.optim.Adam(plain.parameters(), 0.01),
    )
    for _ in range(5):
        ours.step(network(inputs).square().mean(dim=(1, 2)), target=(target, TWO.values(1)))
        torchs.zero_grad()
        plain(inputs[1].T).square().mean().backward()
        torchs.step()
    with torch.no_grad():
        for stack in (network, target):  # a bias before a batch norm has only rounding for a gradient
            torch.testing.assert_close(stack(inputs)[1].T, plain.eval()(inputs[1].T), atol=0.03, rtol=0)
        torch.testing.assert_close(network.state()["modules.network.buffers.1.running_var"][1, 0], plain[1].running_var)


@pytest.mark.parametrize("name", ["td3_bc", "iql", "cql"])
def test_a_run_of_modules_resumes_to_the_bit_and_its_members_stand_alone(pendulum, name):
    settings = {**SMALL, **BOTH, "model.model_name": name, "data.path": str(pendulum), "train.total_train_steps": 6}
    whole, resumed, alone = (make_job(settings, {"train.seeds": seeds}).start() for seeds in ([0, 1], [0, 1], [1]))
    before = torch.get_rng_state()
    whole.run(3)
    resumed.restore(whole.snapshot())
    for loop in (whole, resumed, alone):
        loop.run()
    assert torch.equal(before, torch.get_rng_state())
    last = whole.snapshot()[1].tensors
    torch.testing.assert_close(resumed.snapshot()[1].tensors, last, rtol=0, atol=0)
    torch.testing.assert_close(alone.snapshot()[0].tensors, last, rtol=0, atol=0.01)
    assert any(key.endswith("draws") and value > 0 for key, value in last.items())


@pytest.mark.slow
def test_it_is_exported_and_opens_when_the_file_is_gone(pendulum):
    Path("project").mkdir()
    shutil.move("mine.py", "project")
    named = {"model.network": "project/mine.py:Residual", "model.encoder": "project/mine.py:Sines"}
    rlx.train("td3_bc", pendulum, {**SMALL, **named}, out="run")
    Path("project/mine.py").write_text(MINE.replace("GELU", "ReLU"))
    with pytest.raises(rlx.UserError, match="has been edited"):
        rlx.train("td3_bc", pendulum, {**SMALL, **named}, out="run")
    edited = rlx.load_policy("run").act([1, 0, 0])
    shutil.rmtree("project")
    assert rlx.load_policy("run").act([1, 0, 0]) == edited
    assert shell("export", "run", "--format=onnx", "--out=policy.onnx", "--json").json["difference"] < 1e-5


def test_the_activation_and_the_layer_norm_are_settings(pendulum):
    designed = Members((0, 1), torch.device("cpu"), Design(activation="silu", layer_norm=True))
    inputs, by_hand = torch.ones(2, 3, 4), MLP(TWO, "net", (3, 8, 1), activation="silu", layer_norm="before")
    assert torch.equal(MLP(designed, "net", (3, 8, 1)).forward(inputs), by_hand.forward(inputs))
    choices = ({}, {"model.activation": "tanh"}, {"model.layer_norm": True}, {"model.encoder": "mine.py:Sines"})
    assert len({str(weights(rlx.train("bc", pendulum, {**SMALL, **keys}).run_dir)) for keys in choices}) == 4


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--model.network=mine.py:Narrow", "must turn [3, 3] into [3, 1], but gives [3, 2]"),
        ("--model.network=mine.py:Broken", "cannot be made and run on [3, 3]"),
        ("--model.encoder=mine.py:Sine", "Did you mean Sines?"),
        ("--model.encoder_kwargs.width=3", "model.encoder, which is not set"),
    ],
)
def test_a_module_that_does_not_fit_is_refused_before_training(pendulum, flag, message):
    done = cli("train", "bc", pendulum, flag, "--train.total_train_steps=1", "--out=run")
    assert (done.status, message in done.err, Path("run").exists()) == (2, True, False), done.err
