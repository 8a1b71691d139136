"""`rlx export`. Tracing takes seconds, so one export is made to serve many checks."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rlx
from benchmarks.harness.commands import cli, refused
from benchmarks.harness.processes import free_port, service
from benchmarks.harness.samples import SMALL
from rlx.algorithms import registry
from rlx.algorithms.base import Cues
from rlx.config.loading import build_config, for_actions
from rlx.core.spaces import Part, Spaces, flatten, numbered, plain_layout, unflatten
from rlx.data.units import Scaler, Units
from rlx.evaluation.policies import StackPolicy
from rlx.evaluation.trained_policy import TrainedPolicy
from rlx.export import agreement, onnx_model
from rlx.runs.sweep_folder import find_run
from rlx.training.stack import build_stack
from tests.support.settings import PROBES

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TINY = {**SMALL, "train.total_train_steps": 20, "hp.learning_rate": 0.01, "eval.n_eval_episodes": 0}
SEEN = ["Pressure", "setting", "count"]
OWN = """
from rlx.algorithms import registry
from rlx.extend import register

@register
class Own(registry.main_form("probe")):
    name = "{name}"
    {body}
"""


def log(rows=200):
    """A small signal on a large offset, a constant, and whole numbers; and actions likewise."""
    random = np.random.default_rng(0)
    signal = random.normal(size=rows)
    return pd.DataFrame({
        "Pressure": 1e6 + 1e-3 * signal,
        "setting": 4,
        "count": random.integers(0, 9, rows),
        "action_speed": 5e4 + 0.01 * np.tanh(signal),
        "action_valve": random.uniform(0, 100, rows),
        "action_fixed": 2.5,
    })  # fmt: skip


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {**TINY, "data.observations": SEEN, "train.seeds": [3, 4]}
    return rlx.train("bc", log(), settings, out=tmp_path_factory.mktemp("run")).run_dir


def assert_agrees(actions, run, table, seed=None):
    reach = np.ptp(log().filter(like="action").to_numpy(), axis=0)
    wanted = rlx.load_policy(run, seed).act(table)
    assert np.shape(actions) == wanted.shape
    assert (np.abs(actions - wanted) <= 1e-5 * reach).all()


def session(model):
    import onnxruntime

    loaded = onnxruntime.InferenceSession(model)
    return lambda rows: loaded.run(None, {"observations": np.asarray(rows, np.float64)})[0]


def own_run(name, body):
    """A run of an algorithm of the user's own."""
    Path(f"{name}.py").write_text(OWN.format(name=name, body=body))
    settings = {**TINY, "data.observations": SEEN, "imports": [*PROBES, str(Path(f"{name}.py").absolute())]}
    return rlx.train(name, log(), settings, out=name).run_dir


def test_an_existing_output_is_kept(run):
    Path("policy.onnx").write_text("mine")
    assert "exists already" in refused("export", run, "--format", "onnx", "--out", "policy.onnx")
    assert Path("policy.onnx").read_text() == "mine"


def test_a_policy_that_remembers_is_refused():
    run = own_run("remembering", "def reset(self): self._last = None")
    for format in ("onnx", "mlflow"):
        message = refused("export", run, "--format", format, "--out", "new/policy")
        assert "remembering cannot be exported" in message
        assert "rlx.load_policy" in message
    assert not Path("new").exists()


def test_the_check_refuses_a_model_that_is_slightly_off_or_rounds_its_input(run):
    policy = rlx.load_policy(run)

    def model(act, unfamiliar=policy.unfamiliar):
        return lambda inputs: (act(inputs["observations"]), unfamiliar(inputs["observations"]))

    assert agreement.check(model(policy.act), policy) == 0
    for act in (lambda rows: policy.act(rows) + np.array([0, 2e-3, 0]), lambda rows: policy.act(np.float32(rows))):
        with pytest.raises(rlx.UserError, match="differs from policy"):
            agreement.check(model(act), policy)
    with pytest.raises(rlx.UserError, match="other rows unfamiliar"):
        agreement.check(model(policy.act, lambda rows: ~policy.unfamiliar(rows)), policy)


