"""What a real plant does not allow: `python try_out.py SWEEP` runs each of a sweep's policies on the true plant."""

import sys

import numpy as np
from plant import STEPS, operator, run
from rewards import cooling

import rlx

DAYS, SEED, DISCOUNT = 200, 2, 0.9


def true_value(control):
    following = run(control, DAYS, SEED)[0][:, 1:]
    rewards = cooling(np.concatenate(following)).reshape(DAYS, -1)
    return (rewards @ DISCOUNT ** np.arange(STEPS - 1)).mean()


results = rlx.load_results(sys.argv[1])
true = [true_value(rlx.load_policy(row.run_dir, row.seed).act) for row in results.itertuples()]
table = results[["run", "eval/fqe", "eval/mb_ope", "support/unsupported"]].assign(true=true)
print(table.groupby("run", sort=False).mean().round(2))
print(f"The operator: {true_value(operator(SEED)):.2f}")
