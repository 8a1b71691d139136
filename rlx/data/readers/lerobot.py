"""LeRobot's folders, of versions 2 and 3. Their rows are tables, and their images and videos are left out."""

import dataclasses
import json
from pathlib import Path

from rlx.core.errors import DataError
from rlx.data.readers import table
from rlx.data.readers.log import Log
from rlx.data.readers.sources import files_in
from rlx.data.settings import ReadingSettings


def is_dataset(path: Path) -> bool:
    info = path / "meta" / "info.json"
    return info.is_file() and b'"codebase_version"' in info.read_bytes()


def read(folder: Path, settings: ReadingSettings, scratch: Path) -> Log:
    import pyarrow as pa

    from rlx.data.readers.arrow import open_parquet as parquet_file
    from rlx.data.readers.table.typed import open_parquet

    info = json.loads((folder / "meta" / "info.json").read_bytes())
    files = [file for file in files_in(folder / "data") if file.suffix == ".parquet"]
    if not files:
        raise DataError("This LeRobot dataset has no Parquet file under data. Download it whole.")
    images = [name for name, feature in info.get("features", {}).items() if feature.get("dtype") in ("image", "video")]
    schema = parquet_file(files[0]).schema_arrow
    names = [field.name for field in schema if field.name not in images and not pa.types.is_struct(field.type)]
    states = tuple(name for name in names if name.startswith("observation."))
    if not states and settings.observations is None:
        raise DataError("This LeRobot dataset has only images for observations, and rlx's networks take only vectors.")
    keys = {"observations": states, "actions": ("action",) if "action" in names else None}
    settings = dataclasses.replace(settings, **{k: v for k, v in keys.items() if getattr(settings, k) is None})  # type: ignore[arg-type]
    sources = (open_parquet(file, str(file.relative_to(folder)), names) for file in files)
    log = table.read_sources(sources, settings, scratch)
    if images:
        log.warnings.append(f"The images {', '.join(images)} are not used.")
    version = str(info["codebase_version"])[:8]
    return dataclasses.replace(log, format=f"LeRobot {version}", from_sensors=False)
