"""The cache is never stale or partial."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rlx
from benchmarks.harness.commands import cli, finish, refused, spawn
from benchmarks.harness.processes import end_group, wait_for
from benchmarks.harness.samples import SMALL, pendulum_arrays, write_hdf5
from rlx.data.ingest.cache import cache_root


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RLX_CACHE", str(tmp_path / "cache"))


def large(rows):
    values = np.random.default_rng(0).normal(size=(rows, 8)).astype(np.float32)
    return write_hdf5("large.hdf5", observations=values, actions=values[:, :2], rewards=values[:, 0])


def test_a_second_open_reads_nothing_and_maps_the_same_files(pendulum, monkeypatch):
    first = rlx.load_dataset(pendulum)
    monkeypatch.setattr("rlx.data.ingest.loading.read", None)
    second = rlx.load_dataset(pendulum)
    assert second.observations.base.filename == first.observations.base.filename
    assert not second.observations.flags.writeable


@pytest.mark.parametrize("name", ["observations", "table.json"])
def test_a_table_that_is_cut_short_is_converted_again(pendulum, name):
    dataset = rlx.load_dataset(pendulum)
    expected, file = dataset.observations.copy(), cache_root() / "tables" / dataset.fingerprint / name
    file.write_bytes(file.read_bytes()[:100])
    np.testing.assert_array_equal(rlx.load_dataset(pendulum).observations, expected)


def zero(file):
    """As a crash may leave it: with its length and its times."""
    before = file.stat()
    with file.open("r+b") as opened:
        opened.write(bytes(before.st_size))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def contents(dataset):
    return {key: value.tobytes() if isinstance(value, np.ndarray) else value for key, value in vars(dataset).items()}


@pytest.mark.parametrize("name", ["actions", "episode_starts", "observation_stats", "table.json"])
def test_a_table_that_is_zeroed_is_converted_again(pendulum, name):
    dataset = rlx.load_dataset(pendulum)
    expected = contents(dataset)
    zero(cache_root() / "tables" / dataset.fingerprint / name)
    assert contents(rlx.load_dataset(pendulum)) == expected


@pytest.mark.parametrize(
    ("files", "edit"),
    [
        ("sources/*", lambda record: []),
        ("sources/*", lambda record: {"info": record["info"]}),
        ("sources/*", lambda record: {**record, "fingerprint": 3}),
        ("sources/*", lambda record: {**record, "info": {}}),
        ("sources/*", lambda record: {**record, "info": {**record["info"], "dropped": {"by damage": 1}}}),
        ("tables/*/table.json", lambda index: 3),
        ("tables/*/table.json", lambda index: {**index, "actions": ["<i4", index["actions"][1]]}),
        ("tables/*/table.json", lambda index: {key: value for key, value in index.items() if key != "rewards"}),
    ],
)
def test_a_damaged_record_is_converted_again(pendulum, files, edit):
    expected = contents(rlx.load_dataset(pendulum))
    for file in cache_root().glob(files):
        file.write_text(json.dumps(edit(json.loads(file.read_text()))))
    dataset = rlx.load_dataset(pendulum)
    assert (contents(dataset), dataset.actions.dtype) == (expected, np.float32)


@pytest.mark.parametrize("from_file", [True, False])
def test_a_damaged_table_with_no_source_is_refused(pendulum, from_file):
    source = shutil.copy(pendulum, "copy.hdf5") if from_file else pendulum_arrays(1)
    rlx.train("bc", source, {**SMALL, "train.total_train_steps": 1}, out="run")
    Path("copy.hdf5").unlink(missing_ok=True)
    zero(next(cache_root().glob("tables/*/actions")))
    assert "or a damaged one" in refused("evaluate", "run", "--method=fqe", "--eval.ope.fqe.train_steps=1")


def test_the_cache_is_imported_without_the_large_libraries():
    code = "import sys, rlx.data.ingest.cache; print(*{'torch', 'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_clearing_frees_it_and_leaves_open_datasets_whole(pendulum):
    dataset = rlx.load_dataset(pendulum)
    total = dataset.rewards.sum()
    assert cli("cache", "--json").json["bytes"] > dataset.observations.nbytes
    assert cli("cache", "--clear", "--json").json["bytes"] == 0
    assert dataset.rewards.sum() == total
    assert rlx.load_dataset(pendulum).fingerprint == dataset.fingerprint


@pytest.mark.slow
def test_a_killed_writer_leaves_nothing_and_two_writers_agree():
    path = large(2_000_000)
    killed = spawn("inspect", path)
    wait_for(lambda: list(cache_root().glob("scratch/*/table/observations")), process=killed)
    end_group(killed)
    assert not list(cache_root().glob("tables/*"))

    first, second = (finish(process).json for process in [spawn("inspect", path, "--json") for _ in range(2)])
    assert first == second
    assert first["transitions"] == 1_999_999
    assert [folder.name for folder in cache_root().glob("tables/*")] == [first["fingerprint"]]
    assert not list(cache_root().glob("scratch/*/"))


def test_datasets_behind_links_are_told_apart():
    for name, count in (("a", 1), ("b", 2)):
        cli("collect", "Pendulum-v1", "--out", name, "--episodes", count)
        Path(f"linked-{name}").mkdir()
        Path(f"linked-{name}/data").symlink_to(Path(name, "data").absolute())
    assert [rlx.load_dataset(f"linked-{name}").episodes for name in "ab"] == [1, 2]
