"""`lexer="longest"` and `indenter=`, against Lark's LALR parser and its contextual lexer."""

import ast
import dataclasses
import functools
import json
import random
import re
import sysconfig
from pathlib import Path

import lark
import numpy as np
import pytest
import walking
from lark.indenter import Indenter, PythonIndenter

import workbench as wb
from workbench.constraints.grammar import machine
from workbench.widgets.labs.tabs import tab_for

LARKS = Path(lark.__file__).with_name("grammars")
STDLIB = Path(sysconfig.get_path("stdlib"))


class Blocks(Indenter):
    NL_type, INDENT_type, DEDENT_type = "_NL", "_IN", "_OUT"
    OPEN_PAREN_types, CLOSE_PAREN_types, tab_len = ("LPAR",), ("RPAR",), 2


BLOCKS = r"""
start: line+
line: item _NL | item ":" _NL _IN line+ _OUT
item: WORD | "(" item* ")"
WORD: /a+/
_NL: /(\n[\t ]*)+/
%ignore " "
%declare _IN _OUT
"""


@functools.cache
def python():
    source = (LARKS / "python.lark").read_text()
    grammar = wb.Grammar(source, indenter=PythonIndenter(), start_rule="file_input")
    return grammar, lark.Lark(source, parser="lalr", postlex=PythonIndenter(), start="file_input")


def agrees(grammar, parser, text):
    """Checks the verdict and the tree, and gives the verdict."""
    try:
        tree = parser.parse(text)
    except (lark.LarkError, IndexError, AssertionError):  # the last two are its indenter's
        tree = None
    assert grammar.matches(text) == (tree is not None), (grammar.source[:300], text)
    assert tree is None or grammar.parse(text) == tree, (grammar.source[:300], text)
    return tree is not None


def mutated(text, rng, pieces):
    start = rng.randrange(len(text) + 1)
    return text[:start] + rng.choice(pieces) + text[start + rng.choice([0, 0, 1, 1, 3]) :]


@pytest.mark.parametrize(
    ("source", "accepted", "refused"),
    [
        ('start: W W ";"\nW: /[a-z]+/', "int x;", "hello;"),
        ('start: "if" W | W W W\nW: /[a-z]+/', "iffy a b", "if a b"),
        ('start: W "if" W\nW: /[a-z]+/', "if if if", "aif b"),
        ('start: K W | W ";"\nK.2: "if"\nW: /[a-z]+/', "iffy", "iffy;"),
        ('start: N "e" | F ";"\nN: /[0-9]+/\nF: /[0-9]+e[0-9]+/', "1e", "1e1"),
        ('start: "<" "<" "a" | "<<" "b"', "< <a", "<<a"),
        ('start: "a"i "b" | W\nW: /[a-zA-Z]+/', "A b", "A"),
    ],
)
def test_which_terminal_wins(source, accepted, refused):
    source += '\n%ignore " "'
    grammar, parser = wb.Grammar(source, lexer="longest"), lark.Lark(source, parser="lalr")
    assert agrees(grammar, parser, accepted)
    assert not agrees(grammar, parser, refused)


def test_the_grammar_need_not_be_lalr():
    grammar = wb.Grammar('start: x "b" "c" | y "b" "d"\nx: "a"\ny: "a"', lexer="longest")
    assert [grammar.parse(text).children[0].data for text in ("abc", "abd")] == ["x", "y"]


@pytest.mark.slow
def test_random_token_lists_against_larks_lexer():
    """Lark tries regexes in a fixed order, so these have priorities that leave it no choice."""
    regexes = ["/a+/", "/[ab]+/", "/a*b/", r"/\(.*?b/", "/b(?!a)/", "/(ab)+/", "/b *a/"]
    strings = ['"a"', '"ab"', '"aab"', '"b"', '"("', '"(("', '"ba("']
    rng, vocab = random.Random(0), walking.vocabulary("ab( ")
    for _ in range(12):
        chosen = [*enumerate(rng.sample(regexes, 2)), *((0, s) for s in rng.sample(strings, 3))]
        source = "start: (T0 | T1 | T2 | T3 | T4)+\n" + '%ignore " "\n' * rng.randrange(2)
        source += "".join(f"T{n}.{rank}: {body}\n" for n, (rank, body) in enumerate(chosen))
        source = source.replace("T0.0", "T0.-1")
        grammar, parser = wb.Grammar(source, lexer="longest"), lark.Lark(source, parser="lalr")
        for text in walking.texts("ab( ", 4):
            agrees(grammar, parser, text)
        assert agrees(grammar, parser, walking.random_walk(grammar.start(vocab), rng, 3).decode())


@pytest.mark.slow
def test_indentation_against_lark_with_exact_masks_and_no_dead_ends():
    grammar = wb.Grammar(BLOCKS, indenter=Blocks)
    parser, rng = lark.Lark(BLOCKS, parser="lalr", postlex=Blocks()), random.Random(0)
    text = "a:\n a:\n\t (a\n)\n\n   a\n a\naa\n"
    verdicts = [agrees(grammar, parser, mutated(text, rng, [*"a:\n\t ()", ""])) for _ in range(400)]
    assert 50 < sum(verdicts) < 350
    vocab = walking.vocabulary("a:\n ", longest=4, extra=["(", ")\n", ":\n\ta", "(\n a)"])
    for _ in range(10):
        assert agrees(grammar, parser, walking.random_walk(grammar.start(vocab), rng, 10).decode())


