"""What the evidence says of one candidate, whether it came from models or from an environment."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from rlx.core.wording import number
from rlx.runs.verdict import Candidate, Curves, Finding, Pick
from rlx.verdicts.candidates import Entrant
from rlx.verdicts.vetoes import Veto


class Gain(NamedTuple):
    value: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Weighed:
    pick: Pick
    entrant: Entrant
    gain: Gain | None = None
    cost_rate: float | None = None
    vetoes: tuple[Veto, ...] = ()
    doubt: str | None = None
    """Why the gain, if there is one, settles nothing."""
    paths: tuple[Curves, ...] = ()

    @classmethod
    def broken(cls, entrant: Entrant, pick: Pick) -> "Weighed":
        return cls(pick=pick, entrant=entrant, vetoes=(Veto("Its actions, or their results, were not finite."),))

    @property
    def finding(self) -> Finding:
        if self.vetoes:
            return "vetoed"
        if self.gain and self.gain.high < 0:
            return "likely_worse"
        return "likely_better" if self.gain and self.gain.low > 0 and not self.doubt else "cannot_tell"

    @property
    def order(self) -> tuple[int, float]:
        """The most promising sort first: by their finding, and then by their lower bound."""
        findings = ("likely_better", "cannot_tell", "likely_worse", "vetoed")
        return findings.index(self.finding), -self.gain.low if self.gain else 0

    def candidate(self) -> Candidate:
        reasons = [veto.reason for veto in self.vetoes] or ([self.doubt] if self.doubt else [])
        if not reasons and self.gain:
            reasons = [f"Its gain lies between {number(self.gain.low)} and {number(self.gain.high)}."]
        gain, low, high = self.gain or (None, None, None)
        return Candidate(
            pick=self.pick,
            settings=self.entrant.settings,
            verdict=self.finding,
            gain=gain,
            gain_low=low,
            gain_high=high,
            cost_rate=self.cost_rate,
            reasons=tuple(reasons),
        )


class Evidence(NamedTuple):
    basis: Literal["models", "environment", "none"]
    weighed: list[Weighed]
    checks: tuple[str, ...] = ()
    failure: str | None = None
    """Why it can support no candidate at all."""
