"""Whether a cluster can hold a sweep's trials, and what the sweep waits for while it does not."""

import logging
import math
import time
from collections.abc import Mapping

from rlx.config.sweep import Resources
from rlx.core.errors import ConfigError
from rlx.core.wording import counted
from rlx.rllib.ray_internals import autoscaler_gives_up_on

log = logging.getLogger("rlx")

_LOOK_SECONDS = 1
_BUSY_SECONDS = 15
"""A trial's process takes a while to start, during which its resources look taken."""
_REPEAT_SECONDS = 300
_VERDICT_SECONDS = 6
"""Longer than one round of the autoscaler, which may be between two tries at starting a node."""


def bundle(resources: Resources) -> dict[str, float]:
    """What one trial reserves, in Ray's names."""
    return {"CPU": resources.cpu, "GPU": resources.gpu}


def require_room_here(resources: Resources) -> None:
    """For a Ray that was started on this machine alone, and so cannot grow."""
    import ray

    have = ray.cluster_resources()
    for name, wanted in bundle(resources).items():
        if wanted > have.get(name, 0):
            raise ConfigError(f"resources.{name.lower()} is {wanted:g}, but this machine has {have.get(name, 0):g}.")


class CapacityWatch:
    def __init__(self, resources: Resources) -> None:
        self._wanted = {name: amount for name, amount in bundle(resources).items() if amount}
        self._has_run = False
        self._waiting_since = self._infeasible_since = math.inf
        self._looked_at = self._said_at = -math.inf
        self._said = ""

    def look(self, *, running: bool, waiting: bool) -> None:
        """Say why no trial runs, or raise `ConfigError` if none ever will. A sweep that has begun is not refused."""
        import ray

        now = time.monotonic()
        self._has_run |= running
        self._waiting_since = min(self._waiting_since, now) if waiting and not running else math.inf
        if self._waiting_since == math.inf or now - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = now
        nodes: list[dict[str, float]] = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        needs = f"Each trial needs {self._text(self._wanted)}"
        if any(map(self._fits, nodes)):
            self._infeasible_since = math.inf
            if now - self._waiting_since > _BUSY_SECONDS:
                free, total = self._text(ray.available_resources()), self._text(ray.cluster_resources())
                self._say(f"Waiting for a trial to start. {needs}. The cluster has {total}, of which {free} are free.")
            return
        largest = max(nodes or [{}], key=lambda node: [node.get(name, 0) for name in reversed(self._wanted)])
        lack = f"{needs} on one node. The cluster has {counted(len(nodes), 'node')}, the largest with "
        lack += f"{self._text(largest)}."
        infeasible = not self._has_run and autoscaler_gives_up_on(self._wanted)
        self._infeasible_since = min(self._infeasible_since, now) if infeasible else math.inf
        if now - self._infeasible_since > _VERDICT_SECONDS:
            keys = " or ".join(f"resources.{name.lower()}" for name in self._wanted)
            raise ConfigError(f"{lack} Its autoscaler can add no node that fits. Lower {keys}, or allow larger nodes.")
        self._say(
            f"Waiting for a node. {lack} Unless an autoscaler adds one, add it yourself, or stop and ask for less."
        )

    def _fits(self, node: Mapping[str, float]) -> bool:
        return all(node.get(name, 0) >= amount for name, amount in self._wanted.items())

    def _text(self, resources: Mapping[str, float]) -> str:
        return " and ".join(f"{resources.get(name, 0):g} {name}" for name in self._wanted)

    def _say(self, message: str) -> None:
        since = self._looked_at - self._said_at
        if since > (_REPEAT_SECONDS if message == self._said else _BUSY_SECONDS):
            self._said, self._said_at = message, self._looked_at
            log.info(message)
