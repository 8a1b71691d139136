"""Ten process plants. Their actions are valve openings, in percent."""

from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from benchmarks.plants.plant import Plant


def noisy(values, deviation, random):
    return values + random.normal(0, deviation, len(values))


def wandering(values, mean, deviation, memory, random):
    """One step of a disturbance that keeps this mean and deviation."""
    return noisy(mean + memory * (values - mean), deviation * np.sqrt(1 - memory**2), random)


def jumping(values, low, high, chance, random):
    return np.where(random.random(len(values)) < chance, random.uniform(low, high, len(values)), values)


def integrated(memory, change):
    memory.integral = np.clip(memory.integral + change, -50, 50)
    return memory.integral


class Reactor(Plant):
    """A cooled, stirred tank. It yields more when it is hotter, and its operator keeps well below the limit."""

    name, trait = "reactor", "a hard limit, slow valves, sensor noise"
    readings, actions = ("TI101", "concentration", "feed_temperature"), ("coolant", "feed")
    max_move, history = (8, 3), 3
    limits: ClassVar = {"TI101": [None, 88]}
    gains, dither, persistence = (82, 3, 0.1, 52), (9, 9), 0.9

    def reset(self, count, random):
        heat, feed = random.normal(81, 1.5, count), random.normal(60, 1, count)
        return SimpleNamespace(heat=heat, feed=feed, left=random.normal(0.39, 0.02, count))

    def read(self, state, random):
        return [noisy(state.heat, 0.15, random), noisy(state.left, 0.003, random), state.feed]

    def step(self, state, actions, random):
        cooling, flow, made = 0.01 + 0.0008 * actions[0], 0.05 + 0.0015 * actions[1], 0
        for _ in range(4):
            reacted = 0.2 * np.exp((np.minimum(state.heat, 110) - 82) / 15) * state.left
            state.left = state.left + (flow * (1 - state.left) - reacted) / 4
            state.heat = (
                state.heat + (flow * (state.feed - state.heat) + 60 * reacted - cooling * (state.heat - 45)) / 4
            )
            made = made + reacted / 4
        state.feed = wandering(state.feed, 60, 1, 0.97, random)
        return 40 * made - 17 * flow - 0.005 * actions[0]

    def law(self, gains, readings, memory, state):
        error = readings[0] - gains[0]
        return [50 + gains[1] * error + integrated(memory, gains[2] * error), gains[3]]


class Tanks(Plant):
    """Two tanks, joined by a pipe, whose levels follow set points that jump."""

    name, trait = "tanks", "coupling, set points"
    readings, actions = ("level_1", "level_2", "target_1", "target_2"), ("pump_1", "pump_2")
    gains, dither = (1.5, 0.08, 0, 0), (12, 12)

    def reset(self, count, random):
        return SimpleNamespace(levels=random.uniform(35, 65, (2, count)), targets=random.uniform(40, 60, (2, count)))

    def read(self, state, random):
        return [*(noisy(level, 0.1, random) for level in state.levels), *state.targets]

    def step(self, state, actions, random):
        across = 0.04 * (state.levels[::-1] - state.levels)
        state.levels = np.clip(state.levels + 0.04 * actions - 0.28 * np.sqrt(state.levels) + across, 0, 100)
        rewards = -np.abs(state.levels - state.targets).sum(axis=0)
        state.targets = np.array([jumping(target, 40, 60, 0.02, random) for target in state.targets])
        return rewards

    def law(self, gains, readings, memory, state):
        errors, targets = readings[2:] - readings[:2], readings[2:]
        ahead = gains[2] * (targets - 50) + gains[3] * (targets - targets[::-1])
        return list(50 + gains[0] * errors + integrated(memory, gains[1] * errors) + ahead)


class Fermenter(Plant):
    """A fed batch. Too much sugar stops growth, and what is fed now is paid for by the cells of later."""

    name, trait = "fermenter", "late rewards"
    readings, actions = ("biomass", "sugar", "age"), ("feed",)
    steps, logged_episodes, first_action = 100, 200, 35
    gains, dither, persistence = (35, 0, 0, 0), (14,), 0.8

    def reset(self, count, random):
        return SimpleNamespace(
            cells=random.uniform(0.8, 1.2, count), sugar=random.uniform(0.5, 2, count), age=np.zeros(count)
        )

    def read(self, state, random):
        return [noisy(state.cells, 0.01, random), noisy(state.sugar, 0.02, random), state.age]

    def step(self, state, actions, random):
        eaten = np.minimum(0.2 * state.sugar / (0.5 + state.sugar + state.sugar**2 / 8) * state.cells, state.sugar)
        state.sugar = np.maximum(0.98 * state.sugar - eaten + 0.01 * actions[0], 0)
        state.cells = state.cells + 0.4 * eaten - 0.02 * state.cells - 0.002 * state.cells**2
        state.age = state.age + 1
        return 0.2 * state.cells - 0.006 * actions[0]

    def law(self, gains, readings, memory, state):
        return [
            gains[0] + gains[1] * (readings[0] - 4) - gains[2] * (readings[1] - 1) + gains[3] * (readings[2] - 50) / 10
        ]

    def search_spread(self):
        return np.array([10, 4, 4, 2])


