"""Compiling the kernel. `pip install` runs this, and so does `python -m rlx.kernel.build` after an edit.

It imports nothing of rlx, since it runs before rlx's dependencies are installed.
"""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

HOME = Path(__file__).parent
FORMS = {
    "avx512": ("-DLANES=16", "-mavx512f", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512"),
    "avx2": ("-DLANES=8", "-mavx2", "-mfma"),
    "portable": ("-DLANES=4",),
}
"""The quickest first. Each is a library of its own, so no instruction reaches a processor that lacks it."""
_FLAGS = (
    "-std=c++17", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-fno-rtti",
    "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast",
)  # fmt: skip


def library_name(form: str) -> str:
    """It has the source's hash, so that a library from before an edit is never loaded."""
    sources = b"".join(file.read_bytes() for file in sorted([*HOME.glob("*.h"), *HOME.glob("*.cpp")]))
    return f"{form}-{platform.machine().lower()}-{hashlib.sha256(sources).hexdigest()[:12]}.so"


def compile_library(path: Path, flags: Sequence[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    subprocess.run([*compiler, *_FLAGS, *flags, HOME / "kernel.cpp", "-o", path], check=True, capture_output=True)


def build(folder: Path) -> list[Path]:
    """The libraries that could be compiled for this kind of machine. Without a compiler there are none."""
    built = []
    for form, flags in FORMS.items():
        if form == "portable" or platform.machine().lower() in ("x86_64", "amd64"):
            try:
                compile_library(path := folder / library_name(form), flags)
                built.append(path)
            except (OSError, subprocess.CalledProcessError) as error:
                detail = getattr(error, "stderr", b"").decode(errors="replace") or error
                print(f"rlx's {form} kernel was not built: {detail}", file=sys.stderr)
    for stale in set(folder.glob("*.so")) - set(built):
        stale.unlink()
    return built


if __name__ == "__main__":
    sys.exit(not build(HOME))