def test_flat_rows_become_the_nested_observations_that_they_came_from():
    layout = (Part(("arm", 0), (2, 2)), Part(("arm", 1), (), (5, 3)), Part(("speed",), ()))
    observations = unflatten(layout, rows := np.array([[1.0, 2, 3, 4, 0, 0, 1, 9]]))
    assert observations["arm"][0].tolist() == [[[1, 2], [3, 4]]]
    assert observations["arm"][1].tolist() == [7]
    assert_array_equal(flatten(layout, observations), rows)


@pytest.mark.slow
def test_onnx_takes_and_gives_the_data_s_own_units(run):
    import onnx

    done = cli("export", run, "--format", "onnx", "--out", "new/policy.onnx", "--seed", 4, "--json")
    model, table = session("new/policy.onnx"), log(1000)[SEEN].assign(setting=np.arange(1000))
    for rows in (table, table[:1], table.assign(count=2e3)):
        assert_agrees(model(rows), run, rows, seed=4)
    blanked = model([[1e6, -9999, 1], [1e6, np.nan, 1], [np.inf, 4, 1], [1e6, 4, -9999], [1e6 + 2, 4, 1]])
    assert np.isnan(blanked).tolist() == [[False] * 3, *[[True] * 3] * 4]

    onnx.checker.check_model("new/policy.onnx", full_check=True)
    [stored] = onnx.load("new/policy.onnx").metadata_props
    facts = json.loads(stored.value)
    assert facts.items() <= done.json.items()
    assert [facts[key] for key in ("format_version", "algorithm", "seed", "observation_names")] == [2, "bc", 4, SEEN]
    assert facts["action_bounds"] == log().filter(like="action").agg(["min", "max"]).to_numpy().tolist()
    assert facts["warnings"]
    assert all(warning in done.err for warning in find_run(run).record.problem.warnings)
    assert b".py" not in Path("new/policy.onnx").read_bytes()
    assert [path.name for path in Path().rglob("*")] == ["new", "policy.onnx"]


@pytest.mark.slow
def test_the_mlflow_model_answers_each_form_of_request_and_refuses_bad_ones(run):
    import mlflow
    from mlflow.pyfunc.scoring_server import invocations

    assert cli("export", run, "--format", "mlflow", "--out", "written").status == 0
    Path("written").rename("model")
    assert not [path for path in Path("model").rglob("*") if path.suffix in (".pkl", ".pickle")]
    model = mlflow.pyfunc.load_model("model")

    def ask(request):
        answer = invocations(json.dumps(request), "application/json", model, model.metadata.get_input_schema())
        return np.array(json.loads(answer.response)["predictions"])

    table = log(5)[SEEN]
    turned = table[SEEN[::-1]].rename(columns=str.upper).assign(note="text")
    for request in (
        {"inputs": table.to_numpy().tolist()},
        {"inputs": turned.to_dict("list")},
        {"inputs": turned.to_dict("records")},
        {"dataframe_records": turned.to_dict("records")},
        {"dataframe_split": turned.to_dict("split")},
        {"dataframe_split": {"data": table.to_numpy().tolist()}},
    ):
        assert_agrees(ask(request), run, table)
    assert_agrees(ask({"inputs": [[1_000_000, 4, 2]]}), run, [[1e6, 4, 2]])
    for request, message in (
        ({"inputs": [[1e6, 4, 2], [1e6, None, 2]]}, "setting is missing or not finite in row 1"),
        ({"inputs": [[1e6, 4, float("inf")]]}, "count is missing or not finite in row 0"),
        ({"inputs": [[1e300, 4, 2]]}, "too large"),
        ({"inputs": [[1e6, 4]]}, "each row must have shape"),
        ({"inputs": [[1e6, 4, "high"]]}, "needs a number"),
        ({"dataframe_records": [{"Pressure": 1e6, "count": 2, "other": 4}]}, "one column setting"),
    ):
        with pytest.raises(mlflow.MlflowException, match=message):
            ask(request)

    alone = (
        "import sys; sys.modules.update(rlx=None, torch=None, onnx=None); import mlflow.pyfunc; "
        "print(mlflow.pyfunc.load_model('model').predict([[1000000, 4, 2]]).tolist())"
    )
    assert_agrees(np.array(json.loads(subprocess.check_output([sys.executable, "-c", alone]))), run, [[1e6, 4, 2]])