class Room(Plant):
    """Its controller sees a draught that the log lacks, and opens the heater when the room is about to cool."""

    name, trait = "room", "an unlogged disturbance"
    readings, actions = ("temperature",), ("heater",)
    gains, dither = (3, 0.8), (0.1,)

    def reset(self, count, random):
        return SimpleNamespace(heat=random.normal(21, 0.5, count), draught=random.normal(0, 12, count))

    def read(self, state, random):
        return [noisy(state.heat, 0.02, random)]

    def step(self, state, actions, random):
        state.heat = state.heat + 0.04 * (actions[0] - 50 - state.draught) - 0.05 * (state.heat - 21)
        state.draught = wandering(state.draught, 0, 12, 0.995, random)
        return -((state.heat - 21) ** 2) - 0.01 * actions[0]

    def law(self, gains, readings, memory, state):
        return [50 + gains[0] * (21 - readings[0]) + gains[1] * state.draught]


class Exchanger(Plant):
    """Steam heats a flow, and the outlet's sensor lies four steps downstream."""

    name, trait = "exchanger", "dead time, sensor noise"
    readings, actions = ("outlet", "inlet", "flow", "target"), ("steam",)
    history = 6
    gains, dither = (0.4, 0.05, 0, 0, 0), (8,)

    def reset(self, count, random):
        heat, inlet, flow = random.normal(60, 2, count), random.normal(30, 2, count), random.normal(1, 0.08, count)
        return SimpleNamespace(pipe=[heat] * 5, inlet=inlet, flow=flow, target=random.uniform(54, 66, count))

    def read(self, state, random):
        return [noisy(state.pipe[0], 0.3, random), noisy(state.inlet, 0.1, random), state.flow, state.target]

    def step(self, state, actions, random):
        settled = state.inlet + 0.6 * actions[0] / state.flow
        state.pipe = [*state.pipe[1:], state.pipe[-1] + 0.2 * (settled - state.pipe[-1])]
        rewards = -np.abs(state.pipe[0] - state.target)
        state.inlet, state.flow = (
            wandering(state.inlet, 30, 2, 0.98, random),
            wandering(state.flow, 1, 0.08, 0.98, random),
        )
        state.target = jumping(state.target, 54, 66, 0.015, random)
        return rewards

    def law(self, gains, readings, memory, state):
        outlet, inlet, flow, target = readings
        ahead = gains[2] * (target - 60) + gains[3] * (30 - inlet) + 30 * gains[4] * (flow - 1)
        return [50 + gains[0] * (target - outlet) + integrated(memory, gains[1] * (target - outlet)) + ahead]


class Kiln(Plant):
    """A hotter bed burns more of its feed, and slowly heats the shell toward its limit."""

    name, trait = "kiln", "a hard limit on a slow reading"
    readings, actions = ("bed", "shell", "moisture"), ("fuel", "throughput")
    limits: ClassVar = {"shell": [None, 345]}
    gains, dither, persistence = (50, 48, 0, 0, 0), (9, 10), 0.9

    def reset(self, count, random):
        bed, shell = random.normal(1000, 25, count), random.normal(318, 6, count)
        return SimpleNamespace(bed=bed, shell=shell, moisture=random.normal(8, 1.5, count))

    def read(self, state, random):
        return [noisy(state.bed, 2, random), noisy(state.shell, 0.3, random), state.moisture]

    def step(self, state, actions, random):
        settled = 1000 + 7 * (actions[0] - 50) - 3 * (actions[1] - 50) - 12 * (state.moisture - 8)
        state.bed = state.bed + 0.15 * (settled - state.bed)
        state.shell = state.shell + 0.06 * (320 + 0.3 * (state.bed - 1000) - state.shell)
        state.moisture = wandering(state.moisture, 8, 1.5, 0.97, random)
        burnt = 1 / (1 + np.exp(-(state.bed - 960 - 3 * (actions[1] - 50)) / 50))
        return 0.05 * actions[1] * burnt - 0.012 * actions[0]

    def law(self, gains, readings, memory, state):
        bed, shell, moisture = readings
        fuel = gains[0] - gains[2] * (bed - 1050) / 10 - gains[3] * (shell - 335) + gains[4] * (moisture - 8)
        return [fuel, gains[1]]


