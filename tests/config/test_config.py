import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from benchmarks.harness.commands import cli
from rlx.algorithms import registry
from rlx.config.files import Text, parsed, read_file
from rlx.config.loading import build_config
from rlx.config.space import draw_settings, read_space
from rlx.config.sweep import read_sweep
from rlx.core.errors import ConfigError

IQL = {"model.model_name": "iql"}
KEYS = sorted(build_config(IQL).flat())


def test_defaults_then_the_file_then_overrides():
    Path("c.yaml").write_text("model: {model_name: iql}\ntrain:\n  batch_size: 64\n  discount: 9e-1\nhp.expectile: 0.8")
    config = build_config(read_file("c.yaml"), {"train.batch_size": Text("128")})
    assert (config.train.batch_size, config.train.discount, config.train.update_rate) == (128, 0.9, 0.005)
    assert config.hp.expectile == 0.8


def test_json5_with_a_byte_order_mark_and_crlf():
    Path("c.JSON5").write_bytes(b"\xef\xbb\xbf{train: {seed: 3,}, // one seed\r\n}")
    assert build_config(read_file("c.JSON5")).train.seeds == (3,)


@pytest.mark.parametrize("text", ["train.seed: 1\ntrain.seed: 2", "train: [", "- a list"])
def test_a_broken_file_is_refused_by_name(text):
    Path("c.yaml").write_text(text)
    with pytest.raises(ConfigError, match=r"c\.yaml"):
        read_file("c.yaml")


def test_a_key_for_one_network_wins_over_the_shorthand():
    hp = build_config(IQL, {"hp.actor_learning_rate": 0.5}, {"hp.learning_rate": 0.1, "hp.hidden_sizes": [8]}).hp
    assert (hp.actor_learning_rate, hp.critic_learning_rate, hp.value_learning_rate) == (0.5, 0.1, 0.1)
    assert hp.actor_hidden_sizes == hp.critic_hidden_sizes == hp.value_hidden_sizes == (8,)


def test_a_block_applies_only_to_its_algorithm_but_is_always_checked():
    block = {"model.iql.hyper_params.learning_rate": 0.1}
    assert build_config(block, IQL).hp.actor_learning_rate == 0.1
    assert build_config(block, {"model.model_name": "bc"}).hp.actor_learning_rate == 3e-4
    with pytest.raises(ConfigError, match=r"mean model\.iql\.hyper_params\.expectile"):
        build_config({"model.iql.hyper_params.expectil": 0.1, "model.model_name": "bc"})


@pytest.mark.parametrize(
    ("key", "typed", "meant"),
    [
        ("train.seeds", "[0, 1]", (0, 1)),
        ("train.seeds", "0,1", (0, 1)),
        ("train.seeds", "7", (7,)),
        ("train.total_train_steps", "1e6", 1_000_000),
        ("train.total_train_steps", "10_000", 10_000),
        ("hp.actor_hidden_sizes", "(64,64)", (64, 64)),
        ("hp.actor_learning_rate", "3e-4", 3e-4),
        ("tracking.experiment", "221228", "221228"),
        ("tracking.experiment", "1.10", "1.10"),
        ("tracking.experiment", "no: #1", "no: #1"),
        ("tracking.enabled", "False", False),
        ("tracking.uri", "null", None),
        ("tracking.uri", "None", None),
        ("env.external.env_kwargs", "{g: 9.5}", {"g": 9.5}),
    ],
)
def test_values_as_they_are_typed(key, typed, meant):
    assert build_config(IQL, {key: Text(typed)}).flat()[key] == meant


def test_numpy_values_and_paths():
    config = build_config({"train.seeds": np.arange(2), "train.discount": np.float64(0.5), "data.path": Path("a")})
    assert (config.train.seeds, config.train.discount, config.data.path) == ((0, 1), 0.5, "a")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("hp.expectile", 1.5, "hp.expectile is 1.5, which is out of range: it must be above 0 and below 1"),
        ("hp.learning_rate", -1, "hp.learning_rate is -1"),
        ("hp.learning_rate", float("nan"), "finite"),
        ("hp.learning_rate", [0.1, 0.2], "has 2 values, but this run has 1"),
        ("train.batch_size", True, "a whole number"),
        ("train.batch_size", 2.5, "a whole number"),
        ("train.seeds", [1, 1], "different seeds"),
        ("train.seeds", [], "from 1 to"),
        ("train.device", "gpu", "auto, cpu, cuda"),
        ("train", 3, "is a section"),
        ("batch_size", 3, "mean train.batch_size"),
        ("hp.alpha", 3, "not a key of iql, but of doge, eql, por, sql, td3_bc"),
        ("model.model_name", "IQL", "Did you mean iql"),
        ("model.iql.train_schedule", ["agent", "d"], "agent last"),
        ("hp.optimizers.p", ["sgd", 0.1], "'adam', rate"),
        ("imports", ["no_such_module"], "cannot be imported"),
    ],
)
def test_mistakes_are_named(key, value, message):
    with pytest.raises(ConfigError, match=message):
        build_config(IQL, {key: value})


