"""From logged rows to transitions, and from transitions to batches."""

import os
from operator import and_

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmarks.harness.samples import write_hdf5
from rlx.core.errors import DataError
from rlx.data.ingest.loading import open_dataset
from rlx.data.settings import DataSettings
from tests.support.loops import make_loop


def counting(rows, **arrays):
    """A log whose observation, action and reward are each the row's number."""
    numbers = np.arange(rows, dtype=np.float32)
    path = write_hdf5("log.hdf5", observations=numbers[:, None], actions=numbers[:, None], rewards=numbers, **arrays)
    return open_dataset(DataSettings(path=path))


def pairs(dataset):
    return list(zip(dataset.observations[:, 0], dataset.next_observations[:, 0], dataset.terminals, strict=True))


def test_a_timeout_drops_its_row_and_a_terminal_keeps_it():
    dataset = counting(6, terminals=[0, 0, 0, 0, 1, 0], timeouts=[0, 0, 1, 0, 0, 0])
    assert pairs(dataset) == [(0, 1, False), (1, 2, False), (3, 4, False), (4, 4, True)]
    assert dataset.episode_returns.tolist() == [3, 7, 5]
    assert dataset.info.dropped == {"with no next observation": 2}


def test_rows_after_a_terminal_within_an_episode_are_dropped_but_their_rewards_count():
    dataset = counting(5, terminals=[0, 1, 1, 0, 0], episode_terminals=[0, 0, 1, 0, 1])
    assert pairs(dataset) == [(0, 1, False), (1, 2, True), (3, 4, False)]
    assert dataset.episode_returns.tolist() == [3, 7]


@given(st.lists(st.sampled_from(["", "", "terminal", "timeout", "terminal timeout"]), min_size=2, max_size=30))
def test_no_transition_crosses_an_episode_and_only_terminals_stop_bootstrapping(marks):
    terminals, timeouts = ([word in mark for mark in marks] for word in ("terminal", "timeout"))
    expected = [
        (row, row if terminals[row] else row + 1, terminals[row])
        for row in range(len(marks))
        if terminals[row] or not (timeouts[row] or row == len(marks) - 1)
    ]
    if not expected:
        with pytest.raises(DataError, match="no transition"):
            counting(len(marks), terminals=terminals, timeouts=timeouts)
        return
    assume(sum(map(and_, terminals, terminals[1:] + terminals[:1])) < 6)  # longer runs are one ending
    dataset = counting(len(marks), terminals=terminals, timeouts=timeouts)
    assert pairs(dataset) == expected
    assert dataset.episodes == sum(map(bool, marks[:-1])) + 1
    assert dataset.episode_returns.sum() == sum(range(len(marks)))


def test_pairs_hold_across_the_chunks_that_a_large_file_is_read_in(monkeypatch):
    monkeypatch.setattr("rlx.data.chunks.CHUNK_VALUES", 3)
    dataset = counting(8, timeouts=[0, 0, 0, 0, 0, 1, 0, 0])
    assert pairs(dataset) == [(row, row + 1, False) for row in (0, 1, 2, 3, 4, 6)]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"terminals": [0, 1]}, "terminals has 2 rows"),
        ({"terminals": [0, np.nan, 1]}, "terminals is nan in row 1"),
        ({"next_observations": np.zeros((2, 1))}, "lengths differ"),
        ({"next_observations": [[0], [1e39], [0]]}, r"next_observations\[0\] is 1e\+39 in row 1"),
    ],
)
def test_faulty_arrays_are_named(arrays, message):
    with pytest.raises(DataError, match=message):
        counting(3, **arrays)


def test_an_edit_that_keeps_size_and_date_is_still_seen():
    first = counting(4, terminals=[0, 0, 0, 1])
    stat = os.stat("log.hdf5")  # noqa: PTH116
    numbers = np.arange(4, dtype=np.float32)
    write_hdf5(
        "log.hdf5", observations=numbers[:, None], actions=numbers[:, None], rewards=numbers, terminals=[0, 1, 0, 1]
    )
    os.utime("log.hdf5", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    second = open_dataset(DataSettings(path="log.hdf5"))
    assert (first.episodes, second.episodes) == (1, 2)
    assert first.fingerprint != second.fingerprint


def test_a_batch_is_scaled_and_each_member_has_its_own_discount():
    counting(5, terminals=[0, 0, 0, 0, 1])
    settings = {"train.seeds": [0, 1], "train.discount": [0.9, 0.5], "data.reward_scaling": "min_max"}
    batch = make_loop("td3_bc", "log.hdf5", settings)._sampler.batch(0)
    rows = (batch.rewards * 4).round()
    assert rows[0].tolist() != rows[1].tolist()
    np.testing.assert_allclose(batch.observations[:, 0], (rows - 2) / 2**0.5, atol=1e-6)
    np.testing.assert_allclose(batch.next_observations[:, 0], ((rows + 1).clamp(max=4) - 2) / 2**0.5, atol=1e-6)
    np.testing.assert_allclose(batch.actions[:, 0], rows / 2 - 1)
    np.testing.assert_allclose(batch.discounts, np.where(rows == 4, 0, [[0.9], [0.5]]))


def test_each_algorithms_reward_scaling():
    counting(4, terminals=[0, 1, 0, 1])  # rewards 0 to 3, and returns 1 and 5 in episodes of two steps
    scales = {name: make_loop(name, "log.hdf5").problem.units.reward_scale for name in ("iql", "td3_bc", "cql", "mopo")}
    assert scales == pytest.approx({"iql": 2 / 4, "td3_bc": 1, "cql": 1.25**-0.5, "mopo": 1.25**-0.5})
    assert make_loop("iql", "log.hdf5", {"data.reward_scaling": "return_range"}).problem.units.reward_scale == 250
    assert make_loop("cql", "log.hdf5", {"model.preset": "walker2d-medium"}).problem.units.reward_scale == 1
