"""What the workbench needs from a transformers tokenizer: exact bytes, and plain encoding."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import tokenizers

from workbench.errors import ModelError

Spec = dict[str, Any]

_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SPACE_MARK = "\u2581"
_EXACT_DECODERS = {"ByteLevel", "ByteFallback", "Metaspace", "Replace", "Fuse", "Strip"}


def _byte_alphabet() -> dict[str, int]:
    """Byte-level BPE writes a printable byte as itself and numbers the rest from U+0100."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)) - set(printable))
    return {chr(b): b for b in printable} | {chr(0x100 + i): b for i, b in enumerate(others)}


_ALPHABET, _TO_LATIN_1 = frozenset(_byte_alphabet()), str.maketrans(_byte_alphabet())


def _parts(component: Any) -> list[Spec]:
    """The JSON of a normalizer, pre-tokenizer or decoder, with nested sequences flattened."""

    def flatten(spec: Spec) -> Iterator[Spec]:
        if spec["type"] != "Sequence":
            yield spec
            return
        for inner in (
            spec.get("normalizers") or spec.get("pretokenizers") or spec.get("decoders", ())
        ):
            yield from flatten(inner)

    return [] if component is None else list(flatten(json.loads(component.__getstate__())))


class Tokenizer:
    """A read-only view of a transformers tokenizer, which stays available as `source`."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.chat_template = getattr(source, "chat_template", None)
        self._backend: Any = getattr(source, "backend_tokenizer", None)
        if self._backend is None:
            raise ModelError(
                f"{type(source).__name__} is not a transformers tokenizer backed by the "
                "tokenizers library, so the bytes of its tokens cannot be read"
            )
        self._normalizers = _parts(self._backend.normalizer)
        self._splitters = _parts(self._backend.pre_tokenizer)
        decoders = _parts(self._backend.decoder)
        if inexact := {part["type"] for part in decoders} - _EXACT_DECODERS:
            raise ModelError(
                f"the tokenizer's {min(inexact)} decoder gives tokens no fixed bytes; "
                "byte-level BPE and SentencePiece-style tokenizers are supported"
            )
        parts = self._normalizers + self._splitters + decoders
        kinds = {part["type"] for part in parts}
        self.byte_level = "ByteLevel" in kinds
        self._byte_fallback = "ByteFallback" in kinds or getattr(
            self._backend.model, "byte_fallback", False
        )
        self._marks_spaces = _SPACE_MARK in json.dumps(parts, ensure_ascii=False)

        self._added = self._backend.get_added_tokens_decoder()
        # `all_special_ids` alone misses most of the special tokens of some tokenizers.
        self.control_ids = {i for i, token in self._added.items() if token.special}
        self.control_ids.update(source.all_special_ids)
        self.markers: dict[str, int] = {
            token.content: i
            for i, token in self._added.items()
            if token.special or token.content.replace(_SPACE_MARK, " ").strip()
        }
        """The added tokens that plain text must not turn into: all but runs of whitespace."""

    def token_bytes(self) -> dict[int, bytes]:
        """The bytes of every id. A control token has those of its name."""
        pieces = self._backend.get_vocab(with_added_tokens=True)
        return {
            i: piece.encode() if i in self.control_ids else self._piece_bytes(piece, i)
            for piece, i in pieces.items()
        }

    def _piece_bytes(self, piece: str, token: int) -> bytes:
        if self.byte_level:
            # An added token is matched in the raw text, so it is not in the byte alphabet.
            if token in self._added or not _ALPHABET.issuperset(piece):
                return piece.encode()
            return piece.translate(_TO_LATIN_1).encode("latin-1")
        if self._byte_fallback and (match := _FALLBACK_BYTE.fullmatch(piece)):
            return bytes.fromhex(match[1])
        return (piece.replace(_SPACE_MARK, " ") if self._marks_spaces else piece).encode()

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        """Encode as transformers does: the name of a control token becomes that token."""
        encoding = self.source(text, add_special_tokens=add_special_tokens, verbose=False)
        return list(encoding["input_ids"])

    def find_markers(self, text: str) -> list[tuple[int, int, int]]:
        """(start, end, id) of each marker that transformers would find in the text."""
        encoding = self.source(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return [
            (start, end, token)
            for token, (start, end) in zip(
                encoding["input_ids"], encoding["offset_mapping"], strict=True
            )
            # An unknown character also encodes as a marker, but does not spell it.
            if token in self._marker_ids
            and (token != self.source.unk_token_id or self.source.unk_token in text[start:end])
        ]

    @cached_property
    def _marker_ids(self) -> frozenset[int]:
        return frozenset(self.markers.values())

    def encode_plain(self, text: str) -> list[int]:
        """Encode with no markers, dummy prefix or normalisation. The caller checks the bytes."""
        plain, original_ids = self._plain
        return [original_ids.get(i, i) for i in plain.encode(text, add_special_tokens=False).ids]

    @cached_property
    def _plain(self) -> tuple[Any, dict[int, int]]:
        """A clone that shares the merges, and the ids that its whitespace tokens had before."""
        spec = json.loads(tokenizers.Tokenizer(tokenizers.models.BPE()).to_str())
        normalizers = [
            part
            for part in self._normalizers
            if part.get("pattern") == {"String": " "} or part["type"] == "ByteLevel"
        ]
        no_prefix = {"add_prefix_space": False, "prepend_scheme": "never"}
        splitters = [
            {key: no_prefix.get(key, value) for key, value in part.items()}
            for part in self._splitters
        ]
        spec["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
        spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": splitters}
        plain: Any = tokenizers.Tokenizer.from_str(json.dumps(spec))
        plain.model = self._backend.model
        whitespace = {i: token for i, token in self._added.items() if i not in self._marker_ids}
        plain.add_tokens(list(whitespace.values()))
        return plain, {plain.token_to_id(token.content): i for i, token in whitespace.items()}
