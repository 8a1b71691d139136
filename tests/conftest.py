"""Every test runs with a scratch home, and with Ray and MLflow told to talk to this machine only."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks.harness.isolation import isolate
from benchmarks.harness.samples import pendulum_arrays, random_episodes, write_hdf5
from rlx.algorithms import registry

FORMS = [
    (name, discrete)
    for name in registry.names()
    for discrete, form in registry.forms(name).items()
    if form.__module__.startswith("rlx.") and form.learns_offline
]
QUICK_FORMS = {("bc", False), ("td3_bc", False), ("iql", False), ("cql", True), ("mopo", False)}
"""The quick tier runs the shared suite on these alone."""

WITHOUT_SERVICES = {
    "test_algorithms",
    "test_data_gap",
    "test_hyperparameters",
    "test_known_answers",
    "test_svg_and_caps",
    "test_judge",
    "test_kernel",
    "test_training_on_images",
    "test_cnn_policy",
}
"""The slow tests in these files start no server, so any worker may run them."""

HOME = isolate()

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that start Ray or a server run one after another, on one worker."""
    for item in items:
        if item.get_closest_marker("slow") and item.path.stem not in WITHOUT_SERVICES:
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
