"""Lark grammars, read by lark itself."""

import json
import math
import re
from typing import Any

import lark
from lark.load_grammar import REPEAT_BREAK_THRESHOLD, load_grammar

from workbench.constraints.grammar.bnf import Bnf, Rule, Terminal
from workbench.constraints.grammar.machine import Machine
from workbench.constraints.grammar.parsing import GivenTokens, cut
from workbench.constraints.regex.reader import PatternReader
from workbench.constraints.regex.syntax import NOTHING
from workbench.errors import ConstraintError, describe

MAX_ALTERNATIVES = 10_000

_HELPER_RULE = re.compile(r"__(.+?)_(?:star|plus|repeat)\w*")


class LarkGrammar:
    """A Lark source, compiled: its `machine`, and `parse` for a text that matches."""

    def __init__(self, source: str, start: str | None) -> None:
        start = start or "start"
        try:
            loaded, _ = load_grammar(source, "<string>", [], False)
            for name, _, tree, _ in loaded.rule_defs:
                _count_ways(tree, name)
            self._lark = lark.Lark(loaded, parser="earley", lexer=GivenTokens, start=start)
        except ConstraintError:
            raise
        except lark.LarkError as error:
            raise ConstraintError(f"bad Lark grammar: {error}") from None
        except Exception as error:  # such as a missing import, or nesting past Python's limit
            raise ConstraintError(f"bad Lark grammar: {describe(error)}") from None
        rules = [
            Rule(str(rule.origin.name), tuple(str(symbol.name) for symbol in rule.expansion))
            for rule in self._lark.rules
        ]
        terminals = {str(t.name): _terminal(t, source) for t in self._lark.terminals}
        names = {rule.name for rule in rules}
        for symbol in {s for rule in rules for s in rule.symbols} - names - terminals.keys():
            raise ConstraintError(f"the terminal {symbol} is declared, but has no pattern to match")
        labels = {name: helper[1] for name in names if (helper := _HELPER_RULE.fullmatch(name))}
        ignored = frozenset(self._lark.ignore_tokens)
        self.machine = Machine(Bnf(start, rules, terminals, ignored, labels))

    def parse(self, text: str) -> Any:
        tokens: Any = cut(self.machine, text)
        return self._lark.parse(tokens)


def _count_ways(tree: Any, rule: str) -> int:
    """Lark multiplies a rule's options out. Refuse first what it would never finish."""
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
        raise ConstraintError(f"in the terminal {label}{_line(name, source)}: {error}") from None
    if not reader.node.shortest and reader.node is not NOTHING:
        raise ConstraintError(
            f"the terminal {label}{_line(name, source)} can match the empty text, which Lark "
            "does not allow; make it optional in the rule instead"
        )
    return Terminal(reader.node, label, definition.priority, literal)


def _line(name: str, source: str) -> str:
    found = re.search(rf"^[ \t]*{re.escape(name)}\b", source, re.MULTILINE)
    return f" on line {source.count(chr(10), 0, found.start()) + 1}" if found else ""
