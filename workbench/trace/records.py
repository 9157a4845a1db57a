"""The records that a Run is made of. They hold no engine nodes and no vocabulary-sized arrays."""

import copy
import itertools
import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from workbench.chat.reply import Reply, ToolCall, assistant_message
from workbench.constraints.constraint import Constraint
from workbench.constraints.named_tokens import Escaped
from workbench.errors import ConstraintError, InputError, warn
from workbench.sampling.stopping import FinishReason
from workbench.steering import Steering
from workbench.text.decoder import StreamDecoder, to_label
from workbench.trace.candidates import Candidates
from workbench.trace.unsaved import Unsaved

T = TypeVar("T")

BranchPath = tuple[int, ...]
"""A branch's fork ordinals from the root: (0,) is the only branch of `n=1`."""

Annotations = dict[str, float | str]

PHASES = ("scheduling", "controller", "mask", "forward", "sampling", "recording")


class TokenKind(StrEnum):
    """How a token came into its branch. Each is equal to its string."""

    PROMPT = "prompt"
    SAMPLED = "sampled"
    FORCED = "forced"
    HEALED = "healed"
    """Writes again some bytes that healing took back."""
    CHOSEN = "chosen"
    """Put in the place of a draw by `run.branch`."""

    def __repr__(self) -> str:
        return repr(self.value)


class MaskSource(StrEnum):
    """Who made a mask. Each is equal to its string."""

    CONTROLLER = "controller"
    CONSTRAINT = "constraint"
    HEALING = "healing"
    RETRY = "retry"
    """Bans the values that a constraint's judge has refused."""
    PADDING = "padding"

    def __repr__(self) -> str:
        return repr(self.value)


class MaskRecord(NamedTuple):
    """One of the masks of a draw."""

    source: MaskSource
    description: str


class StageRecord(NamedTuple):
    """What one stage did in a draw."""

    name: str
    size: int
    """How many tokens the stage left."""
    kept: float
    """The probability that those tokens had when they reached the stage."""


class LensRecord(NamedTuple):
    """The likeliest token under the logit lens at one layer."""

    layer: int
    token: int
    data: bytes
    logprob: float

    @property
    def text(self) -> str:
        return to_label(self.data)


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
    masks: tuple[MaskRecord, ...] = ()
    """The parts of that mask."""
    stages: tuple[StageRecord, ...] = ()
    candidates: Candidates | None = None
    mask_schedule: str | None = None
    """Under a constraint, the schedule that ran. An optimistic draw that was legal has no mask."""
    note: str | None = None
    """Why the run went back from here."""
    draw: int | None = None
    """How many draws its branch had made before; None if it did not come from one."""
    constraint: Constraint | Unsaved | None = None
    constrained_bytes: int = 0
    """How much text had been written under that constraint before it."""
    options: tuple[tuple[str, float], ...] = ()
    """If it starts the choice of a `select`, each option and its score."""
    option: int | None = None
    """And the index of the one that was taken."""
    annotations: Annotations | None = None
    """What `seq.annotate` said while it was the last token."""
    steering: Steering | None = None
    """What it was predicted under: the steering of the token before it."""
    lens: tuple[LensRecord, ...] = ()
    """What each of the run's `layers` predicted in its place."""

    @property
    def text(self) -> str:
        return to_label(self.data)

    @property
    def taken(self) -> bool:
        """Whether a search took it, with `Writer.take`. Only a choice has a `vocab_size`."""
        return self.draw is None and self.vocab_size is not None

    @property
    def is_choice(self) -> bool:
        """Whether it was drawn or taken, so that another token can be put in its place."""
        return self.draw is not None or self.taken


class PhaseSeconds(Mapping[str, float]):
    """Seconds by phase. There is one for every step, and a dict is three times as large."""

    __slots__ = ("_packed",)
    _FORMAT = struct.Struct(f"{len(PHASES)}d")

    def __init__(self, seconds: Mapping[str, float]) -> None:
        self._packed = self._FORMAT.pack(*(seconds[phase] for phase in PHASES))

    def __getitem__(self, phase: str) -> float:
        return dict(zip(PHASES, self.as_tuple(), strict=True))[phase]

    def as_tuple(self) -> tuple[float, ...]:
        return self._FORMAT.unpack(self._packed)

    def __iter__(self) -> Iterator[str]:
        return iter(PHASES)

    def __len__(self) -> int:
        return len(PHASES)

    def __repr__(self) -> str:
        return repr(dict(self))


