"""From a file's bytes to text."""

from rlx.core.errors import UserError

# In order of preference. Left to choose, the library takes a Windows header with one ° or µ for Chinese, and UTF-8
# with a few minus signs for Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "utf_16_le"]


def encoding_of(content: bytes, label: object, error: type[UserError]) -> str:
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1)
    if not (fitting := [name for match in matches for name in match.could_be_from_charset]):
        raise error(f"{label} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8 (in Excel: CSV UTF-8).")
    return min(fitting, key=_ENCODINGS.index)
