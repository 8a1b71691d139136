"""A dataset's standing in plain words."""

from rlx.core.wording import number
from rlx.report.cautions import disagreement, poor_dynamics, straying
from rlx.runs.results import RETURN, Run, params_text
from rlx.saved.standings import Contender, Standing


def settings_text(run: Run) -> str:
    """What the sweep chose, other than the dataset; under PBT, the latest."""
    return params_text({key: value for key, value in run.latest_params.items() if key != "data.path"})


def conclusion(standing: Standing, metric: str) -> list[str]:
    """Sentences, of which the first is the headline."""
    best, runs = standing.best, standing.runs
    waiting = sum(not run.ended for run in runs)
    caveat = [f"{waiting:,} of {len(runs):,} runs have yet to end, so this may change."] if waiting else []
    if best is None:
        return ["No run has finished with a score.", *caveat]
    place = "is best" if standing.firm else "has the top estimate" if standing.estimated else "has the best score"
    return [
        f"{best.run.id} {'is the only run' if len(runs) == 1 else place}.",
        *([f"It has {settings}."] if (settings := settings_text(best.run)) else []),
        *_scores(standing, best, metric),
        *_rivals(standing),
        *_without_fresh(standing),
        *_doubts(standing, best),
        *caveat,
    ]


def _doubts(standing: Standing, best: Contender) -> list[str]:
    sentences = []
    if standing.estimated:
        sentences += ["An estimate is not a measured return, and settles nothing alone.", *disagreement(standing.runs)]
    sentences += [*straying([best.run]), *poor_dynamics([best.run])]
    return [*sentences, "So little data supports no firm conclusion."] if standing.little_data else sentences


def _scores(standing: Standing, best: Contender, metric: str) -> list[str]:
    run, sentences = best.run, []
    where = "in the search" if len(standing.runs) > 1 else "at the end of training"
    returns = [member.return_mean for member in run.members if member.return_mean is not None]
    if metric != RETURN and run.score is not None:
        sentences.append(f"Its {metric} was {number(run.score)} {where}.")
    if best.fresh:
        earlier = f" ({number(run.score)} {where})" if metric == RETURN and run.score is not None else ""
        episodes, value = best.fresh.returns.shape[1], best.fresh.return_mean
        sentences.append(
            f"On {episodes:,} fresh episode{'s' * (episodes > 1)} its mean return is "
            f"{number(value)}{earlier}{_against(value, run.data_return_mean)}."
        )
    elif returns:
        value = sum(returns) / len(returns)
        sentences.append(f"Its mean return {where} was {number(value)}{_against(value, run.data_return_mean)}.")
    if run is not standing.runs[0]:
        sentences.append(f"The search itself put {standing.runs[0].id} first.")
    return sentences


def _against(value: float, data: float | None) -> str:
    if data is None:
        return ""
    return f", {'above' if value > data else 'below' if value < data else 'equal to'} the data's {number(data)}"


def _rivals(standing: Standing) -> list[str]:
    gaps = {rival.run.id: rival.behind for rival in standing.contenders if rival.behind}
    if not gaps:
        return ["No other run has finished with a score to compare."] if len(standing.runs) > 1 else []
    unknown = [run_id for run_id, gap in gaps.items() if gap.interval is None]
    close = [run_id for run_id in standing.tied if run_id not in unknown]
    beaten = [run_id for run_id in gaps if run_id not in standing.tied]
    sentences = [f"It cannot be told apart from {_listed(close, 'or')}."] if close else []
    if unknown:
        lack = "seed" if any(len(c.run.members) == 1 for c in standing.contenders) else "episode"
        sentences.append(f"With only one {lack}, there is no telling whether it beats {_listed(unknown, 'or')}.")
    if beaten and not (standing.on_fresh or standing.can_be_firm):
        bias = ", which leaves out the estimator's own bias" if standing.estimated else ""
        sentences.append(f"Its lead over {_listed(beaten, 'and')} is more than seed noise{bias}.")
    elif beaten:
        noise = "seed and episode noise" if standing.on_fresh else "seed noise"
        sentences.append(f"It beats {_listed(beaten, 'and')} by more than {noise}.")
    if sum(run.status == "finished" for run in standing.runs) > len(standing.contenders):
        sentences.append(f"Only the top {len(standing.contenders)} runs are compared.")
    return sentences


def _without_fresh(standing: Standing) -> list[str]:
    reasons = standing.not_fresh
    if len(reasons) == len(standing.contenders) and len(set(reasons.values())) == 1:
        sentences = [f"There are no fresh episodes: {next(iter(reasons.values()))}"]
    else:
        sentences = [f"{run_id} has no fresh episodes: {reason}" for run_id, reason in reasons.items()]
    if len(standing.runs) > 1 and not standing.on_fresh:
        sentences.append("This verdict rests on the search's own scores, which flatter the winner.")
    return sentences


def _listed(names: list[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