@pytest.mark.parametrize("name", ["bisect", "colorsys", "fnmatch", "shlex"])
@pytest.mark.slow
def test_python_files_and_broken_parts_of_them(name):
    text, rng = (STDLIB / f"{name}.py").read_text(), random.Random(name)
    assert agrees(*python(), text)
    parts = [ast.unparse(node) + "\n" for node in ast.parse(text).body]
    parts = [part for part in parts if len(part) < 1000]
    pieces = [*" \n\t()[]:,.'\"#\\=1e", "", "  ", "else", " if ", "'''"]
    verdicts = [agrees(*python(), mutated(rng.choice(parts), rng, pieces)) for _ in range(40)]
    assert set(verdicts) == {True, False}


@pytest.mark.parametrize(
    "text",
    [
        *["x = 1\nelse = 2\n", "x = 1if y else 2\n", "x = 01\n", 'x = r\'a\' rb"\\""\n', "x = 1"],
        *["x = [  # a\n 1,\n]\n", "x = # a\n", "if x:\n\ty\n        z\n", "x\n# a b", "x\n#a", ""],
        *[
            "if x:\n  y\n z\n",
            "x = 1 + \\\n  2\n",
            "match x:\n  case [_, *y]: pass\n",
            "é = ''''''\n",
        ],
    ],
)
@pytest.mark.slow
def test_the_corners_of_python(text):
    agrees(*python(), text)


@pytest.mark.slow
def test_larks_grammar_of_grammars():
    source, rng = (LARKS / "lark.lark").read_text(), random.Random(0)
    pair = wb.Grammar(source, lexer="longest"), lark.Lark(source, parser="lalr")
    assert all(agrees(*pair, path.read_text()) for path in LARKS.glob("*.lark"))
    lines = source.splitlines(keepends=True)
    for _ in range(150):
        start = rng.randrange(len(lines))
        agrees(*pair, mutated("".join(lines[start : start + 3]), rng, [*'/\\"|\n ?.:#aA', ""]))


@pytest.mark.real
def test_python_masks_on_a_real_vocabulary(smollm):
    vocab, rng = smollm.vocab, random.Random(0)
    marks = list(vocab.where(lambda data: not data.strip().isalpha()))
    state = python()[0].start(vocab)
    for token in vocab.encode("if x:  # a\n    f(1,\n 'b')\n\ny = 2\n"):
        walking.assert_mask_is_naive(state, marks + rng.sample(range(len(vocab)), 300))
        state = state.advance(token)
    assert state.complete


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a:\n  a\n a", "indentation is 1, and must be 0 or 2"),
        ("a:\na", "indentation is 0, and must be more than 0"),
        ("a\n\ta", "indentation is 2, and must be 0"),
    ],
)
def test_wrong_indentation_is_named(text, cause):
    with pytest.raises(wb.ConstraintError, match=re.escape(f"{cause}. ")):
        wb.Grammar(BLOCKS, indenter=Blocks).parse(text)


def test_a_word_must_be_kept_apart_from_the_next():
    grammar = wb.Grammar('start: W W ";"\nW: /[a-z]+/\n%ignore " "', lexer="longest")
    with pytest.raises(wb.ConstraintError, match=r'W must come first.*Expected " " or \[a-z\]'):
        grammar.parse("hello;")


def test_a_comment_cannot_begin_where_nothing_could_follow_it():
    source = 'start: "a" "b" "\\n" "c"\n%ignore /#[^\\n]*/'
    start = wb.Grammar(source, lexer="longest").start(walking.vocabulary(""))
    allowed = [start.feed(text).next_bytes() for text in ("a", "ab", "ab\nc")]
    assert allowed == [b"b", b"\n#", b"#"]


def test_masks_are_the_same_when_every_cache_keeps_being_dropped(monkeypatch):
    vocab, text = walking.vocabulary("a:\n ("), "a:\n aa:\n   (a\n a)\n a\na\n"

    def masks(source):
        start = wb.Grammar(source, indenter=Blocks).start(vocab)
        return [start.feed(text[:end]).mask() for end in range(len(text))]

    expected = masks(BLOCKS)
    monkeypatch.setattr(machine, "MAX_LEXER_STATES", 5)
    assert np.array_equal(masks(BLOCKS + "\n"), expected)


def test_an_indenter_is_kept_as_plain_data():
    grammar = wb.Grammar(BLOCKS, indenter=Blocks())
    fields = json.loads(json.dumps(dataclasses.asdict(grammar)))
    assert grammar.lexer == "longest"
    assert grammar == wb.Grammar(BLOCKS, indenter=Blocks) == wb.Grammar(**fields)
    assert grammar == tab_for(grammar)[1].build(BLOCKS)


class Overriding(Blocks):
    def handle_NL(self, token):  # noqa: N802
        yield token


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (BLOCKS, {"lexer": "longest"}, "_IN is declared.*pass indenter="),
        (BLOCKS, {"indenter": Overriding()}, "overrides handle_NL"),
        (BLOCKS, {"indenter": Indenter}, "cannot be made"),
        (BLOCKS, {"indenter": "python"}, "must be a lark.indenter.Indenter"),
        (BLOCKS, {"indenter": ("_NL", "_IN")}, "three names of terminals"),
        (BLOCKS, {"indenter": PythonIndenter}, "newline is _NEWLINE"),
        (BLOCKS, {"lexer": "basic"}, "'dynamic' or 'longest'"),
        ('root ::= "a"', {"syntax": "gbnf", "lexer": "longest"}, "are for Lark grammars"),
    ],
    ids=range(8),
)
def test_bad_options_are_refused(source, options, cause):
    with pytest.raises(wb.ConstraintError, match=cause):
        wb.Grammar(source, **options)
