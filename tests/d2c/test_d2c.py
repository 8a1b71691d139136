"""D2C's scripts on rlx. Above all, every part must agree about units."""

import json
import runpy
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from numpy.testing import assert_allclose

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.commands import cli, flags, refused
from benchmarks.harness.runs import weights
from benchmarks.harness.samples import pendulum_arrays, random_episodes, write_hdf5
from rlx import UserError, d2c
from rlx.config.files import dotted
from rlx.runs.stored_code import stored_config
from rlx.runs.sweep_folder import find_run
from tests.support.settings import small

TINY = {
    "model": {"model_name": "td3_bc", "td3_bc": {"hyper_params": {"model_params": {"p": [[16]], "q": [[16], 2]}}}},
    "env": {
        "external": {"env_name": "Pendulum-v1", "data_name": "swings", "state_normalize": True},
        "learned": {"with_reward": True, "prob": {"model_params": [[16], 2], "optimizers": ["adam", 0.01]}},
    },
    "train": {"device": "cpu", "seed": 1, "batch_size": 32, "total_train_steps": 10},
    "eval": {
        "n_eval_episodes": 1,
        "max_episode_steps": 20,
        "ope": {"fqe": {"train_steps": 10, "model_params": [[16], 1]}, "mb_ope": {"episode_steps": 3}},
    },
    "tracking": {"enabled": False},
}
WITH_DYNAMICS = {"model.td3_bc.train_schedule": ["d", "agent"]}
FILES = "env.external.data_file_path"


def configure(keys=None, app=None, **options):
    Path("model_config.json5").write_text(json.dumps(TINY))
    return d2c.ConfigBuilder(app or d2c.Flags(), "model_config.json5", Path.cwd(), keys, **options).build_config()


def train(config, data=None, evaluated=False):
    data, lea_env = data or d2c.Data(config), d2c.LeaEnv(config)
    agent, evaluator = d2c.make_agent(config=config, env=lea_env, data=data.data), None
    if evaluated:
        shift, scale = data.state_shift_scale
        evaluator = d2c.bm_eval(agent, d2c.benchmark_env(config, obs_shift=shift, obs_scale=scale), config)
    run = d2c.Trainer(agent, data.data, config, env=lea_env, evaluator=evaluator).train()
    return data, lea_env, agent, run


@pytest.fixture(scope="module")
def swings(tmp_path_factory):
    """The keys that name a file, without its ending, and the file's arrays. Pendulum's torques lie in [-2, 2]."""
    arrays, folder = pendulum_arrays(3), tmp_path_factory.mktemp("d2c")
    write_hdf5(folder / "swings.hdf5", **arrays)
    return {FILES: str(folder / "swings")}, arrays


@pytest.mark.parametrize("normalised", [True, False])
def test_a_benchmarks_parts_agree_about_units(monkeypatch, swings, normalised):
    keys, logged = swings
    switches = {"env.external.state_normalize": normalised, "env.external.reward_normalize": normalised}
    config = configure({**keys, **switches, **WITH_DYNAMICS, "env.learned.train_steps": 100})
    data, lea_env, agent, run = train(config, evaluated=True)
    own, rows, rewards = logged["observations"], data.data.data, logged["rewards"]

    states = (own - own.mean(0)) / (own.std(0) + 1e-3) if normalised else own
    assert_allclose(rows["s1"], states, atol=1e-4)
    assert_allclose(rows["a1"], logged["actions"] / 2, atol=1e-6)
    assert_allclose(rows["reward"], (rewards - rewards.min()) / np.ptp(rewards) if normalised else rewards, atol=1e-5)
    shift, scale = data.state_shift_scale
    env = d2c.benchmark_env(config, obs_shift=shift, obs_scale=scale)
    assert_allclose(env.reset(seed=0), rows["s1"][0], atol=1e-5)
    assert_allclose(env.step(rows["a1"][0])[0], rows["s2"][0], atol=1e-5)

    actions = agent.test_policies["main"](rows["s1"])
    assert_allclose(2 * actions, rlx.load_policy(config.model_config.train.agent_ckpt_dir).act(own), atol=1e-5)
    again = cli("evaluate", run.run_dir, "--json").json["members"][0]["value"]
    assert run.members[0].return_mean == pytest.approx(again, rel=1e-5)
    (saved,) = np.load(f"{run.run_dir}_eval/results_reward.npy")
    assert (saved["step"], saved["mean"]) == (10, run.members[0].return_mean)

    following, predicted, _, dists = lea_env.step_raw(rows["s1"], rows["a1"], with_dist=True)
    assert len(following) == len(dists) == lea_env.d_num == 2
    change, error = (rows["s2"] - rows["s1"]).std(0), (dists[0].mean[:, :3] - rows["s2"]).square().mean(0).sqrt()
    assert (error < 0.8 * change).all()
    assert (np.abs(following[0] - rows["s2"].numpy()).mean(0) < change.numpy()).all()
    assert np.abs(predicted[0] - rows["reward"].numpy()).mean() < rows["reward"].std()

    # A later script, which is given no data.
    restored, fresh = d2c.make_agent(config, restore_agent=True), d2c.LeaEnv(config)
    assert restored.global_step == 10
    assert torch.equal(restored.test_policies["main"](rows["s1"]), actions)
    fresh.load()
    assert torch.equal(fresh.step_raw(rows["s1"], rows["a1"], with_dist=True)[3][0].mean, dists[0].mean)
    monkeypatch.setattr("rlx.training.phase_plan.OPE_SEEDS", 0)  # so that rlx's own dynamics are the script's
    for method, more in (("fqe", {}), ("mb_ope", {"env": fresh})):
        value = d2c.make_ope(method, True, agent=restored, data=data.data, config=config, **more).eval()["value"]
        assert value == pytest.approx(cli("evaluate", run.run_dir, "--method", method, "--json").json["value"])


