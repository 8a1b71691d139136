"""The benchmark's NeoRL-2 plants follow the published logs' own steps."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.plants import PLANTS


def test_dmsd_repeats_the_published_steps(shared_data):
    plant = PLANTS["dmsd"]
    with np.load(shared_data / plant.published) as log:
        before, after, actions, rewards = (log[name] for name in ("obs", "next_obs", "action", "reward"))
    state = SimpleNamespace(x=before[:, :2].T, v=before[:, 2:4].T, goal=after[:, 4:].T, step=0)
    found = plant.step(state, actions.T, None)
    np.testing.assert_allclose(np.transpose(plant.read(state, None)), after, atol=1e-5)
    np.testing.assert_allclose(found, rewards.ravel(), atol=1e-3)


def test_the_pipelines_outflow_follows_the_valve_after_19_steps():
    paths = PLANTS["pipeline"].run(lambda readings, applied: 0 * applied + 1, 1, 0)
    assert paths.readings[0, :23, 0] - paths.readings[0, 0, 0] == pytest.approx([0] * 20 + [1, 2, 3])


@pytest.mark.parametrize("name", [name for name, plant in PLANTS.items() if plant.max_move or plant.limits])
def test_a_log_keeps_its_rate_limits_and_seldom_passes_its_limit(name):
    paths = PLANTS[name].test()
    assert (np.abs(np.diff(paths.actions, axis=1)) <= np.add(PLANTS[name].max_move or 100, 1e-9)).all()
    assert 0 <= paths.violations.mean() < 0.05
