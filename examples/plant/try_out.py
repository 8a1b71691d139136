"""Stands in for the plant in a pilot: `python try_out.py FOLDER` runs the days that `rlx pilot` asks for.

It adds each day to `results.csv`, and at the end says what the policy truly gains, which no real plant would.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from plant import operator, run
from rewards import cooling

import rlx


def returns(control, days, seed):
    following = run(control, days, seed)[0][:, 1:]
    return cooling(np.concatenate(following)).reshape(days, -1).sum(axis=1)


def controller(policy):
    policy.reset()
    # A policy that sees its previous actions needs the applied ones once, and then goes on from its own answers.
    applied = iter([[50, 70]])
    return lambda readings: policy.act(readings, previous_actions=tiled(next(applied, None), len(readings)))


def tiled(action, rows):
    return action and np.tile(action, (rows, 1))


def pilot(*more):
    command = [sys.executable, "-m", "rlx", "pilot", folder, "--json", *more]
    return json.loads(subprocess.check_output(command))


folder, rows = sys.argv[1], ["policy,return"]
state = pilot()
policies = {each["name"]: rlx.load_policy(each["run_dir"], each["seed"]) for each in state["policies"]}
while state["next"]:
    for name in state["next"]:
        day = 100 + len(rows)
        control = operator(day) if name == "baseline" else controller(policies[name])
        rows.append(f"{name},{returns(control, 1, day)[0]:.2f}")
    Path("results.csv").write_text("\n".join(rows))
    state = pilot("--results=results.csv")
print(state["summary"])
logged = returns(operator(2), 1000, 2).mean()
for name, policy in policies.items():
    print(f"Over 1,000 days, {name} gains {returns(controller(policy), 1000, 2).mean() - logged:.1f}")
