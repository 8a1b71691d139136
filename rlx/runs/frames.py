"""The results and the curves of one or more folders, as DataFrames."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rlx.config.tree import with_shorthands
from rlx.core.storage import Folder
from rlx.runs.curves import seed_curves
from rlx.runs.fresh import fresh_returns
from rlx.runs.results import Run
from rlx.runs.run_folder import RunFolder
from rlx.runs.sweep_folder import SweepFolder

if TYPE_CHECKING:
    import pandas


def _holds_runs(folder: Folder) -> bool:
    return SweepFolder(folder).exists() or RunFolder(folder).record_file.exists()


def homes_in(folders: Sequence[Folder]) -> list[Folder]:
    """The folders of sweeps and runs. One that is neither stands for those directly inside it, if it has any."""
    homes: dict[str, Folder] = {}
    for folder in folders:
        inside = [] if _holds_runs(folder) else [folder / name for name in sorted(folder.names()) if name[0] != "."]
        homes |= {
            home.location: home for home in [each for each in inside if each.names() and _holds_runs(each)] or [folder]
        }
    return list(homes.values())


def runs_in(folders: Sequence[Folder]) -> list[tuple[RunFolder, Run]]:
    """Each run once."""
    found = (pair for home in homes_in(folders) for pair in SweepFolder(home).runs(active=home.locked()))
    return list({run.run_dir: (run_folder, run) for run_folder, run in found}.values())


def results_frame(folders: Sequence[Folder]) -> "pandas.DataFrame":
    import pandas

    rows = []
    for run_folder, run in runs_in(folders):
        settings = with_shorthands(run_folder.latest_settings())
        settings.update(run.latest_params)
        fresh = fresh_returns(run_folder)
        for member in run.members:
            rows.append({
                "run": run.id, "seed": member.seed, "status": member.status, "algorithm": run.algorithm,
                "steps": member.steps, "return_mean": member.return_mean, "score": run.score,
                "fresh_return_mean": fresh.get(member.seed), "best_step": member.best_step,
                "best_return_mean": member.best_return_mean, "dataset": run.dataset, "run_dir": run.run_dir,
                **settings, **member.metrics,
            })  # fmt: skip
    numbers = dict.fromkeys(("return_mean", "score", "fresh_return_mean", "best_return_mean"), float)
    return pandas.DataFrame(rows).astype(numbers).copy()  # astype splits its blocks


def curves_frame(folders: Sequence[Folder]) -> "pandas.DataFrame":
    import pandas

    rows = [
        (run.id, seed, point.step, metric, point.value, run.algorithm, run.dataset, run.run_dir)
        for run_folder, run in runs_in(folders)
        for seed, curves in seed_curves(run_folder).items()
        for metric, points in curves.items()
        for point in points
    ]
    return pandas.DataFrame(rows, columns=["run", "seed", "step", "metric", "value", "algorithm", "dataset", "run_dir"])
