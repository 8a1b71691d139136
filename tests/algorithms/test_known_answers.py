"""Two-step problems whose best action is known exactly, and which cloning cannot solve.

The first action is carried into the second state, and only then is its reward paid. So it can be
judged only by bootstrapping.
"""

import numpy as np
import pytest
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import refused
from benchmarks.harness.samples import SMALL, write_hdf5
from rlx.algorithms import edac, registry
from tests.support.loops import make_loop
from tests.support.settings import SMALL_PHASES

SETTINGS = {
    **SMALL,
    "hp.hidden_sizes": [32, 32],
    "hp.learning_rate": 3e-3,
    "train.batch_size": 64,
    "train.total_train_steps": 400,
    "train.update_rate": 0.05,
    "data.reward_scaling": "none",
}
STARTS = [[0, -1, 0], [0, 1, 0]]
LONGER = {"train.total_train_steps": 1000}
CLIMBERS = ("doge", "fql", "rebrac", "td3_bc")
"""They follow the critic's slope, which takes longer to be right than its values do."""
MODELS = {
    **SMALL_PHASES,
    "env.learned.prob": {"hidden_sizes": [32, 32], "models": 3, "learning_rate": 5e-3},
    "env.learned.batch_size": 64,
    "env.learned.train_steps": 400,
    "train.phases.q.learning_rate": 5e-3,
}
ROLLOUTS = {**MODELS, "hp.rollout_size": 500, "hp.rollout_length": 2, "hp.rollout_freq": 100, "hp.real_share": 0}
"""The critics see no logged step, so all that they learn has come through the model."""
MODEL_BASED = {"mopo": ROLLOUTS, "mobile": {**ROLLOUTS, "hp.penalty_samples": 2}, "mopp": MODELS}
MODEL_BASED["combo"] = {**ROLLOUTS, "hp.action_samples": 2}
MODEL_BASED["svg"] = {**MODELS, "hp.horizon": 2, "hp.clone_steps": 50}
VARIANTS = [
    ("por", {**LONGER, "hp.guide": "gradient", "hp.expectile": 0.7}),
    # On uniform actions the gap cannot fall below log(30 samples × a range of 2) = 4.1.
    ("cql", {**LONGER, "hp.lagrange": True, "hp.target_gap": 5, "hp.max_backup": True}),
    ("iql", {"train.n_step": 2}),
    ("flow_bc", {"hp.candidates": 32}),
    ("svg", {"hp.horizon": 1}),  # the reward lies beyond the horizon, so only the learned value can show it
]


def with_a_critic(discrete):
    forms = [registry.forms(name).get(discrete) for name in registry.names()]
    return [
        form.name
        for form in forms
        if form and form.__module__.startswith("rlx.") and form.learns_offline and "rewards" in form.batch_fields
    ]


def two_steps(sides, actions, rewards):
    """Observations are (phase, side, carried action). `actions` is [episode, 2]."""
    first = np.column_stack([0 * sides, sides, 0 * sides])
    second = np.column_stack([1 + 0 * sides, sides, actions[:, 0]])
    return {
        "observations": np.stack([first, second], axis=1).reshape(-1, 3).astype(float),
        "actions": actions.reshape(-1, 1),
        "rewards": np.column_stack([0 * rewards, rewards]).ravel(),
        "terminals": np.tile([False, True], len(sides)),
    }


@pytest.fixture(scope="module")
def continuous():
    generator = np.random.default_rng(0)
    sides, actions = generator.choice([-1, 1], 2000), generator.uniform(-1, 1, (2000, 2))
    loose = {"data.limits": {"2": [-0.95, 0.95]}, "data.max_cost_rate": 0.2}  # caps needs costs
    return rlx.load_dataset(two_steps(sides, actions, 2 - 10 * (actions[:, 0] - 0.6 * sides) ** 2), loose)


@pytest.fixture(scope="module")
def discrete():
    generator = np.random.default_rng(0)
    sides, actions = generator.choice([-1, 1], 2000), generator.choice(3, (2000, 2), p=[0.27, 0.46, 0.27])
    return rlx.load_dataset(two_steps(sides, actions, 5.0 * (actions[:, 0] == 1 + sides)))


def answers(name, dataset, settings=None):
    own = {key: value for key, value in SETTINGS.items() if name != "mopp" or not key.startswith("hp.")}
    run = rlx.train(name, dataset, {**own, **MODEL_BASED.get(name, {}), **(settings or {})})
    return rlx.load_policy(run.run_dir).act(STARTS).ravel()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, LONGER if name in CLIMBERS else {}) for name in with_a_critic(False)),
        *(pytest.param(*variant, marks=pytest.mark.slow) for variant in VARIANTS),
    ],
    ids=str,
)
def test_the_best_continuous_action_is_found(continuous, name, settings):
    np.testing.assert_allclose(answers(name, continuous, settings), [-0.6, 0.6], atol=0.25)


@pytest.mark.slow
def test_every_seed_of_dt_heeds_its_target_in_every_state(continuous):
    own = {"hp.hidden_sizes": [16], "hp.blocks": 1, "hp.context": 2, "train.seeds": [0, 1, 2, 3]}
    run = rlx.train("dt", continuous, {**SETTINGS, **own})
    found = [rlx.load_policy(run.run_dir, member.seed).act(STARTS).ravel() for member in run.members]
    np.testing.assert_allclose(found, [[-0.6, 0.6]] * 4, atol=0.25)


