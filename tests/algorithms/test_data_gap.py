"""One-step problems with a gap in their data, where a conservative algorithm needs its penalty.

In every logged step, a larger action earns more. State +1 has the largest actions in its log, and state -1 has none of
them, so a critic extrapolates that they pay there too. A right action is a good one that the state's log holds.
Each test trains one stack, in which half of the seeds have the penalty and half do not.
"""

import numpy as np
import pytest

from benchmarks.harness.samples import write_hdf5
from tests.support.loops import make_loop

SEEDS, ROWS = 4, 2000
STATES = np.resize([-1.0, 1.0], ROWS)
SETTINGS = {
    "hp.hidden_sizes": [32, 32],
    "hp.learning_rate": 3e-3,
    "train.batch_size": 64,
    "train.total_train_steps": 600,
    "train.seeds": list(range(2 * SEEDS)),
    "data.reward_scaling": "none",
}


def chosen_actions(name, actions, rewards, key, values, settings=None):
    """The actions for each of the two `values` of `key`, as [value, seed, state]."""
    arrays = {"observations": STATES[:, None], "actions": actions, "rewards": rewards, "terminals": np.ones(ROWS)}
    loop = make_loop(
        name, write_hdf5("log.hdf5", **arrays), {**SETTINGS, **(settings or {}), key: np.repeat(values, SEEDS).tolist()}
    )
    loop.run()
    return loop.policy.act(np.tile([[-1.0], [1.0]], (2 * SEEDS, 1, 1))).reshape(2, SEEDS, 2)


@pytest.mark.parametrize(
    ("name", "key", "values", "settings"),
    [
        pytest.param("cql", "hp.conservative_weight", (0.3, 0), {"hp.action_samples": 4}, marks=pytest.mark.slow),
        pytest.param("cal_ql", "hp.conservative_weight", (0.3, 0), {"hp.action_samples": 4}, marks=pytest.mark.slow),
        ("rebrac", "hp.actor_penalty", (0.4, 0), {"hp.critic_layer_norm": False}),  # the norm curbs extrapolation too
        ("td3_bc", "hp.alpha", (2.5, 1e4), {}),  # α weighs the critic against the penalty
    ],
    ids=["cql", "cal_ql", "rebrac", "td3_bc"],
)
def test_only_the_penalty_keeps_a_continuous_action_out_of_the_gap(name, key, values, settings):
    # State -1 logs actions in [-1, 0], and state +1 in [0, 1]. Cloning gives -0.5 and 0.5.
    actions = STATES * np.random.default_rng(0).uniform(0, 1, ROWS)
    penalised, unpenalised = chosen_actions(name, actions[:, None], 4 + actions, key, values, settings)
    assert penalised[:, 0].max() < 0, "it stays in the data"
    assert penalised[:, 1].min() > 0.65, "it does better than cloning"
    assert unpenalised[:, 0].min() > 0.5, "without the penalty, it goes far into the gap"


@pytest.mark.parametrize(
    ("name", "key", "values"), [("cql", "hp.conservative_weight", (1, 0)), ("bcq", "hp.threshold", (0.3, 0))], ids=str
)
def test_only_the_penalty_keeps_a_choice_out_of_the_gap(name, key, values):
    # State -1 logs choices 0 and 1, and state +1 all three. Every step costs, so an untrained value looks good.
    actions = np.random.default_rng(0).integers(np.where(STATES < 0, 2, 3))
    penalised, unpenalised = chosen_actions(name, actions, 2.0 * actions - 5, key, values)
    assert penalised.tolist() == [[1, 2]] * SEEDS
    assert unpenalised.tolist() == [[2, 2]] * SEEDS
