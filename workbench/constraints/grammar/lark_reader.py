"""Lark grammars, read by lark itself."""

import json
import math
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import lark
from lark.load_grammar import REPEAT_BREAK_THRESHOLD, load_grammar

from workbench.constraints.grammar.bnf import Bnf, Rule, Terminal
from workbench.constraints.grammar.indentation import Indentation
from workbench.constraints.grammar.longest import Kernel, LongestMachine
from workbench.constraints.grammar.machine import Machine
from workbench.constraints.grammar.parsing import GivenTokens, TreeBuilder, cut
from workbench.constraints.grammar.source_errors import error_at, find_name, lark_error
from workbench.constraints.regex.reader import PatternReader
from workbench.constraints.regex.syntax import NOTHING, Repeat, descendants
from workbench.errors import ConstraintError, describe

MAX_ALTERNATIVES = 10_000

_HELPER_RULE = re.compile(r"__(.+?)_(?:star|plus|repeat)\w*")


class LarkGrammar:
    """A Lark source, compiled: its `machine`, and `parse` for a text that matches."""

    token_names: tuple[str, ...] = ()

    def __init__(
        self, source: str, start: str | None, lexer: str, indentation: Indentation | None
    ) -> None:
        start = start or "start"
        try:
            loaded, _ = load_grammar(source, "<string>", [], False)
            for name, _, tree, _ in loaded.rule_defs:
                _count_ways(tree, name)
            self._earley = lark.Lark(loaded, parser="earley", lexer=GivenTokens, start=start)
        except ConstraintError:
            raise
        except (lark.LarkError, FileNotFoundError) as error:
            raise lark_error(source, error) from None
        except Exception as error:  # such as nesting past Python's limit
            raise ConstraintError(f"bad Lark grammar: {describe(error)}") from None
        bnf = _read(self._earley, source, start, indentation)
        self._lalr: lark.Lark | None = None
        if lexer == "dynamic":
            self.machine = Machine(bnf)
            return
        with suppress(lark.GrammarError):  # a grammar need not be LALR
            # `debug` keeps the rules of each state in the table.
            self._lalr = lark.Lark(
                loaded, parser="lalr", lexer=GivenTokens, start=start, debug=True
            )
        self.machine = LongestMachine(bnf, indentation, _reserved(self._lalr, bnf))

    @cached_property
    def _tree_builder(self) -> TreeBuilder:
        return TreeBuilder(self._earley, self.machine.bnf.rules, self.machine.bnf.start)

    def parse(self, data: bytes) -> Any:
        tokens: Any = cut(self.machine, data)
        if self._lalr:
            with suppress(lark.UnexpectedToken):  # it has settled a conflict against this text
                return self._lalr.parse(tokens)
        return self._tree_builder.build(tokens)


def _read(parser: lark.Lark, source: str, start: str, indentation: Indentation | None) -> Bnf:
    rules = [_rule(rule) for rule in parser.rules]
    # In the order in which Lark's lexer tries them.
    ordered = sorted(
        parser.terminals, key=lambda t: (-_width(t.pattern), -len(t.pattern.value), t.name)
    )
    terminals = {str(t.name): _terminal(t, source) for t in ordered}
    names = {rule.name for rule in rules}
    declared = {symbol for rule in rules for symbol in rule.symbols} - names - terminals.keys()
    if indentation:
        if indentation.newline not in terminals or indentation.newline in parser.ignore_tokens:
            raise ConstraintError(
                f"the indenter's newline is {indentation.newline}, which must be a terminal "
                "that the rules use and that is not ignored"
            )
        for name in {indentation.indent, indentation.dedent} & terminals.keys():
            raise _error(source, name, f"the indenter writes {name}, so it must be %declare-d")
        declared -= {indentation.indent, indentation.dedent}
    for name in sorted(declared):
        problem = f"the terminal {name} is declared, but has no pattern to match"
        hint = (
            "the indenter does not write it" if indentation else "for indentation, pass indenter="
        )
        raise _error(source, name, f"{problem}; {hint}")
    labels = {name: helper[1] for name in names if (helper := _HELPER_RULE.fullmatch(name))}
    return Bnf(start, rules, terminals, frozenset(parser.ignore_tokens), labels)


def _rule(rule: Any) -> Rule:
    return Rule(str(rule.origin.name), tuple(str(symbol.name) for symbol in rule.expansion))


def _width(pattern: Any) -> int:
    """A pattern's longest match, or 0 if `re` cannot read it. Our own reader then says why."""
    try:
        return int(pattern.max_width)
    except Exception:
        return 0


def _reserved(lalr: lark.Lark | None, bnf: Bnf) -> dict[Kernel, frozenset[str]]:
    """The strings that Lark's lexer tries in each state.

    LALR merges states, so these are more than can come there. That is what keeps `else` from
    being a name at the start of a Python statement that follows another.
    """
    if lalr is None:
        return {}
    strings = frozenset(name for name, terminal in bnf.terminals.items() if terminal.literal)
    table = lalr.parse_interactive().parser_state.parse_conf.states
    return {
        frozenset((*_rule(at.rule), at.index) for at in state if at.index): strings & set(actions)
        for state, actions in table.items()
    }


def _count_ways(tree: Any, rule: str) -> int:
    """How many alternatives Lark writes a rule out as. Raises if it would never finish."""
    if not isinstance(tree, lark.Tree):
        return 1
    counts = [_count_ways(child, rule) for child in tree.children]
    ways = sum(counts) if tree.data == "expansions" else math.prod(counts) + (tree.data == "maybe")
    if tree.data == "expr":
        operator, *bounds = map(str, tree.children[1:])
        if operator != "~":
            ways = {"?": ways + 1, "*": 2, "+": 1}[operator]
        elif int(bounds[-1]) < REPEAT_BREAK_THRESHOLD:
            ways = sum(ways**count for count in range(int(bounds[0]), int(bounds[-1]) + 1))
        else:
            ways = ways**5  # a long repeat is built from rules of up to five copies
    if ways > MAX_ALTERNATIVES:
        raise ConstraintError(
            f"Lark would write the rule {rule} out as more than {MAX_ALTERNATIVES:,} alternatives; "
            "give its groups and optional parts rules or terminals of their own"
        )
    return ways


def _terminal(definition: Any, source: str) -> Terminal:
    pattern, name = definition.pattern, str(definition.name)
    literal = isinstance(pattern, lark.lexer.PatternStr)
    written = json.dumps(pattern.value, ensure_ascii=False) if literal else f"/{pattern.value}/"
    label = written if literal or name.startswith("__") else name
    try:
        reader = PatternReader(pattern.to_regexp(), whole=False)
    except ConstraintError as error:
        raise ConstraintError(
            f"in the terminal {label}{_line(source, name, label)}: {error}"
        ) from None
    if not reader.node.shortest and reader.node is not NOTHING:
        raise ConstraintError(
            f"the terminal {label}{_line(source, name, label)} can match the empty text, which "
            "Lark does not allow; make it optional in the rule instead"
        )
    # A few strings say more than their name does.
    repeats = any(isinstance(n, Repeat) and n.most != 1 for n in descendants([reader.node]))
    return Terminal(reader.node, label, definition.priority, literal, label == name and repeats)


def _line(source: str, name: str, label: str) -> str:
    offset = find_name(source, name) if label == name else source.find(label)
    return "" if offset in (None, -1) else f" on line {source.count(chr(10), 0, offset) + 1}"


def _error(source: str, name: str, problem: str) -> ConstraintError:
    if (offset := find_name(source, name)) is None:
        return ConstraintError(problem)
    return error_at("Lark grammar", source, offset, problem)
