"""All of a log's problems at once, and the command that would train on it."""

import json
import shlex
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from rlx.core.errors import DataError, UserError

T = TypeVar("T")
_MOST = 10


def without_problems(attempt: Callable[[dict[str, Any]], T], command: Callable[[T, Mapping[str, Any]], str]) -> T:
    """What `attempt` gives with no further key. If that is refused, the likeliest keys uncover what else would be."""
    keys: dict[str, Any] = {}
    problems: list[UserError] = []
    while True:
        try:
            result = attempt(keys)
        except UserError as error:
            problems.append(error)
            if len(problems) < _MOST and any(keys.get(key) != value for key, value in error.likely.items()):
                keys |= error.likely
                continue
            if len(problems) == 1:
                raise
            ending = f"The last shows only with {flags(keys)}. Mend it, and inspect the log again."
        else:
            if not problems:
                return result
            ending = f"If the likeliest reading of each is right, this trains on it:\n  {command(result, keys)}"
        listed = [f"{number}. " * (len(problems) > 1) + str(each) for number, each in enumerate(problems, start=1)]
        raise DataError("\n".join([f"The log has {len(problems)} problems."] * (len(problems) > 1) + [*listed, ending]))


def flags(keys: Mapping[str, Any]) -> str:
    """As they are typed in a shell."""
    texts = {key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for key, v in keys.items()}
    return " ".join(f"--{key}={shlex.quote(text)}" for key, text in texts.items())
