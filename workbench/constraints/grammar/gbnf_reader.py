"""GBNF grammars, from their expressions to rules and terminals.

GBNF has no terminals: its rules go down to single characters, and would take every character of
every token through the parser. So each part that does not recurse is made one terminal.
"""

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import lark

from workbench.constraints.grammar.bnf import MAX_SYMBOLS, Bnf, Rule, Terminal
from workbench.constraints.grammar.gbnf_syntax import Expression, read_rules
from workbench.constraints.grammar.machine import Machine
from workbench.constraints.grammar.parsing import GivenTokens, TreeBuilder, cut
from workbench.constraints.grammar.source_errors import error_at
from workbench.constraints.regex import syntax
from workbench.constraints.regex.syntax import Node
from workbench.errors import ConstraintError

_MAX_INLINED_DEPTH = 40


class GbnfGrammar:
    """A GBNF source, compiled: its `machine`, and `parse` for a text that matches."""

    def __init__(self, source: str, start: str | None) -> None:
        self._rules, self.token_names = read_rules(source)
        self._start = start or "root"
        if self._start not in self._rules:
            raise ConstraintError(f"the GBNF grammar has no rule named {self._start}")
        for expression in self._rules.values():
            for use in _names_in(expression):
                if use.source not in self._rules:
                    problem = f"the rule {use.source} is used, but not defined"
                    raise error_at("GBNF", source, use.offset, problem, column=False)
        if counted := _counted_negation(self._rules, self._start):
            problem = (
                f"{counted.source} must be repeated, as in ({counted.source})* or "
                f"({counted.source})+, since a grammar reads text and cannot count its tokens"
            )
            raise error_at("GBNF", source, counted.offset, problem)
        inlined = _regular_rules(self._rules)
        self.machine = Machine(_Lowering(self._rules, inlined).bnf(self._start))

    @cached_property
    def _tree_builder(self) -> tuple[Machine, TreeBuilder]:
        """The grammar again with no rule inlined, so that each is a node of the tree."""
        bnf = _Lowering(self._rules, {}).bnf(self._start)
        ways: dict[str, list[str]] = {}
        for name, symbols in dict.fromkeys(bnf.rules):
            ways.setdefault(name, []).append(" ".join(symbols))
        lines = [f"{name}: {' | '.join(own)}" for name, own in ways.items()]
        lines += [f"%declare {name}" for name in bnf.terminals]
        parser = lark.Lark("\n".join(lines), lexer=GivenTokens, start=bnf.start)
        return Machine(bnf), TreeBuilder(parser, bnf.rules, bnf.start)

    def parse(self, data: bytes) -> Any:
        machine, builder = self._tree_builder
        tokens = cut(machine, data)
        tree = builder.build(tokens)
        for node in tree.iter_subtrees():
            node.data = machine.bnf.labels[node.data]
        for token in tokens:
            token.type = machine.bnf.terminals[token.type].label
        return tree


def _names_in(expression: Expression) -> Iterator[Expression]:
    if expression.kind == "name":
        yield expression
    for child in expression.children:
        yield from _names_in(child)


def _counted_negation(rules: Mapping[str, Expression], start: str) -> Expression | None:
    """A `!<name>` that is read as one character, where that differs from reading one token."""
    todo, seen = [(rules[start], False)], set()
    while todo:
        expression, any_number = entry = todo.pop()
        if entry in seen:
            continue
        seen.add(entry)
        if expression.kind == "text" and expression.source.startswith("!") and not any_number:
            return expression
        if expression.kind == "name":
            todo.append((rules[expression.source], any_number))
        elif expression.kind == "repeat":
            least, most = expression.counts
            any_number = least <= 1 and (any_number or most is None)
        elif expression.kind == "sequence":
            any_number &= len(expression.children) == 1
        todo += [(child, any_number) for child in expression.children]
    return None