def comfort(past_a, s, a, next_s):
    assert s[:, 0].min() > 5 and a.min() >= 100, "the values are scaled"
    return -np.abs(s[:, 0] - 20) - a[:, 0] / 100


@pytest.fixture
def plant():
    """A room's temperature, a flow, and a fan's speed, with a gap in time."""
    random = np.random.default_rng(0)
    table = pandas.DataFrame({
        "timestamp": np.r_[0:100, 500:600], "room": random.uniform(15, 30, 200),
        "flow": random.uniform(400, 900, 200), "fan": random.uniform(150, 250, 200),
    })  # fmt: skip
    table.to_csv("plant.csv", index=False)
    app = d2c.Flags(
        data_path="plant.csv", state_indices=np.arange(1, 3), action_indices=[3], reward_fn=comfort,
        state_scaler="min_max", state_scaler_params={"minimum": [0, 200], "maximum": [40, 1000]},
        action_scaler="min_max", action_scaler_params={"minimum": [100], "maximum": [300]},
        reward_scaler="min_max", reward_scaler_params={"minimum": -20, "maximum": 0},
        done_fn=lambda past_a, s, a, next_s: s[:, 0] > 100,
    )  # fmt: skip
    return app, table.drop([99, 199])


def test_an_applications_parts_agree_about_units(plant):
    app, table = plant
    config = configure({**WITH_DYNAMICS, "env.learned.with_reward": False}, app, experiment_type="application")
    data, lea_env, agent, run = train(config)
    own, fan, rows = table[["room", "flow"]].to_numpy(), table[["fan"]].to_numpy(), data.data.data
    assert_allclose(rows["s1"], (own - [0, 200]) / [40, 800], atol=1e-6)
    assert_allclose(rows["a1"], (fan - 100) / 200, atol=1e-6)
    assert_allclose(rows["reward"], comfort(fan, own, fan, own) / 20 + 1, atol=1e-6)
    assert_allclose(100 + 200 * agent.test_policies["main"](rows["s1"]), rlx.load_policy(run.run_dir).act(table), 1e-5)
    units = find_run(run.run_dir).record.problem.units
    assert [*units.action_low, *units.action_high] == [100, 300]
    assert (units.reward_scale, units.reward_shift) == pytest.approx((0.05, 1))

    assert (lea_env.action_space.low, lea_env.action_space.high) == (0, 1)
    lea_env.reset(options={"init_s": rows["s1"]})
    following, rewards, dones, _ = lea_env.step(rows["a1"])
    assert_allclose(rewards, rows["reward"], atol=1e-5)
    assert 0 < following.min() < following.max() < 1.1 and not dones.any()

    app.reward_scaler_params["minimum"] = -10
    with pytest.raises(UserError, match="other scalers"):
        train(config)


