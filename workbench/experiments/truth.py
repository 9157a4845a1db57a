"""What a model would write if it were conditioned on a constraint, and what masking makes it write.

Both are sums over token paths. A path has a probability p under the model, and q under masking,
which renormalises at every step. The conditional is p of the paths that end in EOS, renormalised
once at the end. A path's descendants share its p and its q, so the paths that were never followed
bound what is missing from both.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.checks import check_integer, check_number
from workbench.constraints.constraint import Constraint, check_constraint
from workbench.constraints.state import ConstraintState, takes
from workbench.engine.request import Request
from workbench.engine.sequence import as_prompt, node_for_a_pass
from workbench.errors import ConstraintError
from workbench.generation.options import Settings
from workbench.generation.replies import started
from workbench.interrupts import guarded
from workbench.lm import LM, check_model
from workbench.sampling.prediction import Prediction
from workbench.text.decoder import to_text
from workbench.text.prompt import Prompt, encode_prompt

if TYPE_CHECKING:
    import pandas as pd

_BATCH = 32


@dataclass(frozen=True, repr=False)
class Truth:
    """From `enumerate_truth`. Each distribution is a dict from text to probability."""

    conditional: dict[str, float]
    """The model's distribution, given that its text satisfies the constraint and then ends."""
    masked: dict[str, float]
    """That of `generate(constraint=..., fast_forward=False, max_retries=0)`."""
    log_evidence: float
    """The log of the probability, as far as it was found, that the model does so by itself."""
    conditional_left_out: float
    """An upper bound on the share of the conditional that was not found, and so on its error."""
    masked_left_out: float
    dead_ends: float
    """How often masking comes to a place from which no token leads on."""
    lm: LM
    prompt: Prompt
    constraint: Constraint
    max_tokens: int

    @property
    @guarded
    def table(self) -> "pd.DataFrame":
        """Both distributions by text, the likeliest under the conditional first."""
        import pandas as pd

        table = pd.DataFrame({"conditional": self.conditional, "masked": self.masked}).fillna(0.0)
        return table.sort_values("conditional", ascending=False, kind="stable").rename_axis("text")

    def __repr__(self) -> str:
        left = (
            f"{self.conditional_left_out:.2g} of the conditional "
            f"and {self.masked_left_out:.2g} of the masked distribution"
        )
        heading = f"{len(self.masked):,} texts; the mass left out is at most {left}"
        return f"{heading}\n{self.table.rename(index=repr).to_string(max_rows=20)}"


class _Path(NamedTuple):
    tokens: tuple[int, ...]
    log_p: float
    log_q: float
    state: ConstraintState
    """Before its last token, since most paths are never followed."""


@dataclass
class _Tally:
    """Logs are summed, since a real model's p can be too small for a float."""

    log_p: dict[str, float] = field(default_factory=lambda: defaultdict(lambda: -math.inf))
    q: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    log_found: float = -math.inf
    log_p_dropped: float = -math.inf
    q_dropped: float = 0.0
    dead_ends: float = 0.0

    def end(self, text: str, log_p: float, log_q: float) -> None:
        self.log_p[text] = np.logaddexp(self.log_p[text], log_p)
        self.log_found = np.logaddexp(self.log_found, log_p)
        self.q[text] += math.exp(log_q)

    def drop(self, log_p: float, log_q: float) -> None:
        self.log_p_dropped = np.logaddexp(self.log_p_dropped, log_p)
        self.q_dropped += math.exp(log_q)

    def left_out(self, waiting: list[_Path]) -> tuple[float, float]:
        log_open = np.logaddexp.reduce([self.log_p_dropped, *(path.log_p for path in waiting)])
        conditional = 0.0
        if log_open > -math.inf:
            conditional = math.exp(log_open - np.logaddexp(log_open, self.log_found))
        return conditional, self.q_dropped + math.fsum(math.exp(path.log_q) for path in waiting)

    def promise(self, path: _Path) -> float:
        """The larger share of either distribution that the path may hold."""
        found = self.log_found > -math.inf
        return max(path.log_q, path.log_p - self.log_found) if found else path.log_q


