"""Lazy terminals, named tokens, what is said to come next, and the cost of a tree."""

import json
import random
import re

import lark
import pytest
import walking

import workbench as wb
from workbench.constraints.grammar import parsing

VOCAB = walking.vocabulary("ab;")


def random_pattern(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(["a", "b", "[ab]", "ab", "a", "b", "(?!a)", "(?<=a)", "(?=b)"])
    left, right = random_pattern(rng, depth - 1), random_pattern(rng, depth - 1)
    count = rng.choice(["*?", "+?", "??", "*", "+", "?", "{1,2}?", "{0,2}"])
    return rng.choice([left + right, f"({left}|{right})", f"({left}){count}{right}"])


@pytest.mark.slow
def test_a_lazy_terminal_ends_where_re_ends_it():
    rng, texts, compared = random.Random(0), list(walking.texts("ab", 5)), 0
    while compared < 60:
        pattern = rng.choice(["a", "[ab]"]) + random_pattern(rng, 3)
        if not re.search(r"[*+?}]\?", pattern):
            continue
        source = f"start: T REST\nT: /{pattern}/\nREST: /[ab]*;/"
        ends = {text: found.end() for text in texts if (found := re.match(pattern, text + ";"))}
        if not ends:
            continue
        compared += 1
        longest, dynamic = wb.Grammar(source, lexer="longest"), wb.Grammar(source)
        for text in texts:
            assert longest.matches(text + ";") == (text in ends), (pattern, text)
        for text, end in ends.items():
            assert longest.parse(text + ";").children[0] == text[:end], (pattern, text)
            assert dynamic.parse(text + ";").children[0] == text[:end], (pattern, text)
        walking.assert_mask_is_naive(dynamic.start(VOCAB))


def test_an_earlier_alternative_takes_a_lazy_repeat_past_a_quote():
    grammar = wb.Grammar(r'start: /"(\\.|.)*?"/')
    for text in walking.texts('"\\a', 6):
        found = re.match(r'"(\\.|.)*?"', text)
        assert grammar.matches(text) == bool(found and found[0] == text), text


def test_gbnf_names_tokens():
    spellings = [b"a", b"<", b"t>", b"<t>", b"</t>", b"<|c|>", b"7", b"<|d|>", b"<eos>"]
    vocab = wb.Vocabulary(spellings, eos_ids=[8], control_ids=[5, 7, 8])
    source = "root ::= <t> other* </t> (<|c|> | <[06]>)\nother ::= !</t>"
    grammar = wb.Grammar(source, "gbnf")
    state = grammar.start(vocab)
    assert state.expected == ("the token <t>",)
    for token, allowed in [(3, [3]), (1, range(7)), (5, range(7)), (4, range(7)), (6, [5, 6])]:
        assert state.mask().nonzero()[0].tolist() == list(allowed)
        walking.assert_mask_is_naive(state)
        state = state.advance(token)
    assert state.complete
    tree = grammar.parse("<t>a<|c|></t><|c|>")
    others = [lark.Tree("other", [text]) for text in ("a", "<|c|>")]
    assert tree.children == ["<t>", *others, "</t>", "<|c|>"]
    assert tree.children[-1].start_pos == 13
    with pytest.raises(wb.ConstraintError, match="'<x>' is not one token"):
        wb.Grammar("root ::= <x>", "gbnf").start(vocab)


ORDER = 'root ::= "I would like " item "."\nitem ::= [1-9] " " ("apples" | "pears")'
QUERY = """start: "select"i (NAME | NUMBER) SORT? "ends"
SORT: "asc" | "desc"
NAME: /[a-z]+/
NUMBER: /[0-9]+(?!0)/
%ignore " "
"""


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        (ORDER, "", ['"I would like "']),
        (ORDER, "I would like ", ["[1-9]"]),
        (ORDER, "I would like 3 ", ['"apples"', '"pears"']),
        (ORDER, "I would like 3 ap", ['"ples."']),
        ('root ::= "a"? [x-z]* "(" root ")" | "!"', "", ['"!"', '"("', '"a"', "[x-z]"]),
        (QUERY, "sel", ['"select"']),
        (QUERY, "select", ["NAME", "NUMBER"]),
        (QUERY, "select 1", ['"asc"', '"desc"', '"ends"', "[0-9]"]),
        (QUERY, "select 1 en", ['"ds"']),
    ],
    ids=range(9),
)
def test_expected_is_what_can_come_from_here(source, text, expected):
    grammar = wb.Grammar(source, "gbnf" if "::=" in source else "lark")
    assert list(grammar.start(VOCAB).feed(text).expected) == expected