class Level(Plant):
    """A surge tank under a proportional controller that was never disturbed on purpose."""

    name, trait = "level", "no excitation"
    readings, actions = ("level", "inflow"), ("valve",)
    gains, dither = (1.2, 0.3), (0,)

    def reset(self, count, random):
        return SimpleNamespace(level=random.normal(50, 4, count), inflow=random.normal(50, 8, count))

    def read(self, state, random):
        return [noisy(state.level, 0.1, random), state.inflow]

    def step(self, state, actions, random):
        state.level = np.clip(state.level + 0.1 * (state.inflow - actions[0] * np.sqrt(state.level / 50)), 0, 100)
        state.inflow = wandering(state.inflow, 50, 8, 0.95, random)
        return -np.abs(state.level - 50)

    def law(self, gains, readings, memory, state):
        return [50 + gains[0] * (readings[0] - 50) + gains[1] * (readings[1] - 50)]


class Dryer(Plant):
    """Grain passes a burner, and its moisture is measured at the end of a belt, twelve steps later."""

    name, trait = "dryer", "a long dead time, a hard limit"
    readings, actions = ("moisture", "inlet_moisture"), ("burner",)
    history = 16
    limits: ClassVar = {"moisture": [None, 16]}
    gains, dither, persistence = (12.5, 0.8, 0.05, 0), (7,), 0.7

    def reset(self, count, random):
        return SimpleNamespace(belt=[random.normal(12.5, 0.5, count)] * 13, inlet=random.normal(22, 1, count))

    def read(self, state, random):
        return [noisy(state.belt[0], 0.1, random), noisy(state.inlet, 0.05, random)]

    def step(self, state, actions, random):
        dried = state.belt[-1] + 0.4 * (state.inlet * np.exp(-0.0113 * actions[0]) - state.belt[-1])
        state.belt, state.inlet = [*state.belt[1:], dried], wandering(state.inlet, 22, 1, 0.97, random)
        return 3 - 0.03 * actions[0] - 0.3 * np.abs(state.belt[0] - 14)

    def law(self, gains, readings, memory, state):
        error = readings[0] - gains[0]
        return [50 + gains[1] * error + integrated(memory, gains[2] * error) + gains[3] * (readings[1] - 22)]

    def search_spread(self):
        return np.array([1, 1, 0.1, 2])


class Blender(Plant):
    """Its operator varies the dose by hand, while the water follows the flow by a fixed rule."""

    name, trait = "blender", "one action that is excited, and one that is not"
    readings, actions = ("strength", "flow"), ("dose", "water")
    gains, dither = (46, 0.5, 0, 0.8), (8, 0)

    def reset(self, count, random):
        return SimpleNamespace(strength=random.normal(46, 3, count), flow=random.normal(50, 6, count))

    def read(self, state, random):
        return [noisy(state.strength, 0.2, random), state.flow]

    def step(self, state, actions, random):
        settled = 100 * actions[0] / (state.flow + actions[1] + 1)
        state.strength, state.flow = (
            state.strength + 0.25 * (settled - state.strength),
            wandering(state.flow, 50, 6, 0.96, random),
        )
        return -np.abs(state.strength - 50) - 0.002 * (actions[1] - 50 - 0.8 * (state.flow - 50)) ** 2

    def law(self, gains, readings, memory, state):
        return [
            gains[0] + gains[1] * (50 - readings[0]) + gains[2] * (readings[1] - 50),
            50 + gains[3] * (readings[1] - 50),
        ]


class Boiler(Plant):
    """Steam pressure under a PI controller that was never disturbed on purpose, with a lag in the firing."""

    name, trait = "boiler", "no excitation, an integrating controller"
    readings, actions = ("pressure", "steam"), ("fuel",)
    gains, dither = (2.0, 0.05, 0.2), (0,)

    def reset(self, count, random):
        steam = random.normal(50, 7, count)
        return SimpleNamespace(pressure=random.normal(40, 1.5, count), steam=steam, fire=steam.copy())

    def read(self, state, random):
        return [noisy(state.pressure, 0.05, random), state.steam]

    def step(self, state, actions, random):
        state.fire = state.fire + 0.4 * (actions[0] - state.fire)
        state.pressure = np.clip(state.pressure + 0.05 * (state.fire - state.steam * state.pressure / 40), 0, 100)
        state.steam = wandering(state.steam, 50, 7, 0.97, random)
        return -np.abs(state.pressure - 40)

    def law(self, gains, readings, memory, state):
        error = 40 - readings[0]
        return [50 + gains[0] * error + integrated(memory, gains[1] * error) + gains[2] * (readings[1] - 50)]
