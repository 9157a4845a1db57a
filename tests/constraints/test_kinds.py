"""Choices, Substring, recognizers and combinations; states, and what they explain."""

import copy
import dataclasses
import functools
import itertools
import operator
import pickle
import random
import re

import numpy as np
import pytest
import tiny
import walking

import controllers
import workbench as wb

ALPHABET = "abé "
VOCAB = walking.vocabulary(ALPHABET)
TEXTS = list(walking.texts(ALPHABET, 4))


def assert_language(constraint, language, rng):
    assert set(filter(constraint.matches, TEXTS)) == language & set(TEXTS)
    assert walking.random_walk(constraint.start(VOCAB), rng, steps=3).decode() in language


@pytest.mark.slow
def test_choices_and_substrings_against_enumeration():
    rng = random.Random(0)
    for _ in range(25):
        options = rng.sample(TEXTS[:100], rng.randint(1, 6))
        assert_language(wb.Choices(options), set(options), rng)
        source, closing = "a" + "".join(rng.choices(ALPHABET, k=9)), rng.choice(["", "b", " é"])
        runs = {source[i:j] + closing for i, j in itertools.combinations(range(11), 2)}
        assert_language(wb.Substring(source, closing=closing), runs, rng)
        words = list(re.finditer(r"\S+", source))
        pairs = itertools.combinations_with_replacement(words, 2)
        runs = {source[first.start() : last.end()] + closing for first, last in pairs}
        assert_language(wb.Substring(source, whole_words=True, closing=closing), runs, rng)


def test_whole_words_and_punctuation():
    quote = wb.Substring("It isn't far, she said.", whole_words=True, closing='"')
    assert [
        quote.matches(f'{text}"') for text in ("isn't far", "far, she said.", "isn", "far, ")
    ] == [
        True,
        True,
        False,
        False,
    ]
    assert not wb.Substring("नमस्ते", whole_words=True).matches("नमस")
    assert quote.parse('far"') == "far"


@pytest.mark.parametrize(
    "make",
    [
        lambda: wb.Choices([]),
        lambda: wb.Choices("yes"),
        lambda: wb.Choices(["a", 1]),
        lambda: wb.Choices(["\ud800"]),
        lambda: wb.Substring("  ", whole_words=True),
        lambda: wb.Substring(None),
        lambda: functools.reduce(operator.or_, [wb.Regex("a")] * 600),
    ],
)
def test_bad_choices_and_sources_are_refused(make):
    with pytest.raises(wb.ConstraintError):
        make()


PARTS = [
    (wb.Regex("a*b?"), "a*b?"),
    (wb.Regex("[aé]+"), "[aé]+"),
    (wb.Choices(["ab", "b é", "a"]), "ab|b é|a"),
    (wb.Grammar('start: "a" start? "b" | " "'), "ab|aabb| |a b"),
]


@pytest.mark.parametrize(("left", "right"), list(itertools.product(PARTS, repeat=2)))
@pytest.mark.slow
def test_combinations_against_re(left, right):
    (a, p), (b, q), rng = left, right, random.Random(0)
    for combined, pattern in [
        (a | b, f"{p}|{q}"),
        (a + b, f"(?:{p})(?:{q})"),
        (a & b, rf"(?=(?:{p})\Z)(?:{q})"),
        (a + b + a, f"(?:{p})(?:{q})(?:{p})"),
    ]:
        assert list(filter(combined.matches, TEXTS)) == [
            t for t in TEXTS if re.fullmatch(pattern, t)
        ]
        state = combined.start(VOCAB)
        while state.can_continue and rng.random() < 0.8:
            walking.assert_mask_is_naive(state)
            state = state.feed(bytes([rng.choice(state.next_bytes())]))


def test_a_token_can_span_the_end_of_a_json_value():
    vocab = walking.vocabulary('"}] \n', longest=3)
    state = (wb.Choices([" "]) + wb.JsonSchema(True) + wb.Regex(r"\s+")).start(vocab)
    for text in ("", ' {"a": "', " [[1", " 1"):
        walking.assert_mask_is_naive(state.feed(text))
    assert state.feed(' {"a": "').allows(vocab.encode('"}\n')[0])
    assert (wb.Regex("x") | wb.JsonSchema(True) & wb.Regex(".{3}")).parse("[1]") == [1]


def balanced(text):
    text = re.sub(r"[^()[\]]", "", text)
    while (shorter := text.replace("()", "").replace("[]", "")) != text:
        text = shorter
    return not text


def test_balanced_brackets():
    brackets, vocab = controllers.BalancedBrackets(), walking.vocabulary("()[]a")
    brackets.check()
    assert all(brackets.matches(text) == balanced(text) for text in walking.texts("()[]a", 5))
    state = brackets.start(vocab).feed("a([")
    walking.assert_mask_is_naive(state)
    assert "with '])' still to close" in str(state.explain(ord(")")))


@pytest.mark.slow
def test_names_must_be_declared_before_they_are_printed():
    names = controllers.DeclaredNames()
    names.check(length=40)
    state = names.start(VOCAB).feed("let apple = 1\nprint a")
    assert state.forced() == b"pple\n"
    assert state.feed("pple\nlet ant = 2\nprint a").next_bytes() == b"np"
    assert not names.matches("let a = 1\nprint b\n")


CALLS = itertools.count()


