"""What a chat template writes between turns, found by rendering it. All of it is marked text."""

import re
from functools import lru_cache
from typing import NamedTuple

from workbench.chat.markup import markup_of
from workbench.errors import InputError
from workbench.text import marked
from workbench.text.chat import ChatTemplate, text_message
from workbench.text.chat_formats import ChatFormat
from workbench.text.chat_options import ChatOptions
from workbench.text.prompt import common_length
from workbench.text.vocabulary import Vocabulary


class Separators(NamedTuple):
    """The texts around a reply. They are empty if the template refuses a plain conversation."""

    before_reply: str = ""
    """From the end of the user's words."""
    space: str = ""
    """White space that the model writes before its words, and the template writes again."""
    after_reply: str = ""
    """Up to the user's next words."""
    closing: str = ""
    """What ends a user's turn."""
    thought: str = ""
    """What opens a thought, if `before_reply` comes again at its end, as in gpt-oss."""

    def split_at_reply(self, text: str) -> str | None:
        """A text up to the end of the user's last words, if a reply is its last turn."""
        if not self.before_reply.strip():
            return None
        before, found, reply = text.rpartition(self.before_reply)
        earlier, _, last = before.rpartition(self.before_reply)
        if self.thought and last.startswith(self.thought) and self.closing not in last:
            before = earlier
        return before if found and not (self.after_reply and self.after_reply in reply) else None

    def is_chat(self, text: str) -> bool:
        own = set(marked.CONTROL.findall(self.before_reply + self.after_reply))
        closed = self.closing.strip() and text.endswith(self.closing)
        return bool(closed or own.intersection(marked.CONTROL.findall(text)))

    def without_closing(self, vocab: Vocabulary, text: str) -> str:
        """A turn's text without its end, if the model or the script has written that."""
        names = [vocab.decode([token], control=True) for token in vocab.eos_ids]
        for separator in (self.closing, self.after_reply):
            names += marked.CONTROL.findall(separator)[:1]
        endings = "|".join(re.escape(marked.control(name)) for name in names) or "(?!)"
        return re.sub(rf"(?:(?:{endings})\s*)+\Z", "", text.removesuffix(self.closing))


def common_start(one: str, other: str) -> str:
    """What two marked texts start with, without half a control token."""
    shared = one[: common_length(one, other)]
    return shared[: shared.rindex(marked.MARK)] if shared.count(marked.MARK) % 2 else shared


@lru_cache(maxsize=16)
def separators_of(vocab: Vocabulary, format: ChatFormat | None, as_parts: bool) -> Separators:
    template = ChatTemplate(vocab, ChatOptions())
    question, reply, last = texts = [template.placeholder() for _ in range(3)]
    pairs = zip(("user", "assistant", "user"), texts, strict=True)
    messages = [text_message(role, text, as_parts) for role, text in pairs]

    def after(text: str, count: int, **flags: bool) -> str:
        rendered = template.render(messages[:count], **flags)
        return marked.from_names(vocab, rendered.partition(text)[2])

    try:
        asking, alone = after(question, 1, add_generation_prompt=True), after(question, 1)
        before, _, rest = after(question, 3).partition(reply)
    except InputError:
        return Separators()
    markup = markup_of(vocab, format) if format else None
    asking = asking.removesuffix(markup.lead_of(asking) if markup else "")
    thought = markup.opening if markup and asking and markup.closing.endswith(asking) else ""
    space = before.removeprefix(asking)
    closing = common_start(alone, asking)
    return Separators(asking, space * space.isspace(), rest.partition(last)[0], closing, thought)
