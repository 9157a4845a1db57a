"""One sequence of a run: its tokens, and the state that follows them through forks and rewinds."""

import bisect
import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from workbench.control.links import Guide, Link, Mark
from workbench.control.shared import Shared
from workbench.control.tasks import Task
from workbench.engine.engine import Engine
from workbench.engine.tree import Key, Node
from workbench.errors import ControllerError, InputError, LimitError
from workbench.sampling.chain import StageStates
from workbench.sampling.noise import address
from workbench.sampling.stopping import FinishReason
from workbench.text.decoder import to_text
from workbench.text.prompt import EncodedPrompt
from workbench.trace.records import Annotations, BranchPath, Output, TokenKind, TokenRecord
from workbench.trace.summary import branch_name

_UNRANKED = (2,)


class Branch:
    """`tokens` and `links` have an entry for each token, and `data` has the text's bytes."""

    def __init__(
        self, shared: Shared, engine: Engine, prompt: EncodedPrompt, path: BranchPath
    ) -> None:
        engine.check_length(len(prompt.tokens), "the prompt")
        shared.check_room(1)
        self.shared, self.engine, self.vocab, self.path = shared, engine, engine.vocab, path
        self.tokens: list[int] = []
        self.links: list[Link] = []
        self.data = bytearray()
        self.marks: list[Mark] = []
        """The start of the output, then that of each passage being written."""
        self.turns = tuple((role, 0) for role in prompt.roles)
        """The role of each chat turn, and the length at which it began."""
        self.finish: FinishReason | None = None
        self.ending: TokenRecord | None = None
        """The record of a final EOS or stop token, which is not one of the tokens."""
        self._prompt_key = address(shared.seed, prompt.tokens)
        self.annotations: Annotations = {}
        """Replaced and never changed, since forks and outputs share it."""
        self.pruned: str | None = None
        self.rank: tuple[int, ...] = _UNRANKED
        """Orders the outputs that come from one of the run's first branches."""
        self.text_end: int | None = None
        """Where a stop string starts that is still among the tokens."""
        self.draws = self._forks = self._stalled = self._longest = self._seen = 0
        self._writing_task: Task | None = None
        for token, key in zip(prompt.tokens, prompt.keys or prompt.tokens, strict=True):
            self.push(token, TokenKind.PROMPT, key)
        self.marks.append(self.here())
        shared.usage.prompt_tokens += len(prompt.tokens)
        shared.branches.append(self)

    def here(self) -> Mark:
        return Mark(len(self.tokens), len(self.data))

    @property
    def memory(self) -> StageStates:
        return self.links[-1].memory if self.links else ()

    @property
    def guide(self) -> Guide | None:
        """What the last token was written under, with the state after it."""
        return self.links[-1].guide if self.links else None

    @property
    def tip(self) -> Node:
        return self.links[-1].node if self.links else self.engine.tree.root

    @property
    def last_record(self) -> TokenRecord | None:
        return self.ending or (self.links[-1].record if self.links else None)

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(address(self._prompt_key, self.path, "controller"))

    @property
    def draw_key(self) -> int:
        """The next draw's address. Backtracking does not lower the count, so a retry differs."""
        return address(self._prompt_key, self.path, self.draws)

    def next_draw_key(self) -> int:
        key, self.draws = self.draw_key, self.draws + 1
        return key

    def act(self, *, writes: bool = True) -> None:
        """Every action starts here, so that it is checked, counted, and given its prints."""
        shared = self.shared
        if shared.ended:
            raise ControllerError("this sequence belongs to a run that has ended")
        shared.refuse_in_effect("a sequence")
        if writes and self.pruned is not None:
            raise ControllerError(f"branch {branch_name(self.path)} was pruned, so it cannot go on")
        if writes and self._writing_task not in (None, shared.tasks.current):
            raise ControllerError(
                f"branch {branch_name(self.path)} is already being written by another call; "
                "give each call in a gather a fork of its own"
            )
        shared.tasks.current.branch = self.path
        shared.file_prints()
        self._stalled = 0 if len(self.tokens) > self._longest else self._stalled + 1
        self._longest = max(self._longest, len(self.tokens))
        if self._stalled > shared.limits.stalled_actions:
            raise LimitError(
                f"branch {branch_name(self.path)} took {shared.limits.stalled_actions} actions "
                "without getting longer. If that is not an endless loop, "
                "pass limits=wb.Limits(stalled_actions=...)"
            )

    def log(self, action: str) -> None:
        """Tell the trace what the program has asked for."""
        if recorder := self.shared.recorder:
            recorder.actions.append(recorder.event(self.path, action))

    def annotate(self, values: Annotations) -> None:
        self.annotations = self.annotations | values
        if record := self.last_record:
            record.annotations = (record.annotations or {}) | values

    def count_unshared(self, length: int, extra: int = 0) -> None:
        """Count what a model with KV of this branch's own would run to see `length` tokens."""
        self.shared.usage.unshared_tokens += max(0, length - self._seen) + extra
        self._seen = max(self._seen, length)

    def start_over(self) -> None:
        """Count growth from the present length, after going back in a way that is bounded."""
        self._longest = len(self.tokens)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other tasks from changing the branch while this one waits for the model."""
        self.act()
        outer, self._writing_task = self._writing_task, self.shared.tasks.current
        try:
            yield
        finally:
            self._writing_task = outer

    @property
    def is_full(self) -> bool:
        return len(self.tokens) >= self.engine.max_length

    def record(self, token: int, kind: TokenKind) -> TokenRecord | None:
        """Add a token to the trace, after the branch's last."""
        if (recorder := self.shared.recorder) is None:
            return None
        parent = self.links[-1].record if self.links else None
        record = recorder.add_token(parent, self.path, token, self.vocab[token], kind)
        if self.shared.tape:
            self.shared.tape.check(record)
        return record

    def push(self, token: int, kind: TokenKind, key: Key | None = None) -> Link:
        if self.links and len(self.data) < self.links[-1].end:
            raise InputError(
                "the sequence cannot go on: a stop string split its last token, and the "
                "vocabulary cannot spell the part before it; rewind, or pass keep_stop=True"
            )
        index, piece = len(self.tokens), self.vocab.text_bytes[token]
        node = self.engine.tree.child(self.tip, token if key is None else key)
        link = Link(node, len(self.data) + len(piece), self.record(token, kind), self.memory)
        self.links.append(link)
        self.tokens.append(token)
        self.data += piece
        self.finish = self.ending = self.text_end = None
        for mark in self.marks:  # a token that only restores healed text is not generated text
            if mark.index == index and link.end - len(piece) < link.end <= mark.offset:
                mark.index += 1
        return link

    def put(
        self, token: int, kind: TokenKind, logprob: float, memory: StageStates, *, kept: bool
    ) -> TokenRecord | None:
        """Add a token whose logprob is known. One that is not `kept` only ends the text."""
        if not kept:
            self.ending = self.record(token, kind)
            return self.ending
        link = self.push(token, kind)
        link.logprob, link.memory = logprob, memory
        return link.record

    def force(self, tokens: Sequence[int], kind: TokenKind = TokenKind.FORCED) -> None:
        """Add as many of the tokens as fit. If some do not, `finish` says why."""
        self.engine.images.check_bare(tokens)
        for token in tokens:
            if self.is_full:
                self.finish = FinishReason.CONTEXT_FULL
                return
            link = self.push(token, kind)
            link.unscored = link.node.position > 0  # nothing predicts the first token
            self.shared.usage.forced_tokens += 1

    def reopen(self, length: int) -> None:
        """Drop the tokens from `length` on, to write their bytes again as other tokens."""
        if length == len(self.tokens):
            return
        for record in [self.ending, *(link.record for link in self.links[length:])]:
            if record:
                record.backtracked = True
        del self.tokens[length:], self.links[length:]
        del self.data[self.links[-1].end if self.links else 0 :]
        self.finish = self.ending = None
        self._seen = min(self._seen, length)
        for mark in self.marks:
            mark.index = min(mark.index, length)

    def rewind(self, length: int) -> None:
        """Drop the tokens from `length` on, and their text."""
        self.reopen(length)
        for mark in self.marks:
            mark.offset = min(mark.offset, len(self.data))
        self.turns = tuple(turn for turn in self.turns if turn[1] < length)

    def length_within(self, offset: int) -> int:
        """How many tokens end at or before a byte offset."""
        return bisect.bisect_right(self.links, offset, key=lambda link: link.end)

    def cut(self, offset: int) -> None:
        """End the text at a byte offset. What is left of a token that it splits is forced.

        If no tokens spell that, the text alone is cut, and the branch can take no more.
        """
        length = self.length_within(offset)
        rest = bytes(self.data[self.links[length - 1].end if length else 0 : offset])
        if not self.vocab.can_spell(rest):
            del self.data[offset:]
            return
        self.reopen(length)
        self.force(self.vocab.encode(rest))

    def new_path(self) -> BranchPath:
        """The path of the next branch that starts from this one."""
        self._forks += 1
        return (*self.path, self._forks - 1)

    def fork(self, path: BranchPath) -> Self:
        """A copy under another path, with randomness of its own."""
        self.shared.check_room(1)
        twin = copy.copy(self)
        twin.tokens, twin.links, twin.data = list(self.tokens), list(self.links), self.data.copy()
        twin.marks = [replace(mark) for mark in self.marks]
        twin._writing_task, twin._seen, twin.rank = None, 0, _UNRANKED
        twin._become(path)
        self.shared.branches.append(twin)
        return twin

    def forks(self, count: int) -> list[Self]:
        """New branches that start from this one, which goes on too."""
        self.act()  # not while another call is in the middle of writing it
        self.shared.check_room(count)
        if count:
            self.log(f"fork({count})" if count > 1 else "fork()")
        return [self.fork(self.new_path()) for _ in range(count)]

    def prune(self, reason: str) -> None:
        self.act()
        self.pruned = reason
        self.shared.pruned += 1
        self.log(f"prune({reason!r})")

    def split(self, count: int) -> list[Self]:
        """Turn into the first of `count` children, whose paths end in 0, 1 and so on."""
        self.shared.check_room(count - 1)
        stem = self.new_path() if self._forks else self.path
        others = [self.fork((*stem, ordinal)) for ordinal in range(1, count)]
        self._become((*stem, 0))
        return [self, *others]

    def _become(self, path: BranchPath) -> None:
        self.path, self.draws, self._forks = path, 0, 0
        vars(self).pop("rng", None)

    def output(self, mark: Mark, finish: FinishReason, end: int | None = None) -> Output:
        """What was generated since the mark, with the text cut at the byte offset `end`."""
        data, constraint = bytes(self.data[mark.offset : end]), mark.constraint
        if (guide := self.guide) and guide.offset == mark.offset:
            constraint = guide.constraint
        last = self.last_record
        links = self.links[mark.index : len(self.tokens)]
        return Output(
            text=to_text(data),
            tokens=self.tokens[mark.index :],
            logprobs=[link.logprob for link in links],
            finish_reason=finish,
            branch=self.path,
            last_record=last.id if last else None,
            data=data,
            constraint=constraint,
            annotations=dict(self.annotations),
            pruned=self.pruned,
            model=self.engine.name,
        )
