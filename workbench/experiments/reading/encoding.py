"""From a file's bytes to its text."""

import re

from workbench.errors import FileError, InputError, warn

_UNICODE = (
    *("ascii", "utf-8", "utf-8-sig"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
)
_WINDOWS = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp874", "cp932", "cp949", "cp950", "gb18030"),
)
"""What Windows and Excel write, less Vietnamese cp1258, which is guessed for Portuguese too."""


def decode(data: bytes, encoding: str | None, source: str) -> str:
    """The text, with every kind of line end as a newline and no byte order marks."""
    name = encoding or _detect(data)
    try:
        text = data.decode(name)
    except LookupError:
        raise InputError(f"there is no text encoding {encoding!r:.40}") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(name, "replace").count("\n") + 1
        raise FileError(f"line {line} is not {name}; name the encoding with encoding=") from None
    if "\0" in text:
        raise FileError("it is not text; pass format= if its name is wrong, or else encoding=")
    if not encoding and name not in _UNICODE and not text.isascii():
        warn(
            f"{source} is not valid Unicode, and was read as {name}, which is a guess. Check its "
            f"text, then pass encoding={name!r} or the right one"
        )
    text = re.sub(r"\r+\n|\r", "\n", text).removesuffix("\x1a")
    return re.sub("^\ufeff+", "", text, flags=re.MULTILINE)  # files that were joined have several


def _detect(data: bytes) -> str:
    import chardet

    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_UNICODE + _WINDOWS, compat_names=False
    )
    return found["encoding"] or "utf-8"  # ASCII with control characters is given no name
