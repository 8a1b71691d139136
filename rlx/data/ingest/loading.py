"""Opening a dataset through the cache."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rlx.core.errors import ConfigError, DataError
from rlx.core.records import digest
from rlx.core.settings import changed_fields
from rlx.data.dataset import Dataset, Info
from rlx.data.ingest import cache, mixing
from rlx.data.ingest.array_store import TableWriter
from rlx.data.ingest.build import build
from rlx.data.ingest.functions import StepFunction, step_functions
from rlx.data.readers import read, read_memory
from rlx.data.readers.sources import DatasetFiles, MissingData
from rlx.data.settings import DataSettings, ReadingSettings


def open_dataset(
    settings: DataSettings, *, source: Any = None, functions: Mapping[str, Callable[..., Any]] | None = None
) -> Dataset:
    """`source` (arrays or a DataFrame) stands in for `data.path`, and `functions` for the named ones."""
    if source is None and settings.path is None:
        raise ConfigError("No dataset was named. Give one after the algorithm, or set data.path.")
    loaded = step_functions(settings, functions or {})
    first = (
        _open_file(settings.path or "", settings, loaded) if source is None else _open_memory(source, settings, loaded)
    )
    if not mixing.is_needed(settings):
        return dataclasses.replace(first, functions=loaded)
    parts = [first, *(_open_file(name, settings, loaded) for name in settings.mix)]
    inputs = [(part.fingerprint, dataclasses.asdict(part.info)) for part in parts]
    for _, info in inputs:
        del info["spaces"]["images"]  # the fingerprint covers them
    key = digest([inputs, settings.path, settings.mix, [getattr(settings, name) for name in mixing.KEYS]])
    mixed = cache.cached(key, lambda scratch: mixing.mix(parts, settings, scratch / "table"))
    return dataclasses.replace(mixed, functions=loaded)


def reopen_dataset(settings: DataSettings, fingerprint: str) -> Dataset:
    """The dataset that a run began with. If this machine has it cached, its source is not read again."""
    with cache.exclusive(fingerprint):  # trials that start together convert it once
        if (dataset := cache.lookup(fingerprint)) is not None:
            return dataset
        lost = "The cache has no copy of this run's data, or a damaged one."
        if settings.path is None:
            raise ConfigError(f"{lost} It came from no file, so open it again with rlx.load_dataset, or set data.path.")
        try:
            dataset = open_dataset(settings)
        except MissingData as error:
            raise MissingData(f"{error} {lost}") from error
        except DataError:
            if (dataset := unmended(settings, fingerprint)) is None:
                raise
    if dataset.fingerprint != fingerprint and (dataset := unmended(settings, fingerprint)) is None:
        raise DataError(
            f"{settings.path} is no longer the data that this run began with, or rlx now reads it differently."
        )
    return dataset


def unmended(settings: DataSettings, fingerprint: str) -> Dataset | None:
    """The data with no repair made, as rlx 0.1.0 read it, if that has the fingerprint."""
    literal = {"time_limit": "none", "split_at_jumps": False, "action_shift": 0, "rescale_actions": "none"}
    unset: dict[str, Any] = {key: value for key, value in literal.items() if getattr(settings, key) is None}
    with contextlib.suppress(DataError):
        if (
            dataset := open_dataset(dataclasses.replace(settings, **unset, trust_values=True))
        ).fingerprint == fingerprint:
            return dataset
    return None


def reading_keys() -> list[str]:
    """The settings that shape a dataset as it is opened."""
    read = [item.name for item in dataclasses.fields(ReadingSettings)]
    return [*read, "mix", "mix_shares", "best_episodes", "action_noise"]


def reading_keys_set(settings: DataSettings) -> list[str]:
    """The reading settings that differ from their defaults, as dotted keys."""
    return [f"data.{name}" for name in changed_fields(settings, DataSettings) if name in reading_keys()]


def _open_file(name: str, settings: ReadingSettings, functions: Mapping[str, StepFunction]) -> Dataset:
    source = DatasetFiles(name)
    before = source.signature()

    def convert(scratch: Path) -> tuple[TableWriter, Info]:
        try:
            with read(source.fetch(scratch), settings, scratch) as log:
                converted = build(log, settings, functions, scratch / "table")
        except DataError as error:
            raise DataError(f"{name}: {error}", error.likely) from error
        if source.signature() != before:
            raise DataError(f"{name} changed while it was being read. Read a copy that stays still.")
        return converted

    reading = {item.name: getattr(settings, item.name) for item in dataclasses.fields(ReadingSettings)}
    if settings.images is None:  # so the key is the one that earlier versions cached the source under
        del reading["images"]
    # A function may depend on anything, so its results are computed afresh each time.
    return cache.cached(digest([before, reading]), convert, afresh=bool(functions))


def _open_memory(source: Any, settings: ReadingSettings, functions: Mapping[str, StepFunction]) -> Dataset:
    def convert(scratch: Path) -> tuple[TableWriter, Info]:
        return build(read_memory(source, settings, scratch), settings, functions, scratch / "table")

    return cache.cached("memory", convert, afresh=True)
