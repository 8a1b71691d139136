"""From a file's bytes to text."""

from rlx.core.errors import UserError

# Left to choose among all encodings, the library takes a Windows header with one ° or µ for Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "cp1252"]


def encoding_of(content: bytes, label: object, error: type[UserError]) -> str:
    from charset_normalizer import from_bytes

    if (match := from_bytes(content, cp_isolation=_ENCODINGS).best()) is None:
        raise error(f"{label} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8 (in Excel: CSV UTF-8).")
    return match.encoding
