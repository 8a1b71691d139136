"""Compiles the native kernel as rlx is installed. Without a compiler, rlx installs all the same, and uses torch."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        home = Path(self.root, "rlx/kernel")
        build = runpy.run_path(str(home / "build.py"))["build"]
        if version == "editable":
            build(home)
            return
        self._scratch = tempfile.TemporaryDirectory()
        if libraries := build(Path(self._scratch.name)):
            build_data["force_include"] |= {str(library): f"rlx/kernel/{library.name}" for library in libraries}
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
