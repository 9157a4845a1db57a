"""Lark grammars, read by lark itself."""

import json
import re
from typing import Any

import lark

from workbench.constraints.grammar.bnf import Bnf, Rule, Terminal
from workbench.constraints.grammar.machine import Machine
from workbench.constraints.grammar.parsing import GivenTokens, cut
from workbench.constraints.regex.reader import PatternReader
from workbench.constraints.regex.syntax import NOTHING
from workbench.errors import ConstraintError, describe

_HELPER_RULE = re.compile(r"__(.+?)_(?:star|plus|repeat)\w*")


class LarkGrammar:
    def __init__(self, source: str, start: str | None) -> None:
        start = start or "start"
        try:
            self._lark = lark.Lark(source, parser="earley", lexer=GivenTokens, start=start)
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
    return Terminal(reader.node, label, reader.lazy, definition.priority, literal)


def _line(name: str, source: str) -> str:
    found = re.search(rf"^[ \t]*{re.escape(name)}\b", source, re.MULTILINE)
    return f" on line {source.count(chr(10), 0, found.start()) + 1}" if found else ""