@pytest.mark.slow
def test_registered_classes_are_used(plant):
    @d2c.register_scaler
    class Logarithm(d2c.Scaler):
        TYPE, transform, reverse_transform = "log", np.log, np.exp

        def fit(self, data):
            self.rows = len(data)

    @d2c.register_dyna
    class Drift:
        TYPE, dyna_nets = "drift", (None,)

        def __init__(self, rate, **given):
            self.rate, self.total = rate, 0

        def train_step(self):
            self.total += self.rate

        def save(self, prefix):
            Path(prefix).write_text(str(self.total))

        def restore(self, prefix):
            self.total = float(Path(prefix).read_text())

        def dynamics_fns(self, s, a):
            return [s + self.total], {}

    app, table = plant
    app.state_scaler, app.state_scaler_params = "log", None
    learned = {"dynamic_module_type": "drift", "with_reward": False, "drift": {"rate": 0.01}}
    config = configure({**WITH_DYNAMICS, "env.learned": learned, "train.data_loader_name": "app"}, app)
    data, lea_env, agent, run = train(config)
    rows = data.data.data
    assert data.get_scalers("state").rows == len(table)
    assert_allclose(rows["s1"].exp(), table[["room", "flow"]], 1e-5)
    assert_allclose(100 + 200 * agent.test_policies["main"](rows["s1"]), rlx.load_policy(run.run_dir).act(table), 1e-5)
    (following,), (rewards,), _ = lea_env.step_raw(rows["s1"], rows["a1"])
    assert_allclose(following, rows["s1"] + 0.1, atol=1e-5)
    assert_allclose(rewards, rows["reward"], atol=1e-5)
    with pytest.raises(UserError, match="serves only LeaEnv"):
        configure({"env.learned": learned, "model.model_name": "mopo"})

    @d2c.register_ope
    @dataclass
    class Echo:
        TYPE = "echo"
        value: int

    assert d2c.make_ope("echo", False, value=3).value == 3
    with pytest.raises(UserError, match="already a scaler"):
        d2c.register_scaler(type("Other", (), {"TYPE": "standard"}))


def test_edits_take_effect_and_the_command_line_gives_the_same_weights(swings):
    config = configure(swings[0])
    data = d2c.Data(config)
    config.model_config.train.seed = 4
    config.model_config.model["td3_bc"].hyper_params.alpha = 0.5
    run = train(config, data)[-1]
    assert run.run_dir == str(Path("models/d4rl/mujoco/td3_bc/Pendulum-v1_swings/agent/agent/seed4/agent").resolve())
    edits = flags({**swings[0], "train.seed": 4, "model.td3_bc.hyper_params.alpha": 0.5})
    assert cli("train", "--config", "model_config.json5", "--out", "same", *edits).status == 0
    assert weights("same") == weights(run.run_dir)

    config.model_config.train.batch_size = 8
    with pytest.raises(UserError, match=r"batch_size was 32.* another ckpt_name"):
        train(config, data)
    config.model_config.train.batch_sise = 8
    with pytest.raises(UserError, match=r"Did you mean train\.batch_size"):
        d2c.make_agent(config, data=data.data)


@pytest.mark.parametrize("name", ["bc", "iql", "doge", "dmil", pytest.param("mopp", marks=pytest.mark.slow)])
def test_a_script_and_the_command_line_agree_on_d2cs_other_algorithms(swings, name):
    keys = {**swings[0], **dict(dotted(small(name))), "model.model_name": name, "train.total_train_steps": 10}
    keys |= {"hp.distance_steps": 5} if name == "doge" else {}
    data, _, agent, run = train(configure(keys), evaluated=True)
    same = cli("train", "--config", "model_config.json5", "--out", "same", *flags(keys), "--json").json
    assert weights("same") == weights(run.run_dir)
    assert run.members[0].return_mean == pytest.approx(same["members"][0]["return_mean"], rel=1e-4)
    restored = d2c.make_agent(configure(keys), restore_agent=True)
    for policy in (agent.test_policies["main"], restored.test_policies["main"]):
        policy.reset()
        wanted = rlx.load_policy("same").act(swings[1]["observations"][:4])
        assert_allclose(2 * policy(data.data.data["s1"][:4]), wanted, atol=1e-4)


@pytest.mark.slow
def test_an_agent_is_stepped_by_hand_saved_and_trained_on(swings):
    config = configure(swings[0])
    data = d2c.Data(config)
    agent, whole = d2c.make_agent(config, data=data.data), train(config, data)[-1]
    for _ in range(10):
        agent.train_step()
    with pytest.raises(UserError, match="all 10 updates"):
        agent.train_step()
    with pytest.raises(UserError, match=r"agent\.save"):
        d2c.Trainer(agent, data.data, config).train()
    agent.save("by-hand")
    assert weights("by-hand") == weights(whole.run_dir)

    config.model_config.train.agent_ckpt_name = 221228
    onward = d2c.Trainer(agent, data.data, config).train()
    assert find_run(onward.run_dir).record.config["train.start_from"] == str(Path("by-hand").resolve())

    # Training only the dynamics leaves the agent alone, and a later script with another budget finds them.
    before = agent.test_policies["main"](np.ones(3))
    config.model_config.model.td3_bc.train_schedule = ["d"]
    d2c.Trainer(agent, data.data, config).train()
    assert agent.test_policies["main"](np.ones(3)) == before
    later = configure({**swings[0], "train.total_train_steps": 5, "env.external.state_normalize": False})
    assert d2c.make_dynamics(later, restore=True).global_step == 10


