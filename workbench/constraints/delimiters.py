"""Token and Until: a token by its name, and free text up to a delimiter."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.checks import check_integer
from workbench.constraints import named_tokens
from workbench.constraints.constraint import Constraint
from workbench.constraints.matcher import Matcher
from workbench.constraints.regex import syntax
from workbench.constraints.regex.regex import RegexMatcher, compile_node
from workbench.constraints.sources import check_text
from workbench.errors import ConstraintError
from workbench.text.vocabulary import Vocabulary

MAX_CLOSING_CHARACTERS = 200


@dataclass(frozen=True, init=False)
class Token(Constraint):
    """One token, by its name or id, and no other spelling of it. It may be a control token."""

    name: str

    def __init__(self, name: str | int) -> None:
        if isinstance(name, numbers.Integral):
            name = named_tokens.name_for_id(check_integer("a token id", name, minimum=0))
        if not check_text(name, "a token's name"):
            raise ConstraintError("a token's name cannot be empty")
        object.__setattr__(self, "name", name)

    @property
    def _named_tokens(self) -> Mapping[str, bool]:
        return {self.name: True}

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        node = syntax.token_node(self.name)
        return _Matcher(vocab, node, f"the token {self.name}", named_tokens.ESCAPE)

    def __repr__(self) -> str:
        return f"Token({self.name!r})"


@dataclass(frozen=True)
class Until(Constraint):
    """Any text, up to and with the first `closing`. Its value is the text before that.

    The closing is a `Token`, or a string; a control token of that name ends the text too.
    """

    closing: str | Token

    def __post_init__(self) -> None:
        if isinstance(self.closing, Token):
            return
        check_text(self.closing, "a closing that is no wb.Token")
        if not 0 < len(self.closing) <= MAX_CLOSING_CHARACTERS:
            raise ConstraintError(f"a closing has 1 to {MAX_CLOSING_CHARACTERS} characters")

    @property
    def _name(self) -> str:
        return self.closing.name if isinstance(self.closing, Token) else self.closing

    @property
    def _named_tokens(self) -> Mapping[str, bool]:
        return {self._name: isinstance(self.closing, Token)}

    def _bind(self, vocab: Vocabulary) -> Matcher[Any]:
        char, closing = syntax.ANY, syntax.token_node(self._name)
        label, final_bytes = f"the token {self._name}", named_tokens.ESCAPE
        if isinstance(self.closing, str):
            text = syntax.literal(self.closing)
            char = syntax.concat([syntax.look(text, ahead=True, positive=False), char])
            closing = syntax.choice([text, closing])
            label, final_bytes = repr(self.closing), final_bytes + self.closing.encode()[-1:]
        node = syntax.concat([syntax.repeat(char, 0, None), closing])
        return _Matcher(vocab, node, f"any text up to {label}", final_bytes)

    def _value(self, text: str) -> str:
        return text.removesuffix(self._name)

    def __repr__(self) -> str:
        return f"Until({self.closing!r})"


class _Matcher(RegexMatcher):
    """A regex's matcher that has one phrase for all that it expects."""

    def __init__(self, vocab: Vocabulary, node: syntax.Node, phrase: str, final: bytes) -> None:
        super().__init__(vocab, *compile_node(node, phrase))
        self._phrase, self.final_bytes = phrase, final

    def expected(self, state: Any) -> tuple[str, ...]:
        return (self._phrase,) if self.symbols(state[0]) else ()