@pytest.mark.parametrize("settings", [{}, {"hp.target_update_interval": 50}], ids=str)
@pytest.mark.parametrize("name", with_a_critic(True))
def test_the_best_choice_is_found(discrete, name, settings):
    assert answers(name, discrete, settings).tolist() == [0, 2]


def test_bcq_never_takes_a_choice_that_the_data_all_but_lacks():
    sides, actions = np.resize([-1, 1], 2000), (np.arange(4000).reshape(2000, 2) % 202 < 2).astype(int)
    lucky = rlx.load_dataset(two_steps(sides, actions, 5.0 * actions[:, 0]))
    assert answers("bcq", lucky).tolist() == [0, 0]
    assert answers("bcq", lucky, {"hp.threshold": 0}).tolist() == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["eql", "cql", "mopo"])
def test_the_default_scaling_frees_the_answer_from_the_rewards_units(continuous, name):
    arrays = {key: getattr(continuous, key) for key in ("observations", "actions", "terminals")}
    found = answers(name, {**arrays, "rewards": continuous.rewards / 1000}, {"data.reward_scaling": "auto"})
    larger = answers(name, {**arrays, "rewards": continuous.rewards * 1000}, {"data.reward_scaling": "auto"})
    np.testing.assert_allclose(found, larger, atol=0.1)
    assert found[0] < -0.15 and found[1] > 0.15


def test_likelihood_cloning_follows_actions_that_saturate():
    states = np.random.default_rng(0).uniform(-1, 1, (2000, 1))
    arrays = {"observations": states, "actions": (4 * states).clip(-1, 1), "terminals": np.ones(2000)}
    for name, own in (("bc", {"hp.loss": "likelihood"}), ("dmil", {"hp.model_steps": 100})):
        policy = rlx.load_policy(rlx.train(name, arrays, {**SETTINGS, **own}).run_dir)
        np.testing.assert_allclose(policy.act([[-0.8], [-0.1], [0.1], [0.8]]).ravel(), [-1, -0.4, 0.4, 1], atol=0.12)


def test_cloning_finds_neither(continuous, discrete):
    for loss in ("mse", "likelihood"):
        np.testing.assert_allclose(answers("bc", continuous, {"hp.loss": loss}), 0, atol=0.25)
    assert answers("bc", discrete).tolist() == [1, 1]


def test_an_algorithm_that_cannot_take_the_actions_says_which_can(pendulum):
    choices = write_hdf5("choices.hdf5", observations=np.arange(4.0)[:, None], actions=[0, 1, 0, 1], rewards=np.ones(4))
    assert "discrete, which iql cannot take. These can: bc, bcq, cql." in refused("train", "iql", choices)
    assert "continuous, which bcq cannot take" in refused("train", "bcq", pendulum)
    assert "not of its form" in refused("train", "cql", choices, "--hp.max_backup=true")
    weights = [make_loop("cql", data).config.hp.conservative_weight for data in (pendulum, choices)]
    assert weights == [10, 1]


def test_cal_ql_differs_from_cql_only_where_the_floor_binds(pendulum):
    def gap(name, shift):
        import h5py

        with h5py.File(pendulum) as file:
            arrays = {key: file[key][:] for key in file}
        loop = make_loop(name, write_hdf5("log.hdf5", **{**arrays, "rewards": 0 * arrays["rewards"] + shift}))
        return loop.policy.algorithm.update(loop._sampler.batch(0))["gap"].item()

    assert gap("cal_ql", -5) == gap("cql", -5)
    assert gap("cal_ql", 5) > gap("cql", 5) + 5


def test_the_likelihood_form_of_bc_reports_its_held_out_loss(continuous):
    metrics = (
        rlx.train("bc", continuous, {**SETTINGS, "hp.loss": "likelihood", "data.held_out": 0.2}).members[0].metrics
    )
    # The logged actions are uniform on [-1, 1], with variance 1/3. That Gaussian has entropy log(2πe/3)/2.
    assert metrics["eval/held_out_loss"] == pytest.approx(np.log(2 * np.pi * np.e / 3) / 2, abs=0.04)
    assert metrics["eval/held_out_error"] == pytest.approx(1 / 3, abs=0.04)


def test_eta_spreads_the_critics_slopes():
    generator = np.random.default_rng(0)
    observations, actions = generator.normal(size=(500, 2)), generator.uniform(-1, 1, (500, 3))
    path = write_hdf5(
        "log.hdf5", observations=observations, actions=actions, rewards=actions.sum(1) / 10, terminals=np.ones(500)
    )
    agreement = []
    for eta in (0, 1):
        loop = make_loop("edac", path, {"hp.eta": eta, "hp.learning_rate": 3e-3, "train.total_train_steps": 150})
        loop.run()
        batch = loop._sampler.batch(0)
        slopes = loop.policy.algorithm.critics.with_slopes(batch.observations, batch.actions)[1]
        agreement.append(edac.diversity_loss(slopes).item())
    # Ten critics that agree wholly give 10.
    assert agreement[0] > 8
    assert agreement[1] < 2


def test_eta_changes_nothing_with_one_action(pendulum):
    loops = [make_loop("edac", pendulum, {"hp.eta": eta, "train.total_train_steps": 20}) for eta in (0, 1)]
    for loop in loops:
        loop.run()
    assert_close(*(loop.policy.algorithm.state() for loop in loops), atol=0, rtol=0)
