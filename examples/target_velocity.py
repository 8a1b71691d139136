"""SAC on HalfCheetah, with a target velocity that you choose for each epoch."""

import rlx


def choose_task(epoch):
    return {"velocity": min(0.5 + 0.1 * epoch, 2.0)}


if __name__ == "__main__":  # the workers import this file
    online = {"tasks": choose_task, "observe_task": True, "budget": 200_000, "epoch": 10_000}
    settings = {"online": online, "online.num_envs": 2, "online.workers": True}
    run = rlx.train_online("sac", "rlx/HalfCheetahVel-v0", settings, out="runs/target-velocity")
    print(run.score)
