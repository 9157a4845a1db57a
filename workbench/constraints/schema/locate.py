"""Where things are in a JSON text that is well-formed as far as it goes."""

import json
import re
from collections.abc import Sequence

Path = tuple[str | int, ...]

_PIECE = re.compile(rb'(?P<string>"(?:\\.|[^"\\])*")|"(?s:.*)|[\[\]{},:]|[^\s\[\]{},:"]+')


class JsonSpans:
    """`spans` has the byte offsets of each finished value, and `path` leads to the open one."""

    def __init__(self, text: bytes) -> None:
        self.spans: dict[Path, tuple[int, int]] = {}
        keys: list[str | int | None] = []  # for each open container; None while a key is due
        starts: list[int] = []

        def finish(start: int, end: int) -> None:
            self.spans[tuple(key for key in keys if key is not None)] = start, end

        for piece in _PIECE.finditer(text):
            if piece[0] in (b"[", b"{"):
                keys.append(0 if piece[0] == b"[" else None)
                starts.append(piece.start())
            elif piece[0] in (b"]", b"}"):
                keys.pop()
                finish(starts.pop(), piece.end())
            elif piece[0] == b",":
                keys[-1] = keys[-1] + 1 if isinstance(keys[-1], int) else None
            elif keys and keys[-1] is None:
                keys[-1] = json.loads(piece[0]) if piece["string"] else None
            elif piece[0] != b":":
                finish(*piece.span())
        self.path: Path = tuple(key for key in keys if key is not None)


def write_path(path: Sequence[str | int]) -> str:
    """As JSONPath: `$.items[2]`."""
    steps = (
        f".{key}"
        if isinstance(key, str) and key.isidentifier()
        else f"[{json.dumps(key, ensure_ascii=False)}]"
        for key in path
    )
    return "$" + "".join(steps)