def test_ctrl_c_saves_and_the_same_script_resumes(swings):
    config, steps = configure({**swings[0], "train.eval_freq": 4}), []
    data = d2c.Data(config).data

    def evaluate(step):
        steps.append(step)
        if step == 4:
            signal.raise_signal(signal.SIGINT)

    evaluator = d2c.Flags(eval=evaluate, save_eval_results=lambda: steps.append("saved"))
    with pytest.raises(KeyboardInterrupt):
        d2c.Trainer(d2c.make_agent(config, data=data), data, config, evaluator=evaluator).train()
    d2c.Trainer(d2c.make_agent(config, data=data), data, config, evaluator=evaluator).train()
    assert steps == [4, "saved", 8, 10, "saved"]


def test_dynamics_trained_by_hand_are_loaded(swings):
    config = configure({**swings[0], "train.phase_seed": 7})
    model, lea_env = d2c.make_dynamics(config, d2c.Data(config).data), d2c.LeaEnv(config)
    with pytest.raises(UserError, match="No dynamics are saved"):
        lea_env.load()
    for _ in range(10):
        model.train_step()
    model.save(config.model_config.train.dynamics_ckpt_dir)
    lea_env.load()
    s, a = lea_env.reset(), np.zeros((1, 1))
    assert np.isfinite(model.test_step())
    assert torch.equal(lea_env.step_raw(s, a, True)[3][0].mean, model.dynamics_fns(s, a)[1]["dist"][0].mean)


def test_what_would_be_silently_wrong_is_refused(swings):
    config = configure({**swings[0], **WITH_DYNAMICS})
    data, lea_env, agent, _ = train(config)
    with pytest.raises(UserError, match="states are not in the units"):
        d2c.bm_eval(agent, d2c.benchmark_env(config), config)

    raw = configure({**swings[0], "env.external.state_normalize": False})
    other = d2c.make_agent(raw, data=d2c.Data(raw).data)
    with pytest.raises(UserError, match="other scaling"):
        d2c.make_ope("mb_ope", False, agent=other, data=data.data, env=lea_env, save_dir="x", steps=1).eval()
    with pytest.raises(UserError, match="other data than train_data"):
        d2c.Trainer(other, data.data, raw).train()

    write_hdf5("other.hdf5", **pendulum_arrays(1))
    with pytest.raises(UserError, match="trained on other data"):
        d2c.make_agent(configure({FILES: "other"}), restore_agent=True)
    data.data.data["reward"].numpy()[5] = 1
    for buffer in (data.data, d2c.ReplayBuffer(3, 1, 10)):
        with pytest.raises(UserError, match="unchanged"):
            d2c.make_agent(config, data=buffer)


def test_mixed_and_noisy_data(swings):
    keys, logged = swings
    write_hdf5("one.hdf5", **pendulum_arrays(1))
    mixed = d2c.DataMix(configure({FILES: [keys[FILES], "one", [0.67, 1]]})).data
    assert mixed.size == 600
    assert_allclose(mixed.data["s1"].mean(0), 0, atol=1e-5)

    config = configure({**keys, "train.action_noise": 0.1})
    clean, noisy = d2c.Data(config).data.data, d2c.DataNoise(config, d2c.LeaEnv(config)).data.data
    assert_allclose(clean["a1"], logged["actions"] / 2, atol=1e-6)
    assert (noisy["a1"] - clean["a1"]).std() == pytest.approx(0.1, rel=0.15)
    assert noisy["a1"].abs().max() == 1 and torch.equal(noisy["a2"][:199], noisy["a1"][1:200])


def test_the_buffer_is_a_ring():
    buffer, rows = d2c.ReplayBuffer(1, 1, max_size=4), np.arange(6.0)[:, None]
    for part in (rows[:2], rows[2:5]):
        buffer.add_transitions(state=part, action=part, next_state=part, next_action=part)
    buffer.add(state=rows[5], action=rows[5], next_state=rows[5], next_action=rows[5], reward=2.0, done=True)
    assert buffer.data["s1"][:, 0].tolist() == [4, 5, 2, 3]
    assert buffer.get_batch_indices([1, 2])["dsc"].tolist() == [0, 1]
    assert sorted(buffer.shuffle_indices) == [0, 1, 2, 3]
    assert buffer.sample_batch(7)["a2"].shape == (7, 1)


