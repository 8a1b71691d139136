"""A small chilled-water plant. As a script, it writes half a year of its operator's log, and one more day."""

import numpy as np
import pandas as pd

SENSORS = ["supply_c", "outdoor_c", "load_kw", "power_kw"]
CONTROLS = ["chiller_pct", "fan_pct"]
STEPS = 64
"""Quarters of an hour, from 06:00 to 22:00."""


def run(control, days, seed):
    """All days at once. Gives the readings [day, step, sensor] and the settings [day, step, control]."""
    random = np.random.default_rng(seed)
    supply, outdoor, load, power = random.normal([9, 24, 250, 80], [1.5, 4, 50, 10], (days, 4)).T
    readings, settings = [], []
    for _ in range(STEPS):
        readings.append(np.column_stack([supply, outdoor, load, power]))
        settings.append(np.clip(control(readings[-1]), 0, 100))
        chiller, fan = settings[-1].T / 100
        cooling, condenser = 500 * chiller, outdoor + 20 * (1 - fan)
        power = cooling / (9 - 0.15 * condenser) + 60 * fan**3 + random.normal(0, 1, days)
        supply = supply + (load - cooling) / 100 + random.normal(0, 0.1, days)
        load = load + 0.1 * (250 + 8 * (outdoor - 24) - load) + random.normal(0, 15, days)
        outdoor = outdoor + random.normal(0, 0.2, days)
    return np.stack(readings, axis=1), np.stack(settings, axis=1)


def operator(seed):
    """Chases the supply temperature without a look at the load, runs the fan hard, and has an unsteady hand."""
    random = np.random.default_rng([seed, 1])

    def control(readings):
        chiller = 50 + 8 * (readings[:, 0] - 7)
        return np.column_stack([chiller, np.full_like(chiller, 70)]) + random.normal(0, [10, 15], (len(readings), 2))

    return control


def log(first_day, days, seed):
    rows = np.concatenate(run(operator(seed), days, seed), axis=2).reshape(days * STEPS, -1)
    clock = pd.date_range(first_day, periods=days * 96, freq="15min", name="timestamp")
    return pd.DataFrame(rows, clock[(clock.hour >= 6) & (clock.hour < 22)], SENSORS + CONTROLS).round(2)


if __name__ == "__main__":
    log("2025-04-01", 180, seed=0).to_csv("plant.csv")
    log("2025-09-28", 1, seed=1)[SENSORS].to_csv("today.csv")
