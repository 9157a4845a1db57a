"""The records that a Run is made of. They hold no engine nodes and no vocabulary-sized arrays."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from workbench.constraints.constraint import Constraint
from workbench.errors import ConstraintError, InputError
from workbench.sampling.funnel import Funnel
from workbench.sampling.prediction import TOP_CANDIDATES, Prediction
from workbench.sampling.stopping import FinishReason
from workbench.text.decoder import to_label
from workbench.text.vocabulary import Vocabulary

BranchPath = tuple[int, ...]
"""A branch's fork ordinals from the root: (0,) is the only branch of `n=1`."""

PHASES = ("scheduling", "controller", "mask", "forward", "sampling", "recording")


class TokenKind(StrEnum):
    PROMPT = "prompt"
    SAMPLED = "sampled"
    FORCED = "forced"
    HEALED = "healed"
    """Writes again some bytes that healing took back."""

    def __repr__(self) -> str:
        return repr(self.value)


class Candidate(NamedTuple):
    """A token that could have come. A logprob is -inf if it was removed, and NaN if unknown."""

    token: int
    data: bytes
    logprob: float
    """Under the model."""
    masked_logprob: float
    """After the mask, renormalised."""
    sampled_logprob: float
    """After the stages too: what the draw used."""

    @property
    def text(self) -> str:
        return to_label(self.data)


class Candidates:
    """The likeliest tokens under the model, after the mask and after the stages; and the chosen."""

    __slots__ = ("_data", "_table")
    _ROW = np.dtype([("token", np.int32), ("logprobs", np.float32, 3)])

    def __init__(self, funnel: Funnel, chosen: int | None, vocab: Vocabulary) -> None:
        views = (funnel.model, funnel.masked, funnel.final)
        found = {token for view in views for token in view.top.tolist()}
        tokens = np.array(sorted(found if chosen is None else found | {chosen}), dtype=np.intp)
        tokens = tokens[np.argsort(-funnel.model.logits[tokens], kind="stable")]
        self._table = np.empty(len(tokens), dtype=self._ROW)
        self._table["token"] = tokens
        for column, view in enumerate(views):
            empty = view.peak == -math.inf
            self._table["logprobs"][:, column] = -math.inf if empty else view.logprobs_of(tokens)
        self._data = tuple(vocab[token] for token in tokens.tolist())

    @classmethod
    def of_model(cls, model: Prediction, chosen: int, vocab: Vocabulary) -> "Candidates":
        """Where no mask was made, so that only the model's logprobs are known."""
        candidates = cls(Funnel(model), chosen, vocab)
        candidates._table["logprobs"][:, 1:] = math.nan
        return candidates

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Candidate]:
        """All of them, the model's likeliest first."""
        columns = self._table["token"].tolist(), self._data, self._table["logprobs"].tolist()
        for token, data, logprobs in zip(*columns, strict=True):
            yield Candidate(token, data, *logprobs)

    def before_mask(self) -> list[Candidate]:
        return [c for c in self if c.logprob > -math.inf][:TOP_CANDIDATES]

    def after_mask(self) -> list[Candidate]:
        return [c for c in self if c.masked_logprob > -math.inf][:TOP_CANDIDATES]

    def __repr__(self) -> str:
        return f"<Candidates {' '.join(repr(candidate.text) for candidate in self)}>"


class StageRecord(NamedTuple):
    name: str
    size: int
    """How many tokens the stage left."""
    kept: float
    """The probability that those tokens had when they reached the stage."""


@dataclass(slots=True)
class TokenRecord:
    """One token of the run's tree. A figure that does not apply, or is unknown, is NaN or None."""

    id: int
    """Its index in `run.records`. A parent comes before its children."""
    parent: int | None
    branch: BranchPath
    """The branch that wrote it."""
    step: int
    position: int
    token: int
    data: bytes
    kind: TokenKind
    backtracked: bool = False
    """Whether it was dropped, and is in no branch any more."""
    logprob: float = math.nan
    """Under the model. A forced token has one once a later pass has run over it."""
    sampled_logprob: float = math.nan
    entropy: float = math.nan
    """Of the model's distribution, in nats."""
    vocab_size: int | None = None
    """How many tokens can be drawn at all: the vocabulary without its padding."""
    mask_size: int | None = None
    """How many tokens the mask allowed; `vocab_size`, where there was none."""
    mask_kept: float = math.nan
    """The model's probability of those tokens."""
    stages: tuple[StageRecord, ...] = ()
    candidates: Candidates | None = None
    mask_schedule: str | None = None
    """Under a constraint, the schedule that ran. An optimistic draw that was legal has no mask."""
    note: str | None = None
    """Why the run went back from here."""

    @property
    def text(self) -> str:
        return to_label(self.data)


@dataclass(slots=True)
class StepRecord:
    """One round of the run: every branch acts, the model runs, and the tokens are drawn."""

    batch_size: int
    """How many sequences asked for the model."""
    forward_passes: int
    """One, unless everything was cached, or the work was too much for one pass."""
    computed_tokens: int
    reused_tokens: int
    """The tokens of those sequences that did not have to be run."""
    seconds: dict[str, float]
    """By phase. They add up to the step's wall time."""
    overlapped_seconds: float = 0.0
    """Spent on masks by another thread during the pass, and so not a part of the wall time."""

    @property
    def wall_seconds(self) -> float:
        return sum(self.seconds.values())


class Printed(NamedTuple):
    """What a controller printed, and when."""

    step: int
    branch: BranchPath
    text: str
    after: int
    """How many token records there were by then."""


@dataclass(frozen=True)
class Output:
    """What one branch generated."""

    text: str
    """Without the prompt, EOS or a stop string."""
    tokens: list[int]
    logprobs: list[float]
    """The model's own, before any mask or stage. NaN for forced tokens that no pass ran over."""
    finish_reason: FinishReason
    branch: BranchPath
    last_record: int | None = None
    """The id in `run.records` of the branch's last token, which may be its EOS."""
    data: bytes = field(default=b"", repr=False)
    """The bytes of `text`."""
    constraint: Constraint | None = field(default=None, repr=False)
    """The constraint that the whole text was written under."""

    @property
    def complete(self) -> bool | None:
        """Whether the text satisfies its constraint; None if it had none."""
        return None if self.constraint is None else self.constraint.matches(self.data)

    @property
    def value(self) -> Any:
        """The text parsed by its constraint: a JSON value, a parse tree, or else the text."""
        if self.constraint is None:
            raise InputError("this output was not written under a constraint, so it has no value")
        try:
            return self.constraint.parse(self.data)
        except ConstraintError as error:
            ended = f"the output ended by {self.finish_reason!r} and has no value"
            raise ConstraintError(f"{ended}: {error}") from None


@dataclass
class Usage:
    prompt_tokens: int = 0
    sampled_tokens: int = 0
    """Every draw, including those of EOS and of tokens that were backtracked."""
    forced_tokens: int = 0
    computed_tokens: int = 0
    """The tokens that were run through the model."""
    cached_tokens: int = 0
    """The tokens that an earlier call had computed. Each counts once, however many share it."""
    forward_passes: int = 0
    seconds: float = 0.0
    time_to_first_token: float | None = None
    """Seconds until the first draw."""

    @property
    def tokens_per_second(self) -> float:
        """Sampled and forced tokens of all branches, over the whole run."""
        return (self.sampled_tokens + self.forced_tokens) / self.seconds if self.seconds else 0.0
