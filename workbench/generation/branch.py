"""One sequence of a run: its tokens, and the state that follows them through forks and rewinds."""

import bisect
import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from workbench.chat.turns import Turns
from workbench.constraints.binding import token_escapes
from workbench.constraints.constraint import Constraint
from workbench.constraints.named_tokens import Escaped
from workbench.engine.engine import Engine
from workbench.engine.tree import Key, Node
from workbench.errors import ControllerError, InputError, LimitError
from workbench.generation.branch_steering import BranchSteering
from workbench.generation.run_state import RunState
from workbench.generation.token_state import ConstraintCursor, Mark, TokenState
from workbench.sampling.chain import StageStates
from workbench.sampling.noise import address
from workbench.sampling.stopping import FinishReason
from workbench.steering import Steering
from workbench.text.chat import Message
from workbench.text.prompt import EncodedPrompt, common_length, first_token
from workbench.trace.records import Annotations, BranchPath, TokenKind, TokenRecord
from workbench.trace.summary import branch_name

_UNRANKED = (2,)
"""Sorts after a root's rank, (0,), and after those that `keep` gives, (1, ...)."""


class Ending(NamedTuple):
    """Why a branch has ended. While it goes on, every field is None."""

    reason: FinishReason | None = None
    text_end: int | None = None
    """The byte at which a stop string cuts the text, for as long as its tokens are there."""
    pruned: str | None = None


GOES_ON = Ending()


class Judged(NamedTuple):
    """A constraint that a stretch of the branch's bytes is judged by, though it masked nothing."""

    constraint: Constraint
    start: int
    end: int


class BranchList(list["Branch"]):
    """All the branches of a run."""

    pruned = 0
    """How many were given up, and so no longer count towards the limit."""

    def check_room(self, count: int, limit: int) -> None:
        if len(self) - self.pruned + count > limit:
            raise LimitError(
                f"the run would have more than {limit} branches. If it is not "
                "forking without end, pass limits=wb.Limits(branches=...)"
            )


