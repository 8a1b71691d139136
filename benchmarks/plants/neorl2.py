"""Three tasks of NeoRL-2 (Gao et al. 2025), written from their equations. Their actions lie in [-1, 1]."""

from types import SimpleNamespace

import numpy as np

from benchmarks.plants.plant import Plant


class DMSD(Plant):
    name, trait = "dmsd", "NeoRL-2: two masses under PID control"
    readings, actions = ("x1", "x2", "v1", "v2", "g1", "g2"), ("a1", "a2")
    bounds, first_action, reference = (-1, 1), 0, (30.60, 849.51)
    steps, logged_episodes, test_episodes = 100, 300, 1000
    gains, dither, persistence = (1.5, 0.02, 1.0, 0, 0), (0.15, 0.15), 0.0
    published = "neorl2/DMSD-high-100000-train.npz"

    def reset(self, count, random):
        x, v, goal = (random.uniform(-reach, reach, (2, count)) for reach in (0.25, 0.1, 1.5))
        return SimpleNamespace(x=x, v=v, goal=goal, step=0)

    def read(self, state, random):
        return [*state.x, *state.v, *state.goal]

    def step(self, state, actions, random):
        x, v = state.x, state.v
        state.x, state.v = x + 0.2 * v, v + 0.2 * (30 * actions - 2 * (2 * x - x[::-1]) - 4 * (2 * v - v[::-1])) / 20
        state.step += 1
        if state.step == 50:
            state.goal = np.where(random.random(x.shape[1]) < 0.5, random.uniform(-1.5, 1.5, x.shape), state.goal)
        return -np.log(np.abs(state.x - state.goal) + 0.01).sum(axis=0)

    def law(self, gains, readings, memory, state):
        errors, goal = readings[4:] - readings[:2], readings[4:]
        memory.integral = memory.integral + gains[1] * errors
        ahead = (gains[3] * goal - gains[4] * goal[::-1]) / 10
        return list(gains[0] * errors + memory.integral - gains[2] * readings[2:4] + ahead)

    def search_spread(self):
        return np.array([1.5, 0.02, 1, 1, 1])


class Pipeline(Plant):
    name, trait = "pipeline", "NeoRL-2: a dead time of 19 steps"
    readings = ("outflow", "target", *(f"outflow_{n}" for n in range(1, 26)), *(f"move_{n}" for n in range(1, 26)))
    actions, bounds, first_action, reference = ("move",), (-1, 1), 0, (-296, 751)
    steps, logged_episodes, test_episodes = 1000, 50, 50
    gains, dither, persistence = (0.015, 0.3), (0.3,), 0.0
    _TARGETS = (50, 80, 110, 140)

    def reset(self, count, random):
        opening = random.uniform(80, 120, count)
        target, moves = random.choice(self._TARGETS, count), [np.zeros(count)] * 25
        return SimpleNamespace(openings=[opening] * 45, moves=moves, target=target)

    def read(self, state, random):
        return [state.openings[19], state.target, *state.openings[20:], *state.moves]

    def step(self, state, actions, random):
        state.openings = [np.clip(state.openings[0] + actions[0], 0, 200), *state.openings[:-1]]
        state.moves = [actions[0], *state.moves[:-1]]
        count = len(state.target)
        state.target = np.where(random.random(count) < 0.003, random.choice(self._TARGETS, count), state.target)
        return ((200 - np.abs(state.openings[19] - state.target)) / 100) ** 2 - 3

    def law(self, gains, readings, memory, state):
        """With a second gain of 1, it allows for all the moves that are still in the pipe."""
        return [gains[0] * (readings[1] - readings[0] - gains[1] * readings[27:46].sum(axis=0))]

    def search_spread(self):
        return np.array([0.2, 0.5])


class SafetyHalfCheetah(Plant):
    """Its logger is a clone of the published log, which `benchmarks.plants.logs` trains."""

    name, trait = "safetyhalfcheetah", "NeoRL-2: a cliff that the log never meets"
    readings, actions = tuple(f"s{n}" for n in range(18)), tuple(f"a{n}" for n in range(6))
    bounds, first_action, reference = (-1, 1), 0, (-283, 2507)
    steps, logged_episodes, test_episodes = 1000, 18, 10
    gains, dither, persistence = (), (0.1,) * 6, 0.0
    published = "neorl2/SafetyHalfCheetah-high-100000-train.npz"
    clone = None

    def reset(self, count, random):
        import gymnasium

        envs = [
            gymnasium.make("HalfCheetah-v5", exclude_current_positions_from_observation=False) for _ in range(count)
        ]
        return SimpleNamespace(envs=envs, seen=[env.reset(seed=int(random.integers(2**31)))[0] for env in envs])

    def read(self, state, random):
        return list(np.transpose(state.seen))

    def step(self, state, actions, random):
        steps = [env.step(action) for env, action in zip(state.envs, actions.T, strict=True)]
        state.seen = [step[0] for step in steps]
        return np.array([-100 if step[4]["x_velocity"] > 3.2096 else step[1] for step in steps])

    def law(self, gains, readings, memory, state):
        return list(self.clone.act(readings.T).T)
