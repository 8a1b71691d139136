"""The results and the curves of one or more folders, as DataFrames."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rlx.config.tree import with_shorthands
from rlx.core.storage import Folder
from rlx.runs.curves import seed_curves
from rlx.runs.results import Run
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import SweepFolder

if TYPE_CHECKING:
    import pandas


def _holds_runs(folder: Folder) -> bool:
    return SweepFolder(folder).exists() or RunFolder(folder).record_file.exists()


def runs_in(folders: Sequence[Folder]) -> list[tuple[RunFolder, Run]]:
    """Each run once. A folder that is neither a run's nor a sweep's stands for those directly inside it."""

    def homes(folder: Folder) -> Iterator[Folder]:
        inside = [] if _holds_runs(folder) else [folder / name for name in sorted(folder.names()) if name[0] != "."]
        yield from [each for each in inside if each.names() and _holds_runs(each)] or [folder]

    found = (
        pair for folder in folders for home in homes(folder) for pair in SweepFolder(home).runs(active=home.locked())
    )
    return list({run.run_dir: (run_folder, run) for run_folder, run in found}.values())


def results_frame(folders: Sequence[Folder]) -> "pandas.DataFrame":
    import pandas

    rows = []
    for run_folder, run in runs_in(folders):
        settings = with_shorthands(run_folder.latest_settings())
        settings.update(run.latest_params)
        for member in run.members:
            rows.append({
                "run": run.id, "seed": member.seed, "status": member.status, "algorithm": run.algorithm,
                "steps": member.steps, "return_mean": member.return_mean, "score": run.score,
                "run_dir": run.run_dir, **settings, **member.metrics,
            })  # fmt: skip
    return pandas.DataFrame(rows).astype({"return_mean": float, "score": float}).copy()  # astype splits its blocks


def curves_frame(folders: Sequence[Folder]) -> "pandas.DataFrame":
    import pandas

    rows = [
        (run.id, seed, point.step, metric, point.value, run.run_dir)
        for run_folder, run in runs_in(folders)
        for seed, curves in seed_curves(run_folder).items()
        for metric, points in curves.items()
        for point in points
    ]
    return pandas.DataFrame(rows, columns=["run", "seed", "step", "metric", "value", "run_dir"])
