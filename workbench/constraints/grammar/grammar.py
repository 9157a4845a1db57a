"""The Grammar constraint."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, Literal, Protocol

from workbench.constraints.constraint import Constraint
from workbench.constraints.grammar.indentation import Indentation, as_indentation
from workbench.constraints.grammar.machine import Machine
from workbench.constraints.grammar.masks import GrammarMatcher
from workbench.constraints.sources import check_source
from workbench.constraints.state import serialised
from workbench.errors import ConstraintError
from workbench.interrupts import guarded
from workbench.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Grammar(Constraint):
    """The texts of a context-free grammar, in Lark's syntax or in llama.cpp's GBNF.

    `parse(text)` gives a `lark.Tree`.
    """

    source: str
    syntax: Literal["lark", "gbnf"] = "lark"
    _: KW_ONLY
    start_rule: str | None = None
    """By default `start` in Lark, and `root` in GBNF."""
    lexer: Literal["dynamic", "longest"] = "dynamic"
    """Whether every way of cutting a text into terminals counts, or only the longest matches."""
    indenter: Any = None
    """A `lark.indenter.Indenter`, kept as a tuple of its settings. It implies "longest"."""

    def __post_init__(self) -> None:
        check_source(self.source, "a grammar")
        if not isinstance(self.syntax, str) or self.syntax not in ("lark", "gbnf"):
            raise ConstraintError(f"syntax must be 'lark' or 'gbnf', not {self.syntax!r}")
        if self.start_rule is not None:
            check_source(self.start_rule, "start_rule")
        if not isinstance(self.lexer, str) or self.lexer not in ("dynamic", "longest"):
            raise ConstraintError(f"lexer must be 'dynamic' or 'longest', not {self.lexer!r:.80}")
        if self.syntax == "gbnf" and (self.lexer != "dynamic" or self.indenter is not None):
            raise ConstraintError(
                "lexer= and indenter= are for Lark grammars: GBNF has no terminals"
            )
        if self.indenter is not None:
            object.__setattr__(self, "indenter", tuple(as_indentation(self.indenter)))
            object.__setattr__(self, "lexer", "longest")
        _compile(self)

    def _bind(self, vocab: Vocabulary) -> GrammarMatcher:
        return GrammarMatcher(vocab, _compile(self).machine)

    def _parse(self, data: bytes) -> Any:
        return _compile(self).parse(data)

    @property
    def _named_tokens(self) -> Mapping[str, bool]:
        # Most grammars cannot name any, and need not be compiled again to say so.
        may_name = self.syntax == "gbnf" and "<" in self.source
        return dict.fromkeys(_compile(self).token_names if may_name else (), True)

    def __repr__(self) -> str:
        source = self.source.strip()
        lexer = f", lexer={self.lexer!r}" * (self.lexer != "dynamic")
        return f"Grammar({source[:40]!r}{'...' * (len(source) > 40)}, {self.syntax!r}{lexer})"


class _Compiled(Protocol):
    machine: Machine
    token_names: tuple[str, ...]

    def parse(self, data: bytes) -> Any: ...


@serialised
@lru_cache(maxsize=8)
@guarded
def _compile(grammar: Grammar) -> _Compiled:
    # Imported here so that `import workbench` does not wait for lark.
    from workbench.constraints.grammar.gbnf_reader import GbnfGrammar
    from workbench.constraints.grammar.lark_reader import LarkGrammar

    if grammar.syntax == "gbnf":
        return GbnfGrammar(grammar.source, grammar.start_rule)
    indentation = grammar.indenter and Indentation(*grammar.indenter)
    try:
        return LarkGrammar(grammar.source, grammar.start_rule, grammar.lexer, indentation)
    except ConstraintError as error:
        if "::=" in grammar.source:
            raise ConstraintError(f'{error}\nIf this is GBNF, pass syntax="gbnf".') from None
        raise
