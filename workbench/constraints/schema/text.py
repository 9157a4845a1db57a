"""A text that grows without being copied, so that all the states of a long one take linear room."""

import hashlib

_BLOCK = 128
_DIGEST = 16


class Text:
    """Immutable bytes: a last block, after a chain of full ones that longer texts share.

    `key` is a digest of the full blocks and then the last block, so equal texts have equal keys.
    """

    __slots__ = ("_before", "key", "length")

    def __init__(
        self, before: "Text | None" = None, key: bytes = bytes(_DIGEST), length: int = 0
    ) -> None:
        self._before, self.key, self.length = before, key, length

    def extended(self, data: bytes) -> "Text":
        before, key, length = self._before, self.key, self.length
        taken, room = 0, _DIGEST + _BLOCK - len(key)
        while len(data) - taken > room:
            before = Text(before, key + data[taken : taken + room], length + taken + room)
            key = hashlib.blake2b(before.key, digest_size=_DIGEST).digest()
            taken, room = taken + room, _BLOCK
        return Text(before, key + data[taken:], length + len(data))

    def since(self, offset: int) -> bytes:
        """The bytes from an offset on. The cost is that of their number."""
        wanted = self.length - offset
        if wanted <= len(self.key) - _DIGEST:
            return self.key[len(self.key) - wanted :]
        blocks, text = [], self
        while text._before is not None and text._before.length > offset:
            blocks.append(text.key[_DIGEST:])
            text = text._before
        return text.since(offset) + b"".join(reversed(blocks))

    def shared(self, other: "Text", least: int) -> int | None:
        """The length of the common prefix, or None if it is under `least`."""
        mine, theirs = self, other
        while mine.key[:_DIGEST] != theirs.key[:_DIGEST]:
            if mine.length < theirs.length:
                mine, theirs = theirs, mine
            if mine._before is None or theirs.length < least:
                return None
            mine = mine._before
        size = min(len(mine.key), len(theirs.key))
        differing = int.from_bytes(mine.key[:size]) ^ int.from_bytes(theirs.key[:size])
        length = mine.length - len(mine.key) + size - (differing.bit_length() + 7) // 8
        return length if length >= least else None
