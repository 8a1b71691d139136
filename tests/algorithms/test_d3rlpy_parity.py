"""Losses, gradients and actions against those that d3rlpy computed. benchmarks/parity.py records the fixture."""

import pytest
import safetensors.torch
from torch.testing import assert_close

from benchmarks import parity
from benchmarks.harness import ROOT

RECORDED = ROOT / "tests/fixtures/d3rlpy-losses.safetensors"


def test_the_fixture_was_recorded_for_the_present_cases():
    with safetensors.safe_open(RECORDED, "pt") as file:
        assert file.metadata() == {"d3rlpy": "2.8.1", "request": parity.request(parity.RECORDED_SIZES)}


@pytest.mark.parametrize("comparison", parity.CASES, ids=lambda comparison: comparison.label.replace("`", ""))
def test_an_update_agrees_with_d3rlpy(comparison):
    quantities = list(parity.compare(comparison, safetensors.torch.load_file(RECORDED), parity.RECORDED_SIZES))
    assert {"actions", "loss", "gradient"} <= {name.replace("_", " ").split()[-1] for name, _, _ in quantities}
    ours, theirs = ({quantity[0]: quantity[side] for quantity in quantities} for side in (1, 2))
    assert_close(ours, theirs, atol=parity.TOLERANCE, rtol=0)
