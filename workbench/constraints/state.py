"""How far a text has come in a constraint, as an immutable value."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, Self, TypeVar

from workbench.constraints import explanation
from workbench.constraints.explanation import Explanation
from workbench.constraints.forcing import forced_tokens
from workbench.constraints.matcher import Fault, Matcher
from workbench.constraints.named_tokens import Escaped, cut, with_escapes, with_names
from workbench.errors import ConstraintError, InputError
from workbench.forking import check_fork, new_lock
from workbench.text.decoder import to_label
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary

P = ParamSpec("P")
T = TypeVar("T")

_lock = new_lock()


def serialised(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function under the constraints' one lock: automata are shared, and grow with use."""

    @functools.wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        check_fork()
        with _lock:
            return function(*args, **kwargs)

    return locked


class ConstraintState:
    """How far a text has come in a constraint. The first is `constraint.start(vocab)`.

    `advance` gives a new state, and leaves this one valid.
    """

    __slots__ = ("_matcher", "_state")

    def __init__(self, matcher: Matcher[Any], state: Any) -> None:
        self._matcher, self._state = matcher, state

    @property
    def vocab(self) -> Vocabulary:
        return self._matcher.vocab

    @property
    @serialised
    def complete(self) -> bool:
        """Whether the text so far satisfies the constraint."""
        return self._matcher.accepts(self._state)

    @property
    @serialised
    def can_continue(self) -> bool:
        """Whether the constraint allows any more text."""
        return self._matcher.can_continue(self._state)

    @property
    @serialised
    def expected(self) -> tuple[str, ...]:
        """What may come next: texts, classes of characters or kinds of value."""
        return self._matcher.expected(self._state)

    # These two run for every token, and the call that `serialised` adds would be a fifth of each.

    def mask(self) -> Mask:
        """A new boolean array of the allowed tokens. EOS is allowed when `complete`."""
        with _lock:
            shared, complete = self._matcher.mask_and_end(self._state)
        mask = shared.copy()
        if complete:
            for token in self._matcher.vocab.eos_ids:
                mask[token] = True
        return mask

    def advance(self, token: int) -> "ConstraintState":
        """The state after a token. After EOS, only EOS is allowed."""
        with _lock:
            following = self._after(token)
        if following is None:
            raise ConstraintError(self.explain(token).sentence)
        return following

    @serialised
    def allows(self, token: int) -> bool:
        """`mask()[token]`, without making the mask."""
        return self._after(token) is not None

    def _after(self, token: int) -> "ConstraintState | None":
        matcher, vocab = self._matcher, self._matcher.vocab
        if type(token) is not int or not 0 <= token < len(vocab.text_bytes):
            (token,) = vocab.table.check([token])
        if token in vocab.eos_ids and not takes(self, token):
            return ConstraintState(_Ended(vocab), ()) if self.complete else None
        state = matcher.feed_token(self._state, token)
        return None if state is None else type(self)(matcher, state)

    @serialised
    def feed(self, text: str | bytes) -> Self:
        """The state after some text, however it would be tokenized."""
        data = read(self, text)
        state = self._matcher.feed(self._state, data)
        if state is None:
            offset, state = explanation.first_refusal(self._matcher, self._state, data)
            assert offset is not None
            raise ConstraintError(
                f"the text is refused at byte {len(with_names(cut(data, 0, offset)))}: "
                + explanation.describe_refusal(data, offset)
                + explanation.describe_situation(self._matcher, state, data[offset:])
            )
        return type(self)(self._matcher, state)

    @serialised
    def next_bytes(self) -> bytes:
        """Each byte that may come next. 0xFF stands for a token that the constraint names."""
        return self._matcher.next_bytes(self._state)

    @serialised
    def forced(self) -> bytes:
        """The bytes that must come next, up to 4,096 of them. They may split a character."""
        data = self._matcher.forced_bytes(self._state)
        return with_names(Escaped(data)) if self._matcher.names or self._matcher.escapes else data

    @serialised
    def forced_tokens(self) -> list[int]:
        """The `forced` bytes as tokens, less the tail that a longer token could span."""
        return forced_tokens(self._matcher, self._state)

    @serialised
    def explain(self, token: int) -> Explanation:
        """Whether a token is allowed and, if not, at which byte it fails and what could come."""
        return explanation.explain(self._matcher, self._state, self.vocab.table.check([token])[0])

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ConstraintState)
            and self._matcher is other._matcher
            and bool(self._state == other._state)
        )

    def __hash__(self) -> int:
        return hash(self._state)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        facts = ["complete" if self.complete else "incomplete"]
        if forced := self.forced():
            facts.append(f"forces {to_label(forced[:60])!r}")
        elif expected := self.expected:
            facts.append(f"expects {', '.join(expected[:8])}{', ...' * (len(expected) > 8)}")
        return f"<{type(self).__name__}: {'; '.join(facts)}>"


