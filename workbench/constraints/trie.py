"""The vocabulary as a trie of bytes, in flat arrays that a compiled loop can walk."""

import bisect
from collections.abc import Iterator
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from workbench.text.vocabulary import Vocabulary


class TokenTrie:
    """Nodes are numbered in preorder from the root, 0, so a subtree is a range of nodes.

    Tokens are numbered in the order of their bytes, so a subtree holds a range of those too.
    EOS, control tokens and padding are not in the trie.
    """

    def __init__(self, spellings: list[bytes], ids: np.ndarray, rank: np.ndarray) -> None:
        self.spellings = spellings
        self.ids = ids
        """The token id of each spelling."""
        self.rank = rank
        """The spelling of each token id; one past the last, for those that are not in the trie."""

        byte, depth, parent, first, end = [0], [0], [0], [0], [0]
        path, previous = [0], b""
        for index, data in enumerate(self.spellings):
            while not data.startswith(previous):
                end[path.pop()], previous = len(byte), previous[:-1]
            for value in data[len(previous) :]:
                depth.append(len(path))
                parent.append(path[-1])
                path.append(len(byte))
                byte.append(value)
                first.append(index)
                end.append(0)
            previous = data
        for node in path:
            end[node] = len(byte)
        self.byte = np.array(byte, dtype=np.uint8)
        """The byte on the edge into each node."""
        self.depth = np.array(depth, dtype=np.int32)
        self.parent = np.array(parent, dtype=np.int32)
        self.end = np.array(end, dtype=np.int32)
        """The first node after each node's subtree."""
        self.first = np.array([*first, len(self.ids)], dtype=np.int32)
        """The first spelling at or after each node."""
        self.arrays = self.byte, self.depth, self.end, self.first
        self.height = max(depth)

    def __len__(self) -> int:
        return len(self.byte)

    def __repr__(self) -> str:
        return f"<TokenTrie of {len(self.ids):,} tokens in {len(self):,} nodes>"

    def children(self, node: int = 0) -> Iterator[tuple[int, int]]:
        """The byte and the node of each edge out of a node."""
        child, end = node + 1, self.end.item(node)
        while child < end:
            yield self.byte.item(child), child
            child = self.end.item(child)

    def tokens_at(self, node: int) -> list[int]:
        """The ids that end at a node: none, one or, with byte fallback, two."""
        return list(self.ids[self.first.item(node) : self.first.item(node + 1)].tolist())

    def prefix(self, node: int) -> bytes:
        """The bytes on the way from the root to a node."""
        return self.spellings[self.first.item(node)][: self.depth.item(node)] if node else b""

    def find(self, prefix: bytes) -> int | None:
        """The node that these bytes lead to, if any token starts with them."""
        index = bisect.bisect_left(self.spellings, prefix)
        if index == len(self.spellings) or not self.spellings[index].startswith(prefix):
            return None
        # That spelling is the first with the prefix, so the node is among those that it added.
        last = int(self.first.searchsorted(np.int32(index), side="right")) - 1
        return last - (len(self.spellings[index]) - len(prefix)) if prefix else 0

    def merged(self, classes: np.ndarray, firsts: np.ndarray) -> "TokenTrie":
        """The trie of the spellings `firsts`, of which each stands for all in its class."""
        rank = np.append(classes, len(firsts))[self.rank]
        return TokenTrie([self.spellings[i] for i in firsts.tolist()], self.ids[firsts], rank)

    @cached_property
    def flat(self) -> tuple[np.ndarray, np.ndarray]:
        """All spellings end to end, and the offset of each."""
        offsets = np.cumsum([0, *map(len, self.spellings)], dtype=np.int32)
        return np.frombuffer(b"".join(self.spellings), dtype=np.uint8), offsets


_tries: WeakKeyDictionary[Vocabulary, TokenTrie] = WeakKeyDictionary()


def token_trie(vocab: Vocabulary) -> TokenTrie:
    """The trie of a vocabulary. It is built once."""
    if vocab not in _tries:
        ids = np.array([token for _, token in vocab.sorted_tokens], dtype=np.intp)
        rank = np.full(len(vocab), len(ids), dtype=np.intp)
        rank[ids] = np.arange(len(ids))
        _tries[vocab] = TokenTrie([data for data, _ in vocab.sorted_tokens], ids, rank)
    return _tries[vocab]