def test_scalers_keep_what_is_set_and_survive_a_constant_column():
    data = np.array([[1.0, 5], [3, 5]])
    assert d2c.MinMaxScaler(data).transform(data).tolist() == [[0, 0], [1, 0]]
    scaler = d2c.create_scaler("standard", data=data, mean=[0, 0], eps=1)
    assert scaler.transform_tensor(torch.tensor(data)).tolist() == [[0.5, 5], [1.5, 5]]
    assert_allclose(scaler.reverse_transform(scaler.transform(data)), data)
    with pytest.raises(UserError, match="minimun"):
        d2c.create_scaler("min_max", minimun=[0], maximum=[1])


def test_another_algorithms_unused_key_is_not_warned_of(swings, caplog):
    configure({**swings[0], "model.h2o.hyper_params.optimizers.alpha_prime": ["adam", 3e-4]})
    assert "alpha_prime" not in caplog.text


@pytest.mark.slow
def test_the_runs_of_d2cs_config_share_a_store_and_take_their_name(swings):
    tracked = {**swings[0], "tracking.enabled": True, "tracking.tensorboard": False, "train.agent_ckpt_name": 2212}
    train(configure(tracked))
    done = cli("train", "--config", "model_config.json5", *flags(tracked), "--json")
    assert done.json["mlflow"]["error"] is None
    assert Path(done.json["run_dir"]).name.startswith("2212-td3_bc-")
    assert "agent_ckpt_name" not in done.err
    assert sorted(map(str, Path().rglob("mlflow.db"))) == ["models/mlflow.db", "runs/mlflow.db"]


@pytest.fixture
def d2c_file(shared_data):
    """D2C's own file, with Hopper's data where that file expects it."""
    Path("data/d4rl/mujoco").mkdir(parents=True)
    write_hdf5("data/d4rl/mujoco/hopper_random-v2.hdf5", **random_episodes("Hopper-v5", 8))
    return shared_data / "d2c/model_config.json5"


SHORT = {"train.total_train_steps": 4, "eval.n_eval_episodes": 1, "tracking.enabled": False}


@pytest.mark.slow
def test_the_usual_script_runs_on_d2cs_file_and_its_run_is_exported(d2c_file, capsys, caplog):
    fqe = {"eval.ope.fqe.train_steps": 4, "eval.ope.fqe.model_params": [[16], 1]}
    switches = {"env.external.state_normalize": True, "env.external.score_normalize": True}
    runpy.run_path(str(ROOT / "examples/d2c_script.py"))["main"](d2c_file, {**SHORT, **fqe, **switches})
    run = capsys.readouterr().out.strip()
    assert run.endswith("models/d4rl/mujoco/td3_bc/Hopper-v2_hopper_random-v2/agent/agent/seed1/agent")
    assert caplog.text.count("Hopper-v2 is retired") == 1
    assert ("the CPU is used" in caplog.text) != torch.cuda.is_available()
    assert json.loads(Path(f"{run}_eval/fqe/estimate.json").read_text())["step"] == 4
    score = find_run(run).result().members[0].normalized_score
    assert score == pytest.approx(cli("evaluate", run, "--json").json["members"][0]["normalized_score"], rel=1e-3)
    assert cli("export", run, "--format", "onnx", "--out", "policy.onnx", "--json").json["algorithm"] == "td3_bc"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bc", "td3_bc", "iql", "doge", "dmil"])
def test_the_command_line_takes_d2cs_file_and_overrides(d2c_file, name):
    words = ["train", "--config", d2c_file, f"--model.model_name={name}", *flags(SHORT), "--train.device=cpu"]
    literals = ["--env.external.state_normalize=True", "--train.data_split_ratio=None", "--train.agent_ckpt_name=2212"]
    done = cli(*words, *literals, f"--model.{name}.hyper_params.model_params.p=[[8, 8],]", "--json")
    assert done.json["members"][0]["return_mean"] is not None
    config = stored_config(find_run(done.json["run_dir"]))
    assert (config.hp.actor_hidden_sizes, config.data.observation_scaler) == ((8, 8), "standard")
    assert "The nearest choice is doge" in refused(*words, "--model.model_name=bear")
