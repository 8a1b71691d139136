"""The candidate that a judged folder stands for: its pilot's winner, or else the judge's recommendation."""

from rlx.core.errors import UserError
from rlx.core.storage import Folder
from rlx.runs.pilot import pilot_file
from rlx.runs.verdict import Pick, Verdict


def decided(folder: Folder, verdict: Verdict) -> Pick:
    pilot = pilot_file(folder).read()
    if pilot and pilot.winner:
        return pilot.winner
    refuted = pilot.arms if pilot and pilot.verdict == "keep_baseline" else pilot.dropped if pilot else ()
    if verdict.recommended and verdict.recommended not in refuted:
        return verdict.recommended
    if verdict.recommended:
        raise UserError(f"{folder} stands for no policy, since its pilot did not confirm {verdict.recommended.name}.")
    named = [f"{pick.run_folder(folder).folder} --seed {pick.seed}" for pick in verdict.shortlist]
    shortlist = f"Its shortlist for `rlx pilot {folder}`: {'; '.join(named)}." if named else "Its shortlist is empty."
    raise UserError(f"{folder} stands for no policy: its verdict is keep_baseline. {verdict.reasons[0]} {shortlist}")
