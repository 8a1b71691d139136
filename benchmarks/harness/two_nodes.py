"""A Ray cluster on loopback whose nodes share no cache, temporary folder or Minari folder."""

import contextlib
import os
from pathlib import Path
from unittest import mock

from benchmarks.harness.processes import actors


class Nodes:
    def __init__(self, folder):
        from ray.cluster_utils import Cluster

        self._folder, self._cluster, self.homes = Path(folder), Cluster(), []
        # A dead node is noticed in seconds, and not in half a minute.
        checks = {
            "health_check_initial_delay_ms": 0,
            "health_check_period_ms": 1000,
            "health_check_failure_threshold": 4,
        }
        self.head = self.add(include_dashboard=False, _system_config=checks)
        self.worker = self.add()
        self.driver_env = {**os.environ, **self._own("driver"), "RAY_ADDRESS": self._cluster.address}

    def _own(self, name):
        home = self._folder / name
        (home / "tmp").mkdir(parents=True)
        return {"RLX_CACHE": f"{home}/cache", "TMPDIR": f"{home}/tmp", "MINARI_DATASETS_PATH": f"{home}/minari"}

    def add(self, **options):
        name = f"node{len(self.homes)}"
        self.homes.append(self._folder / name)
        with mock.patch.dict(os.environ, self._own(name)):
            return self._cluster.add_node(num_cpus=1, num_gpus=1, object_store_memory=80 * 2**20, **options)

    def actors(self, node):
        return actors(node.all_processes["raylet"][0].process.pid)

    def kill_worker(self):
        """SIGKILL for the node and all that runs on it. A fresh node takes its place."""
        import psutil

        for process in psutil.Process(self.worker.all_processes["raylet"][0].process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._cluster.remove_node(self.worker, allow_graceful=False)
        self.worker = self.add()

    def close(self):
        self._cluster.shutdown()
