"""From a branch to an `Output`: its text, the constraint that covers it, and its reply's parts."""

from array import array
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.chat.parts import mentions
from workbench.chat.reading import Reading, has_own_parser
from workbench.chat.reply import Reply, assistant_message
from workbench.chat.turn import Turn
from workbench.chat.turns import Turns
from workbench.constraints.constraint import Constraint
from workbench.constraints.named_tokens import Escaped
from workbench.generation.branch import Branch
from workbench.generation.replies import NO_RULES
from workbench.generation.token_state import Mark
from workbench.sampling.stopping import FinishReason
from workbench.text import marked
from workbench.text.chat import map_strings, text_of
from workbench.text.decoder import to_text
from workbench.trace.records import Output


class _Covered(NamedTuple):
    """The constraint that an output is judged by, and where its text starts."""

    constraint: Constraint | None
    position: int
    offset: int


def output_of(branch: Branch, mark: Mark, finish: FinishReason, end: int | None = None) -> Output:
    """What was generated since the mark, with the text cut at the byte offset `end`."""
    data, last, reply = bytes(branch.data[mark.offset : end]), branch.last_record, None
    covered = _Covered(mark.constraint, mark.index, mark.offset)
    if (cursor := branch.cursor) and cursor.offset == mark.offset:
        covered = _Covered(cursor.constraint, cursor.index, cursor.offset)
    if branch.turns and branch.turn:
        reply, covered = _ReplyReader(branch, branch.turns, branch.turn, mark, end).read(covered)
    constraint, first, offset = covered
    read = branch.as_read(constraint, first, offset, end) if constraint else data
    states = branch.states[mark.index : len(branch.tokens)]
    tops = [state.top_logprobs or {} for state in states] if branch.run.top_logprobs else None
    output = Output(
        text=to_text(data),
        tokens=branch.tokens[mark.index :],
        logprobs=[state.logprob for state in states],
        finish_reason=finish,
        branch=branch.path,
        last_record=last.id if last else None,
        data=data,
        constraint=constraint,
        annotations=dict(branch.annotations),
        pruned=branch.ending.pruned,
        model=branch.engine.name,
        escaped=bytes(read) if isinstance(read, Escaped) or read != data else None,
        reply=reply,
        top_logprobs=tops,
        token_ends=array("i", [state.end - mark.offset for state in states]),
    )
    return as_judged(output, branch, mark)


def as_judged(output: Output, branch: Branch, mark: Mark) -> Output:
    """The output under the constraint of `gen(masked=False)`, if it is just what that wrote."""
    judged = branch.judged
    if judged is None or (judged.start, judged.end) != (mark.offset, len(branch.data)):
        return output
    answer = output.reply.answer if output.reply else None
    escaped = None if answer is None else answer.encode()
    return replace(output, constraint=judged.constraint, escaped=escaped)


