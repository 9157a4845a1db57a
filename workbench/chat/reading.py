"""Splits a reply into its thought, its answer and its tool calls."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.chat.call_reader import CallReader, NoCallError
from workbench.chat.markup import Markup, Place, markup_of
from workbench.chat.messages import message_with_calls
from workbench.chat.reply import Section, ToolCall, assistant_message
from workbench.errors import describe
from workbench.interrupts import guarded
from workbench.text import marked
from workbench.text.chat_formats import is_added
from workbench.text.prompt import Chat
from workbench.text.vocabulary import Vocabulary

UNKNOWN_FORMAT = (
    "the chat template is of no known family, so thoughts and tool calls are not told from the "
    "answer; describe its format with wb.add_chat_format"
)


class Reading(NamedTuple):
    """A reply's parts, in marked text."""

    thinking: str
    answer: str
    written: str
    """All that follows the thought."""
    calls: tuple[ToolCall, ...] = ()
    sections: tuple[Section, ...] = ()
    """With offsets in the text in place of token positions."""
    problem: str | None = None
    unfinished: bool = False

    def message(self, vocab: Vocabulary, chat: Chat) -> dict[str, Any]:
        if not self.calls:
            return assistant_message(self.thinking, self.answer)
        if not chat.options.tools and self.written.lstrip().startswith("{"):
            return assistant_message(self.thinking, self.written)  # it may be an answer in JSON
        return message_with_calls(vocab, self.thinking, self.answer, self.calls, self.written)


def read_reply(
    vocab: Vocabulary,
    chat: Chat,
    text: str,
    *,
    header: Sequence[int],
    closing: str,
    start: int = 0,
    with_calls: bool = True,
    first_id: int = 0,
) -> Reading:
    """Read a reply's marked text, of which only what follows the offset `start` is wanted.

    `header` is the last tokens before it, and `closing` what would end its turn. Its calls are
    numbered from `first_id`.
    """
    if chat.format is None:
        problem = UNKNOWN_FORMAT if with_calls else None
        reading = Reading("", text[start:], text[start:], problem=problem)
    else:
        reading = _read(markup_of(vocab, chat.format), chat, text, start, with_calls)
    # Some tokenizers' parsers take a thought that has no end for the answer.
    usable = with_calls and not reading.unfinished and not is_added(chat.format)
    if usable and has_own_parser(vocab):
        parsed = _parsed_by_tokenizer(vocab, chat, header, text, start, reading)
        if parsed.problem and closing:  # others need the EOS, which an output lacks
            closed = _parsed_by_tokenizer(vocab, chat, header, text + closing, start, reading)
            parsed = closed if closed.calls and not closed.problem else parsed
        reading = parsed
    numbered = enumerate(reading.calls, first_id)
    return reading._replace(calls=tuple(call._replace(id=f"call{i:05}") for i, call in numbered))


def has_own_parser(vocab: Vocabulary) -> bool:
    return bool(vocab.tokenizer and getattr(vocab.tokenizer.source, "response_template", None))


def _read(markup: Markup, chat: Chat, text: str, start: int, with_calls: bool) -> Reading:
    place = markup.place(text)
    thoughts = (text[max(first, start) : end].strip() for first, end in place.thoughts)
    thinking = "\n\n".join(filter(None, thoughts))
    blank = markup.after_thought if text.startswith(markup.after_thought, place.answer) else ""
    sections = [Section("thought", 0, place.after_thought + len(blank))] if thinking else []
    calls, problem = find_calls(markup, chat, text, place) if with_calls else ([], None)
    calls = [section for section in calls if section.end > start]
    first = max(place.answer, start)
    bounds = [first, *(max(first, at) for call in calls for at in (call.start, call.end))]
    pieces = [text[a:b] for a, b in zip(bounds[::2], [*bounds[1::2], len(text)], strict=True)]
    answer, written = pieces[0], text[first:]
    if calls or place.after_thought > start:
        answer = "\n".join(_trimmed(piece) for piece in pieces if marked.plain(piece).strip())
        written = _trimmed(written)
    unopened = markup.answer and place.answer == place.after_thought and marked.plain(answer)
    if unopened and with_calls and not problem:
        problem = f"the answer does not begin with {markup.format.answer}, so it is all the rest"
    found = tuple(section.call for section in calls if section.call)
    return Reading(thinking, answer, written, found, (*sections, *calls), problem, place.thinking)


