"""Checks on what MLflow holds."""

from rlx.core.storage import open_folder
from rlx.runs.curves import named_curves, seed_curves
from rlx.runs.run_folder import RunFolder


def children(client, mlflow, parent=None):
    parent = parent.info.run_id if parent else mlflow["parent_run_id"]
    return client.search_runs([mlflow["experiment_id"]], f"tags.mlflow.parentRunId = '{parent}'")


def mlflow_faults(result):
    """How MLflow differs from a sweep's folders: it must hold a run for the sweep, each run and each seed, and each
    step once."""
    from mlflow import MlflowClient

    mlflow, faults = result["mlflow"], []
    client = MlflowClient(mlflow["tracking_uri"])
    everything, tracked = client.search_runs([mlflow["experiment_id"]]), children(client, mlflow)
    if sorted(run.data.tags["rlx.run"] for run in tracked) != sorted(run["id"] for run in result["runs"]):
        faults.append("the children are not the runs")
    if len(everything) != 1 + sum(1 + len(run["members"]) for run in result["runs"]):
        faults.append(f"{len(everything)} runs in all")
    faults += [f"{run.info.run_name} is left running" for run in everything if run.info.status == "RUNNING"]
    for run in tracked:
        folder = RunFolder(open_folder(run.data.tags["rlx.run_dir"]))
        seeds = [(seed, seed_curves(folder)[int(seed.data.params["seed"])]) for seed in children(client, mlflow, run)]
        for each, curves in [(run, named_curves(folder)), *seeds]:
            for key, points in curves.items():
                steps = sorted(metric.step for metric in client.get_metric_history(each.info.run_id, key))
                if steps != [point.step for point in points]:
                    faults.append(f"{each.info.run_name} has other steps for {key}")
    return faults
