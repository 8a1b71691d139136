"""A run or a sweep inside a dataset's folder is no part of the dataset."""

from pathlib import Path

import pytest

import rlx
from benchmarks.harness.samples import SMALL
from rlx.core.storage.remote import RemoteFolder
from rlx.data.readers.sources import DatasetFiles, files_in, signature

OWN = [
    "run.json", "sweep.json", "schedule.json", "choice.json", "report.html", "mlflow.db", "mlflow.db-wal",
    "seed-0/metrics.jsonl", "runs/a/run.json", "phases/d-0/manifest.json", "code/index.json", "tensorboard/a.txt",
    "wandb/run/table.csv", "mlflow-artifacts/0/run.json",
]  # fmt: skip
USERS = [
    "jan.csv",
    "feb.jsonl",
    "more/run.json",
    "runs/2024/march.csv",
    "runs/april.jsonl",
    "seed-1/log.CSV.gz",
    "runs.csv",
]


def write(folder, names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text("")


@pytest.mark.parametrize("out", ["logs", "logs/out"])
def test_a_run_in_its_datas_folder_is_found_finished(out):
    Path("logs").mkdir()
    Path("logs/a.csv").write_text("obs,action,reward\n" + "".join(f"{n / 9},{n % 7 / 3},1\n" for n in range(30)))
    first = rlx.train("bc", "logs", SMALL, out=out)
    assert rlx.train("bc", "logs", SMALL, out=out).id == first.id
    assert files_in(Path("logs")) == [Path("logs/a.csv")]


@pytest.mark.parametrize("home", ["", "deep/out"])
@pytest.mark.parametrize(
    "mark",
    [".lock", ".run.json.spare", ".sweep.json.spare", "seed-0/step-01.safetensors", "runs/a/seed-0/step-1.safetensors"],
)
def test_only_the_users_files_count_whatever_state_the_records_are_in(home, mark):
    write(Path("logs", home), USERS)
    before = signature(Path("logs"))
    write(Path("logs", home), [*OWN, mark])
    assert signature(Path("logs")) == before
    assert files_in(Path("logs")) == sorted(Path("logs", home, name) for name in USERS)


def test_such_names_are_data_in_a_folder_that_holds_no_run():
    write("logs", OWN)
    assert len(files_in(Path("logs"))) == len(OWN)


def test_a_run_under_a_datasets_prefix_on_s3_is_no_change(monkeypatch):
    objects = {"logs/a.csv": "1"}
    monkeypatch.setattr(RemoteFolder, "objects", lambda _: dict(objects))
    before = DatasetFiles("s3://bucket/logs/").signature()
    objects |= dict.fromkeys(("logs/out/.lock", "logs/out/run.json"), "2")
    assert DatasetFiles("s3://bucket/logs/").signature() == before
    assert before[1] == {"logs/a.csv": "1"}
