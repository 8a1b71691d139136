"""`collect` and `convert` end cleanly on a full disk, and leave no partial folder."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import rlx
from benchmarks.harness.commands import cli, finish, shell, spawn
from benchmarks.harness.processes import end_group, wait_for
from rlx.core.storage.staging import staged_output

resource = pytest.importorskip("resource")


def short_episodes(count):
    values = np.random.default_rng(0).normal(size=(3 * count + 1, 4)).astype(np.float32)
    steps = {"observations": values[:-1], "next_observations": values[1:], "actions": values[1:, :1]}
    np.savez("short.npz", **steps, rewards=values[1:, 0], timeouts=np.arange(3 * count) % 3 == 2)
    return "short.npz"


@pytest.mark.slow
@pytest.mark.parametrize("room", [100, 5000, 200_000])
@pytest.mark.parametrize("command", ["collect", "convert"])
def test_a_failed_write_gives_one_message_and_leaves_nothing(command, room):
    rlx.load_dataset(short_episodes(300))  # now, so that the cache needs no room
    words = ("Pendulum-v1", "--episodes=60") if command == "collect" else ("short.npz",)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    done = shell(command, *words, "--out=made/data", preexec_fn=limit)
    assert (done.status, done.err.count("error: ")) == (1, 1), done
    assert done.err.endswith("File too large. Make room, or choose another --out.\n")
    assert "Traceback" not in done.err
    assert not Path("made").exists()


@pytest.mark.slow
def test_ctrl_c_leaves_nothing_and_the_next_writer_removes_what_a_kill_leaves():
    def writing():
        process = spawn("collect", "CartPole-v1", "--episodes=1000000", "--out=made/data")
        wait_for(lambda: any(file.stat().st_size for file in Path().glob("made/.*/**/*.hdf5")), process=process)
        return process

    (process := writing()).send_signal(signal.SIGINT)
    assert finish(process).status == 130
    assert not Path("made").exists()
    end_group(writing())
    assert cli("collect", "CartPole-v1", "--episodes=1", "--out=made/other").status == 0
    assert [path.name for path in Path("made").iterdir()] == ["other"]


def test_only_abandoned_partial_folders_are_removed():
    for name in (".dead.1.partial/data", ".mine.2.partial/notes"):
        Path("made", name).mkdir(parents=True)
    Path("made/.dead.1.partial.lock").touch()
    with staged_output(Path("made/living")) as folder:
        folder.mkdir()
        assert cli("convert", short_episodes(2), "--out=made/new").status == 0
        assert folder.exists()
    assert sorted(path.name for path in Path("made").iterdir()) == [".mine.2.partial", "living", "new"]


def test_convert_gives_the_size_that_short_episodes_will_take():
    done = cli("convert", short_episodes(1000), "--out=made")
    said = float(done.err.partition("will take about ")[2].split()[0])
    assert said == pytest.approx(Path("made/data/main_data.hdf5").stat().st_size / 1e6, rel=0.2)


def test_convert_refuses_what_cannot_fit_before_it_writes(monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=500_000))
    monkeypatch.setattr("rlx.data.writers.minari.new_hdf5", None)
    done = cli("convert", short_episodes(1000), "--out=made/data")
    assert done.status == 1
    assert "its disk has 0.5 MB free" in done.err
    assert not Path("made").exists()
