"""The checks of lesson 12, on a message's parts, placeholders and the cache."""

from collections.abc import Iterable
from itertools import takewhile

from exercises import checking

from checks.comparing import Function, compare

PLACEHOLDER = "<image>"
Embeddings = list[list[int]]
Prompt = list[tuple[str, str | None]]


@checking()
def many_parts(answer: Function) -> None:
    def image(picture: object) -> dict[str, object]:
        return {"type": "image", "image": picture}

    def text(question: str) -> dict[str, object]:
        return {"type": "text", "text": question}

    def right(pictures: list[str], question: str) -> list[dict[str, object]]:
        return [*map(image, pictures), text(question)]

    compare(
        answer,
        right,
        [(["a.png"], "What?"), (["b.png", "a.png"], "Which?"), (["a.png"] * 3, "How many?")],
        {
            "The question goes last, so that the pictures can be reused for another.": (
                lambda pictures, question: [text(question), *map(image, pictures)]
            ),
            "You use only the first picture. Make a part for each.": (
                lambda pictures, question: right(pictures[:1], question)
            ),
            "One image part holds one picture, not a list. Make a part for each.": (
                lambda pictures, question: [image(pictures), text(question)]
            ),
            'A picture needs a dict around it, with the keys "type" and "image".': (
                lambda pictures, question: [*pictures, text(question)]
            ),
            'The question needs a dict around it, with the keys "type" and "text".': (
                lambda pictures, question: [*map(image, pictures), question]
            ),
            "The question comes after every picture. Add it once, after the loop.": (
                lambda pictures, question: [
                    part for picture in pictures for part in right([picture], question)
                ]
            ),
            "The image parts are in a list of their own. Return one flat list.": (
                lambda pictures, question: [[*map(image, pictures)], text(question)]
            ),
            "That is a list of messages. Return only the content, the list of parts.": (
                lambda pictures, question: [{"role": "user", "content": right(pictures, question)}]
            ),
        },
    )


@checking()
def embed(answer: Function) -> None:
    def filling(pick: Function) -> Function:
        """`pick` gets the encoder's embeddings, the placeholder's number and its position."""
        return lambda tokens, table, encoded: [
            pick(encoded, tokens[:at].count(token), at) if token == PLACEHOLDER else table[token]
            for at, token in enumerate(tokens)
        ]

    def words(tokens: list[str], table: dict[str, list[int]]) -> Embeddings:
        return [table[token] for token in tokens if token != PLACEHOLDER]

    table = {"See": [1, 2], "?": [3, 4], PLACEHOLDER: [0, 0]}
    compare(
        answer,
        filling(lambda encoded, number, at: encoded[number]),
        [
            (["See", PLACEHOLDER, PLACEHOLDER, "?"], table, [[7, 7], [8, 8]]),
            ([PLACEHOLDER, "See", PLACEHOLDER, PLACEHOLDER], table, [[9, 1], [5, 6], [7, 2]]),
            (["See", "?", "?"], table, []),
        ],
        {
            "You look the placeholders up in the table, so the model never sees the picture.": (
                lambda tokens, table, encoded: [table[token] for token in tokens]
            ),
            "Every placeholder gets the first embedding. Move on to the next each time.": (
                filling(lambda encoded, number, at: encoded[0])
            ),
            "You go by the position in the prompt. Count only the placeholders.": (
                filling(lambda encoded, number, at: encoded[at])
            ),
            "You take the picture's embeddings from the end. Start with the first.": (
                filling(lambda encoded, number, at: encoded[-1 - number])
            ),
            "Each placeholder gets the whole picture. Give it one embedding.": (
                filling(lambda encoded, number, at: encoded)
            ),
            "The picture's embeddings go where its placeholders are, not at the start.": (
                lambda tokens, table, encoded: encoded + words(tokens, table)
            ),
            "The picture's embeddings go where its placeholders are, not at the end.": (
                lambda tokens, table, encoded: words(tokens, table) + encoded
            ),
        },
    )


@checking()
def reusable(answer: Function) -> None:
    def leading(matches: Iterable[bool]) -> int:
        return len(list(takewhile(bool, matches)))

    def by(match: Function, count: Function = leading) -> Function:
        return lambda old, new: count(map(match, old, new))

    right = by(lambda a, b: a == b)

    def only_at_a_difference(old: Prompt, new: Prompt) -> int | None:
        return None if (count := right(old, new)) == min(len(old), len(new)) else count

    see, why, how = (("See", None), ("Why", None), ("How", None))
    red, blue = (PLACEHOLDER, "red"), (PLACEHOLDER, "blue")
    compare(
        answer,
        right,
        [
            ([see, red, red, why], [see, red, red, how]),
            ([see, red, red, why], [see, blue, blue, why]),
            ([why, red], [how, red]),
            ([red, blue, why], [red, red, why]),
            ([see, red], [see, red, why]),
            ([see, red, why], [see, red]),
            ([see, blue], [see, blue]),
        ],
        {
            "You compare only the tokens, so all pictures are alike. Compare digests too.": (
                by(lambda a, b: a[0] == b[0])
            ),
            "You compare only the digests, so all words are alike. Compare tokens too.": (
                by(lambda a, b: a[1] == b[1])
            ),
            "You go on counting after a difference. Only a prefix can be reused.": (
                by(lambda a, b: a == b, sum)
            ),
            "You stop at every picture. One with the same digest can be reused.": (
                by(lambda a, b: a == b and a[1] is None)
            ),
            "If one prompt ends before any difference, return how many tokens it has.": (
                only_at_a_difference
            ),
            "That is how many tokens must be computed. Return how many are reused.": (
                lambda old, new: len(new) - right(old, new)
            ),
            "The new prompt can be longer than the old one. Stop when either ends.": (
                lambda old, new: leading(old[at] == pair for at, pair in enumerate(new))
            ),
            "The old prompt can be longer than the new one. Stop when either ends.": (
                lambda old, new: leading(new[at] == pair for at, pair in enumerate(old))
            ),
        },
        describe=lambda old, new: f"reusable({old}, {new})",
    )
