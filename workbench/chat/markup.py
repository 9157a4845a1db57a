"""A chat format bound to a vocabulary: its markers as marked text, and patterns that find them."""

import re
from functools import lru_cache
from typing import NamedTuple

from workbench.text import marked
from workbench.text.chat_formats import MARKER, ChatFormat, first_marker, literals
from workbench.text.vocabulary import Vocabulary

GEMMA_QUOTE = '<|"|>'
GEMMA_KEY = re.compile(rf"[^\s:,{{}}\[\]{marked.MARK}]+")


class Place(NamedTuple):
    """How far a reply has come. The numbers are offsets in its marked text."""

    thoughts: tuple[tuple[int, int], ...] = ()
    """The text of each thought."""
    thinking: bool = False
    """Whether it ends inside the last of those."""
    after_thought: int = 0
    answer: int = 0
    """Where the answer starts: after any text that opens it."""


class Markup:
    """The texts of a format, with this vocabulary's control tokens marked."""

    def __init__(self, vocab: Vocabulary, format: ChatFormat) -> None:
        self.vocab, self.format = vocab, format
        opening, closing = literals(format.thought) if format.thought else ("", "")
        self.opening, self.closing = self._mark(opening), self._mark(closing)
        self.end_of_thought = self._mark(format.end_of_thought)
        self.after_thought = self.closing.partition(self.end_of_thought or " ")[2]
        """What follows the marker, such as a blank line."""
        self.answer = self._mark(format.answer)
        self.around_calls = self._literals(format.calls)
        self.separator = None if format.separator is None else self._mark(format.separator)
        # A second way of writing a call is for the models that have its tokens.
        known = vocab.tokenizer.markers if vocab.tokenizer else {}
        forms = [*format.call[:1]]
        forms += [f for f in format.call[1:] if all(m in known for m in MARKER.findall(f))]
        self.calls = list(map(self._literals, forms))
        tagged = "$key" in format.arguments
        self.argument = self._literals(format.arguments) if tagged else None
        self.end_of_value = self._mark(
            first_marker(literals(format.arguments)[2]) if tagged else GEMMA_QUOTE
        )
        """What ends a string that is written without quotes or escapes."""

        starts = [literals(format.calls)[0] + literals(form)[0] for form in forms]
        self.anchored = bool(format.answer) or not all(MARKER.match(s.strip()) for s in starts)
        """Whether a call takes the place of the answer, since no marker of its own opens it."""
        triggers = map(str.strip if self.anchored else first_marker, starts)
        self.triggers = list(dict.fromkeys(map(self._mark, triggers)))
        """The texts that open a call."""
        space = r"\s*" * self.anchored
        self.call_opening = re.compile(f"{space}(?:{'|'.join(map(loosely, self.triggers))})")

        end = f"{re.escape(self.end_of_thought)}(?:{loosely(self.after_thought.rstrip())})?"
        space = re.escape(self.opening[len(self.opening.rstrip()) :])
        start = rf"\s*{loosely(self.opening.strip())}(?:{space})?"
        # Some templates write an empty thought as its end alone. gpt-oss's ends any message.
        bare = "(?!)" if self.after_thought.strip() else end
        self._thought = re.compile(rf"{start}(.*?)(?:{end}|(\Z))|\s*{bare}", re.DOTALL)
        lead = rf"(?:{loosely(self.opening.lstrip())}(?:{end}\s*)?|{bare}\s*)?" if opening else ""
        self._lead = re.compile(rf"{lead}(?:{re.escape(self.answer)})?\Z")

    def _mark(self, text: str) -> str:
        return marked.from_names(self.vocab, text)

    def _literals(self, form: str) -> list[str]:
        return list(map(self._mark, literals(form)))

    def lead_of(self, prompt: str) -> str:
        """The end of a prompt that belongs to the reply, such as the opening of a thought."""
        match = self._lead.search(prompt)
        return match[0] if match else ""

    def begun_trigger(self, reply: str, place: Place) -> int | None:
        """Where the first part of a text that opens a call starts, if the reply ends with one."""
        rest = reply[place.after_thought :]
        if self.anchored:
            squeezed = "".join(rest.split())
            begun = squeezed and any("".join(t.split()).startswith(squeezed) for t in self.triggers)
            return place.after_thought if begun else None
        lengths = (n for t in self.triggers for n in range(1, len(t)) if rest.endswith(t[:n]))
        length = max((n for n in lengths if marked.MARK not in rest[-n:]), default=0)
        return len(reply) - length if length else None

    def place(self, reply: str) -> Place:
        thoughts, at = [], 0
        while self.opening and (match := self._thought.match(reply, at)):
            thoughts.append(match.span(1) if match[1] is not None else (at, at))
            at = match.end()
            if match[2] is not None:
                return Place(tuple(thoughts), True, at, at)
        opened = self.answer and reply.startswith(self.answer, at)
        return Place(tuple(thoughts), False, at, at + len(self.answer) * bool(opened))


def loosely(text: str) -> str:
    """A pattern for the text in which white space may differ."""
    return r"\s*".join(map(re.escape, re.split(r"\s+", text)))


@lru_cache(maxsize=16)
def markup_of(vocab: Vocabulary, format: ChatFormat) -> Markup:
    return Markup(vocab, format)
