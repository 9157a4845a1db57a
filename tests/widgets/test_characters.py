"""Labels of tokens that split characters. The oracle is the text that the bytes were cut from."""

import random

import pytest

from workbench.widgets.characters import split_label, unfinished


@pytest.mark.parametrize("seed", range(5))
def test_the_parts_of_any_cut_name_the_characters_that_their_bytes_are_in(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices("a é中首Ж😀🎉ก", k=60))
    owners = [(char, i + 1) for char in text for i in range(len(char.encode()))]
    data, start = text.encode(), 0
    while start < len(data):
        end = min(len(data), start + rng.randint(1, 5))
        split, at = split_label(unfinished(data[:start]), data[start:end]), start
        for part in split["parts"] if split else [{"text": data[start:end].decode()}]:
            if "length" not in part:
                assert data[at:].startswith(part["text"].encode())
                at += len(part["text"].encode())
                continue
            char, first = owners[at]
            assert (part["first"], part["length"]) == (first, len(char.encode()))
            if part.get("open"):
                assert part["text"] == "emoji" or part["text"][0] <= char <= part["text"][-1]
            else:
                assert part["text"] == char
            at += part["last"] - first + 1
        assert at == end
        start = end


@pytest.mark.parametrize(
    ("pending", "data", "texts", "breaks"),
    [
        (b"", b"\xe9\xa6", ["馀\N{EN DASH}馿"], False),
        (b"", b" \xf0\x9f", [" ", "emoji"], False),
        (b"", b"\x96", ["\ufffd"], False),
        (b"", b"\xf3\x80", ["\ufffd"], False),
        (b"\xe9", b" the", [" the"], True),
        (b"\xe9\xa6", b"\xd0", ["Ѐ\N{EN DASH}п"], True),
        (b"\xf0\x9f", b"\x98a", ["\ufffda"], True),
    ],
)
def test_open_stray_and_breaking_bytes(pending, data, texts, breaks):
    split = split_label(pending, data)
    assert ([part["text"] for part in split["parts"]], "breaks" in split) == (texts, breaks)
    assert bytes.fromhex(split["bytes"]) == data