class QueueRecord(NamedTuple):
    """The engine's queues at a step, in runs, and what happened to this run while it waited."""

    running: int = 1
    waiting: int = 0
    swapped: int = 0
    waited_steps: int = 0
    """The passes that went by without it."""
    preempted_tokens: int = 0
    """The tokens whose KV it had to give up."""
    swapped_tokens: int = 0
    """Those of them that went to host memory. The others are computed again."""
    restored_tokens: int = 0
    """The tokens whose KV came from host memory."""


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
    seconds: PhaseSeconds
    """By phase. They add up to the step's wall time."""
    overlapped_seconds: float = 0.0
    """Spent on masks by another thread during the pass, and so not a part of the wall time."""
    evicted_tokens: int = 0
    """The tokens whose KV was freed to make room for the step."""
    queue: QueueRecord | None = None
    """None if the run had the engine to itself, and room."""

    @property
    def wall_seconds(self) -> float:
        return sum(self.seconds.as_tuple())


class Event(NamedTuple):
    """What a controller did or printed, and when."""

    step: int
    branch: BranchPath
    text: str
    after: int
    """How many token records there were by then."""


class Effect(NamedTuple):
    """What came of a call of `seq.effect`."""

    branch: BranchPath
    outcome: Any
    raised: bool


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
    constraint: Constraint | Unsaved | None = field(default=None, repr=False)
    """The constraint that the whole text was written under."""
    annotations: Annotations = field(default_factory=dict)
    """The latest value that `seq.annotate` gave to each name."""
    pruned: str | None = None
    """Why the controller gave the branch up, if it did."""
    model: str = field(default="", repr=False)
    """The name of the model that it is on."""
    escaped: bytes | None = field(default=None, repr=False)
    """What the constraint read, if that is not `data`: the answer alone, or a text in which each
    token that it names is that name between 0xFF bytes."""
    refusal: str | None = field(default=None, repr=False)
    """In a loaded run: why a class, which the file cannot hold, refused the text."""
    reply: Reply | None = field(default=None, repr=False)
    """None if the whole text is the answer."""
    top_logprobs: list[dict[int, float]] | None = field(default=None, repr=False)
    """If the run asked for them: for each token, the model's likeliest ids in its place, in order,
    with their logprobs. Empty for a forced token that no pass ran over."""
    token_ends: Sequence[int] | None = field(
        default=None, repr=False, compare=False, metadata={"derived": True}
    )
    """Where each token ends in `data`. No part of the public API: see `offsets`."""

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """For each token, its start and end in `text`. The spans follow each other with no gap.

        A character belongs to the token that completes it. A token that adds none, such as one of
        a stop string, has an empty span.
        """
        if self.token_ends is None:
            raise InputError("this output was saved by a release that kept no offsets")
        decoder, pieces = StreamDecoder(), itertools.pairwise([0, *self.token_ends])
        lengths = [
            len(decoder.push(self.data[max(start, 0) : max(end, 0)]))
            + (len(decoder.flush()) if end >= len(self.data) else 0)
            for start, end in pieces
        ]
        return list(itertools.pairwise(itertools.accumulate(lengths, initial=0)))

    @property
    def thinking(self) -> str:
        """The thought of a chat model's reply, without its markers; "" if it has none."""
        return self._parts().thinking

    @property
    def answer(self) -> str:
        """The reply without its thought and its tool calls."""
        return answer_of(self, self._parts())

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The reply's calls, each with a `.name` and `.arguments`."""
        return list(self._parts().tool_calls)

    @property
    def parse_error(self) -> str | None:
        """Why some of the reply could not be read. That text is then in `answer`."""
        return self.reply.problem if self.reply else None

    @property
    def messages(self) -> list[dict[str, Any]]:
        """What it adds to the prompt's messages: the reply, after any turns that a script wrote."""
        reply = self.reply or Reply()
        own = reply.messages or [assistant_message(reply.thinking, answer_of(self, reply))]
        return [copy.deepcopy(dict(message)) for message in own]

    def _parts(self) -> Reply:
        if self.parse_error:
            warn(self.parse_error)
        return self.reply or Reply()

    @property
    def complete(self) -> bool | None:
        """Whether the text satisfies its constraint; None if it had none.

        A reply that ends inside its thought is not complete.
        """
        if self.reply and self.reply.unfinished:
            return False
        if self.constraint is None:
            return None
        return self._judge().matches(as_read(self)) and self.refusal is None

    @property
    def value(self) -> Any:
        """The text parsed by its constraint: a JSON value, a parse tree, or else the text."""
        return self._parsed(self._judge().parse)

    @property
    def captures(self) -> dict[str, Any]:
        """The value of each `named` part of its constraint. Under a `repeat`, it is a list."""
        return {} if self.constraint is None else self._parsed(self._judge().captures)

    def _parsed(self, parse: Callable[[bytes], T]) -> T:
        try:
            if self.reply and self.reply.unfinished:
                raise ConstraintError("its thought was not over, so it has no answer")
            if self.reply and self.reply.is_call:
                raise ConstraintError("it is a tool call, which is in .tool_calls")
            if self.refusal is not None:
                raise ConstraintError(self.refusal)
            return parse(as_read(self))
        except ConstraintError as error:
            ended = f"the output ended by {self.finish_reason!r} and has no value"
            raise ConstraintError(f"{ended}: {error}") from None

    def _judge(self) -> Constraint:
        if self.constraint is None:
            raise InputError("this output was not written under a constraint, so it has no value")
        if isinstance(self.constraint, Unsaved):
            raise InputError(
                f"the constraint {self.constraint.description} is code, which a file cannot hold; "
                "call its own matches() or parse() on the text"
            )
        return self.constraint

    def __getstate__(self) -> dict[str, Any]:
        # A copy or a pickle has the deferred fields themselves, and not their reader.
        state = {one.name: getattr(self, one.name) for one in fields(self)} | vars(self)
        state.pop("_read", None)
        return state