class Counting(wb.Recognizer):
    def initial(self):
        return 0

    def step(self, state, byte):
        return state + 1 if byte == ord("a") and state < 3 else None

    def accepts(self, state):
        return state == 3


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ({"initial": lambda self: []}, "not hashable"),
        ({"step": lambda self, state, byte: False}, "to refuse a byte, return None"),
        ({"initial": lambda self: None}, "None as its initial state"),
        ({"step": lambda self, state, byte: 1 // byte}, r"ZeroDivisionError.* in <lambda>\(0, 0\)"),
        ({"accepts": lambda self, state: state == 1}, "allows b'aaa', but accepts no text"),
        (
            {"accepts": lambda self, state: state == 3 or next(CALLS) < 2},
            "two different",
        ),
        (
            {
                "step": lambda self, state, byte: None if byte else object(),
                "accepts": lambda *_: True,
            },
            "by value",
        ),
    ],
)
def test_the_consistency_check_finds_mistakes(override, cause):
    Counting().check()
    with pytest.raises(wb.ConstraintError, match=f"Broken .*{cause}"):
        type("Broken", (Counting,), override)().check()


def test_a_recognizer_that_was_changed_between_texts_gets_no_stale_masks():
    @dataclasses.dataclass
    class OneOf(Counting):
        letters: list

        def step(self, state, byte):
            return 3 if not state and chr(byte) in self.letters else None

    recognizer = OneOf(["a"])
    for constraint in (recognizer, recognizer | wb.Regex("a")):
        for letters in ("a", "ab"):
            recognizer.letters[:] = letters
            assert constraint.start(VOCAB).mask()[ord("b")] == ("b" in letters)


def test_states_are_immutable_values():
    start = wb.Regex("[ab]+").start(VOCAB)
    after = start.advance(ord("a"))
    start.mask()[:] = False
    assert start.mask().any()
    assert (start.complete, after.complete) == (False, True)
    assert after == wb.Regex("[ab]+").start(VOCAB).feed("ba") != start
    assert copy.deepcopy(after) is after
    ended = after.advance(min(VOCAB.eos_ids))
    assert set(np.flatnonzero(ended.advance(min(VOCAB.eos_ids)).mask())) == VOCAB.eos_ids
    with pytest.raises(wb.ConstraintError, match="'c' cannot come next"):
        start.advance(ord("c"))
    with pytest.raises(wb.InputError, match="out of range"):
        start.allows(-1)


def test_constraints_pickle_as_their_source():
    for constraint in (
        PARTS[0][0] + PARTS[3][0],
        wb.JsonSchema(True),
        wb.Substring("a"),
        PARTS[2][0],
    ):
        assert pickle.loads(pickle.dumps(constraint)) == constraint


def test_each_vocabulary_gets_its_own_masks():
    regex, first, second = wb.Regex("a+"), tiny.uniform("ab").vocab, tiny.uniform("ba").vocab
    assert [regex.start(vocab).mask().argmax() for vocab in (first, second, first)] == [0, 1, 0]


def test_the_trie_against_the_vocabulary():
    trie, found, todo = wb.token_trie(VOCAB), {}, [(0, b"")]
    for node, prefix in todo:
        assert (trie.prefix(node), trie.find(prefix)) == (prefix, node)
        found |= dict.fromkeys(trie.tokens_at(node), prefix)
        todo += [(child, prefix + bytes([byte])) for byte, child in trie.children(node)]
    assert found == {token: data for token, data in enumerate(VOCAB) if token not in VOCAB.eos_ids}
    assert trie.find(b"abx") is None


@pytest.mark.parametrize(
    ("constraint", "text", "token", "offset", "sentence"),
    [
        (
            wb.Regex("[0-9]+a?"),
            "1",
            "ab",
            1,
            "'b' cannot come after 'a'. Expected the end of the text.",
        ),
        (wb.Regex("a[b-dè]"), "", "aé", 2, "'é' cannot come after 'a'. Expected [b-dè]."),
        (
            wb.Regex(".+"),
            "a",
            b"\xff",
            0,
            r"byte 0xFF cannot come next. Expected [^\n] or the end of the text.",
        ),
        (
            wb.Choices(["ab", "aé"]),
            "a",
            "<eos>",
            None,
            "the text is not complete. Expected 'b' or byte 0xC3.",
        ),
        (
            wb.Grammar('start: pair+\npair: "a" (NUMBER | "-") ";"\nNUMBER: /[0-9]+/\n%ignore " "'),
            "a",
            " b",
            1,
            "'b' cannot come after ' ' in rule pair. Expected \"-\" or NUMBER.",
        ),
        (
            wb.JsonSchema({"properties": {"a b": {"items": {"type": "boolean"}}}}),
            '{"a b": [true,',
            " a",
            1,
            "'a' cannot come after ' ' at $[\"a b\"][1]. Expected true or false.",
        ),
        (
            wb.JsonSchema({"uniqueItems": True}),
            "[1, 1]",
            "<eos>",
            None,
            "the text is not complete. The value is invalid: "
            "at $[1], [1, 1] has non-unique elements.",
        ),
    ],
)
def test_explanations(constraint, text, token, offset, sentence):
    token = list(VOCAB).index(token if isinstance(token, bytes) else token.encode())
    explanation = constraint.start(VOCAB).feed(text).explain(token)
    assert (explanation.allowed, explanation.offset) == (False, offset)
    assert str(explanation).partition(" is refused: ")[2] == sentence