class Branch:
    """A sequence being written. `tokens` and `states` have an entry a token; `data` is its text."""

    def __init__(
        self,
        run: RunState,
        branches: BranchList,
        engine: Engine,
        prompt: EncodedPrompt,
        path: BranchPath,
        steering: Steering | None = None,
        layers: Sequence[int] | str = (),
    ) -> None:
        engine.check_length(len(prompt.tokens), "the prompt")
        branches.check_room(1, run.limits.branches)
        self.run, self.branches, self.path = run, branches, path
        self.engine, self.vocab = engine, engine.vocab
        self.variables, self.budget = run.variables, run.budget
        """The run's. A root that `run.branch` added has its own, and a nested program has its own
        variables."""
        self.judged: Judged | None = None
        self.tokens: list[int] = []
        self.states: list[TokenState] = []
        self.data = bytearray()
        self.marks: list[Mark] = []
        """The start of the output, then that of each generation under way."""
        self.turns = Turns(engine.vocab, engine.images, prompt) if prompt.chat else None
        self.turn = self.turns.first() if self.turns else None
        """The open turn, if the model has a chat template."""
        self.ending = GOES_ON
        self.dropped_record: TokenRecord | None = None
        """The record of a final EOS or stop token, which is not one of the tokens."""
        self.annotations: Annotations = {}
        """Replaced and never changed, since forks and outputs share it."""
        self.rank: tuple[int, ...] = _UNRANKED
        """Orders the outputs that come from one root."""
        self.program: object = None
        """The controller or script that is writing it, if the run is `debugged`."""
        self.draws = 0
        """How many choices it has made. Backtracking does not lower it, so a retry differs."""
        self._prompt_key = address(run.seed, prompt.tokens)
        self._forks = self._forked_in_round = self._stalled = self._longest = self._computed = 0
        self._writing_task: object = None
        self._rng: tuple[BranchPath, np.random.Generator] | None = None
        self.steering, self.layers = BranchSteering(engine), engine.fit_layers(layers)
        keys = engine.path_keys(prompt.keys or prompt.tokens, len(prompt.tokens))
        steered = self.steering.through_prompt(keys, prompt.steering, steering)
        for key, token in zip(steered, prompt.tokens, strict=True):
            self.append(token, TokenKind.PROMPT, key=key)
        self.marks.append(self.here())
        run.usage.prompt_tokens += len(prompt.tokens)
        branches.append(self)

    def here(self) -> Mark:
        return Mark(len(self.tokens), len(self.data))

    @property
    def memory(self) -> StageStates:
        return self.states[-1].memory if self.states else ()

    @property
    def cursor(self) -> ConstraintCursor | None:
        """The constraint that the last token was written under, with the state after it."""
        return self.states[-1].cursor if self.states else None

    @property
    def tip(self) -> Node:
        return self.steering.tip

    @property
    def last_record(self) -> TokenRecord | None:
        return self.dropped_record or (self.states[-1].record if self.states else None)

    @property
    def is_full(self) -> bool:
        return len(self.tokens) >= self.engine.max_length

    @property
    def rng(self) -> np.random.Generator:
        path = self.run.noise_path(self.path)
        if self._rng is None or self._rng[0] != path:
            self._rng = path, np.random.default_rng(address(self._prompt_key, path, "controller"))
        return self._rng[1]

    @property
    def draw_key(self) -> int:
        """The address of the next draw's noise."""
        return address(self._prompt_key, self.run.noise_path(self.path), self.draws)

    def layers_with(self, more: Sequence[int] | str) -> tuple[int, ...]:
        """The layers to read: the branch's own, and those that one call adds."""
        return tuple(sorted({*self.layers, *self.engine.fit_layers(more)}))

    # Actions

    def begin_action(self, *, writes: bool = True) -> None:
        """Begin an action of the program's: check that it is allowed, and count it."""
        run = self.run
        if run.ended:
            raise ControllerError("this sequence belongs to a run that has ended")
        run.refuse_in_effect("a sequence")
        if writes and self.ending.pruned is not None:
            raise ControllerError(f"branch {branch_name(self.path)} was pruned, so it cannot go on")
        if writes and self._writing_task not in (None, run.task):
            raise ControllerError(
                f"branch {branch_name(self.path)} is already being written by another call; "
                "give each call in a gather a fork of its own"
            )
        run.acting = self.path
        run.flush_prints()
        self._stalled = 0 if len(self.tokens) > self._longest else self._stalled + 1
        self._longest = max(self._longest, len(self.tokens))
        if self._stalled > run.limits.stalled_actions:
            raise LimitError(
                f"branch {branch_name(self.path)} took {run.limits.stalled_actions} actions "
                "without getting longer. If that is not an endless loop, "
                "pass limits=wb.Limits(stalled_actions=...)"
            )

    def reset_growth(self) -> None:
        """Count growth from the present length, after going back in a way that is bounded."""
        self._longest = len(self.tokens)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other tasks from changing the branch while this one waits for the model."""
        self.begin_action()
        outer, self._writing_task = self._writing_task, self.run.task
        try:
            yield
        finally:
            self._writing_task = outer

    def log(self, action: str) -> None:
        """Tell the trace what the program has asked for."""
        if recorder := self.run.recorder:
            recorder.actions.append(recorder.event(self.path, action))

    def note_program(self, program: object) -> None:
        """Tell the debugger who writes. Other runs let a program go, with all that it holds."""
        if self.run.debugged:
            self.program = program

    def annotate(self, values: Annotations) -> None:
        self.annotations = self.annotations | values
        if record := self.last_record:
            record.annotations = (record.annotations or {}) | values

    def prune(self, reason: str, why: str = "") -> None:
        self.begin_action()
        self.ending = self.ending._replace(pruned=reason)
        self.branches.pruned += 1
        self.budget.release(self)
        self.log(f"prune({reason!r})  # {why}" if why else f"prune({reason!r})")

    # Tokens

    def append(
        self,
        token: int,
        kind: TokenKind,
        *,
        key: Key | None = None,
        logprob: float = math.nan,
        memory: StageStates | None = None,
        cursor: ConstraintCursor | None = None,
        kept: bool = True,
    ) -> TokenRecord | None:
        """Append a token, whoever chose it. `cursor` is its constraint's state before it.

        A token that is not `kept`, such as EOS, goes into the trace alone.
        """
        last, start = self.states[-1] if self.states else None, len(self.data)
        if kept and last and start < last.end:
            raise InputError(
                "the sequence cannot go on: a stop string split its last token, and the "
                "vocabulary cannot spell the part before it; rewind, or pass keep_stop=True"
            )
        following, record = None, None
        if kept and cursor:
            with self.run.stopwatch.phase("mask"):
                following = cursor.advance(token)
        if recorder := self.run.recorder:
            parent = last.record if last else None
            record = recorder.add_token(parent, self.path, token, self.vocab[token], kind)
            record.steering = self.tip.steering
            if cursor:
                record.constraint = cursor.constraint
                record.constrained_bytes = start - cursor.offset + cursor.silent
            self.run.chooser.observe(record)
        self.run.written[self.path[0]] += 1
        if kind != TokenKind.PROMPT:
            self.budget.spend(self)
        if not kept:
            self.dropped_record = record
            return record

        node = self.steering.append(token if key is None else key)
        self.data += self.vocab.text_bytes[token]
        end, memory = len(self.data), self.memory if memory is None else memory
        # Nothing predicts the first token.
        unscored = kind != TokenKind.PROMPT and math.isnan(logprob) and last is not None
        self.states.append(TokenState(node, end, record, memory, following, logprob, unscored))
        self.tokens.append(token)
        self.resume()
        for mark in self.marks:  # a token that only restores healed text is not generated text
            if mark.index == node.position and start < end <= mark.offset:
                mark.index += 1
        return record

    def force(
        self,
        tokens: Sequence[int],
        kind: TokenKind = TokenKind.FORCED,
        cursor: ConstraintCursor | None = None,
    ) -> None:
        """Append as many of the tokens as fit. If some do not, `ending` says why."""
        self.engine.images.check_bare(tokens)
        self._force_keys(tokens, tokens, kind, cursor)

    def _force_keys(
        self,
        tokens: Sequence[int],
        keys: Sequence[Key],
        kind: TokenKind,
        cursor: ConstraintCursor | None = None,
    ) -> None:
        for token, key in zip(tokens, keys, strict=True):
            if self.is_full:
                self.ending = Ending(FinishReason.CONTEXT_FULL)
                return
            self.append(token, kind, key=key, cursor=cursor)
            self.run.usage.forced_tokens += 1
            cursor = self.cursor

    def resume(self) -> None:
        """Forget why the branch had ended, since it goes on. Pruning is for good."""
        self.dropped_record = None
        if self.ending.pruned is None:
            self.ending = GOES_ON

    def ensure_context(self) -> None:
        """Give a branch that was rewound to nothing a BOS, as an empty prompt gets."""
        if not self.tokens:
            self.append(first_token(self.vocab), TokenKind.PROMPT)
            for mark in self.marks:
                mark.index = 1

    def unscored(self) -> list[TokenState]:
        """The tokens that were forced since the last pass."""
        first = len(self.states)
        while first and self.states[first - 1].unscored:
            first -= 1
        return self.states[first:]

    def count_unshared(self, length: int, extra: int = 0) -> None:
        """Count what a model with KV of this branch's own would run to see `length` tokens."""
        self._computed = min(self._computed, self.steering.take_first_moved())
        self.run.usage.unshared_tokens += max(0, length - self._computed) + extra
        self._computed = max(self._computed, length)

    def truncate(self, length: int) -> None:
        """Drop the tokens from `length` on, to write their bytes again as other tokens."""
        if length == len(self.tokens):
            return
        for record in [self.dropped_record, *(state.record for state in self.states[length:])]:
            if record:
                record.backtracked = True
        del self.tokens[length:], self.states[length:]
        del self.data[self.states[-1].end if self.states else 0 :]
        self.resume()
        self._computed = min(self._computed, length)
        for mark in self.marks:
            mark.index = min(mark.index, length)
        self.steering.truncate(length)

    def backtrack(self, length: int) -> None:
        """`rewind` as a program asks for it, to the steering of the token that it lands on."""
        self.steering.restore(length)
        self.rewind(length)

    def rewind(self, length: int) -> None:
        """Drop the tokens from `length` on, and their text."""
        self.truncate(length)
        for mark in self.marks:
            mark.offset = min(mark.offset, len(self.data))
        if self.turns and self.turn:
            self.turn = self.turn.rewound(length) or self.turns.found_in(self.tokens)

    def edit_prompt(self, length: int, tokens: Sequence[int]) -> None:
        """Put tokens after the first `length`. If nothing is generated yet, they are prompt."""
        is_prompt = all(mark.index == len(self.tokens) for mark in self.marks)
        if not is_prompt or length + len(tokens) > self.engine.max_length:
            self.rewind(length)
            self.force(tokens)
            return
        # Steering starts at the prompt's last token, which is about to be another.
        with self.steering.overridden(self.tip.parent.steering or Steering({})):
            self.rewind(length)
            for token in tokens:
                self.append(token, TokenKind.PROMPT)
        for mark in self.marks:
            mark.index, mark.offset = len(self.tokens), len(self.data)
        if not self.draws:  # the same noise as under a prompt that had them from the start
            self._prompt_key = address(self.run.seed, self.tokens)

    def add_turn(self, message: Message) -> None:
        """Close the open turn and open one with this message, as the template renders them all."""
        self.turns = self.turns or Turns(self.vocab, self.engine.images, EncodedPrompt([]))
        keys, turn = self.turns.add(self.turn, self.tokens, bytes(self.data), message)
        shared = common_length(self.tokens, turn.tokens)
        same_text = self.vocab.table.join(turn.tokens).startswith(self.data)
        (self.truncate if same_text and shared else self.rewind)(shared)
        self.turn = turn
        self._force_keys(turn.tokens[shared:], keys[shared:], TokenKind.FORCED)

    def length_within(self, offset: int) -> int:
        """How many tokens end at or before a byte offset."""
        return bisect.bisect_right(self.states, offset, key=lambda state: state.end)

    def cut(self, offset: int) -> None:
        """End the text at a byte offset. What is left of a token that it splits is forced.

        If no tokens spell that, the text alone is cut, and the branch can take no more.
        """
        length = self.length_within(offset)
        rest = bytes(self.data[self.states[length - 1].end if length else 0 : offset])
        if not self.vocab.can_spell(rest):
            del self.data[offset:]
            return
        self.truncate(length)
        self.force(self.vocab.encode(rest))

    def as_read(
        self, constraint: Constraint, index: int, offset: int, end: int | None = None
    ) -> bytes:
        """The text from a token and a byte on, with escapes for the tokens that are named."""
        if not (escapes := token_escapes(constraint, self.vocab)):
            return bytes(self.data[offset:end])
        read, end = bytearray(), len(self.data) if end is None else end
        for token, state in zip(self.tokens[index:], self.states[index:], strict=True):
            start = state.end - len(self.vocab.text_bytes[token])
            if token in escapes and offset <= start and state.end <= end:
                read += self.data[offset:start] + escapes[token]
                offset = state.end
        return Escaped(read + self.data[offset:end])

    # Forks

    def new_path(self) -> BranchPath:
        """The path of the next branch that starts from this one."""
        if self._forked_in_round != self.run.rounds:  # trying forks in turn is no stall
            self._forked_in_round, self._stalled = self.run.rounds, 0
        self._forks += 1
        return (*self.path, self._forks - 1)

    def copy(self, path: BranchPath) -> Self:
        """A copy under another path, with randomness of its own."""
        self.branches.check_room(1, self.run.limits.branches)
        twin = copy.copy(self)
        twin.tokens, twin.states, twin.data = list(self.tokens), list(self.states), self.data.copy()
        twin.steering = copy.copy(self.steering)
        twin.marks = [replace(mark) for mark in self.marks]
        twin._writing_task, twin._computed, twin.rank = None, 0, _UNRANKED
        twin._set_path(path)
        self.branches.append(twin)
        return twin

    def fork(self, count: int) -> list[Self]:
        """New branches that start from this one, which goes on too."""
        self.begin_action()  # not while another call is in the middle of writing it
        self.branches.check_room(count, self.run.limits.branches)
        if count:
            self.log(f"fork({count})" if count > 1 else "fork()")
        return [self.copy(self.new_path()) for _ in range(count)]

    def split(self, count: int) -> list[Self]:
        """Turn into the first of `count` children, whose paths end in 0, 1 and so on."""
        self.branches.check_room(count - 1, self.run.limits.branches)
        stem = self.new_path() if self._forks else self.path
        others = [self.copy((*stem, ordinal)) for ordinal in range(1, count)]
        self._set_path((*stem, 0))
        return [self, *others]

    def _set_path(self, path: BranchPath) -> None:
        self.path, self.draws, self._forks, self._rng = path, 0, 0, None
