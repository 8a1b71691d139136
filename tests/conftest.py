"""Every test runs with a scratch home, and with Ray and MLflow told to talk to this machine only."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from rlx.algorithms import registry
from tests.helpers import pendulum_arrays, random_episodes, write_hdf5

FORMS = [
    (name, discrete)
    for name in registry.names()
    for discrete, form in registry.forms(name).items()
    if form.__module__.startswith("rlx.") and form.learns_offline
]
QUICK_FORMS = {("bc", False), ("td3_bc", False), ("iql", False), ("cql", True), ("mopo", False)}
"""The quick tier runs the shared suite on these alone."""

HOME = Path(tempfile.mkdtemp(prefix="rlx-"))  # short, because Ray's socket paths are limited
# Ray asks cloud metadata addresses which cloud it is on, unless this file exists.
(HOME / "ray_bootstrap_config.yaml").write_text("{}")
if shutil.which("pyenv"):
    os.environ.setdefault("PYENV_ROOT", str(Path.home() / ".pyenv"))
for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "XDG_CACHE_HOME", "XDG_DATA_HOME", "MINARI_DATASETS_PATH"):
    os.environ.pop(name, None)
os.environ.update(
    HOME=str(HOME),
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    RLX_CACHE=str(HOME / "cache"),
    RAY_TMPDIR=str(HOME),
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_MODEL_CATALOG_URI="",
    ORT_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="true",
    WANDB_MODE="offline",
    HF_HUB_OFFLINE="1",
    AWS_EC2_METADATA_DISABLED="true",
)

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that start Ray or a server run one after another, on one worker."""
    for item in items:
        if item.get_closest_marker("slow") and item.path.stem not in ("test_algorithms", "test_known_answers"):
            item.add_marker(pytest.mark.xdist_group("services"))
        if "case" in item.fixturenames and item.callspec.params["case"] not in QUICK_FORMS:
            item.add_marker(pytest.mark.slow)


def pytest_unconfigure():
    shutil.rmtree(HOME, ignore_errors=True)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("RLX_TEST_DATA"):
        pytest.skip("RLX_TEST_DATA is not set")
    return Path(os.environ["RLX_TEST_DATA"])


@pytest.fixture(scope="session")
def pendulum(tmp_path_factory):
    """Ten random episodes of Pendulum-v1, in D4RL's layout."""
    return write_hdf5(tmp_path_factory.mktemp("data") / "pendulum.hdf5", **pendulum_arrays(10))


@pytest.fixture(scope="session")
def cartpole(tmp_path_factory):
    return write_hdf5(tmp_path_factory.mktemp("data") / "cartpole.hdf5", **random_episodes("CartPole-v1", 40))


@pytest.fixture(params=FORMS, ids=lambda form: f"{form[0]}{'-discrete' * form[1]}")
def case(request, pendulum, cartpole):
    """An algorithm's name, and data that it can take."""
    name, discrete = request.param
    return name, cartpole if discrete else pendulum
