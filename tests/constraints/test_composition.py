import random
import re

import numpy as np
import pytest
import regex
import walking

import workbench as wb

ALPHABET = "ab;"
VOCAB = walking.vocabulary(ALPHABET, longest=4)
TEXTS = list(walking.texts(ALPHABET, 5))
# Each tries its longer matches first, so that `re` cuts a text as the captures are to.
LEAVES = ["a+", "b", "[ab]*", "a?", "ab|a", "b;?"]


def random_constraint(rng, depth):
    """A constraint and the same as a regex."""
    kind = rng.choice(["+", "+", "|", "repeat", "optional"]) if depth else rng.random()
    if not depth and kind < 0.2:
        closing = rng.choice([";", "aa", "ab"])
        return wb.Until(closing), f"(?:(?!{closing}).)*{closing}"
    if not depth:
        pattern = rng.choice(LEAVES)
        return wb.Regex(pattern), f"(?:{pattern})"
    one, pattern = random_constraint(rng, rng.randrange(depth))
    if kind == "optional":
        return one.optional(), f"(?:{pattern})?"
    if kind == "repeat":
        least = rng.randrange(3)
        most, separator = rng.choice([None, least, least + 1, 3]), rng.choice(["", ";", "a;"])
        more = f"{{{max(least - 1, 0)},{'' if most is None else most - 1}}}"
        rounds = f"(?:{pattern}(?:{separator}{pattern}){more})" + "?" * (least == 0)
        return one.repeat(least, most, separator=separator), "(?:)" if most == 0 else rounds
    other, second = random_constraint(rng, rng.randrange(depth))
    if rng.random() < 0.3:
        other = second = rng.choice(["", "a", ";b"])
    if rng.random() < 0.5:
        one, pattern, other, second = other, second, one, pattern
    if kind == "+":
        return one + other, f"(?:{pattern}{second})"
    return one | other, f"(?:{pattern}|{second})"


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_random_compositions_against_re(seed):
    rng = random.Random(seed)
    for _ in range(20):
        constraint, pattern = random_constraint(rng, 3)
        found = list(filter(constraint.matches, TEXTS))
        assert found == list(filter(re.compile(pattern).fullmatch, TEXTS)), constraint
        text = walking.random_walk(constraint.start(VOCAB), rng, steps=3)
        assert re.fullmatch(pattern, text.decode(), re.DOTALL), constraint


@pytest.mark.slow
def test_captures_cut_a_text_as_a_greedy_regex_does():
    rng, compared = random.Random(0), 0
    for _ in range(25):
        first, last = rng.choices(LEAVES, k=2)
        item, separator = rng.choice(["a+", "b", "ab|a", "b;?"]), rng.choice(["", ";"])
        items = wb.Regex(item).named("y").repeat(0, 3, separator=separator)
        constraint = wb.Regex(first).named("x") + items + wb.Regex(last).named("z")
        rounds = f"(?:(?P<y>{item})(?:{separator}(?P<y>{item})){{0,2}})?"
        oracle = regex.compile(f"(?P<x>{first}){rounds}(?P<z>{last})")
        for match in filter(None, map(oracle.fullmatch, TEXTS)):
            found = constraint.captures(match[0])
            assert found["x"] == match["x"]
            assert found["x"] + separator.join(found["y"]) + found["z"] == match[0]
            if found["z"] == match["z"]:  # the repeat as a whole takes the most, unlike a regex's
                assert found["y"] == match.captures("y")
                compared += 1
            assert len(found["z"]) <= len(match["z"])
    assert compared > 300


def test_what_is_captured():
    number = wb.JsonSchema({"type": "integer"}).named("n")
    row = ("[" + number.repeat(separator=",") + "]").named("row")
    table = row.repeat(1) + ("!" + wb.Until(".").named("note")).optional()
    assert table.captures("[1,22][]") == {"row": ["[1,22]", "[]"], "n": [[1, 22], []]}
    assert table.captures("[3]!a b.")["note"] == "a b"
    either = ("a" + number) | ("b" + wb.Regex("[0-9]").named("n")) | "c"
    assert list(map(either.captures, ["a1", "b1", "c"])) == [{"n": 1}, {"n": "1"}, {}]
    assert (number & wb.Regex("1.").named("text")).captures("12") == {"n": 12, "text": "12"}
    assert wb.Regex("a*").named("x").repeat(2, 2).captures("aa") == {"x": ["aa", ""]}


