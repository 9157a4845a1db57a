"""A language model that needs no download, for a classroom that cannot fetch one."""

import re
from collections import Counter, defaultdict

import workbench as wb

STORIES = """\
Once upon a time, there was a cat. The cat sat on the mat and looked at the rain.
Once upon a time, there was a dog. The dog sat on a chair and waited for his dinner.
Once upon a time, there was a girl who had a small boat. She took it down to the sea.
Once upon a time, there was a king who had lost his crown. He looked for it all day.
Once upon a time, there was a little fox. The fox ran into the wood and was not found.
Once upon a time, there was a little town on a hill. It had a mill and a long road.
The cat sat on the wall and watched the birds. The birds sang in the old tree.
The cat sat on the roof until the sun went down. Then she went to look for a mouse.
The cat sat on my hat. My hat was soft and warm, and it is now flat.
The dog ran to the gate and barked at the moon. The moon did not mind.
The girl had a book, and the book had a map in it. She took the map to the king.
The king was old and kind. He had a garden with a pond and a tall tree in it.
The boy went to the market with a bag of plums. He came home with a goat.
The capital of France is Paris. Paris is a city on a river.
The capital of Italy is Rome. Rome is an old city with many churches.
The capital of Norway is Oslo. Oslo is cold in winter and light in summer.
The cat is 7 years old. The dog is 12 years old. The tower is 300 metres tall.
Rain is good, because the garden needs water. Rain is bad, because the road turns to mud.
Snow is good, because the children can play in it. Snow is bad, because the road is shut.
My cat is a good cat. My cat naps all day and hunts at night.
My dog is a big dog. My dog digs in the garden and swims in the pond.
A storm was on its way. A bird flew to its nest, and a man ran for his coat.
It was a dark night, and the wind was cold. The fox slept in a warm hole.
In the morning the sun was up. The girl and the boy walked to school.
"""

_SHARES = {2: 0.75, 1: 0.2, 0: 0.049}
"""How much of the probability goes by the last two tokens, by the last one, and by none."""
_FLOOR = 0.001
"""The share that all tokens get alike, so that no text is impossible."""


def story_toy() -> wb.LM:
    """A model that counts which token follows which in `STORIES`.

    Like a real vocabulary, its own has every byte, whole words with the space before them, and
    pieces of words.
    """
    words = set(re.findall(" ?[A-Za-z]+", STORIES))
    pieces = {piece for word in words for piece in (word, word[:4], word[-2:], word[-3:].strip())}
    tokens = sorted({piece.encode() for piece in pieces} | {bytes([byte]) for byte in range(256)})
    encode = wb.Vocabulary(tokens, eos_ids=[]).encode

    following: dict[tuple[int, ...], Counter[bytes]] = defaultdict(Counter)
    for story in STORIES.splitlines():
        ids = encode(story)
        for at, token in enumerate([*(tokens[i] for i in ids), b"<eos>"]):
            for length in range(min(at, max(_SHARES)) + 1):
                following[tuple(ids[at - length : at])][token] += 1

    def predict(text: str) -> dict[bytes, float]:
        ids = encode(text)
        weights = dict.fromkeys([*tokens, b"<eos>"], _FLOOR / len(tokens))
        for length in range(min(len(ids), max(_SHARES)) + 1):
            counts = following.get(tuple(ids[len(ids) - length :]), Counter())
            total = counts.total()
            for token, count in counts.items():
                weights[token] += _SHARES[length] * count / total
        return weights

    return wb.toy(tokens, predict)
