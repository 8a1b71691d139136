"""Runs whose policies are set by hand, so that what the judge should say of each is known."""

import rlx
from benchmarks.harness import ROOT
from benchmarks.harness.samples import SMALL
from tests.support.heater import HYBRID, KEYS

JUDGE = {"env.learned": {**HYBRID["env.learned"], "hybrid": {**HYBRID["env.learned"]["hybrid"], "models": 3}}}


def holding(data, out, *actions, keys=KEYS):
    """A run with a seed for each action, which it holds whatever it reads. The bounds must be 0 to 100."""
    own = {
        "imports": [str(ROOT / "tests/support/holding.py")],
        "train.seeds": list(range(len(actions))),
        "hp.level": [action / 50 - 1 for action in actions],
    }
    return rlx.train("holding", data, {**SMALL, **keys, **own, "train.total_train_steps": 1}, out=out).run_dir
