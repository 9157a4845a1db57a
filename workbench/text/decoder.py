"""Bytes to text and back."""

import codecs

from workbench.errors import InputError


class StreamDecoder:
    """Decodes UTF-8 that arrives in pieces, holding back a character until it is whole.

    The pieces join to what `to_text` gives for all the bytes at once.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, data: bytes) -> str:
        """The characters that `data` completes."""
        if not isinstance(data, bytes | bytearray):
            raise InputError(f"expected a token's bytes, not {data!r:.80}")
        return self._decoder.decode(data)

    def flush(self) -> str:
        """End the stream. An unfinished character becomes U+FFFD."""
        return self._decoder.decode(b"", final=True)


def to_text(data: bytes | bytearray) -> str:
    """Decode UTF-8, with U+FFFD for whatever is not a whole character."""
    return data.decode(errors="replace")


def to_label(data: bytes) -> str:
    """Decode one token for display, with the bytes of a partial character as `\\xNN`."""
    return data.decode(errors="backslashreplace")


def as_bytes(name: str, text: object) -> bytes:
    """An argument that may be a string or bytes."""
    if isinstance(text, str):
        return to_bytes(text)
    if not isinstance(text, bytes | bytearray):
        raise InputError(f"{name} must be a string or bytes, not {text!r:.80}")
    return bytes(text)


def to_bytes(text: str) -> bytes:
    """Encode as UTF-8, or raise an InputError that points at the character that has none."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"the text has a lone surrogate, {text[error.start]!r}, at index {error.start}"
        ) from None
