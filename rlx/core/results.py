"""What a public function returns, where its command prints a JSON object."""

from typing import Any


class Result(dict[str, Any]):
    """The JSON object, whose fields can also be read as attributes, at any depth."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__({key: _wrapped(value) for key, value in fields.items()})

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The result has no field {name}. It has {', '.join(self)}.") from None


def _wrapped(value: Any) -> Any:
    if isinstance(value, dict):
        return Result(value)
    return [_wrapped(item) for item in value] if isinstance(value, list | tuple) else value
