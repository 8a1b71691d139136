"""S3 and Google Cloud Storage, through their real clients: the same folders, locks and patience on each."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks.harness.processes import free_port
from rlx.core.errors import Busy, LostLock, RlxError, UserError
from rlx.core.interrupts import interruptible
from rlx.core.storage import lease, open_folder, outages
from rlx.data.readers.sources import DatasetFiles, MissingData
from tests.support.stores import FAULTS, GcsServer, Network

pytestmark = pytest.mark.slow
ENDPOINTS = {"s3": "AWS_ENDPOINT_URL", "gs": "STORAGE_EMULATOR_HOST"}


@contextlib.contextmanager
def moto():
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", free_port(), verbose=False)
    server.start()
    try:
        server.port = server.get_host_and_port()[1]
        boto3.Session().client("s3", endpoint_url=f"http://127.0.0.1:{server.port}").create_bucket(Bucket="results")
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module", params=ENDPOINTS)
def network(request):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "ACCESS_KEY_ID": "test",
            "SECRET_ACCESS_KEY": "test",
            "DEFAULT_REGION": "us-east-1",
        }.items():
            patch.setenv(f"AWS_{name}", value)
        with moto() if request.param == "s3" else GcsServer("results") as server, Network(server.port) as network:
            patch.setenv(ENDPOINTS[request.param], network.url)
            network.scheme = request.param
            yield network


@pytest.fixture
def folder(network, tmp_path, monkeypatch):
    """With every wait cut to about a tenth."""
    monkeypatch.setattr(outages, "_record", outages._Record())
    monkeypatch.setattr(outages, "_BRIEF_SECONDS", 0.2)
    monkeypatch.setattr(outages, "_LONGEST_PAUSE_SECONDS", 0.05)
    for name, seconds in {"_BEAT_SECONDS": 0.1, "LEASE_SECONDS": 0.6, "_SAFE_SECONDS": 0.6}.items():
        monkeypatch.setattr(lease, name, seconds)
    folder = open_folder(f"{network.scheme}://results/{tmp_path.name}")
    folder.write("first", b"1")
    yield folder
    network.fault = None


def test_files_are_listed_and_a_stale_writer_replaces_nothing(folder):
    folder.write("inner/a b", b"2")
    assert (folder.names(), (folder / "inner").read("a b"), folder.read("no")) == (["first", "inner"], b"2", None)
    open_folder(folder.location).write("first", b"another's")
    with pytest.raises(LostLock):
        folder.write("first", b"stale")
    assert folder.read("first") == b"another's"
    folder.delete("first")
    assert folder.names() == ["inner"]


def test_a_dataset_changes_with_its_objects(folder):
    before = DatasetFiles(folder.location).signature()
    assert DatasetFiles(folder.location).signature() == before
    folder.write("first", b"2")
    assert DatasetFiles(folder.location).signature() != before
    with pytest.raises(MissingData):
        DatasetFiles(f"{folder}/fir").signature()


@pytest.mark.parametrize("fault", FAULTS)
def test_each_request_outlives_a_fault(folder, network, fault):
    def lock():
        with (folder / "run").lock():
            return (folder / "run").locked()

    requests = [
        lambda: folder.read("first"),
        lambda: folder.write("new", b"2"),
        lambda: "first" in folder.names(),
        lambda: DatasetFiles(f"{folder}/first").fetch(Path("scratch")).read_bytes(),
        lock,
    ]
    folder.write("new", b"1")
    with ThreadPoolExecutor(6) as pool:
        pool.submit(network.fail, [fault], 0.4)
        time.sleep(0.1)
        assert list(pool.map(lambda request: request(), requests)) == [b"1", None, True, b"1", True]
    assert (folder.read("new"), (folder / "run").names()) == (b"2", [])


def test_a_lock_outlives_an_outage_longer_than_its_lease(folder, network):
    with folder.lock():
        outage = threading.Thread(target=network.fail, args=(FAULTS, 1.2))
        outage.start()
        time.sleep(0.1)
        with pytest.raises(Busy), open_folder(folder.location).lock():
            pass
        outage.join()
        folder.write("first", b"2")
    assert (folder.read("first"), folder.locked()) == (b"2", False)


def test_a_dead_writers_lock_is_taken_and_a_lost_one_stops_the_writer(folder):
    folder.write(".lock", b"a writer that was killed")
    with folder.lock():
        folder._bucket.put(f"{folder.key}/.lock", b"another")
        time.sleep(0.7)
        with pytest.raises(LostLock):
            folder.write("first", b"2")
    assert (folder.read("first"), folder.read(".lock")) == (b"1", b"another")


def test_one_ctrl_c_ends_the_wait(folder, network):
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt), folder.lock(), interruptible():
        network.fault = "503"
        os.kill(os.getpid(), signal.SIGINT)
        folder.write("first", b"2")
    assert time.monotonic() - began < 30


def test_patience_has_an_end(folder, network):
    outages.expect_answers(patience=0.2)
    network.fault = "503"
    with pytest.raises(RlxError, match="same command resumes"):
        folder.read("first")


def test_a_mistake_is_refused_without_a_wait(folder, network, monkeypatch):
    with pytest.raises(UserError, match="bucket does not exist"):
        open_folder(f"{network.scheme}://no-bucket/run").read("first")
    with pytest.raises(UserError, match="bucket's name"):
        open_folder(f"{network.scheme}://").read("first")
    network.fault = "403"
    with pytest.raises(UserError, match="403"):
        folder.read("first")
    monkeypatch.setenv(ENDPOINTS[network.scheme], f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UserError, match="Cannot reach"):
        folder.read("first")
