"""Excitation, and which observations are unfamiliar."""

import numpy as np
import pandas as pd
import pytest

import rlx
from benchmarks.harness.commands import cli, flags
from benchmarks.harness.samples import SMALL
from benchmarks.plants import PLANTS
from rlx.evaluation.excitation import excitation


def test_the_unexplained_share_is_that_of_the_dither():
    random = np.random.default_rng(0)
    states = random.normal(size=(6000, 2))
    saturating, dithered = (3 * states[:, 0]).clip(-1, 1), 3 * states[:, 1] + random.normal(0, 1, 6000)
    arrays = {"observations": states, "actions": np.column_stack([saturating, dithered]), "timeouts": np.zeros(6000)}
    fixed, varied = excitation(rlx.load_dataset(arrays))
    assert (fixed.enough, varied.enough) == (False, True)
    assert (varied.unexplained, varied.deviation) == pytest.approx((0.1, 1), rel=0.12)


def test_inspect_says_that_a_controller_which_follows_an_unlogged_disturbance_teaches_nothing():
    PLANTS["room"].log(0, episodes=30).to_csv("room.csv", index=False)
    words = ("inspect", "room.csv", *flags(PLANTS["room"].keys()))
    assert [(found["action"], found["enough"]) for found in cli(*words, "--json").json["excitation"]] == [
        ("heater", False)
    ]
    assert "can the log teach its effect?" in cli(*words, "--html=page.html").out


def test_unfamiliar_sees_ranges_gaps_broken_relations_and_constants():
    random = np.random.default_rng(0)

    def rows(count):
        flow = random.normal(100, 10, count)
        mode = random.choice([0, 10], count) + random.normal(0, 0.3, count)
        return pd.DataFrame({"flow": flow, "power": 2 * flow + random.normal(0, 1, count), "mode": mode, "rpm": 1450.1})

    run = rlx.train("bc", rows(5000).assign(action=random.random(5000)), SMALL).run_dir
    policy = rlx.load_policy(run)
    assert policy.unfamiliar(rows(5000)).mean() < 0.005
    usual = {"flow": 100, "power": 200, "mode": 10, "rpm": 1450.1}
    changes = (
        {},
        {"flow": 160, "power": 320},
        {"mode": 5},
        {"flow": 90, "power": 220},
        {"rpm": 1400},
        {"flow": np.nan},
    )
    table = pd.DataFrame([usual | change for change in changes])
    assert policy.unfamiliar(table).tolist() == [False, True, True, True, True, True]
    assert not policy.unfamiliar(usual)
    table.to_csv("new.csv", index=False)
    done = cli("predict", run, "new.csv", "--json")
    assert done.json["unfamiliar"] == [False, True, True, True, True, True]
    assert "unlike the training log's in 4 of 6 rows" in done.err
