"""The phases before the agent: what each learns, and that each is trained once."""

import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rlx
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import SMALL, write_hdf5
from rlx.config.loading import build_config
from rlx.core.members import Members
from rlx.core.storage import LocalFolder
from rlx.data.batches.sampling import bootstrapped
from rlx.nets.weights import Scalars
from rlx.phases.base import EarlyStopping
from rlx.training.phase_plan import PhasePlan
from rlx.training.phase_store import PhaseStore, still_improving
from tests.support.heater import HYBRID, KEYS, heater_log
from tests.support.loops import make_loop
from tests.support.settings import SMALL_PHASES, small

ALL = {**SMALL, **SMALL_PHASES, "model.train_schedule": ["d", "b", "q", "vae_s", "agent"]}
FIT = {"hidden_sizes": [32, 32], "learning_rate": 5e-3}


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "cache"))


def tank(noise=0.0, rows=3000):
    """A level near 500 that moves by a tenth of a flow in [0, 10], less 0.5. The reward is the flow's negative."""
    generator = np.random.default_rng(0)
    levels, flows = generator.uniform(495, 505, (rows, 1)), generator.uniform(0, 10, (rows, 1))
    following = levels + flows / 10 - 0.5 + noise * generator.normal(size=(rows, 1))
    ends = np.arange(rows) % 5 == 4
    arrays = {"observations": levels, "actions": flows, "next_observations": following, "rewards": -flows[:, 0]}
    return write_hdf5("tank.hdf5", **arrays, timeouts=ends, terminals=0 * ends)


def dynamics_run(kind="prob", noise=0.0, **more):
    own = {"dynamic_module_type": kind, kind: {**FIT, "models": 3}, "elites": 2, "batch_size": 64, "train_steps": 500}
    keys = {"model.train_schedule": ["d"], "env.learned": own, "data.split_at_jumps": False}
    return rlx.train("bc", tank(noise), {**SMALL, **keys, **more})


@pytest.mark.parametrize(("kind", "noise", "more"), [("prob", 0.1, {}), ("mlp", 0, {"data.history": 2})])
def test_the_learned_environment_steps_in_the_datas_own_units(kind, noise, more):
    run = dynamics_run(kind, noise, **more)
    assert run.members[0].metrics["phase/d/held_out_error"] == pytest.approx(
        noise**2 / (noise**2 + 1 / 12) / 2, abs=0.015
    )
    env = rlx.load_learned_env(run.run_dir, 1000)
    assert isinstance(env, gymnasium.vector.VectorEnv)
    starts, _ = env.reset(seed=0)
    assert np.isin(starts.round(3), rlx.load_dataset("tank.hdf5").observations[::5].astype(float).round(3)).mean() > 0.9
    env.reset(seed=0, options={"observations": np.full((1000, 1), 500.0)})
    levels, rewards, terminated, truncated, _ = env.step(np.full((1000, 1), 8.0))
    assert (levels.mean(), levels.std()) == pytest.approx((500.3, noise), abs=0.03)
    assert rewards.mean() == pytest.approx(-8, abs=0.2)
    assert not (terminated | truncated).any()
    *_, terminated, truncated, info = [env.step(np.full(1000, 8.0)) for _ in range(4)][-1]
    assert truncated.all()
    assert not terminated.any()
    assert info["final_obs"].mean() == pytest.approx(501.5, abs=0.15)
    with pytest.raises(rlx.UserError, match="shape"):
        env.step(np.zeros(3))
    with pytest.raises(rlx.UserError, match="no agent"):
        rlx.load_policy(run.run_dir)


def test_the_users_functions_see_the_datas_own_units_and_the_action_before():
    Path("own.py").write_text(
        "def pay(past_a, s, a): return (s + 10 * a + past_a)[:, 0]\ndef end(a): return a[:, 0] > 8"
    )
    functions = {"data.reward_fn": "own.py:pay", "data.done_fn": "own.py:end"}
    env = rlx.load_learned_env(rlx.train("bc", tank(), {**SMALL, **SMALL_PHASES, **functions}).run_dir, 2)
    env.reset(options={"observations": [[500], [501]]})
    levels, rewards, terminated, *_ = env.step([[2], [9]])
    assert (rewards.tolist(), terminated.tolist()) == (pytest.approx([522, 600]), [False, True])
    assert env.step([[3], [3]])[1] == pytest.approx(levels[:, 0] + [32, 33])


def test_dynamics_of_noise_stop_early_keep_their_best_weights_and_warn():
    own = {**SMALL_PHASES, "env.learned": {"train_steps": 50_000, "batch_size": 16, "patience": 2}}
    generator = np.random.default_rng(0)
    arrays = {name: generator.normal(size=(100, 2)) for name in ("observations", "actions")}
    data = write_hdf5("noise.hdf5", **arrays, next_observations=100 * generator.normal(size=(100, 2)))
    done = cli("train", "bc", data, "--json", "--model.train_schedule=d", *flags({**SMALL, **own}))
    metrics = done.json["members"][0]["metrics"]
    assert metrics["phase/d/steps"] < 1000
    assert "put little trust" in done.err

    from rlx.runs.checkpoints import MemberFolder

    state = MemberFolder(LocalFolder(next(Path(done.json["run_dir"]).glob("phases/d-*")))).load()
    best = state.tensors["stopping.errors"]
    assert metrics["phase/d/held_out_error"] == pytest.approx(best.sort().values[:2].mean().item())
    network = state.tensors["model.network.flat"]
    assert_close(network, state.tensors["stopping.weights"][best.argsort(), : network.shape[1]])


