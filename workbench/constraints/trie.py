"""The vocabulary as a trie of bytes, in flat arrays that a compiled loop can walk."""

import bisect
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from workbench.checks import check_integer
from workbench.errors import InputError
from workbench.text.decoder import as_bytes
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary, as_vocabulary


class TokenTrie:
    """A vocabulary's tokens as a trie of their bytes.

    Nodes are numbered in preorder from the root, 0, so a subtree is a range of nodes.
    Tokens are numbered in the order of their bytes, so a subtree holds a range of those too.
    EOS, control tokens and padding are not in the trie.
    """

    def __init__(self, spellings: list[bytes], ids: np.ndarray, rank: np.ndarray) -> None:
        self.spellings = spellings
        self.ids = ids
        """The token id of each spelling."""
        self.rank = rank
        """The spelling of each token id; one past the last, for those that are not in the trie."""

        lengths = np.fromiter(map(len, spellings), dtype=np.int32, count=len(spellings))
        offsets = np.append(0, lengths.cumsum()).astype(np.int32)
        data = np.frombuffer(b"".join(spellings), dtype=np.uint8)
        self.flat = data, offsets
        """All spellings end to end, and the offset of each."""
        self.by_first_byte: list[int] = np.bincount(data[offsets[:-1]], minlength=256).tolist()
        """How many spellings begin with each byte."""

        # A spelling adds a node for each byte from the first in which it parts from the one before.
        owner = np.arange(len(spellings), dtype=np.int32).repeat(lengths)
        position = np.arange(len(data), dtype=np.int32)
        column, above = position - offsets[owner], np.append(0, lengths)[owner]
        parts = (column >= above) | (data != data[position - above])
        new = np.maximum.accumulate(np.where(parts, owner, -1)) == owner

        self.byte = np.append(0, data[new]).astype(np.uint8)
        """The byte on the edge into each node."""
        self.depth = np.append(0, column[new] + 1).astype(np.int32)
        self.parent, self.end = _links(self.depth)
        """`end` is the first node after each node's subtree."""
        self.first = np.concatenate([[0], owner[new], [len(ids)]], dtype=np.int32)
        """The first spelling at or after each node."""
        self.arrays = self.byte, self.depth, self.end, self.first
        self.height = int(self.depth.max())

    def __len__(self) -> int:
        return len(self.byte)

    def __repr__(self) -> str:
        return f"<TokenTrie of {len(self.ids):,} tokens in {len(self):,} nodes>"

    def _checked(self, node: int) -> int:
        if type(node) is not int or node < 0:
            node = check_integer("a node", node, minimum=0)
        if node >= len(self.byte):
            raise InputError(f"the trie has {len(self):,} nodes, so none is {node}")
        return node

    def children(self, node: int = 0) -> Iterator[tuple[int, int]]:
        """The byte and the node of each edge out of a node."""
        node = self._checked(node)
        child, end = node + 1, self.end.item(node)
        while child < end:
            yield self.byte.item(child), child
            child = self.end.item(child)

    def tokens_at(self, node: int) -> list[int]:
        """The ids that end at a node: none, one or, with byte fallback, two."""
        node = self._checked(node)
        return list(self.ids[self.first.item(node) : self.first.item(node + 1)].tolist())

    def prefix(self, node: int) -> bytes:
        """The bytes on the way from the root to a node."""
        node = self._checked(node)
        return self.spellings[self.first.item(node)][: self.depth.item(node)] if node else b""

    def find(self, prefix: str | bytes) -> int | None:
        """The node that these bytes lead to, if any token starts with them."""
        prefix = prefix if type(prefix) is bytes else as_bytes("prefix", prefix)
        index = bisect.bisect_left(self.spellings, prefix)
        if index == len(self.spellings) or not self.spellings[index].startswith(prefix):
            return None
        # That spelling is the first with the prefix, so the node is among those that it added.
        last = int(self.first.searchsorted(np.int32(index), side="right")) - 1
        return last - (len(self.spellings[index]) - len(prefix)) if prefix else 0

    def by_id(self, chosen: Mask) -> Mask:
        """From a flag for each spelling, and a last one that is false, a flag for each token id."""
        if np.count_nonzero(chosen) > len(chosen) // 4:
            return chosen.take(self.rank)
        mask = np.zeros(len(self.rank), dtype=np.bool_)
        mask[self.ids[chosen[:-1]]] = True
        return mask

    def merged(self, classes: np.ndarray, firsts: np.ndarray) -> "TokenTrie":
        """The trie of the spellings `firsts`, of which each stands for all in its class."""
        rank = np.append(classes, len(firsts))[self.rank]
        return TokenTrie([self.spellings[i] for i in firsts.tolist()], self.ids[firsts], rank)


def _links(depth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parent and the end of each node, from the depths in preorder."""
    count = len(depth)
    keys = np.sort(depth.astype(np.int64) * count + np.arange(count))
    nodes = keys % count  # level by level, so that siblings are neighbours
    parent = np.zeros(count, dtype=np.int32)
    parent[nodes[1:]] = nodes[keys.searchsorted(keys[1:] - count) - 1]  # the last one a level up
    end = np.full(count, count, dtype=np.int32)
    elder = 1 + np.flatnonzero(parent[nodes[1:-1]] == parent[nodes[2:]])
    end[nodes[elder]] = nodes[elder + 1]
    # A last child ends where its parent does. Each round looks twice as far up.
    source = np.where(end < count, np.arange(count), parent)
    for _ in range(int(depth.max()).bit_length()):
        source = source[source]
    return parent, end[source]


_tries: WeakKeyDictionary[Vocabulary, TokenTrie] = WeakKeyDictionary()


def token_trie(vocab: Vocabulary) -> TokenTrie:
    """The trie of a vocabulary. It is built once."""
    vocab = as_vocabulary(vocab)
    if vocab not in _tries:
        ids = np.array([token for _, token in vocab.table.sorted_tokens], dtype=np.intp)
        rank = np.full(len(vocab), len(ids), dtype=np.intp)
        rank[ids] = np.arange(len(ids))
        _tries[vocab] = TokenTrie([data for data, _ in vocab.table.sorted_tokens], ids, rank)
    return _tries[vocab]