@given(st.sampled_from([key for key in KEYS if len(key) > 12]), st.data())
def test_a_slip_at_any_depth_is_refused_with_the_nearest_key(key, data):
    place = data.draw(st.integers(0, len(key)))
    with pytest.raises(ConfigError) as refusal:
        build_config(IQL, {key[:place] + "j" + key[place:]: 1})
    assert f"Did you mean {key}?" in str(refusal.value)


@given(st.sampled_from(KEYS), st.text(max_size=12) | st.sampled_from(["[", "{a", "1e999", "[[1]]", "{}", "()", "1j"]))
def test_any_text_gives_a_config_that_can_be_stored_or_a_config_error(key, text):
    try:
        config = build_config(IQL, {key: Text(text)})
    except ConfigError as error:
        assert str(error)
    else:
        assert build_config(base=json.loads(json.dumps(config.flat()))) == config


@pytest.mark.parametrize("name", registry.names())
def test_what_rlx_config_prints_loads_as_the_defaults(name):
    Path("c.yaml").write_text(cli("config", name).out)
    assert build_config(read_file("c.yaml")) == build_config({"model.model_name": name})


def test_d2c_spellings():
    spelt = {"model_params": {"q": [[32], 3], "p": [[8, 8]]}, "optimizers": {"v": ["adam", 0.1]}, "temperature": 2}
    config = build_config(IQL, {"model.iql.hyper_params": {**spelt, "batch_size": 7}})
    hp = config.hp
    assert (hp.critic_hidden_sizes, hp.critics, hp.actor_hidden_sizes) == ((32,), 3, (8, 8))
    assert (hp.value_learning_rate, hp.inverse_temperature, config.train.batch_size) == (0.1, 2, 7)


def test_d2cs_own_file_loads_and_its_idle_keys_are_named(shared_data, caplog):
    config = build_config(read_file(shared_data / "d2c/model_config.json5"))
    assert (config.model.model_name, config.train.batch_size, config.train.seeds) == ("td3_bc", 64, (1,))
    assert config.data.observation_scaler == "none"
    assert "env.external.num_transitions" in caplog.text


def test_a_sweep_that_gains_samples_or_grid_values_keeps_its_settings():
    def draw(grid, samples):
        return draw_settings(read_space({"a": {"grid": grid}, "b": {"loguniform": [1e-4, 1e-2]}}), samples, 0, "iql")

    few, many = draw([1, 2], 3), draw([0, 1, 2], 5)
    assert (len(few), len(many), len({setting["b"] for setting in many})) == (6, 15, 15)
    assert all(setting in many for setting in few)
    assert all(1e-4 <= setting["b"] <= 1e-2 for setting in many)