def answer_of(output: Output, reply: Reply) -> str:
    return output.text if reply.answer is None else reply.answer


def as_read(output: Output) -> bytes:
    """An output's text as its constraint has read it, with the tokens that it names."""
    return output.data if output.escaped is None else Escaped(output.escaped)


DEFERRED_FIELDS = ("text", "tokens", "logprobs", "data", "token_ends")
"""The fields of an `Output` that grow with its length."""


class _DeferredField:
    """A field that is read on first use. An output that has its own value never comes here."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, output: Output | None, owner: type | None = None) -> Any:
        if output is None:
            return self
        state = vars(output)
        return state.setdefault(self._name, state["_read"](self._name))


# Set afterwards, or `dataclass` would take them for defaults. A subclass would not equal an Output.
for _name in DEFERRED_FIELDS:
    setattr(Output, _name, _DeferredField(_name))


def deferred_output(read: Callable[[str], Any], **others: Any) -> Output:
    """An `Output` that gets each of `DEFERRED_FIELDS` from `read(name)` when it is first used."""
    output = Output("", [], [], **others)
    for name in DEFERRED_FIELDS:
        del vars(output)[name]
    vars(output)["_read"] = read
    return output


@dataclass
class Usage:
    """What a run cost, in tokens, passes and seconds, over all its branches."""

    prompt_tokens: int = 0
    sampled_tokens: int = 0
    """Every draw, including those of EOS and of tokens that were backtracked."""
    forced_tokens: int = 0
    computed_tokens: int = 0
    """The tokens that were run through the model."""
    cached_tokens: int = 0
    """The tokens that an earlier call had computed. Each counts once, however many share it."""
    unshared_tokens: int = 0
    """The tokens that would have been run if no branch or call shared KV with another."""
    forward_passes: int = 0
    seconds: float = 0.0
    time_to_first_token: float | None = None
    """Seconds until the first draw."""
    recomputed_tokens: int = 0
    """The computed tokens that had been run before: their recurrent state or their KV was gone."""
    guessed_tokens: int = 0
    """The computed tokens that `speculate=True` guessed."""
    used_guesses: int = 0
    """Those of them that the run came to."""

    @property
    def tokens_per_second(self) -> float:
        """Sampled and forced tokens of all branches, over the whole run."""
        return (self.sampled_tokens + self.forced_tokens) / self.seconds if self.seconds else 0.0

    @property
    def kv_reused(self) -> float:
        """The share of `unshared_tokens` that did not have to be run."""
        needed = self.unshared_tokens
        return max(0.0, 1 - self.computed_tokens / needed) if needed else 0.0