def enumerate_truth(
    lm: LM,
    prompt: Prompt,
    constraint: Constraint,
    *,
    budget: int = 2000,
    tolerance: float = 1e-6,
    max_tokens: int = 128,
) -> Truth:
    """The true conditional and the masked distribution, each summed over all tokenizations.

    The most promising paths are followed first, until `budget` of them have been put to the
    model, or at most `tolerance` of each distribution is left out.
    """
    check_model(lm)
    budget = check_integer("budget", budget, minimum=1)
    tolerance = check_number("tolerance", tolerance, minimum=0, maximum=1)
    # The prompt of a run under this constraint, which may close a thought.
    start = lm.sequence(prompt)
    encoded = encode_prompt(lm.vocab, as_prompt(start, lm.engine))
    closed = started(lm.engine, encoded, Settings(constraint=check_constraint(constraint)))
    start.append(closed.tokens[len(encoded.tokens) :])
    room = check_integer("max_tokens", max_tokens, minimum=0)
    room = min(room, lm.engine.max_length - len(start))
    tree, tally = lm.engine.tree, _Tally()
    root = node_for_a_pass(start)
    waiting = [_Path((), 0.0, 0.0, check_constraint(constraint).start(lm.vocab))]
    while waiting and budget and (not tally.q or max(tally.left_out(waiting)) > tolerance):
        size = min(_BATCH, budget)
        batch, waiting, budget = waiting[:size], waiting[size:], budget - len(waiting[:size])
        requests = [Request([tree.extend(root, path.tokens, start.steering)]) for path in batch]
        lm.engine.complete(requests)
        for path, request in zip(batch, requests, strict=True):
            width = budget if len(path.tokens) < room else 0
            waiting += _follow(path, request.predictions()[0], width, tally)
        waiting.sort(key=tally.promise, reverse=True)
        for path in waiting[budget:]:
            tally.drop(path.log_p, path.log_q)
        del waiting[budget:]
    left_out = tally.left_out(waiting)
    if tally.log_found == -math.inf:
        hint = "within the budget and max_tokens" if left_out[0] else "and then EOS"
        raise ConstraintError(f"the model writes no text that satisfies the constraint {hint}")
    conditional = {text: math.exp(log_p - tally.log_found) for text, log_p in tally.log_p.items()}
    found = conditional, dict(tally.q), float(tally.log_found), *left_out, tally.dead_ends
    return Truth(*found, lm, prompt, constraint, max_tokens)


def _follow(path: _Path, model: Prediction, width: int, tally: _Tally) -> list[_Path]:
    """Count the ways in which a path ends, and give the likeliest `width` in which it goes on."""
    state = path.state.advance(path.tokens[-1]) if path.tokens else path.state
    vocab, logprobs = state.vocab, model.logprobs_of(slice(None)).astype(np.float64)
    mask = state.mask() & (logprobs > -np.inf)
    log_kept = np.logaddexp.reduce(logprobs[mask], initial=-np.inf)
    endings = [token for token in vocab.eos_ids if not takes(state, token)]
    if state.complete:
        log_eos = np.logaddexp.reduce(logprobs[endings], initial=-np.inf)
        # With nothing else allowed, masking ends without asking the model.
        log_end = 0.0 if not state.can_continue else log_eos - log_kept if mask.any() else -np.inf
        if log_end > -np.inf:
            text = to_text(vocab.table.join(path.tokens))
            tally.end(text, path.log_p + log_eos, path.log_q + log_end)
        if not state.can_continue:
            return []
    if not mask.any():
        tally.dead_ends += math.exp(path.log_q)
    tokens = np.flatnonzero(mask & ~vocab.only(endings).mask)
    tokens = tokens[np.argsort(-logprobs[tokens], kind="stable")]
    if len(tokens) > width:
        rest = np.logaddexp.reduce(logprobs[tokens[width:]])
        tally.drop(path.log_p + rest, path.log_q + rest - log_kept)
    return [
        _Path((*path.tokens, t), path.log_p + step, path.log_q + step - log_kept, state)
        for t, step in zip(tokens[:width].tolist(), logprobs[tokens[:width]].tolist(), strict=True)
    ]
