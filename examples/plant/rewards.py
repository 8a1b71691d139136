"""Each argument is an array of [row, column], in the log's own units and in the order of data.observations."""


def cooling(next_s):
    """Hold the supply at 7 °C on little power. A miss of one degree costs as much as 10 kW."""
    supply, power = next_s[:, 0], next_s[:, 3]
    return -((supply - 7) ** 2) - power / 10


def heating(next_s):
    """Hold both of a TCLab's sensors at 40 °C."""
    return -abs(next_s - 40).mean(axis=1)
