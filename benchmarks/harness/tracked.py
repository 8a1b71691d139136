"""Checks on what MLflow holds."""

from rlx.core.storage import open_folder
from rlx.runs.curves import named_curves
from rlx.runs.run_folder import RunFolder


def children(client, mlflow):
    return client.search_runs([mlflow["experiment_id"]], f"tags.mlflow.parentRunId = '{mlflow['parent_run_id']}'")


def mlflow_faults(result):
    """How MLflow differs from a sweep's folders: it must hold one parent, a child for each run, and each step once."""
    from mlflow import MlflowClient

    mlflow, faults = result["mlflow"], []
    client = MlflowClient(mlflow["tracking_uri"])
    everything, tracked = client.search_runs([mlflow["experiment_id"]]), children(client, mlflow)
    if sorted(run.info.run_name for run in tracked) != sorted(run["id"] for run in result["runs"]):
        faults.append("the children are not the runs")
    if len(everything) != len(result["runs"]) + 1:
        faults.append(f"{len(everything)} runs in all")
    faults += [
        f"{run.info.run_name} is left running" for run in everything if run.info.status in ("RUNNING", "SCHEDULED")
    ]
    for run in tracked:
        for key, points in named_curves(RunFolder(open_folder(run.data.tags["rlx.run_dir"]))).items():
            steps = sorted(metric.step for metric in client.get_metric_history(run.info.run_id, key))
            if steps != [point.step for point in points]:
                faults.append(f"{run.info.run_name} has other steps for {key}")
    return faults