# These are functions, since a method would be a part of the public API.


@serialised
def fault_of(at: ConstraintState) -> Fault | None:
    """If a judge has refused the finished text: the offending part, and the reason."""
    return at._matcher.fault(at._state)


@serialised
def completed_by(at: ConstraintState, text: str | bytes) -> bool:
    """Whether this text, coming next, would satisfy the constraint."""
    state = at._matcher.feed(at._state, read(at, text))
    return state is not None and at._matcher.accepts(state)


@serialised
def require_complete(at: ConstraintState) -> None:
    """Unless `complete`, raise a ConstraintError that says what is missing."""
    if not at.complete:
        situation = explanation.describe_situation(at._matcher, at._state)
        raise ConstraintError(f"the text is not complete{situation}")


@serialised
def tokens_after(at: ConstraintState, prefix: bytes) -> list[int]:
    """The tokens that are `prefix`, which the constraint does not see, and allowed text."""
    node = at._matcher.trie.find(prefix)
    if node is None:
        return []
    below = at._matcher.tokens_below(at._state, node)
    return [*at._matcher.trie.tokens_at(node), *below]


@serialised
def refusal_of(at: ConstraintState, text: str | bytes | None) -> str | None:
    """Why some text, or with None the end of the text, cannot come next. None if it can."""
    matcher, state, problem, refused = at._matcher, at._state, None, b""
    if text is None:
        problem = None if at.complete else "the text is not complete"
    else:
        offset, state = explanation.first_refusal(matcher, state, data := read(at, text))
        problem = None if offset is None else explanation.describe_refusal(data, offset)
        refused = data[offset:]
    return problem and problem + explanation.describe_situation(matcher, state, refused)


@serialised
def takes(at: ConstraintState, token: int) -> bool:
    """Whether the constraint names this token, and it can come next. Then even EOS ends nothing."""
    return token in at._matcher.escapes and at._matcher.feed_token(at._state, token) is not None


@serialised
def accepted_prefix(at: ConstraintState, text: bytes) -> bytes:
    """The longest start of a text that can come next."""
    data = read(at, text)
    offset, _ = explanation.first_refusal(at._matcher, at._state, data)
    return text if offset is None else with_names(cut(data, 0, offset))


def read(at: ConstraintState, text: str | bytes) -> bytes:
    """The bytes that the constraint reads for a text."""
    if not isinstance(text, str | bytes):
        raise InputError(f"expected a text, not {text!r:.80}")
    data = text if isinstance(text, bytes) else text.encode(errors="surrogatepass")
    return with_escapes(data, at._matcher.names)


class _Ended(Matcher[tuple[()]]):
    """What is left of any constraint after EOS."""

    def step(self, state: tuple[()], byte: int) -> None:
        return None

    def accepts(self, state: tuple[()]) -> bool:
        return True

    def _text_mask(self, state: tuple[()]) -> Mask:
        return self.no_tokens()