@pytest.mark.slow
def test_the_server_answers_400_to_a_request_that_is_absurd_shifted_or_ambiguous(run):
    import requests

    assert cli("export", run, "--format", "mlflow", "--out", "model").status == 0
    port, header, row = free_port(), "Pressure,setting,count", {"Pressure": 1e6, "setting": 4, "count": 2}
    serve = ["mlflow", "models", "serve", "-m", "model", "--env-manager", "local", "--host", "127.0.0.1", "-p", port]

    def ask(body):
        body = body if isinstance(body, str) else json.dumps(body)
        kind = {"Content-Type": "application/json" if body.startswith("{") else "text/csv"}
        return requests.post(f"http://127.0.0.1:{port}/invocations", data=body.encode(), headers=kind, timeout=600)

    sound = [
        f"{header}\n1e6,4,2\n",
        '\ufeffcount,note,setting,Pressure\r\n2,"a,\nb",4,1e6\r\n\r\n',
        pd.DataFrame([row], index=[7]).to_csv(),
        {"dataframe_split": pd.DataFrame([row], index=[7]).to_dict("split")},
        {"instances": [row]},
    ]
    split = {"columns": [*SEEN, "other"], "data": [[1e6, 4, 2, 1], [1e6, 2, 1]]}
    faulty = [
        (f"{header}\n1e6,4,-9999\n", "count is -9999 in row 0"),
        (f"{header}\n0,1e6,4,2\n", "Row 0 has 4 cells"),
        (f"{header},other\n1e6,4,2,1\n1e6,2,1\n", "Row 1 has 3 cells"),
        (f"{header},count\n1e6,4,2,7\n", "names count 2 times"),
        ('{"dataframe_records": [{"Pressure": 1e6, "setting": 4, "count": 2, "count": 7}]}', "names count 2 times"),
        ({"dataframe_split": {"columns": [*SEEN, "count"], "data": [[1e6, 4, 2, 7]]}}, "one column count"),
        ({"dataframe_split": split}, "the same columns"),
        ({"instances": [{"Pressure": 1e6, "setting": 4}, row, {"count": 7}]}, "the same columns"),
        ({"dataframe_records": [{"a": 1e6, "b": 4, "c": 2}]}, "by position"),
        ({"inputs": [[1e6, 4, 10**400]]}, "needs a number"),
    ]
    with service(serve, port):
        for body in sound:
            assert_agrees(np.array(ask(body).json()["predictions"]), run, [[1e6, 4, 2]])
        answers = [(ask(body), message) for body, message in faulty]
    assert [(each.status_code, message in each.text) for each, message in answers] == [(400, True)] * len(faulty)


@pytest.mark.slow
@pytest.mark.parametrize(
    "scaler", [{"data.observation_scaler": "none"}, {"data.observation_bounds": [-1e7, 1e7]}], ids=["none", "wide"]
)
def test_a_policy_exports_whose_scaler_is_centered_far_from_its_log(scaler):
    run = rlx.train("bc", log(), {**TINY, "data.observations": SEEN, **scaler}, out="run").run_dir
    assert cli("export", run, "--format", "onnx", "--out", "policy.onnx").status == 0
    assert np.isnan(session("policy.onnx")([[1e6, 4, 2], [0, 4, 2]])).all(axis=1).tolist() == [False, True]


def traced(act, units):
    algorithm = SimpleNamespace(name="given", act_on=lambda seen, _: act(seen), plans=False, acting_noise=0)
    return onnx_model.trace(TrainedPolicy(StackPolicy(algorithm, units, torch.device("cpu"), {}), seed=0), {})


