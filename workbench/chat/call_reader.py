"""Reads tool calls from marked text, in any of the formats that a `ChatFormat` can describe."""

import json
import re
from collections.abc import Sequence
from typing import Any

from workbench.chat.markup import GEMMA_KEY, Markup, loosely
from workbench.chat.reply import ToolCall
from workbench.chat.schemas import Schemas
from workbench.text import marked
from workbench.text.chat_options import TOOL_NAME, Tool

_SPACE = re.compile(r"\s*")
_CONSTANTS = {"True": True, "False": False, "None": None}
_CONSTANT = re.compile("|".join(_CONSTANTS))


class NoCallError(Exception):
    """The text is not a call. `offset` is how far it could be read."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_JSON = json.JSONDecoder(parse_constant=_refuse_constant, strict=False)


class CallReader:
    """A recursive-descent reader. White space around markers may differ from the format's."""

    def __init__(self, markup: Markup, tools: Sequence[Tool], text: str, at: int) -> None:
        self._markup, self._text, self.at = markup, text, at
        self._tools = {tool.name: tool for tool in tools}

    def calls(self) -> list[tuple[ToolCall, int]]:
        """The calls of one group, each with its end. Without a wrapper, a group is one call."""
        before, after = self._markup.around_calls
        self._expect(before)
        found = [(self._call(), self.at)]
        while after.strip() and not self._skip(after):
            if self.at == len(self._text):
                self._expect(after)
            self._expect(self._markup.separator or "")
            found.append((self._call(), self.at))
        return [*found[:-1], (found[-1][0], self.at)]

    def _call(self) -> ToolCall:
        start, failures = self.at, []
        for before, between, after in self._markup.calls:
            self.at = start
            try:
                self._expect(before)
                name = self._match(TOOL_NAME, "a tool's name")
                self._expect(between)
                arguments = self._arguments(name)
                # A model's last token may be an EOS, which is not kept.
                ended = self.at == len(self._text) and not self._markup.argument
                self._expect("" if ended and not marked.plain(after) else after)
                return ToolCall(name, arguments)
            except NoCallError as failure:
                failures.append(failure)
            except RecursionError:
                failures.append(NoCallError(self.at, "its arguments are nested too deeply"))
        raise max(failures, key=lambda failure: failure.offset)

    def _arguments(self, name: str) -> dict[str, Any]:
        if self._markup.argument:
            return self._tagged(self._tools[name].parameters if name in self._tools else {})
        value = self._gemma() if self._markup.format.arguments == "gemma" else self._json()
        if not isinstance(value, dict):
            raise NoCallError(self.at, "its arguments are not an object")
        return value

    def _json(self) -> Any:
        self._match(_SPACE, "")
        start = self.at
        try:
            _, self.at = _JSON.raw_decode(self._text, start)
            return _JSON.decode(marked.plain(self._text[start : self.at]))
        except ValueError as error:
            raise NoCallError(start, f"its JSON is wrong: {getattr(error, 'msg', error)}") from None

    def _tagged(self, parameters: Any) -> dict[str, Any]:
        assert self._markup.argument
        (before, between, after), arguments = self._markup.argument, {}
        schemas, end = Schemas(parameters), self._markup.end_of_value
        key_pattern = re.compile(f".+?(?={loosely(between.strip())})")
        while self._skip(before):
            key = marked.plain(self._match(key_pattern, "an argument's name"))
            self._expect(between.strip())
            text = self._raw().removeprefix(between[len(between.rstrip()) :])
            text = text.removesuffix(after[: after.index(end)])
            self._expect(after.partition(end)[2])
            arguments[key] = _typed(text, schemas, key)
        return arguments

    def _raw(self) -> str:
        """The text up to the end of a value, which is passed."""
        end = self._text.find(self._markup.end_of_value, self.at)
        if end < 0:
            raise NoCallError(len(self._text), "a value has no end")
        text, self.at = self._text[self.at : end], end + len(self._markup.end_of_value)
        return marked.plain(text)

    def _gemma(self) -> Any:
        """JSON with bare keys, and with strings between two markers."""
        if self._skip(self._markup.end_of_value):
            return self._raw()
        for opening, closing in ("[]", "{}"):
            if self._skip(opening):
                items: list[Any] = []
                while not self._skip(closing):
                    self._expect("," if items else "")
                    items.append(self._gemma() if opening == "[" else self._gemma_member())
                return items if opening == "[" else dict(items)
        if _CONSTANT.match(self._text, self.at):
            return _CONSTANTS[self._match(_CONSTANT, "")]
        return self._json()

    def _gemma_member(self) -> tuple[str, Any]:
        self._match(_SPACE, "")
        quoted = self._skip(self._markup.end_of_value)
        key = self._raw() if quoted else marked.plain(self._match(GEMMA_KEY, "a key"))
        self._expect(":")
        return key, self._gemma()

    def _match(self, pattern: re.Pattern[str], what: str) -> str:
        if (match := pattern.match(self._text, self.at)) is None:
            raise NoCallError(self.at, f"{what} should come next")
        self.at = match.end()
        return match[0]

    def _skip(self, literal: str) -> bool:
        pattern = re.compile(rf"\s*{loosely(literal.strip())}" if literal.strip() else "")
        match = pattern.match(self._text, self.at)
        self.at = match.end() if match else self.at
        return match is not None

    def _expect(self, literal: str) -> None:
        if not self._skip(literal):
            shown = literal.strip().replace(marked.MARK, "")
            raise NoCallError(self.at, f"{shown!r} should come next")


def _typed(text: str, schemas: Schemas, key: str) -> Any:
    """A value without quotes: the JSON that it spells, unless only the text is valid."""
    try:
        value = _CONSTANTS[text.strip()] if text.strip() in _CONSTANTS else _JSON.decode(text)
    except ValueError:
        return text
    if isinstance(value, str):
        return text
    return text if schemas.allows(key, text) and not schemas.allows(key, value) else value
