"""The longest prefix of a text that a constraint accepts, and what it allows next."""

from typing import NamedTuple

import numpy as np

from workbench.constraints.state import ConstraintState, accepted_prefix, fault_of
from workbench.errors import ConstraintError, InputError
from workbench.text.token_set import Mask
from workbench.trace.summary import printable
from workbench.widgets.characters import unfinished
from workbench.widgets.formats import Json, shorten
from workbench.widgets.labs.lab import label, token_json
from workbench.widgets.labs.lookup import containing, named_tokens

TOKENS_SHOWN = 72
_REFUSED_SHOWN = 24


class PrefixMatch(NamedTuple):
    """The result of feeding a constraint as much of a text as it accepts."""

    state: ConstraintState
    """The state after the accepted prefix."""
    accepted: bytes
    refusal: str | None
    """Why the rest was refused; None if the whole text was accepted."""


def match_prefix(start: ConstraintState, data: bytes) -> PrefixMatch:
    """Feed `data` to a state. If it is refused, feed its longest accepted prefix."""
    try:
        return PrefixMatch(start.feed(data), data, None)
    except ConstraintError as error:
        refusal = str(error)
    accepted = accepted_prefix(start, data).decode(errors="ignore").encode()  # whole characters
    return PrefixMatch(start.feed(accepted), accepted, refusal)


def describe_text(match: PrefixMatch, text: str) -> Json:
    """The verdict on the text, with the span of characters to mark in it."""
    state, data = match.state, match.accepted

    def characters(length: int) -> int:
        return len(data[:length].decode(errors="ignore"))

    span, problem = None, None
    if match.refusal:
        status, problem, span = "refused", match.refusal, (characters(len(data)), len(text))
    elif state.complete:
        status = "complete"
    elif fault := fault_of(state):
        status, problem = "invalid", f"the value is invalid: {fault.reason}"
        span = characters(len(data) - fault.start), characters(len(data) - fault.end)
    else:
        status = "incomplete" if state.can_continue else "dead end"
    return {"status": status, "problem": problem and printable(problem), "span": span}


def describe_next(state: ConstraintState) -> Json:
    named_first = sorted(state.expected, key=lambda option: not option.isidentifier())
    return {
        "expected": [shorten(option, 200) for option in named_first],
        "place": shorten(state.explain(0).place or "", 200),  # the same for any token
        "may_end": state.complete,
        "forced": label(state.forced()),
        "forced_tokens": [token_json(state.vocab, t) for t in state.forced_tokens()[:TOKENS_SHOWN]],
    }


def describe_tokens(match: PrefixMatch, query: str) -> Json:
    """A sample of the allowed tokens or, with a query, of the allowed and refused that hold it."""
    state, pending = match.state, unfinished(match.accepted)
    vocab, mask = state.vocab, state.mask()
    found = np.array(containing(vocab, query), dtype=np.intp) if query else np.flatnonzero(mask)
    allowed, refused = found[mask[found]], found[~mask[found]]
    shown = allowed[:TOKENS_SHOWN].tolist() if query else _sample(mask, state)
    return {
        "count": int(mask.sum()),
        "size": len(vocab),
        "matches": len(allowed),
        "allowed": [token_json(vocab, token, pending) for token in shown],
        "refused_matches": len(refused),
        "refused": [token_json(vocab, t, pending) for t in refused[:_REFUSED_SHOWN].tolist()],
        "verdict": _verdict(state, query) if query else None,
    }


def _sample(mask: Mask, state: ConstraintState) -> list[int]:
    """The allowed tokens to show: EOS, and then a spread over all the ids.

    The first few hundred ids are only single bytes.
    """
    eos = state.vocab.eos.mask
    tokens = np.flatnonzero(mask & ~eos)
    if len(tokens) > TOKENS_SHOWN:
        spread = np.linspace(0, 1, TOKENS_SHOWN) ** 3 * (len(tokens) - TOKENS_SHOWN)
        tokens = tokens[spread.astype(np.intp) + np.arange(TOKENS_SHOWN)]
    return [*np.flatnonzero(mask & eos).tolist(), *tokens.tolist()]


def _verdict(state: ConstraintState, query: str) -> Json:
    """Whether a token can come next or, for a longer text, all of its tokens in turn."""
    try:
        tokens = named_tokens(state.vocab, query)
    except InputError as error:
        return {"allowed": False, "sentence": printable(f"There is no such token: {error}.")}
    if len(tokens) == 1:
        explanation = state.explain(tokens[0])
        return {"allowed": explanation.allowed, "sentence": printable(explanation.sentence)}
    opening = f"That is {len(tokens):,} tokens."
    for count, token in enumerate(tokens):
        if not (explanation := state.explain(token)).allowed:
            before = label(state.vocab.table.join(tokens[:count]))[-40:]
            place = f"{before!r} can come, but then " if count else ""
            return {"allowed": False, "sentence": printable(f"{opening} {place}{explanation}")}
        state = state.advance(token)
    outcome = "complete" if state.complete else "not complete yet"
    return {
        "allowed": True,
        "sentence": f"{opening} All are allowed, and the text is then {outcome}.",
    }