def test_one_algorithms_key_does_not_multiply_the_others_settings():
    space = {"model.model_name": {"grid": ["bc", "iql"]}, "model.iql.hyper_params.expectile": {"grid": [0.7, 0.9]}}
    assert [len(setting) for setting in draw_settings(read_space(space), 2, 0, "bc")] == [1, 2, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sampels: 3", "Did you mean samples"),
        ("confg: {train.seed: 1}", "Did you mean config"),
        ("resources: {cpus: 1}", r"Did you mean resources\.cpu"),
        ("train.seeds: [1]", "belongs under config"),
        ("space: {hp.expectile: {gird: [1]}}", "Did you mean grid"),
        ("space: {hp.expectile: [0.7, 0.9]}", "must say how it varies"),
        ("space: {hp.learning_rate: {loguniform: [0, 1]}}", "both above 0"),
        ("mode: maximum", "one of max, min"),
    ],
)
def test_mistakes_in_a_sweep_file(text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read_sweep("s.yaml", {})


def test_an_override_fixes_a_key_of_the_space():
    Path("s.yaml").write_text("space: {hp: {expectile: {grid: [0.7, 0.9]}}}")
    spec = read_sweep("s.yaml", {"hp.expectile": Text("0.8"), "samples": Text("3"), "resources.cpu": Text("0.5")})
    assert (spec.space, spec.config, spec.samples, spec.resources.cpu) == ({}, {"hp.expectile": "0.8"}, 3, 0.5)


def test_every_dataset_gets_the_same_random_draws():
    settings = draw_settings(read_space({"data.path": {"grid": ["a", "b"]}, "x": {"uniform": [0, 1]}}), 3, 0, "iql")
    assert [setting["x"] for setting in settings[:3]] == [setting["x"] for setting in settings[3:]]


@pytest.mark.parametrize("name", registry.names())
def test_every_preset_loads(name):
    presets = registry.main_form(name).presets
    loaded = [build_config({"model.model_name": name, "model.preset": preset}).model.preset for preset in presets]
    assert loaded == list(presets)


def test_a_preset_lies_between_the_defaults_and_the_users_keys():
    rebrac = {"model.model_name": "rebrac", "model.preset": "hopper-medium-replay"}
    config = build_config({"hp.critic_penalty": 0.2}, rebrac)
    assert (config.hp.actor_penalty, config.hp.critic_penalty, config.train.batch_size) == (0.05, 0.2, 1024)
    assert build_config(base=config.flat()) == config
    assert (
        build_config({**rebrac, "model.preset": "antmaze-medium-play", "hp.learning_rate": 1}).hp.critic_learning_rate
        == 1
    )
    with pytest.raises(ConfigError, match="Did you mean hopper-medium"):
        build_config({**rebrac, "model.preset": "hopper_medium-v2"})


def test_d2cs_doge_block(shared_data):
    hp = build_config(read_file(shared_data / "d2c/model_config.json5"), {"model.model_name": "doge"}).hp
    assert (hp.alpha, hp.distance_samples, hp.distance_steps, hp.distance_learning_rate) == (17.5, 20, 100_000, 1e-3)


def test_an_override_fixes_a_key_of_the_space_however_it_is_spelt():
    Path("s.yaml").write_text("space: {model.iql.hyper_params.expectile: {grid: [0.7]}, train.seed: {grid: [1]}}")
    assert read_sweep("s.yaml", {"hp.expectile": 0.8, "train.seeds": [3]}).space == {}


def test_a_loss_is_minimised_unless_the_file_says_otherwise():
    Path("s.yaml").write_text("metric: eval/held_out_error")
    assert [read_sweep("s.yaml", keys).mode for keys in ({}, {"mode": "max"}, {"metric": "train/value"})] == [
        "min",
        "max",
        "max",
    ]


def test_an_environments_arguments_keep_their_nesting():
    config = build_config(
        {"env.external.env_kwargs": {"config": {"a": 1}}}, {"env.external.env_kwargs.config.b": Text("2")}
    )
    assert config.env.external.env_kwargs == {"config": {"a": 1, "b": 2}}


def test_d2cs_ways_to_name_the_data():
    Path("a.hdf5").touch()
    files, name = "env.external.data_file_path", {"env.external.data_name": "hopper_medium-v2"}
    assert build_config(name).data.path == "data/d4rl/mujoco/hopper_medium-v2.hdf5"
    assert build_config({files: Text("a")}, name).data.path == "a.hdf5"
    assert build_config(name, {"data.path": None}).data.path is None  # arrays were given
    data = build_config({files: Text("['a', 'b.npz', [0.5, 1]]")}).data
    assert (data.path, data.mix, data.mix_shares) == ("a.hdf5", ("b.npz",), (0.5, 1))


def test_d2cs_none_takes_a_value_back_and_a_hyperparameter_wins_within_one_file():
    file = {"model.td3_bc.hyper_params.batch_size": 7, "train": {"batch_size": 64, "data_split_ratio": 0.5}}
    assert (build_config(file).train.batch_size, build_config(file).data.random_share) == (7, 0.5)
    config = build_config(file, {"train.batch_size": Text("9"), "train.data_split_ratio": Text("None")})
    assert (config.train.batch_size, config.data.random_share) == (9, 1)


def test_a_retired_id_becomes_todays(caplog):
    assert build_config({"env.external.env_name": "Hopper-v2"}).env.external.env_name == "Hopper-v5"
    assert "Hopper-v2 is retired" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.model_name": "bear"}, "BEAR.* doge"),
        ({"model.model_name": "MORE"}, "MORE.* mopo"),
        ({"model.saber.train_schedule": ["agent"]}, "SABER.* td3_bc"),
        ({"env.learned.dynamic_module_type": Text("rnn")}, "rnn.* prob, with data.history"),
        ({"env.learned.adm.local_mode": True}, "adm.* prob"),
    ],
)
def test_what_d2c_only_names_is_refused_with_the_nearest_choice(keys, message):
    with pytest.raises(ConfigError, match=message):
        build_config(keys)


def test_replace_refuses_an_unknown_key():
    config = build_config(IQL)
    assert config.replace({"train.batch_size": 7}).train.batch_size == 7
    with pytest.raises(KeyError, match=r"no key train\.batch_sise"):
        config.replace({"train.batch_sise": 7})


def test_a_d2c_literal_is_read_although_yaml_alone_misreads_it():
    text = "[(256, 256), 2]"
    assert YAML(typ="safe", pure=True).load(text) == ["(256", "256)", 2]
    assert parsed(Text(text)) == [(256, 256), 2]