@pytest.mark.parametrize(
    ("source", "line", "rest", "cause"),
    [
        ('start: a\na "b"', 2, '"b"', "starts with `name:`"),
        ("start: a\na\n", 2, "", "starts with `name:`"),
        ('start: ("a"\nb: "c"', 1, "", "bracket is not closed"),
        ('start: "a")', 1, ")", "')' cannot come here"),
        ("start: 'a'", 1, "'a'", "double quotes"),
        ('start: a\n\ta: "b', 2, '"b', "string is not closed"),
        ('start: "a" ~', 1, "", "line cannot end here"),
        ('// b\nstart: "b" a\na: b', 3, "b", "'b' used but not defined"),
        ("start: A\nA: B", 2, "B", "not defined: B"),
        ('start: a\na: "x"\na: "y"', 3, 'a: "y"', "more than once"),
        ("start: A\nA: b\nb: A", 2, "A: b", "inside terminals (b in A)"),
        ('root ::= "a"\nb ::= c d', 2, "c d", "rule c is used, but not defined"),
        ('root ::= "a" ) "b"', 1, ') "b"', "')' cannot come here"),
        ('start: "a"\n%import no.B', 2, "%import no.B", "no file 'no.lark'"),
        ('start: "a"~3..1', 1, "~3..1", "counts 3..1"),
        ('start: "a\\x1"', 1, '\\x1"', "escape is not valid"),
        ('start: "a".."bc"', 1, '"bc"', "two single characters"),
        ('start: "a"{2,3}', 1, "{2,3}", "a count is written `~2`"),
        ("start: NUMBER", 1, "NUMBER", "Terminal 'NUMBER' used but not defined"),
    ],
    ids=range(19),
)
def test_an_error_shows_the_line_and_a_caret(source, line, rest, cause):
    with pytest.raises(wb.ConstraintError) as caught:
        wb.Grammar(source, "gbnf" if "::=" in source else "lark")
    headline, quoted, caret = str(caught.value).split("\n")
    assert f"at line {line}" in headline
    assert cause in headline
    assert quoted.strip() == source.split("\n")[line - 1].strip()
    assert quoted[caret.index("^") :] == rest


@pytest.mark.slow
def test_a_broken_lark_source_shows_no_parser_internals():
    rng, source, refused = random.Random(0), walking.grammar("json.lark").source, 0
    for _ in range(80):
        at = rng.randrange(len(source))
        try:
            wb.Grammar(source[:at] + rng.choice('()[]{}|*?~"/:%.\nA') + source[at + 1 :])
        except wb.ConstraintError as error:
            refused += 1
            assert not re.search(r"Token\(|Terminal\(|__ANON|one of|_NL|<string>", str(error))  # noqa: PT017
    assert refused > 20


@pytest.mark.parametrize(
    ("source", "syntax"),
    [
        (walking.grammar("json.gbnf").source, "gbnf"),
        ('start: "[" items "]"\nitems: /[0-9]+/ ["," items]\n%ignore " "', "lark"),
    ],
    ids=["gbnf", "lark"],
)
def test_a_right_recursive_list_takes_linear_work(source, syntax, monkeypatch):
    grammar, advance, calls = wb.Grammar(source, syntax), lark.parsers.earley.Item.advance, []
    monkeypatch.setattr(
        lark.parsers.earley.Item, "advance", lambda i: calls.append(0) or advance(i)
    )

    def work(count):
        calls.clear()
        grammar.parse(json.dumps(list(range(count))))
        return len(calls)

    assert work(160) < 9 * work(20)


@pytest.mark.slow
def test_an_ambiguous_text_gets_the_tree_that_lark_alone_would_choose(monkeypatch):
    source = 'root ::= (x | y)* x?\nx ::= "a" root? | y y\ny ::= "b" | "a" x | "(" root'
    grammar = wb.Grammar(source, "gbnf")
    texts = list(filter(grammar.matches, walking.texts("ab(", 4)))
    trees = list(map(grammar.parse, texts))
    monkeypatch.delattr(parsing._Column, "__contains__")
    assert trees == list(map(grammar.parse, texts))


def test_a_grammar_with_no_start_is_told_of_start_rule():
    with pytest.raises(wb.ConstraintError, match="no rule named start; start_rule="):
        wb.Grammar('file: "a"')