@pytest.mark.slow
def test_onnx_gives_no_action_for_a_discrete_observation_that_is_not_one_hot():
    layout = (Part(("mode",), (), (0, 2)), Part(("speed",), ()))
    spaces = Spaces(layout=layout, observation_names=numbered("x", 3), action_names=("a",))
    units = Units(spaces=spaces, observations=Scaler((0.0,) * 3, (1.0,) * 3), action_low=(-1.0,), action_high=(1.0,))
    graph = traced(lambda seen: seen[:, 2:], units)
    actions = session(graph)([[0, 1, 0.5], [0, 0, 0.5], [1, 1, 0.5], [0.5, 0.5, 0.5], [1, 0, 1e38]])
    assert_array_equal(actions[:, 0], [0.5, *[np.nan] * 4])


@pytest.mark.slow
def test_history_nested_observations_and_discrete_actions():
    import mlflow

    random = np.random.default_rng(0)
    seen = {"speed": random.normal(size=(200, 1)), "arm": random.normal(size=(200, 2))}
    arrays = {"observations": seen, "actions": np.where(seen["speed"][:, 0] > 0, 7, -3), "rewards": np.ones(200)}
    settings = {**TINY, "data.discrete": True, "data.history": 2}
    run = rlx.train("bc", {**arrays, "terminals": np.arange(200) % 50 == 49}, settings, out="run").run_dir
    policy = rlx.load_policy(run)
    wanted = [policy.act({key: values[row] for key, values in seen.items()}) for row in range(50)]
    assert set(wanted) == {-3, 7}

    facts = cli("export", run, "--format", "mlflow", "--out", "model", "--json").json
    assert facts["observation_names"] == ["arm[0]", "arm[1]", "speed[0]"]
    rows = np.hstack([seen["arm"], seen["speed"]])[:50]
    windows = np.stack([np.vstack([rows[:1], rows[:-1]]), rows], axis=1)
    assert_array_equal(session("model/artifacts/policy.onnx")(windows), wanted)
    model = mlflow.pyfunc.load_model("model")
    named = pd.DataFrame({name: windows[..., i].tolist() for i, name in enumerate(facts["observation_names"])})
    assert_array_equal(model.predict(named), wanted, strict=True)
    with pytest.raises(mlflow.MlflowException, match="must have shape"):
        model.predict(rows[:2])


@pytest.mark.slow
def test_an_act_that_cannot_be_traced_is_refused_and_leaves_nothing():
    run = own_run("branching", "def act(self, seen): return self.actor(seen if seen.sum() > 0 else -seen)")
    before = sorted(Path().iterdir())
    assert "its `act` cannot be traced" in refused("export", run, "--format", "onnx", "--out", "new/policy.onnx")
    assert sorted(Path().iterdir()) == before


@pytest.mark.slow
def test_every_algorithm_s_act_gives_the_same_in_onnx():
    """All are traced side by side as one graph, which takes a fraction of the time."""

    def units(actions, choices=None):
        names = {"observation_names": numbered("x", 3), "action_names": numbered("a", actions)}
        spaces = Spaces(layout=plain_layout(3), action_values=choices, **names)
        bounds = {"action_low": (-9.0,) * actions, "action_high": (9.0,) * actions}
        return Units(spaces=spaces, observations=Scaler((0.0,) * 3, (1.0,) * 3), cost_rate=0.1, **bounds)

    algorithms = []
    for name in registry.names():
        for discrete, form in registry.forms(name).items():
            if form.__module__.startswith("rlx.") and not form.plans and name not in ("dt", "sb3"):
                assert form.reset is registry.Algorithm.reset, f"{name} would be refused"
                config = build_config(SMALL, {"model.model_name": name}, for_actions(discrete))
                shape = units(1, (0.0, 1.0, 2.0) if discrete else None)
                algorithms.append(build_stack(config, shape, torch.device("cpu")).algorithm)

    def act(observations):
        cues = Cues(observations[:, :1])
        return torch.cat([algorithm.act_on(observations, cues).float() / 9 for algorithm in algorithms], dim=1)

    graph = traced(act, units(len(algorithms)))
    rows = np.random.default_rng(0).normal(0, 3, size=(100, 3))
    with torch.no_grad():
        wanted = 9 * act(torch.tensor(rows.T[None], dtype=torch.float32))[0].T.numpy()
    assert_allclose(session(graph)(rows), wanted, atol=2e-6)
