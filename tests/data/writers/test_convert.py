"""Writing datasets that Minari loads, and reading them back."""

import dataclasses
import tempfile
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.harness.commands import cli
from rlx.core.errors import UserError
from rlx.data.writers.converting import convert
from tests.support.logs import box, column, episode, load, npz, pairs


def round_trip(dataset, out="out"):
    """The result, and the dataset as Minari loads it. rlx must read back what it wrote."""
    result = convert(dataset, out)
    back = load(result["path"])
    assert (back.fingerprint, back.spaces) == (dataset.fingerprint, dataset.spaces)
    assert back.info.metadata == dataset.info.metadata
    return result, minari.MinariDataset(Path(result["path"]) / "data")


@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    choices=st.sampled_from([None, (0, 1), (-1, 0, 1), (0, 5, 20), (0.1, 0.7)]),
    offset=st.sampled_from([0, 1e9]),
    keys=st.sampled_from([("",), ("/b", "/a/y", "/a/x")]),
    rewarded=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_dataset_comes_back_the_same(lengths, choices, offset, keys, rewarded, seed):
    random, rows = np.random.default_rng(seed), sum(lengths)
    path = npz(
        **{f"obs{key}": offset + random.normal(size=(rows + len(lengths), 2)) for key in keys},
        **({"rewards": random.normal(size=rows)} if rewarded else {}),
        actions=random.choice(choices, rows) if choices else random.normal(size=(rows, 2)),
        indices=np.cumsum(lengths)[:-1],
        terminal=random.random(len(lengths)) < 0.5,
    )
    with tempfile.TemporaryDirectory(dir=".") as out:
        result, written = round_trip(load(path, discrete=bool(choices)), out)
        assert (result["episodes"], result["transitions"]) == (len(lengths), rows)
        assert [len(steps) for steps in written] == lengths
        assert all(written.action_space.contains(action) for steps in written for action in steps.actions)


def test_spaces_and_long_episodes(save_minari, monkeypatch):
    space = spaces.Tuple([spaces.Discrete(3, start=1), spaces.Dict({"grid": box(2, 2)})])
    observations = (np.arange(8) % 3 + 1, {"grid": np.arange(32, dtype=np.float32).reshape(8, 2, 2)})
    logged = episode(observations, 7, infos={"cost": np.arange(8.0)})
    dataset = load(save_minari([logged], space, spaces.Box(-2, 3, (1,))), cost="cost")
    assert dataset.costs.tolist() == list(range(1, 8))
    monkeypatch.setattr("rlx.data.chunks.CHUNK_VALUES", 24)
    result, written = round_trip(dataset, "plant/copy-v0")
    assert (written.observation_space, written.action_space) == (space, spaces.Box(-2, 3, (1,)))
    [steps] = by_id = minari.load_dataset("plant/copy-v0")
    np.testing.assert_equal(steps.observations, observations)
    assert (steps.infos["cost"].tolist(), steps.truncations.tolist()) == (list(range(8)), [False] * 6 + [True])
    assert next(iter(by_id.storage.get_episode_metadata([0])))["total_steps"] == by_id.total_steps == 7
    assert ["Costs are" in note for note in result["notes"]] == [True]


def test_the_environment_and_reference_scores_are_kept(shared_data):
    result, written = round_trip(load(shared_data / "minari/D4RL/door/human-v2"))
    assert (written.env_spec.id, result["notes"]) == ("AdroitHandDoor-v1", [])
    assert "ref_max_score" in written.storage.metadata


def test_column_names_are_kept():
    dataset = load(npz(**episode(column(0, 1, 2), 2)))
    named = dataclasses.replace(dataset.spaces, observation_names=("Level (m)",), action_names=("Valve / %",))
    round_trip(dataclasses.replace(dataset, info=dataclasses.replace(dataset.info, spaces=named)))


def test_steps_that_do_not_join_up_start_a_new_episode():
    path = npz(obs=column(0, 1, 5), next_obs=column(1, 2, 6), acts=column(0, 0.5, 1), rews=[1, 1, 1])
    dataset = load(path, split_at_jumps=False)
    result = convert(dataset, "out")
    assert (pairs(load("out")), result["episodes"]) == (pairs(dataset), 2)
    assert ["episodes are cut" in note for note in result["notes"]] == [True]


def test_what_is_lost_is_noted():
    dataset = load(npz(obs=column(0, 1, 2, 3), acts=column(0, 0.5, 1, 0), rews=[1, 2, 4, 8], timeouts=[1, 0, 0, 1]))
    empty, rewards = convert(dataset, "out")["notes"]
    assert empty == "Episodes with no transition are left out: 1."
    assert "from 7.5 to 6." in rewards
    assert pairs(load("out")) == pairs(dataset)
    with pytest.raises(UserError, match="already exists"):
        convert(dataset, "out")


def test_the_command():
    result = cli("convert", npz(**episode(column(0, 1, 2), 2)), "--out", "out", "--json").json
    assert result["transitions"] == minari.MinariDataset("out/data").total_steps == 2
