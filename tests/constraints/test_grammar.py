import functools
import json
import random
import re

import lark
import numpy as np
import pytest
import tiny
import walking

import workbench as wb
from workbench.constraints.grammar import machine

ALPHABET = "ab( "
VOCAB = walking.vocabulary(ALPHABET, longest=4)
TEXTS = list(walking.texts(ALPHABET, 4))
# Lark tries only Python's preferred match of a terminal and its prefixes: for these, that is all.
TERMINALS = ['"a"', '"b"', '"("', '"ab"', "/a+/", "/[ab]b?/", '"a("', "/b[a ]*/"]


def random_rules(rng, terminals):
    names = ["start", "x", "y"]

    def item():
        symbol = rng.choice(terminals if rng.random() < 0.6 else names)
        return symbol + rng.choice(["", "", "", "?", "*", "+"])

    def way():
        return " ".join(item() for _ in range(rng.choice([0, 1, 1, 2, 2, 3])))

    return {
        name: " | ".join(dict.fromkeys(way() for _ in range(rng.randint(1, 3)))) for name in names
    }


def lark_accepts(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    except RuntimeError as error:  # with ignored text, Lark can trip over having several parses
        if "multiple start symbol items" not in str(error):
            raise
    return True


def check_against_lark(make, source, rng):
    """Gives whether there was a language to compare."""
    try:
        parser = lark.Lark(source, lexer="dynamic_complete", ambiguity="forest")
    except lark.GrammarError:  # its expansion of `?` can define a rule twice
        return False
    expected = {text for text in TEXTS if lark_accepts(parser, text)}
    try:
        grammar = make()
    except wb.ConstraintError as error:
        assert "matches no text" in str(error), source  # noqa: PT017
        assert not expected, source
        return False
    assert set(filter(grammar.matches, TEXTS)) == expected, source
    text = walking.random_walk(grammar.start(VOCAB), rng, steps=3).decode()
    assert lark_accepts(parser, text), source
    assert isinstance(grammar.parse(text), lark.Tree)
    return True


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_random_lark_grammars_against_lark(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(20):
        source = "\n".join(f"{name}: {body}" for name, body in random_rules(rng, TERMINALS).items())
        source += '\n%ignore " "' * (rng.random() < 0.4)
        compared += check_against_lark(functools.partial(wb.Grammar, source), source, rng)
    assert compared > 8


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_random_gbnf_grammars_against_lark(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(20):
        rules = random_rules(rng, ['"a"', '"ab"', '"("', "[ab]", '("b" " " | "a")'])
        gbnf = "\n".join(f"{name} ::= {body}" for name, body in rules.items())
        source = gbnf.replace(" ::=", ":").replace("[ab]", "/[ab]/")
        make = functools.partial(wb.Grammar, gbnf, "gbnf", start_rule="start")
        compared += check_against_lark(make, source, rng)
    assert compared > 8


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ("start: /a|ab/", "a|ab"),
        (r'start: /a\b/ ("b" | " " | "(")', r"a[ (]"),
        ("start: /a+(?!b)/ /[ab]/?", "a+"),
        ("start: /[ab]/ /(?<=a)[b(]/", "a[b(]"),
        ("start: /a[ab(]*?b/ /[ab]/?", "a[a(]*b[ab]?"),
        ('start: "a"~2..3 "b"~1', "a{2,3}b"),
    ],
)
def test_look_around_sees_past_a_terminal_and_a_lazy_one_ends_at_once(source, pattern):
    assert list(filter(wb.Grammar(source).matches, TEXTS)) == [
        t for t in TEXTS if re.fullmatch(pattern, t)
    ]


@pytest.mark.parametrize(
    "terminal",
    ["LAZY | /b+/", 'LAZY "b"?', "LAZY+", "/a.*?b|a/", "/a.*?b+/", "/a(ab)*?b?/", '"b"? LAZY'],
)
@pytest.mark.slow
def test_laziness_ends_a_repeat_and_not_the_rest_of_its_terminal(terminal):
    source = f"start: S\nS: {terminal}\nLAZY: /a[ab]*?a/"
    parser, texts = lark.Lark(source, lexer="dynamic_complete"), list(walking.texts("ab", 6))
    expected = [text for text in texts if lark_accepts(parser, text)]
    assert list(filter(wb.Grammar(source).matches, texts)) == expected


def test_larks_lazy_terminals_end_at_their_first_close():
    grammar = wb.Grammar(
        "start: ESCAPED_STRING | C_COMMENT\n%import common (ESCAPED_STRING, C_COMMENT)"
    )
    assert all(map(grammar.matches, [r'"a\"b"', r'"a\\"', "/* a\n* b */"]))
    assert not any(map(grammar.matches, ['"a"b"', r'"a\\"b"', "/* a */ b */"]))


SAMPLES = {
    "arithmetic.lark": "2 * (3.5 - -1) / 7",
    "json.lark": '{"a": [1, -2.5e3, {"é\\n": null}], "b": [[[["x"]]]]}\n',
    "json.gbnf": ' {"a": [1, -2.5e3, {"é\\n": null}], "b": [[[["x"]]]]}',
    "sql.lark": "SELECT a.b, COUNT(*) AS n FROM t WHERE (x > 1 OR y LIKE 'é%') ORDER BY n DESC;",
    "c.lark": '#include <a.h>\nint f(char *s[]) { /* é */ if (!g(s[(0)], "x")) return -1; }',
}


@pytest.mark.real
@pytest.mark.parametrize("name", SAMPLES)
def test_masks_on_a_real_vocabulary_against_trying_every_token(name, smollm):
    vocab, rng = smollm.vocab, random.Random(0)
    marks = list(vocab.where(lambda data: not data.strip().isalpha()))
    state, tokens = walking.grammar(name).start(vocab), vocab.encode(SAMPLES[name])
    for index, token in enumerate(tokens):
        if index % 2:
            walking.assert_mask_is_naive(state, marks + rng.sample(range(len(vocab)), 300))
        state = state.advance(token)
    assert state.complete


@pytest.mark.parametrize("name", [name for name in SAMPLES if name.endswith("lark")])
def test_the_parse_tree_is_larks(name):
    grammar = walking.grammar(name)
    text = (
        SAMPLES[name].replace("int f(char *s[])", "int*f(char*s[])").replace("return -1", "return")
    )
    if name == "c.lark":  # where keywords may be names, Lark itself can choose any reading
        assert [t for t in grammar.parse(text).scan_values(bool) if t.type == "NAME"] == list(
            "fsgs"
        )
    else:
        assert grammar.parse(text) == lark.Lark(grammar.source).parse(text)


def test_a_gbnf_tree_has_a_node_for_each_rule():
    tree = wb.Grammar(
        'root ::= key "=" my-value\nkey ::= [a-z]+\nmy-value ::= key | "1"', "gbnf"
    ).parse("ab=c")
    key = functools.partial(lark.Tree, "key")
    assert tree == lark.Tree("root", [key(["ab"]), "=", lark.Tree("my-value", [key(["c"])])])


def test_priorities_and_then_length_decide_the_cut():
    source = "start: (WORD | KEY)+\nWORD: /[a-z]+/\nKEY{}: /ab/"
    assert wb.Grammar(source.format("")).parse("abc").children == ["abc"]
    assert wb.Grammar(source.format(".2")).parse("abc").children == ["ab", "c"]


@pytest.mark.parametrize("name", ["json.lark", "json.gbnf"])
def test_the_json_grammars_against_json(name):
    grammar, rng = walking.grammar(name), random.Random(0)
    for _ in range(400):
        text = list(SAMPLES[name])
        text[rng.randrange(len(text))] = rng.choice([*'{}[],:"\\ 0e.-\n', ""])
        try:
            valid = json.loads("".join(text)) is not None
        except ValueError:
            valid = False
        assert grammar.matches("".join(text)) == valid


@pytest.mark.parametrize(
    ("name", "start", "item"),
    [
        ("json.lark", "[", '{"a": [1]}, '),
        ("json.gbnf", "[", '{"a": [1]}, '),
        ("c.lark", "int f(){", "x = g(1);"),
    ],
)
def test_a_longer_list_leaves_the_parser_in_the_same_state(name, start, item):
    state = walking.grammar(name).start(VOCAB).feed(start + item * 3)
    assert state.feed(item * 50) == state


def test_an_ambiguous_grammar_stays_polynomial():
    state = wb.Grammar('start: start start | /a+/ | "(" start').start(VOCAB).feed("a" * 40)
    assert len(state._state[0]) <= 40
    walking.assert_mask_is_naive(state)


def test_a_token_that_closes_more_than_the_deepest_cut():
    vocab = walking.vocabulary("", extra=[")" * count for count in (5, 17, 25, 26)])
    state = wb.Grammar('start: "(" start ")" | "a"').start(vocab).feed("(" * 25 + "a")
    assert [len(vocab[token]) for token in np.flatnonzero(state.mask())] == [1, 5, 17, 25]


def test_masks_are_the_same_when_every_cache_keeps_being_dropped(monkeypatch):
    vocab = wb.Vocabulary.from_tokenizer(tiny.TOKENIZER)
    source, text = walking.grammar("c.lark").source, SAMPLES["c.lark"]

    def masks(grammar):
        return [grammar.start(vocab).feed(text[:end]).mask() for end in range(0, len(text), 4)]

    expected = masks(wb.Grammar(source))
    monkeypatch.setattr(machine, "MAX_CACHED", 100)
    monkeypatch.setattr(machine, "MAX_LEXER_STATES", 300)
    assert np.array_equal(masks(wb.Grammar(source + "\n")), expected)


@pytest.mark.parametrize(
    ("source", "syntax", "cause"),
    [
        ('start: "a" (\n', "lark", "line 1"),
        ('start: ("a" | "b")~1..30', "lark", "rule start out as more than 10,000"),
        ("start: " + " ".join(f'"{n}"?' for n in range(22)), "lark", "more than 10,000"),
        ("start: missing", "lark", "missing"),
        ("\nstart: A\nA: /(a)\\1/", "lark", "terminal A on line 3.*backreference"),
        ("start: /a*/", "lark", "can match the empty text"),
        ("start: A\n%declare A", "lark", "A is declared"),
        ("start: A\n%import nowhere.A", "lark", "nowhere"),
        ('begin: "a"', "lark", "start"),
        ('root ::= "a"', "lark", 'syntax="gbnf"'),
        ('root ::= "a" root', "gbnf", "every way to write 'root'"),
        ('root ::= "a"\n  other', "gbnf", "line 2: the rule other is used, but not defined"),
        ('root ::= "a"\nroot ::= "b"', "gbnf", "line 2, column 1: the rule root is defined twice"),
        ('root ::= ("a"\nx ::= "b"', "gbnf", "line 2.*bracket is not closed"),
        ('root ::= "a" [z-a]', "gbnf", "column 14: the range z-a is reversed"),
        ('root ::= "\\q"', "gbnf", r"\\q is not a valid escape"),
        ('root ::= "a"{3,2}', "gbnf", "reversed"),
        ("root ::= <a> !<b> <b>", "gbnf", r"column 14: !<b> must be repeated, as in \(!<b>\)\*"),
        ('root ::= (x ",")*\nx ::= !<b>', "gbnf", "line 2.*must be repeated"),
        ("root ::= (!<b>){2,}", "gbnf", "must be repeated"),
        ("root ::= <[x]>", "gbnf", "id is a number"),
        ('root ::= ("(" root ")" | "a"){900000}', "gbnf", "more than 200,000 symbols"),
        ("root ::= " + "(" * 5000 + '"a"' + ")" * 5000, "gbnf", "nested more than"),
        ('start: "a"', "ebnf", "syntax must be"),
    ],
    ids=lambda value: value[:20],
)
@pytest.mark.slow
def test_a_refusal_gives_the_place_and_the_cause(source, syntax, cause):
    with pytest.raises(wb.ConstraintError, match=cause):
        wb.Grammar(source, syntax)


def test_mutated_gbnf_gives_only_constraint_errors():
    rng, outcomes = random.Random(0), []
    for _ in range(250):
        source = list(walking.grammar("json.gbnf").source)
        for _ in range(rng.randint(1, 2)):
            source[rng.randrange(len(source))] = rng.choice(
                [*'()[]{}|*+?\\^"-,:=#<.x9 \n\ud800', ""]
            )
        try:
            outcomes.append(wb.Grammar("".join(source), "gbnf").start(VOCAB).mask().any())
        except wb.ConstraintError:
            outcomes.append(None)
    assert set(outcomes) == {True, None}