def test_the_values_of_the_parts():
    number = wb.JsonSchema({"type": "integer"})
    assert number.named("n").parse("1") == number.optional().parse("1") == 1
    assert number.optional().parse("") is None
    assert number.repeat(separator=wb.Regex(", ?")).parse("1, 2,3") == [1, 2, 3]
    assert wb.Until("aa").parse("abaa") == "ab"
    assert not wb.Until("aa").matches("aaa")


def test_an_output_has_its_captures_only_once_it_is_complete():
    lm, constraint = wb.toy("ab;", lambda text: dict.fromkeys("ab;", 1)), wb.Regex("[ab]")
    constraint = constraint.named("x").repeat(3, 3, separator=";")
    output = lm.generate(constraint=constraint, seed=0).outputs[0]
    assert output.captures == {"x": output.text.split(";")}
    assert lm.generate(max_tokens=2).outputs[0].captures == {}
    assert set(lm.generate(constraint=constraint, seed=0).captures) == {"x"}
    with pytest.raises(wb.ConstraintError, match="ended by 'length'"):
        _ = lm.generate(constraint=constraint, max_tokens=2).outputs[0].captures


def test_a_long_repeat_keeps_few_threads_and_an_endless_one_few_states():
    words = wb.Regex("[ab]+;?").repeat(1, 2000).start(VOCAB)
    assert len(words.feed("abba;" * 200)._state.threads) <= 3
    endless = wb.Regex("[ab]+").repeat(2, separator=";").start(VOCAB)
    assert endless.feed("a;" * 3) == endless.feed("a;" * 30)


def test_a_token_may_span_many_parts():
    state = ("a" + wb.Regex("b").optional() + wb.Choices([";"]).repeat(1, 2)).start(VOCAB)
    allowed = {VOCAB[token].decode() for token in np.flatnonzero(state.mask())}
    assert allowed == {"a", "ab", "a;", "a;;", "ab;", "ab;;"}


def test_forced_text_runs_through_the_parts():
    schema = wb.JsonSchema({"const": {"a": 1}})
    assert ("call " + schema + ";" + wb.Regex("x[yz]")).start(VOCAB).forced() == b'call {"a": 1};x'


def test_choices_and_literals_expect_whole_words():
    state = ("I like " + wb.Choices(["apples", "pears"])).start(VOCAB)
    assert state.expected == ("'I like '",)
    assert str(state.feed("I like ").explain(ord("x"))).endswith("Expected 'apples' or 'pears'.")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda part: part.named("x") + part.named("x"), "two parts .* 'x'"),
        (lambda part: part.named("x").named("x"), "two parts"),
        (lambda part: part.named(""), "non-empty string"),
        (lambda part: part.repeat(3, 2), "most"),
        (lambda part: part.repeat(-1), "least"),
        (lambda part: part.repeat(10**6), "limit is 10,000"),
        (lambda part: part.repeat(separator=1), "a constraint is"),
        (lambda part: part + "\ud800", "surrogate"),
        (lambda part: 1 | part, "a constraint is"),
        (lambda part: wb.Until(""), "1 to 200"),
        (lambda part: wb.Until(part), "must be a string"),
        (lambda part: wb.Token(""), "empty"),
        (lambda part: wb.Token(-1), "token id"),
    ],
)
def test_a_bad_part_is_refused_with_the_cause(make, cause):
    with pytest.raises(wb.InputError, match=cause):
        make(wb.Regex("a"))


@pytest.mark.parametrize("count", [24, 25, 400])
def test_a_long_run_of_parts_is_one_level(count):
    def form():
        whole = wb.Regex("!")
        for index in range(count):
            whole = whole + wb.Regex("[0-9]+").named(f"n{index}") + ";"
        return whole.named("all").optional()

    text = "!" + "".join(f"{index};" for index in range(count))
    assert form().captures(text) == {"all": text} | {f"n{i}": str(i) for i in range(count)}
    assert len({form(), form()}) == 1


def test_cutting_a_text_reads_each_part_once_from_each_offset():
    class Letters(wb.Recognizer):
        steps = 0

        def initial(self):
            return 0

        def step(self, state, byte):
            Letters.steps += 1
            return 1 if byte == ord("a") else None

        def accepts(self, state):
            return state == 1

    assert Letters().repeat(40, 40).parse("a" * 40) == ["a"] * 40
    assert Letters.steps < 3 * 40**2
