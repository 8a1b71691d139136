"""How often a simulated pilot confirms a policy, with the default 60 episodes.

    python -m benchmarks.pilots

Returns have a deviation of 1, and the baseline's mean is 0. Each cell is 2,000 pilots.
"""

import numpy as np

from rlx.runs.pilot import BASELINE, Episode
from rlx.runs.verdict import Baseline
from rlx.verdicts.pilot_rule import standing

LOGGED = Baseline(
    value=0, deviation=1, episodes=100, steps=100, cost_rate=None, cost_deviation=None, usual_cost=1,
    allowed_cost_rate=None, limits=(),
)  # fmt: skip
NOISES = {
    "normal": lambda random, own: random.normal(),
    "skewed": lambda random, own: 1 - random.exponential(),
    "skewed apart": lambda random, own: (1 if own else -1) * (1 - random.exponential()),
}
"""In the last, the policy's rare episodes are bad and the baseline's good, which misleads a t-test most."""


def confirmations(gains, noise, pilots):
    """The share of pilots that confirm a policy, and their mean number of episodes."""
    random, means = np.random.default_rng(0), {BASELINE: 0, **{str(arm): gain for arm, gain in enumerate(gains)}}
    confirmed = spent = 0
    for _ in range(pilots):
        episodes = []
        while (now := standing(list(means)[1:], episodes, LOGGED, 60)).next:
            episodes += [Episode(name, means[name] + NOISES[noise](random, name != BASELINE)) for name in now.next]
        confirmed, spent = confirmed + (now.verdict == "confirmed"), spent + len(episodes)
    return confirmed / pilots, spent / pilots


if __name__ == "__main__":
    print(f"| The policies' true gains | {' | '.join(NOISES)} | Episodes |\n|---|---|---|---|---|")
    for gains in ([0], [0] * 5, [1], [0, 0, 1], [0, 0, 3]):
        cells = [confirmations(gains, noise, 2000) for noise in NOISES]
        print(f"| {gains} | {' | '.join(f'{share:.1%}' for share, _ in cells)} | {cells[0][1]:.0f} |", flush=True)