def _as_node(expression: Expression, inlined: Mapping[str, Node]) -> Node | None:
    """The expression as a regular one, if it uses no rules but the inlined."""
    if expression.kind in ("text", "name"):
        return expression.node if expression.kind == "text" else inlined.get(expression.source)
    found = [_as_node(child, inlined) for child in expression.children]
    children = [node for node in found if node is not None and node.depth < _MAX_INLINED_DEPTH]
    if len(children) < len(found):
        return None
    if expression.kind == "repeat":
        return syntax.repeat(children[0], *expression.counts)
    return syntax.choice(children) if expression.kind == "choice" else syntax.concat(children)


def _regular_rules(rules: Mapping[str, Expression]) -> dict[str, Node]:
    """The rules that lead to no recursion, each taken after those that it uses."""
    missing = {name: {use.source for use in _names_in(body)} for name, body in rules.items()}
    users: dict[str, list[str]] = {name: [] for name in rules}
    for name, used in missing.items():
        for other in used:
            users[other].append(name)
    inlined: dict[str, Node] = {}
    ready = [name for name, used in missing.items() if not used]
    for name in ready:
        if (node := _as_node(rules[name], inlined)) is not None:
            inlined[name] = node
            for user in users[name]:
                missing[user].discard(name)
                ready += [] if missing[user] else [user]
    return inlined


class _Lowering:
    """Writes expressions as plain rules, under names that Lark accepts."""

    def __init__(self, rules: Mapping[str, Expression], inlined: Mapping[str, Node]) -> None:
        self._source, self._inlined = rules, inlined
        self._names = {name: f"rule{number}" for number, name in enumerate(rules)}
        self._labels = {new: name for name, new in self._names.items()}
        self._rules: list[Rule] = []
        self._terminals: dict[str, Terminal] = {}
        self._terminal_names: dict[str, str] = {}
        self._helpers = itertools.count()
        self._size = 0

    def bnf(self, start: str) -> Bnf:
        for name, expression in self._source.items():
            if name == start or name not in self._inlined:
                self._owner = name
                for way in expression.children if expression.kind == "choice" else [expression]:
                    self._rules.append(Rule(self._names[name], self._symbols(way)))
        return Bnf(self._names[start], self._rules, self._terminals, labels=self._labels)

    def _helper(self, *ways: tuple[str, ...]) -> str:
        name = f"_part{next(self._helpers)}"  # the underscore keeps it out of Lark's trees
        self._labels[name] = self._owner
        self._rules += [Rule(name, way) for way in ways]
        return name

    def _symbols(self, expression: Expression) -> tuple[str, ...]:
        if (node := _as_node(expression, self._inlined)) is not None:
            return self._terminal(node, expression)
        if expression.kind == "name":
            return (self._names[expression.source],)
        parts = [self._symbols(child) for child in expression.children]
        if expression.kind == "repeat":
            return self._repeat(self._helper(parts[0]), expression)
        return (self._helper(*parts),) if expression.kind == "choice" else sum(parts, ())

    def _terminal(self, node: Node, expression: Expression) -> tuple[str, ...]:
        if node is syntax.EMPTY:
            return ()
        if expression.source not in self._terminal_names:
            name = f"TEXT{len(self._terminals)}"
            label = expression.source[:40] + "..." * (len(expression.source) > 40)
            self._terminals[name] = Terminal(node, label)
            may_be_empty = not node.shortest and node is not syntax.NOTHING
            self._terminal_names[expression.source] = (
                self._helper((name,), ()) if may_be_empty else name
            )
        return (self._terminal_names[expression.source],)

    def _repeat(self, item: str, expression: Expression) -> tuple[str, ...]:
        least, most = expression.counts
        self._size += least + 4 * ((most or least) - least)
        if self._size > MAX_SYMBOLS:
            raise ConstraintError(
                f"bad GBNF at line {expression.line}: with {expression.source:.60}, the grammar "
                f"expands to more than {MAX_SYMBOLS:,} symbols"
            )
        optional: tuple[str, ...] = ()
        if most is None:
            loop = self._helper(())
            self._rules.append(Rule(loop, (loop, item)))
            optional = (loop,)
        for _ in range((most or least) - least):
            optional = (self._helper((), (item, *optional)),)
        return (item,) * least + optional