def test_a_terminal_with_no_next_observation_teaches_no_motion():
    arrays = {"observations": np.resize([0.0, 1], (40, 1)), "actions": np.linspace(0, 1, 40)[:, None]}
    loop = make_loop("bc", write_hdf5("log.hdf5", **arrays, terminals=np.resize([0, 1], 40)))
    rows = loop.data.transitions.at(np.arange(4)[None], ["successor_known", "past_actions", "actions"])
    assert rows.successor_known.tolist() == [[1, 0, 1, 0]]
    assert_close(rows.past_actions, rows.actions[..., [0, 0, 2, 2]])


def test_each_model_has_a_fixed_bootstrap_of_its_own():
    first, second = (bootstrapped(np.arange(10_000), np.array(model), 10_000) for model in (0, 1))
    shares = [len(set(first)), len(set(second)), len(set(first) & set(second))]
    assert shares == pytest.approx([6321, 6321, 3996], rel=0.02)  # 1 - 1/e, and its square


@pytest.mark.parametrize(("each_doubling", "warns"), [(0.6, True), (0.82, True), (0.97, False), (1, False)])
def test_dynamics_are_still_improving_while_their_error_falls_even_slowly(each_doubling, warns):
    errors = each_doubling ** np.log2(np.arange(1, 14))
    assert still_improving([*errors, errors[-1] / 2]) == warns


def test_the_behaviour_model_and_q_are_those_of_the_logging_policy():
    generator = np.random.default_rng(0)
    clock = np.resize([0.0, 1], 4000)
    actions = 0.5 - clock + 0.1 * generator.normal(size=4000)
    data = write_hdf5(
        "log.hdf5", observations=clock[:, None], actions=actions[:, None], rewards=10 * actions, terminals=clock
    )
    fit = {**FIT, "batch_size": 64, "train_steps": 900}
    phases = {"train.phases.b": fit, "train.phases.q": fit, "train.discount": 0.5, "data.action_bounds": [-1, 1]}
    loop = make_loop("bc", data, {"model.bc.train_schedule": ["b", "q", "agent"], "train.device": "cpu", **phases})
    loop.train_phases()
    states = torch.tensor([[[-1.0, 1]]])
    mean, log_std = loop.policy.models["b"](states)
    assert_close(torch.cat([mean, log_std.exp()]).flatten(), torch.tensor([0.5, -0.5, 0.1, 0.1]), atol=0.03, rtol=0)
    q = loop.policy.models["q"](states, torch.tensor([[[0.6, -0.4]]]))
    assert_close(q[0], torch.tensor([6 + 0.5 * -5, -4]).expand(2, 2), atol=0.2, rtol=0)


def test_the_state_vae_tells_observations_off_the_data_from_those_on_it(pendulum):
    fit = {**FIT, "batch_size": 64, "train_steps": 500, "latent_size": 3}
    run = rlx.train("bc", pendulum, {**SMALL, "model.train_schedule": ["vae_s", "agent"], "train.phases.vae_s": fit})
    logged = np.array(rlx.load_dataset(pendulum).observations)
    shutil.rmtree(Path(run.run_dir) / "phases")
    policy = rlx.load_policy(run.run_dir)
    assert (policy.distance(logged) > 1).mean() == pytest.approx(0.01, abs=0.01)
    assert (policy.distance([[2, 2, 0], [-1, 0, 40], [1e30, 0, 0]]) > 2).all()
    with pytest.raises(rlx.UserError, match="vae_s"):
        rlx.load_policy(rlx.train("bc", pendulum, SMALL).run_dir).distance(logged)


def test_phases_are_saved_and_skipped_until_their_data_or_settings_change(pendulum):
    def trained(name, out, *more):
        messages = cli("train", name, pendulum, "--out", out, *flags(ALL), *more).err
        return [phase for phase in ("d", "b", "q", "vae_s") if f"Phase {phase}: training" in messages]

    assert trained("bc", "first") == ["d", "b", "q", "vae_s"]
    assert len(list(Path("first/phases").glob("*/manifest.json"))) == 4
    assert trained("iql", "second", "--train.seeds=[5]", "--env.learned.mlp.models=2") == []
    assert len(list(Path("second/phases").glob("*/manifest.json"))) == 4
    assert trained("bc", "third", "--train.phases.b.learning_rate=0.01", "--env.learned.elites=1") == ["d", "b"]
    assert trained("bc", "fourth", "--model.train_schedule=b", "--data.action_noise=0.1") == ["b"]
    assert trained("bc", "fifth", "--model.train_schedule=b", "--train.phase_seed=1") == ["b"]

    for file in Path("cache").glob("*/phases/b-*/*.safetensors"):
        file.write_bytes(b"damaged")
    assert trained("bc", "sixth") == ["b"]


