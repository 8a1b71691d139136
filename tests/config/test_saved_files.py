"""Config files as people's editors save them."""

from pathlib import Path

import pytest

from rlx.config.files import read_file
from rlx.core.errors import ConfigError

TEXT = 'name: "Kühler\u00a0°C"  # a\u00a0note\nconfig:\n  train.seeds: [0, 1]\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_every_usual_encoding_gives_the_same_keys(encoding, ending):
    Path("sweep.yaml").write_bytes(TEXT.replace("\n", ending).encode(encoding))
    assert read_file("sweep.yaml") == {"name": "Kühler\u00a0°C", "config": {"train.seeds": [0, 1]}}


@pytest.mark.parametrize(("plain", "line"), [("name: ", 1), ("\n ", 3), ("0, ", 3)])
def test_a_no_break_space_is_named_with_its_line(plain, line):
    Path("sweep.yaml").write_text(TEXT.replace(plain, plain.replace(" ", "\u00a0")), encoding="utf-8")
    with pytest.raises(ConfigError, match=f"line {line} has a no-break space"):
        read_file("sweep.yaml")