class _ReplyReader:
    """Reads the part of a branch's open turn that lies in one output."""

    def __init__(self, branch: Branch, turns: Turns, turn: Turn, mark: Mark, end: int | None):
        self._branch, self._turns, self._turn, self._mark = branch, turns, turn, mark
        self._end = len(branch.data) if end is None else end
        self._text = self._text_to(len(branch.tokens), self._end)
        self._rules = mark.rules or (branch.cursor.owner if branch.cursor else NO_RULES)

    def _text_to(self, length: int, end: int) -> str:
        """The turn's marked text in so many tokens, and up to a byte offset."""
        branch = self._branch
        size = branch.states[length - 1].end if length else 0
        if end < size:
            length = branch.length_within(end)
            size = branch.states[length - 1].end if length else 0
        text = self._turn.text(branch.vocab, branch.tokens[:length], size)
        return text + marked.from_bytes(branch.data[max(size, self._turn.start.offset) : end])

    def read(self, covered: _Covered) -> tuple[Reply | None, _Covered]:
        branch, turn, mark, vocab = self._branch, self._turn, self._mark, self._branch.vocab
        added = turn.added if mark is branch.marks[0] else ()
        if not turn.is_reply:
            last = self._turns.message_of(turn, branch.tokens, len(branch.data))
            return Reply(messages=_shown([*added, last]), sections=turn.sections), covered
        if turn.role is None and self._turns.markup is None and not has_own_parser(vocab):
            return None, covered
        covered, start = self._covered(covered), len(self._text_to(mark.index, mark.offset))
        with_calls = self._may_call(covered.constraint)
        reading = self._turns.read(
            turn, branch.tokens, self._text, start=start, with_calls=with_calls
        )
        if covered.constraint is not None and covered.constraint is self._rules.calls:
            covered, reading = self._answer_or_calls(covered, reading, start)
        answer = marked.plain(reading.answer)
        if covered.offset > mark.offset and covered.constraint not in (None, self._rules.calls):
            answer = to_text(branch.data[covered.offset : self._end])
        whole = answer == to_text(branch.data[mark.offset : self._end])
        thinking = marked.plain(reading.thinking)
        last = (
            reading.message(vocab, self._turns.chat)
            if reading.calls
            else assistant_message(thinking, answer)
        )
        own = () if branch.ending.pruned else reading.sections
        reply = Reply(
            thinking,
            None if whole else answer,
            reading.calls,
            reading.problem,
            # A constraint that is written inside a thought is complete by itself.
            reading.unfinished and not self._is_inside_thought(covered),
            _shown([*added, last]) if added or reading.calls else (),
            turn.sections + turn.placed(vocab, branch.tokens, self._text, own),
            covered.constraint is not None and covered.constraint is self._rules.calls,
        )
        return None if reply == Reply() else reply, covered

    def _is_inside_thought(self, covered: _Covered) -> bool:
        return covered.constraint is not None and self._rules.thought is None

    def _covered(self, covered: _Covered) -> _Covered:
        """The answer's constraint and its start, which may follow a thought or an earlier turn."""
        branch, mark, markup = self._branch, self._mark, self._turns.markup
        cursor, rules = branch.cursor, self._rules
        if cursor and cursor.constraint is not rules.thought and cursor.offset >= mark.offset:
            before = self._text_to(cursor.index, cursor.offset)
            place = markup.place(before) if markup else None
            rest = before[place.answer :] if place else before
            if cursor.index >= self._turn.start.position and not (
                rest.strip() or (place and place.thinking)
            ):
                return _Covered(cursor.constraint, cursor.index, cursor.offset)
        if rules.call_start is not None and cursor:
            return _Covered(cursor.constraint, cursor.index, cursor.offset)
        if rules.thought is None:
            return covered
        constraint = rules.calls if rules.required else mark.constraint
        return _Covered(constraint, len(branch.tokens), self._end)  # no answer has begun

    def _may_call(self, constraint: Constraint | None) -> bool:
        """Whether the text may hold tool calls. A user's constraint must spell their marker."""
        if constraint is None or constraint is self._rules.calls:
            return True
        markup = self._turns.markup
        return any(mentions(constraint, one) for one in markup.triggers) if markup else False

    def _answer_or_calls(
        self, covered: _Covered, reading: Reading, start: int
    ) -> tuple[_Covered, Reading]:
        """Read a reply that may call tools. An answer is judged by the user's constraint alone."""
        branch, rules = self._branch, self._rules
        if rules.required:
            return covered, reading
        own = _Covered(rules.answer, covered.position, covered.offset + rules.opening_bytes)
        if not (reading.calls or reading.problem):
            return own, reading
        if own.constraint and not reading.calls:
            text = branch.as_read(own.constraint, own.position, own.offset, self._end)
            if own.constraint.matches(text):
                options = {"start": start, "with_calls": False}
                return own, self._turns.read(self._turn, branch.tokens, self._text, **options)
        return covered, reading


def _shown(messages: list[Any]) -> tuple[dict[str, Any], ...]:
    """Messages as a user would write them: with text for content, and no control tokens."""
    texts = (
        {**one, "content": text_of(one["content"])} if isinstance(one["content"], list) else one
        for one in messages
    )
    return tuple(map_strings(marked.plain, one) for one in texts)
