"""Reading config files and command-line values into plain data, within limits of size and nesting."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlx.core.errors import ConfigError
from rlx.core.text import encoding_of

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 200_000
MAX_CHARACTERS = 10_000_000
MAX_DEPTH = 32
MAX_KEYS = 10_000
MAX_KEY_LENGTH = 1000
_MAX_DIGITS = 300


class Text(str):
    """A value as it was typed on the command line. The key's type decides what it means."""

    __slots__ = ()


def parsed(value: Any, what: str = "A value on the command line") -> Any:
    """Typed text as a Python literal or YAML, if it is either. Other values are returned as they are."""
    if not isinstance(value, Text):
        return value
    check_size(what, value)
    meant = _meaning(str(value), what)
    check_size(what, meant)
    return meant


def _meaning(text: str, what: str) -> Any:
    # D2C's command line takes Python literals, and YAML would read `[(256, 256), 2]` as a list of three.
    with contextlib.suppress(ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        return ast.literal_eval(text.strip())
    # YAML would also find comments, dates and mappings in ordinary text.
    if text.strip()[:1] not in ("[", "{") and text.strip().lower() not in ("true", "false", "null"):
        return text
    try:
        return _load_yaml(text, what)
    except ConfigError:
        raise
    except RecursionError:
        raise too_deep(what) from None
    except Exception:  # a tag such as !!bool raises whatever its conversion does
        return text


def _load_yaml(text: str, what: object) -> Any:
    from ruamel.yaml import YAML

    if re.search(r"([\[{]\s*){100}", text):  # the scanner would take seconds over them
        raise too_deep(what)
    yaml = YAML(typ="safe", pure=True)
    with warnings.catch_warnings(action="ignore"):  # they quote the text
        node = yaml.compose(text)
        check_size(what, node)  # now, because building the data expands each `<<` merge
        return None if node is None else yaml.constructor.construct_document(node)


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The mapping in a YAML file, or in a JSON5 one if its name ends in .json5 or .json."""
    import json5

    path, refusal = Path(path).expanduser(), None
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is over {MAX_FILE_BYTES:,} bytes, which is too large for a config file.")
        text = data.decode(encoding_of(data, path, ConfigError)).removeprefix("\ufeff")
        if not (is_json := path.suffix.lower() in (".json5", ".json")):
            _refuse_odd_spaces(text, path)
        content = json5.loads(text, allow_duplicate_keys=False) if is_json else _load_yaml(text, path)
    except ConfigError:
        raise
    except OSError as error:
        refusal = ConfigError(f"Cannot read {path}: {error.strerror}.")
    except RecursionError:
        refusal = too_deep(path)
    except Exception as error:
        refusal = ConfigError(f"Cannot read {path}: {_problem(error)}.")
    if refusal:  # raised out here, so that it has no chained exception
        raise refusal
    check_size(path, content)
    if not isinstance(content, dict | None):
        raise ConfigError(f"{path} must hold keys and their values.")
    return content or {}


def _refuse_odd_spaces(text: str, path: Path) -> None:
    """Text that is copied from a page or a document has spaces that YAML takes for letters."""
    for number, line in enumerate(text.splitlines(), start=1):
        bare = re.sub(r"""\"[^"]*"|'[^']*'|(^|\s)#.*""", "", line)
        if re.search(rf"(^|[-:,\[{{]) *{_ODD_SPACE}|{_ODD_SPACE} *($|[:,\]}}])", bare):
            raise ConfigError(
                f"Cannot read {path}: line {number} has a no-break space, or another invisible character, where YAML "
                "needs a plain space. Type that line's spaces again."
            )


_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_PROBLEMS = {
    "ReaderError": "it holds a control character",
    "DuplicateKeyError": "a key is given twice",
    "ScannerError": "there is a syntax error, such as a tab, an open quote, or a colon in text that needs quotes",
    "ParserError": "there is a syntax error, such as a wrong indent or an open bracket",
    "ComposerError": "there is an alias with no anchor, or a second document",
    "ConstructorError": "there is a tag, a merge or a key that rlx cannot read",
}


def _problem(error: Exception) -> str:
    """The kind and the place of a parser's error. Its own message quotes the file, which may hold a password."""
    kind = _PROBLEMS.get(type(error).__name__, "a value is not what its form or its tag says, as with 2024-13-45")
    if mark := getattr(error, "problem_mark", None) or getattr(error, "context_mark", None):
        return f"at line {mark.line + 1}, column {mark.column + 1}, {kind}"
    if place := re.fullmatch(r"<string>:(\d+) Unexpected .* at column (\d+)", str(error), re.DOTALL):  # json5's
        return f"at line {place[1]}, column {place[2]}, there is a syntax error"
    of_json5 = {"Duplicate key": _PROBLEMS["DuplicateKeyError"], "Empty strings": "it is empty"}
    return next((words for start, words in of_json5.items() if str(error).startswith(start)), kind)


def dotted(tree: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    """The leaves of a tree that may mix nesting with dotted keys."""
    check_size("The config", tree)
    for count, (key, value) in enumerate(_leaves(tree, ""), start=1):
        check_key(key, count)
        yield key, value


def _leaves(tree: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Text) and value.lstrip().startswith("{"):
            value = parsed(value, f"{prefix}{name}")
        if isinstance(value, Mapping) and value:
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def too_deep(what: object) -> ConfigError:
    return ConfigError(f"{what} is nested more than {MAX_DEPTH} levels deep, or contains itself.")


def check_size(what: object, tree: Any) -> None:
    """Refuse plain data, or YAML's nodes, past a limit. A part counts each time it is referred to, as by an alias."""
    from ruamel.yaml.nodes import MappingNode, Node

    values, characters, pending = 1, 0, [(tree, 0)]
    while pending:
        value, depth = pending.pop()
        if depth > MAX_DEPTH:
            raise too_deep(what)
        if isinstance(value, Node):
            value = [node for pair in value.value for node in pair] if isinstance(value, MappingNode) else value.value
        if isinstance(value, str | bytes):
            characters += len(value)
        elif isinstance(value, int) and abs(value) >= 10**_MAX_DIGITS:
            raise ConfigError(f"{what} holds a number of more than {_MAX_DIGITS} digits.")
        elif isinstance(value, np.ndarray | range):
            values += value.size if isinstance(value, np.ndarray) else len(value[:MAX_VALUES])
        elif isinstance(value, Mapping | list | tuple | set | frozenset):
            items = [*value, *value.values()] if isinstance(value, Mapping) else value
            values += len(items)
            pending += [(item, depth + 1) for item in items] if values <= MAX_VALUES else []
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            raise ConfigError(
                f"{what} is too large: the limit is {MAX_VALUES:,} keys and values, and {MAX_CHARACTERS:,} characters. "
                "A part counts each time it is used, as by a YAML alias."
            )


def check_key(key: str, count: int) -> None:
    """Refuse a dotted key that is too long or too deep, or that is one too many as the `count`th."""
    if len(key) > MAX_KEY_LENGTH or key.count(".") >= MAX_DEPTH:
        raise ConfigError(f"The key {key[:60]}... has more than {MAX_KEY_LENGTH:,} characters or {MAX_DEPTH} parts.")
    if count > MAX_KEYS:
        raise ConfigError(f"The config sets more than {MAX_KEYS:,} keys.")