def test_a_phase_that_is_under_way_is_waited_for_and_taken_up_if_it_is_left(pendulum):
    first, second = (make_loop("bc", pendulum, {**SMALL_PHASES, "model.train_schedule": ["d", "b"]}) for _ in "12")
    assert not first.train_phases(lambda: True)
    assert not second.train_phases(lambda: bool(second.phases.metrics))
    assert set(second.phases.metrics) == {"b/held_out_error", "b/steps"}
    first.close()
    assert second.train_phases()

    whole = make_loop("bc", pendulum, {**SMALL_PHASES, "model.train_schedule": ["d"]})
    cli("cache", "--clear")
    assert PhaseStore(whole.data, whole.policy.models, None).advance()
    assert_close(second.policy.models["d"].state(), whole.policy.models["d"].state(), atol=0, rtol=0)


def test_a_run_trains_on_with_new_rollouts_and_a_planner_without_its_phases_is_refused(pendulum):
    run = rlx.train("dmil", pendulum, small("dmil"))
    onward = rlx.train(overrides={"train.start_from": run.run_dir, "data.random_share": 0.5})
    assert len(weights(onward.run_dir)[0]["buffer.buffered_rows"]) == 1000 * 7 * 4

    from rlx.rllib import MOPPConfig

    algorithm = MOPPConfig().offline_data(input_=pendulum).training(settings=small("mopp")).build_algo()
    with pytest.raises(rlx.UserError, match="before its phases"):
        rlx.load_policy(algorithm.save_to_path("early"))
    algorithm.stop()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bc", "--model.train_schedule=[agent,d]"], "agent last"),
        (["bc", "--model.train_schedule=[dyn]"], "any of d, b, q, vae_s, agent"),
        (["mopo", "--env.learned.with_reward=false"], "data.reward_fn"),
        (["mopo", "--env.learned.dynamic_module_type=mlp", "--hp.uncertainty=largest_std"], "0 everywhere"),
        (["mobile", "--env.learned.elites=1"], "at least two"),
        (["mopp", "--train.seeds=[0,1]", "--train.discount=[0.9,0.8]"], "train.phases.q.discount"),
    ],
)
def test_mistakes_are_refused_before_any_phase(pendulum, words, message):
    assert message in refused("train", words[0], pendulum, *words[1:], "--train.model_buffer_size=1", "--out=run")
    assert not Path("run").exists()


def test_small_gains_add_up_before_a_phase_stops():
    stopping = EarlyStopping([Scalars(Members((0,), torch.device("cpu")), 0)], patience=3)
    for check in range(30):
        stopping.check(torch.tensor([0.995**check]))
        assert not stopping.spent
    for _ in range(3):
        stopping.check(torch.tensor([0.995**29]))
    assert stopping.spent


def test_the_dynamics_do_not_depend_on_the_agents_length_and_never_judge_their_own_agent(pendulum):
    def folder(name, phase, steps):
        config = build_config({"model.model_name": name, "train.total_train_steps": steps})
        return PhasePlan(phase, config).folder_name("data", units).partition("-")[2]

    units = make_loop("bc", pendulum).problem.units
    assert folder("mopo", "d", 10) == folder("mopo", "d", 10**6)
    assert (
        folder("mopo", "d_ope", 10)
        == folder("bc", "d_ope", 999)
        == folder("svg", "d_ope", 5)
        != folder("mopo", "d", 10)
    )


def test_hybrid_dynamics_hold_over_many_steps_and_keep_a_set_point_still_until_it_jumps():
    random = np.random.default_rng(0)
    log = heater_log(60)
    log["outside"] = np.cumsum(random.random(len(log)) < 0.02) % 2 * 10.0
    keys = {"model.train_schedule": ["d"], "env.learned.dynamic_module_type": "hybrid"}
    run = rlx.train("bc", log, {**SMALL, **KEYS, **HYBRID, **keys})
    env = rlx.load_learned_env(run.run_dir, 4000)
    env.reset(seed=0, options={"observations": np.tile([60.0, 0], (4000, 1))})
    temperature, set_point = env.step(np.full(4000, 50.0))[0].T
    assert temperature.mean() == pytest.approx(62, abs=0.05)
    assert np.mean(np.abs(set_point) < 0.1) > 0.96 and 0.003 < np.mean(set_point > 9) < 0.02

    metrics = rlx.train("bc", heater_log(60), {**SMALL, **KEYS, **HYBRID, **keys}).members[0].metrics
    assert metrics["phase/d/error_after_1"] < 0.2 and metrics["phase/d/error_after_10"] < 0.1
    assert "phase/d/error_after_50" not in metrics  # no episode is that long
