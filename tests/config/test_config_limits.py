"""A config past a limit is refused quickly and briefly, and a syntax error never quotes the file."""

import itertools
import json
import traceback
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlx
from benchmarks.harness.commands import refused
from rlx.algorithms import registry
from rlx.config.files import Text, parsed, read_file
from rlx.config.loading import build_config, for_actions
from rlx.config.space import draw_settings, read_space
from rlx.config.sweep import read_sweep
from rlx.config.tree import schema
from rlx.config.values import checked
from rlx.core.errors import ConfigError
from rlx.envs.timestep import Timestep
from rlx.extend import Count

HUGE = 12345678901234567890123
KWARGS = "env.external.env_kwargs"


def aliases(pattern, first):
    """Each level refers nine times to the one before."""
    levels = (f"l{level}: &l{level} {pattern % ', '.join([f'*l{level - 1}'] * 9)}" for level in range(1, 12))
    return "\n".join([f"l0: &l0 {first}", *levels])


def nested(depth, wrap, inner=1):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def cyclic():
    tree = {}
    tree["x"] = [tree]
    return tree


FILES = {
    "lists.yaml": (aliases("[%s]", "[1]"), "too large"),
    "merges.yaml": (aliases("{<<: [%s]}", "{a: 1}"), "too large"),
    "text.yaml": (aliases("[%s]", "x" * 10_000), "too large"),
    "cycle.yaml": ("hp: &a {x: *a}", "contains itself"),
    "deep.yaml": ("hp: " + "[" * 3000 + "]" * 3000, "32 levels"),
    "deep.json5": ("{hp: " + "[" * 3000 + "]" * 3000 + "}", "32 levels"),
    "digits.yaml": ("train.seed: 0x" + "f" * 5000, "300 digits"),
    "long.yaml": ("#" * 1_000_001, "1,000,000 bytes"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused_by_name(name):
    Path(name).write_text(FILES[name][0])
    message = refused("config", "bc", "--config", name)
    assert name in message
    assert FILES[name][1] in message


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.seeds", lambda: Text("[" * 3000 + "]" * 3000), "train.seeds is nested more than 32"),
        (f"{KWARGS}.a", lambda: Text("[" * 50 + "]" * 50), "32 levels"),
        ("hp", lambda: Text("{a: &a {x: *a}}"), "contains itself"),
        ("train.seed", lambda: Text("-" * 100_000 + "1"), "whole number"),
        (KWARGS, cyclic, "contains itself"),
        (KWARGS, lambda: nested(3000, lambda inner: {"a": inner}), "32 levels"),
        (KWARGS, lambda: nested(20, lambda inner: dict.fromkeys("abcdefghi", inner)), "too large"),
        (KWARGS, lambda: nested(5, lambda inner: dict.fromkeys("abcdefg", inner)), "10,000 keys"),
        (KWARGS + ".a" * 3000, lambda: 1, "32 parts"),
        ("train.seeds", lambda: range(HUGE), "too large"),
        ("train.seeds", itertools.count, "too large"),
        ("train.seeds", lambda: np.broadcast_to(0, 10**12), "too large"),
        ("train.discount", lambda: 10**5000, "300 digits"),
        ("hp.hidden_sizes", lambda: [4] * 1001, "1,001 entries, and the limit is 1,000"),
        ("hp.critics", lambda: 100_000_000, "at most 10,000"),
        ("hp.action_samples", lambda: 100_000_000, "at most 100,000"),
        ("train.threads", lambda: 100_000_000, "at most 4,096"),
        ("online.updates_per_step", lambda: HUGE, "at most 1,000,000"),
    ],
    ids=lambda part: part[:30] if isinstance(part, str) else "",
)
def test_a_value_past_a_limit_is_refused_briefly(key, value, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        build_config({"model.model_name": "cql", key: value()})
    assert len(str(refusal.value)) < 400


def test_ordinary_aliases_and_merges_load():
    Path("c.yaml").write_text("train.phases: {b: &b {hidden_sizes: [8], batch_size: 4}, q: {<<: *b, batch_size: 2}}")
    q = build_config(read_file("c.yaml")).train.phases.q
    assert (q.hidden_sizes, q.batch_size) == ((8,), 2)


def test_python_literals_load_as_on_d2cs_command_line():
    assert parsed(Text("[(256, 256), None]")) == [(256, 256), None]
    assert parsed(Text("[flow (kg/h), temp]")) == ["flow (kg/h)", "temp"]


def test_a_sweep_is_held_to_the_same_limits():
    Path("s.yaml").write_text("space: &a {hp: *a}")
    with pytest.raises(ConfigError, match="contains itself"):
        read_sweep("s.yaml", {})
    with pytest.raises(ConfigError, match="contains itself"):
        read_space(cyclic())
    Path("s.yaml").write_text("{}")
    for key in ("samples", "retries", "members_per_trial"):
        with pytest.raises(ConfigError, match="out of range"):
            read_sweep("s.yaml", {key: HUGE})
    with pytest.raises(ConfigError, match="out of range"):
        read_space({"train.n_step": {"randint": [1, HUGE]}})
    with pytest.raises(ConfigError, match="the limit is 10,000"):
        draw_settings(read_space({f"{KWARGS}.k{n}": {"grid": [0] * 10} for n in range(5000)}), 1, 0, "bc")


@pytest.mark.parametrize("name", registry.names())
def test_no_key_keeps_a_23_digit_whole_number(name):
    refusals = 0
    for discrete, form in registry.forms(name).items():
        for key in schema(form.Params):
            for value in (Text(HUGE), [HUGE], -HUGE) if key.startswith("hp.") or name == "bc" else ():
                try:
                    kept = build_config({"model.model_name": name, key: value}, for_actions(discrete)).flat()[key]
                except ConfigError:
                    refusals += 1
                else:  # as a name, or as a real number such as a weight
                    assert key == "model.actions" or isinstance(np.ravel(kept)[0].item(), str | float), key
    assert refusals


@pytest.mark.parametrize("text", [HUGE, f"{HUGE} steps", "9" * 5000, "10,000,000,000,000 episodes"], ids=range(4))
def test_a_timestep_has_a_limit(text):
    with pytest.raises(ConfigError, match=r"online\.epoch is out of range"):
        Timestep.of("online.epoch", text)


def test_the_largest_count_can_be_trained_with(pendulum):
    most = checked("count", Count, 2**63 - 1)
    keys = ("data.block_length", "data.time_limit", "train.save_freq", "train.eval_freq", "hp.update_actor_freq")
    brief = {"train.total_train_steps": 2, "eval.n_eval_episodes": 0, "tracking.enabled": False}
    assert rlx.train("td3_bc", pendulum, {**brief, **dict.fromkeys(keys, most)}).status == "finished"
    with pytest.raises(ConfigError, match="at most 9,223,372,036,854,775,807"):
        checked("count", Count, most + 1)


@given(
    st.sampled_from(sorted(build_config().flat())),
    st.integers(-(10**30), 10**30) | st.floats(allow_nan=False) | st.text(max_size=5) | st.none(),
    st.sampled_from([0, 1, 2, 30, 33, 400]),
    st.sampled_from([lambda inner: [inner], lambda inner: {"a": inner}, lambda inner: [inner] * 50]),
)
def test_any_tree_gives_a_config_that_can_be_stored_or_a_brief_refusal(key, leaf, depth, wrap):
    try:
        config = build_config({key: nested(depth, wrap, leaf)})
    except ConfigError as error:
        assert len(str(error)) < 1000
    else:
        stored = json.loads(json.dumps(config.flat()))
        assert json.loads(json.dumps(build_config(base=stored).flat())) == stored


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("c.yaml", "a: 1\nuri: me:hunter2: x", "line 2, column 16, there is a syntax error"),
        ("c.yaml", "uri: [hunter2\nb: {", "line 2, column 2, there is a syntax error"),
        ("c.yaml", "uri: hunter2\nuri: hunter2", "line 2, column 1, a key is given twice"),
        ("c.yaml", "uri: *hunter2", "line 1, column 6, there is an alias with no anchor"),
        ("c.yaml", "uri: !hunter2 x", "line 1, column 6, there is a tag"),
        ("c.yaml", "uri: !!int hunter2", "a value is not what"),
        ("c.yaml", "uri: !!bool hunter2", "a value is not what"),
        ("c.yaml", "uri: &a hunter2\nb: &a 1\nb: 2", "a key is given twice"),
        ("c.yaml", "uri: hunter2\x01", "control character"),
        ("c.yaml", "uri: hunter2\x81\x81\x8d", "not UTF-8"),
        ("c.json5", "{\nuri: hunter2}", "line 2, column 6, there is a syntax error"),
        ("c.json5", "{hunter2: 1, hunter2: 2}", "a key is given twice"),
    ],
)
def test_a_syntax_error_gives_its_place_and_kind_but_none_of_the_file(name, text, problem):
    Path(name).write_text(text, encoding="latin-1")
    with warnings.catch_warnings(record=True, action="always") as warned, pytest.raises(ConfigError) as refusal:
        read_file(name)
    assert problem in str(refusal.value)
    assert "hunter" not in "".join(traceback.format_exception(refusal.value))
    assert (refusal.value.__context__, refusal.value.__cause__, warned) == (None, None, [])