def _trimmed(text: str) -> str:
    """Without the white space that sets it off, but with its first line's indentation."""
    blank = text[: len(text) - len(text.lstrip())]
    return (text[blank.rindex("\n") + 1 :] if "\n" in blank else text.lstrip()).rstrip()


def has_results(markup: Markup, chat: Chat, text: str) -> bool:
    """Whether a turn goes on after its calls with control tokens, as Gemma's do with results."""
    calls, _ = find_calls(markup, chat, text, markup.place(text))
    return bool(calls) and marked.MARK in text[calls[-1].end :]


def find_calls(
    markup: Markup, chat: Chat, text: str, place: Place
) -> tuple[list[Section], str | None]:
    """The calls after a reply's thought, and what is wrong with the first that does not parse."""
    sections: list[Section] = []
    answered = markup.anchored and place.answer > place.after_thought
    if place.thinking or answered or not markup.triggers:
        return sections, None
    opening = markup.call_opening
    at, problem = place.after_thought, None
    while match := (opening.match if markup.anchored else opening.search)(text, at):
        reader = CallReader(markup, chat.options.tools, text, match.start())
        try:
            calls = reader.calls()
        except NoCallError as error:
            # With no marker of its own and no tools, it is more likely an answer in JSON.
            if chat.options.tools or not markup.anchored:
                before = marked.plain(text[match.start() : error.offset])[-40:]
                problem = problem or (
                    f"a tool call does not parse, and is left in the answer: after {before!r}, "
                    f"{error}"
                )
            at = match.end()
        else:
            bounds = itertools.pairwise([match.start(), *(end for _, end in calls)])
            pairs = zip(bounds, calls, strict=True)
            sections += [Section("call", a, b, call) for (a, b), (call, _) in pairs]
            at = reader.at
    return sections, problem


def unfinished_call(markup: Markup, chat: Chat, text: str) -> int | None:
    """Where the call starts that a reply ends in, if it does."""
    place = markup.place(text)
    calls, problem = find_calls(markup, chat, text, place)
    if problem is None:
        return None
    match = markup.call_opening.search(text, calls[-1].end if calls else place.after_thought)
    return match.start() if match else None


@guarded
def _parsed_by_tokenizer(
    vocab: Vocabulary, chat: Chat, header: Sequence[int], text: str, start: int, own: Reading
) -> Reading:
    """What the tokenizer's `parse_response` reads. The sections stay those of our own reading."""
    assert vocab.tokenizer is not None
    prefix = [*header, *marked.to_tokens(vocab, text[:start])]
    tools = {"tools": [tool.schema for tool in chat.options.tools]} if chat.options.tools else {}

    def parse(reply: str) -> tuple[str, str, list[Any]]:
        assert vocab.tokenizer is not None
        tokens = marked.to_tokens(vocab, reply) or ""
        found = vocab.tokenizer.source.parse_response(tokens, prefix=prefix, **tools)
        thoughts = (found.get(key) for key in ("reasoning_content", "thinking", "reasoning"))
        thought = next(filter(None, thoughts), "")
        return thought, found.get("content") or "", found.get("tool_calls", [])

    try:
        thinking, answer, calls = parse(text[start:])
        functions = [call.get("function", call) for call in calls]
        found = tuple(ToolCall(one["name"], dict(one.get("arguments", {}))) for one in functions)
        if not (thinking or answer or found) and marked.plain(own.written).strip():
            raise ValueError("it finds no thought, answer or call")
    except Exception as error:
        cause = f"{describe(error):.200}"
        problem = f"the tokenizer cannot parse the reply, which is left in the answer. {cause}"
        return own._replace(answer=own.written, calls=(), problem=problem)
    # The parser reads the whole turn, and the prompt may have begun it.
    thinking, answer = (_after(marked.plain(text[:start]), part) for part in (thinking, answer))
    known = own.problem if chat.format and not found else None
    return own._replace(thinking=thinking, answer=answer, calls=found, problem=known)


def _after(begun: str, part: str) -> str:
    """A part without the longest start of it that `begun` ends with."""
    ends = (n for n in range(min(len(begun), len(part)), 0, -1) if begun.endswith(part[:n]))
    return part[next(ends, 0) :]
