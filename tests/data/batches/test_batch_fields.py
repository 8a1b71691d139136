"""n-step backups, next actions and returns, on two episodes that can be summed by hand."""

import numpy as np
import pytest

import rlx
from rlx.data.batches.fields import Fields
from rlx.data.scaling import fit_units
from rlx.data.settings import DataSettings


def gather(name, n_step=1, scaling="none"):
    """Rows 0 to 2 end in a terminal, and rows 3 to 5 at a time limit. The members' discounts are 1/2 and 1/4."""
    numbers = np.arange(6.0)
    arrays = {
        "observations": numbers,
        "next_observations": numbers + 1,
        "actions": numbers / 10,
        "rewards": 8 * (numbers + 1),
    }
    dataset = rlx.load_dataset({**arrays, "terminals": numbers == 2, "timeouts": numbers == 5})
    settings = DataSettings(observation_scaler="none", action_bounds=(-1, 1), reward_scaling=scaling)
    fields = Fields(dataset, fit_units(dataset, settings, None, "none"), np.float32([0.5, 0.25]), n_step)
    found = fields.gather(name, np.broadcast_to(np.arange(6), (1, 2, 6)))
    assert found.dtype == np.float32
    return found.reshape(2, 6).tolist()


def test_an_n_step_backup_stops_at_its_episodes_end():
    assert gather("rewards", 2) == [[16, 28, 24, 52, 64, 48], [12, 22, 24, 42, 52, 48]]
    assert gather("discounts", 2)[0] == [0.25, 0, 0, 0.25, 0.25, 0.5]
    assert gather("next_observations", 2)[0] == [2, 3, 3, 5, 6, 6]
    assert gather("successors", 2)[0] == [1, 2, 3, 4, 5, 6]


def test_next_actions_never_come_from_another_episode():
    assert gather("next_action_known")[0] == [1, 1, 0, 1, 1, 0]
    assert gather("next_actions")[0] == pytest.approx([0.1, 0.2, 0.2, 0.4, 0.5, 0.5])
    assert gather("next_action_known", 2)[0] == [1, 0, 0, 1, 0, 0]
    assert gather("next_actions", 2)[0][3] == 0.5


def test_returns_are_of_scaled_rewards_and_each_members_discount():
    assert gather("returns") == [[22, 28, 24, 64, 64, 48], [13.5, 22, 24, 45, 52, 48]]
    assert gather("returns", scaling="minus_one")[0][:3] == [20.25, 26.5, 23]
    assert gather("endless_returns")[0] == [22, 28, 24, 76, 88, 96]
