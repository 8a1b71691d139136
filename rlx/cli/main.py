"""The entry point: parses the arguments, runs one command, and turns its errors into exit statuses."""

import contextlib
import importlib
import io
import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rlx.cli.arguments import parse_arguments
from rlx.core.errors import RlxError, UserError
from rlx.core.garbage import importing
from rlx.core.imports import code_scope
from rlx.core.memory import explained_memory_errors
from rlx.tracking.launching import start_early

if TYPE_CHECKING:
    from rlx.cli.outcome import Outcome

log = logging.getLogger("rlx")


def main(argv: Sequence[str] | None = None) -> int:
    _encode_stdout(errors="backslashreplace")  # Windows gives a pipe a code page that lacks letters such as γ
    with _messages_on_stderr():
        try:
            arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
            if argv is None and arguments.function in ("train", "online") and "tracking.enabled" not in arguments.keys:
                start_early()
            with importing(own_process=argv is None):
                command = getattr(importlib.import_module(f"rlx.cli.{arguments.module}"), arguments.function)
            with _stdout_to_stderr(), code_scope(), explained_memory_errors():
                outcome = command(arguments)
            _print_result(outcome, as_json=arguments.json)
        except RlxError as error:
            log.error(str(error))
            return 2 if isinstance(error, UserError) else 1
        except KeyboardInterrupt:
            return 130
        if outcome.complaint:
            log.error(outcome.complaint)
        return outcome.status


def _encode_stdout(*, encoding: str | None = None, errors: str | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=encoding, errors=errors)


def _print_result(outcome: "Outcome", *, as_json: bool) -> None:
    try:
        if outcome.spooled is None:
            print(json.dumps(outcome.json, allow_nan=False) if as_json else outcome.text)
        else:
            _encode_stdout(encoding="utf-8")  # data, which must read the same as in a file from --out
            with outcome.spooled as file:
                file.seek(0)
                shutil.copyfileobj(file, sys.stdout)
        sys.stdout.flush()
    except OSError as error:
        # Python flushes standard output again as it exits, and would report the same failure.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise RlxError(f"Cannot write the result to standard output: {error.strerror or error}.") from error


class _Messages(logging.Handler):
    """Says each thing once, on whatever standard error is at the time, which a progress bar may replace."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno == logging.WARNING:
            if text in self._said:
                return
            self._said.add(text)
        label = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        print(label + text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def _messages_on_stderr() -> Iterator[None]:
    handler, level = _Messages(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result, whatever libraries and child processes print."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
