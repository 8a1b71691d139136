"""Costs from a column, a function and limits, and the refusals of limits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlx
from benchmarks.harness.commands import cli, refused
from benchmarks.harness.samples import write_hdf5
from rlx.data.limits import limit_costs, read_limits
from tests.support.loops import make_loop

TABLE = {"TI101.PV": [80, 88, 89, 70, 90], "flow": [1, 0.1, 3, 4, 5], "action": [0.5, 1, 2, 3, 4], "reward": 1.0}
TABLE |= {"Cost": [0, 0.5, 0, 0, 0]}
SEEN = {"data.observations": ["TI101.PV", "flow"]}


def costs(settings):
    found = rlx.load_dataset(pd.DataFrame(TABLE), {**SEEN, **settings}).costs
    return None if found is None else found.tolist()


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, None),
        ({"data.cost": "cost"}, [0, 0.5, 0, 0]),
        ({"data.limits": {"TI101.PV": [None, 88]}}, [0, 1, 0, 1]),
        ({"data.limits": {"ti101.pv": [75, None]}}, [0, 0, 1, 0]),
        ({"data.limits": {0: [None, 88], "flow": [0.1, 3.5]}}, [0, 1, 1, 1]),
        ({"data.limits": {"-1": [None, 0.1]}}, [0, 1, 1, 1]),
        ({"data.cost": 4, "data.cost_fn": lambda a: a[:, 0], "data.limits": {0: [0, 88]}}, [0.5, 2.5, 2, 4]),
    ],
)
def test_the_sources_add_up(settings, wanted):
    assert costs(settings) == wanted


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ('--data.limits={"TI10.PV": [null, 88]}', "not one of the observations. Did you mean TI101.PV?"),
        ('--data.limits={"7": [null, 88]}', "a position from 0 to 1"),
        ('--data.limits={"flow": [5, 2]}', "flow cannot be both above 5 and below 2"),
        ('--data.limits={"flow": [5, null], "1": [null, 2]}', "contradict each other"),
        ('--data.limits={"flow": 5}', "must be [low, high]"),
        ('--data.limits={"flow": [null, null]}', "must be [low, high]"),
        ("--data.cost=price", "no column matches"),
        ("--data.max_cost_rate=0.1", "the data has no costs"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(flag, message):
    pd.DataFrame(TABLE).to_csv("log.csv", index=False)
    assert message in refused("inspect", "log.csv", "--data.observations=0:2", flag)


def test_an_array_named_costs_is_read_unless_a_function_replaces_it():
    arrays = {
        "observations": np.arange(4.0),
        "actions": np.ones(4) / 2,
        "costs": [[1], [0], [2], [0]],
        "risk": np.ones(4),
    }
    path = write_hdf5("log.hdf5", **arrays, terminals=[0, 0, 0, 1])
    Path("own.py").write_text("def cost(s): return s[:, 0]")
    settings = ({}, {"data.cost": "risk"}, {"data.cost_fn": "own.py:cost"})
    assert [rlx.load_dataset(path, keys).costs.tolist() for keys in settings] == [[1, 0, 2, 0], [1] * 4, [0, 1, 2, 3]]
    assert rlx.load_dataset(path, {"data.cost": "none"}).costs is None
    assert "the data has no such costs" in refused("inspect", path, "--data.cost=price")


def test_n_step_costs_are_summed_as_rewards_are():
    values = np.random.default_rng(0).random(30)
    arrays = {"observations": values, "actions": values, "rewards": values, "costs": values}
    path = write_hdf5("log.hdf5", **arrays, terminals=np.arange(30) % 7 == 6, timeouts=np.zeros(30))
    fields = make_loop("td3_bc", path, {"train.n_step": 3, "train.discount": 0.5})._sampler._fields
    rows = np.arange(28)[None, None]
    np.testing.assert_allclose(fields.gather("costs", rows), fields.gather("rewards", rows))
    assert fields.gather("costs", rows)[0, 0, [0, 5]] == pytest.approx(
        [values[:3] @ [1, 0.5, 0.25], values[5:7] @ [1, 0.5]]
    )


def test_inspect_gives_the_cost_rate_and_each_limits_share():
    pd.DataFrame(TABLE).to_csv("log.csv", index=False)
    words = ("inspect", "log.csv", "--data.observations=0:2", '--data.limits={"TI101.PV": [null, 88]}')
    facts = cli(*words, "--json").json
    assert (facts["cost_rate"], facts["limits"]) == (
        0.5,
        [{"name": "TI101.PV", "low": None, "high": 88, "broken": 0.5}],
    )
    assert "The limit on TI101.PV is broken at 50.00% of steps" in cli(*words).out


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=2, unique=True), st.floats(-1e6, 1e6))
def test_a_step_costs_exactly_where_it_lies_outside(sides, reading):
    low, high = sorted(sides)
    found = limit_costs(read_limits({"x": [low, high]}, ["x"]), np.array([[reading], [low], [high]]))
    assert found.tolist() == [not low <= reading <= high, 0, 0]
