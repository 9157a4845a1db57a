import random
import re

import numpy as np
import pytest
import walking

import workbench as wb
from workbench.constraints import table
from workbench.constraints.binding import matcher_for
from workbench.constraints.regex import classes, language

ALPHABET = "abé \n"
VOCAB = walking.vocabulary(ALPHABET)
TEXTS = list(walking.texts(ALPHABET, 4))
ATOMS = ["a", "b", "é", " ", r"\n", ".", "[ab]", "[^a]", r"\w", r"\W", r"\s", "A", "É", ""]
ANCHORS = ["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?<=a)", "(?<![ab] )", "(?<=^.)", "(?<!(?<=a)b)"]
REPEATS = ["*", "+", "?", "*?", "{2}", "{1,2}", "{2,3}?", "{2,}", "{0}"]


def random_pattern(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice(ANCHORS if rng.random() < 0.2 else ATOMS)
    first, second = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    return rng.choice(
        [
            *[first + second] * 4,
            *[f"(?:{first}|{second})", f"({first}){rng.choice(REPEATS)}"] * 2,
            f"(?{rng.choice('=!')}{first}){second}",
            f"(?{rng.choice('imsa')}:{first})",
        ]
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_random_regexes_against_re(seed):
    rng, compiled = random.Random(seed), 0
    for _ in range(60):
        pattern = random_pattern(rng, 4)
        expected = {text for text in TEXTS if re.fullmatch(pattern, text)}
        try:
            regex = wb.Regex(pattern)
        except wb.ConstraintError as error:
            assert "matches no text" in str(error), pattern  # noqa: PT017
            assert not expected, pattern
            continue
        compiled += 1
        assert set(filter(regex.matches, TEXTS)) == expected, pattern
        text = walking.random_walk(regex.start(VOCAB), rng, steps=4).decode()
        assert re.fullmatch(pattern, text), pattern
    assert compiled > 25


@pytest.mark.parametrize(
    "pattern",
    [
        r"\w",
        r"[^\d\s]",
        r"(?a)\W",
        "(?i)k",
        "(?i)[^s]",
        "(?i)[İß-þ]",
        "(?ia)[ké]",
        r"(?i)[^\Wǅ]",
        ".",
    ],
)
@pytest.mark.slow
def test_a_class_has_exactly_the_characters_that_re_gives_it(pattern):
    everything = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    matcher = matcher_for(wb.Regex(pattern), VOCAB)
    ranges = matcher.alphabet.chars(matcher.symbols(matcher.initial[0]))
    found = "".join(chr(point) for low, high in ranges for point in range(low, high + 1))
    assert found == "".join(re.findall(pattern, everything))


def test_no_script_lies_beyond_where_classes_are_searched():
    rest = "".join(map(chr, range(classes._END_OF_SCRIPTS, 0x110000)))
    assert not re.search(r"[\w\s]", rest)
    assert rest.lower() == rest == rest.upper()


@pytest.mark.parametrize(
    ("constraint", "before"), [(wb.Regex("(?s).*"), b""), (wb.JsonSchema({"type": "string"}), b'"')]
)
def test_only_strict_utf8_is_allowed(constraint, before):
    state = constraint.start(VOCAB).feed(before)

    def high(data):
        return [byte for byte in range(0x80, 0x100) if state.feed(data).mask()[byte]]

    assert high(b"") == list(range(0xC2, 0xF5))
    assert high(b"\xed") == list(range(0x80, 0xA0))
    assert high(b"\xe0") == list(range(0xA0, 0xC0))
    assert high(b"\xf0") == list(range(0x90, 0xC0))
    assert high(b"\xf4") == list(range(0x80, 0x90))
    assert not state.feed(b"\xf4\x80").complete


def test_bytes_decode_to_the_same_verdict_as_their_character():
    regex, rng = wb.Regex(r"\w"), random.Random(0)
    for point in [rng.randrange(0xD800) for _ in range(2000)] + rng.sample(
        range(0xE000, 0x33000), 2000
    ):
        assert regex.matches(chr(point)) == bool(re.fullmatch(r"\w", chr(point)))


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("ab(c", r"position 2: missing \)"),
        (r"[\1](a)\\1\1", "position 10: a backreference is not regular"),
        ("a(?>b)", "position 1: an atomic group"),
        ("a*+", "position 1: a possessive repeat"),
        ("(a)?(?(1)b)", "position 4: a conditional group"),
        (r"a(?<=a\b)", "look-behind that holds a look-ahead"),
        ("(?<=a+)b", "fixed width"),
        (r"a\bb", "matches no text"),
        ("(?!.*x)[a-z]*x", "matches no text"),
        ("a{99999999999}", "too large"),
        ("(" * 500 + "a" + ")*" * 500, "nested more than 100"),
        ("(?=[ab]*a[ab]{30}$)(?![ab]*a[ab]{30}$)[ab]*", "grows too large"),
        ("a" * 1_000_001, "the limit is 1,000,000"),
        (b"a", "must be a string"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.slow
def test_a_refusal_names_the_construct(pattern, cause):
    with pytest.raises(wb.ConstraintError, match=cause):
        wb.Regex(pattern)


@pytest.mark.slow
def test_a_step_that_takes_too_much_work_is_refused_and_a_long_list_of_words_is_not():
    with pytest.raises(wb.ConstraintError, match="1,000,000 operations for one step"):
        wb.Regex("a?" * 3000).matches("aaa")
    assert wb.Regex("|".join(f"w{number}x" for number in range(10_000))).matches("w9876x")


@pytest.mark.slow
def test_mutated_sources_give_only_constraint_errors():
    rng, outcomes = random.Random(0), []
    for _ in range(800):
        source = list(random_pattern(rng, 3))
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(source) + 1)
            source[index : index + rng.randrange(2)] = rng.choice(
                [*"()[]{}|*+?\\^$-,<=!:#P1xuN\ud800", ""]
            )
        try:
            outcomes.append(wb.Regex("".join(source)).start(VOCAB).mask().any())
        except wb.ConstraintError:
            outcomes.append(None)
    assert set(outcomes) == {True, None}


def test_flags_and_compiled_patterns():
    assert wb.Regex(re.compile("a b", re.I | re.X)).matches("AB")
    assert wb.Regex("a.", re.DOTALL).matches("a\n")
    assert wb.Regex(re.compile("a")) == wb.Regex("a") != wb.Regex("a", re.I)


def test_the_automaton_and_the_current_state():
    state = wb.Regex("[0-9]+(kg|g)").start(VOCAB).feed("12k")
    automaton = state.automaton()
    edges = {(edge.source, edge.label): edge.target for edge in automaton.edges}
    assert edges[edges[0, "[0-9]"], "'k'"] == automaton.current
    assert {edges[automaton.current, "'g'"]} == automaton.accepting
    assert (automaton.size, automaton.unexplored) == (4, set())
    assert f"> {automaton.current}: 'g' ->" in str(automaton)
    huge = wb.Regex("[01]*1[01]{20}").start(VOCAB).feed("1" * 15).automaton(10)
    assert huge.size < 30
    assert huge.current not in huge.unexplored != set()


def test_masks_are_the_same_when_every_cache_keeps_being_dropped(monkeypatch):
    pattern = r"(?=.*b)(\b[ab]{1,9} ?)*(?<!a)"
    text = "ab aab ba b abab"

    def masks(regex):
        start = regex.start(VOCAB)
        return [start.feed(text[:end]).mask() for end in range(len(text) + 1)]

    expected = masks(wb.Regex(pattern))
    monkeypatch.setattr(table, "TABLE_BYTES", 1)
    monkeypatch.setattr(language, "MAX_TERMS", 40)
    assert np.array_equal(masks(wb.Regex(f"(?:{pattern})")), expected)


@pytest.mark.parametrize(
    "pattern",
    [r"(\w+ ?){1,2000}", r"(\w+ ?){500,2000}", r"(\b\w+ ?){1,2000}", r"((\w+ ?){1,9}\n?){1,900}"],
)
def test_counted_rounds_that_could_end_anywhere_keep_the_state_small(pattern):
    start = wb.Regex(pattern).start(walking.vocabulary("", longest=0))

    def size(words):
        return len(getattr(start.feed("quick " * words + "fox")._state[0][0], "parts", [None]))

    assert size(40) <= size(12) <= 30


@pytest.mark.slow
def test_random_counted_repeats_against_re():
    rng, texts = random.Random(0), list(walking.texts("ab", 8))

    def counted(depth):
        body = "".join(counted(depth - 1) if depth else rng.choice("ab") for _ in "12")
        body = rng.choice([body, body, f"{body}|a", "a+b?", "[ab]", r"a(?!bb)"])
        least = rng.randrange(4)
        return f"(?:{body}){{{least},{rng.choice(['', least, least + 1, least + 3])}}}"

    for _ in range(40):
        pattern = counted(rng.randrange(2)) + rng.choice(["", "b", counted(0)])
        expected = list(filter(re.compile(pattern).fullmatch, texts))
        if expected:
            assert list(filter(wb.Regex(pattern).matches, texts)) == expected, pattern


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("true|false", "", ("'false'", "'true'")),
        (r"\d+ (apples|été)", "3 ", ("'apples'", "'été'")),
        ("true|false", "t", ("'rue'",)),
        ("[0-9]-x5", "", ("[0-9]",)),
        ("a|b", "", ("[ab]",)),
    ],
)
def test_words_are_expected_whole_and_a_class_as_a_class(pattern, text, expected):
    assert wb.Regex(pattern).start(VOCAB).feed(text).expected == expected
