"""How each family of chat models writes a thought and a tool call, as data."""

import re
from dataclasses import KW_ONLY, dataclass

from workbench.errors import InputError
from workbench.text.vocabulary import Vocabulary

MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
"""What a format's own tokens look like."""

_PLACEHOLDER = re.compile(r"\$(thought|name|arguments|calls|key|value)")
_ARGUMENT_SYNTAXES = ("json", "gemma")


@dataclass(frozen=True)
class ChatFormat:
    """How a family of models writes a reply. In its texts, a token's name stands for the token.

    signs      texts that are all in the family's chat template
    thought    a thought, around `$thought`
    answer     what comes before an answer, if anything does
    call       a tool call, around `$name` and `$arguments`; or several ways to write one
    arguments  "json", "gemma", or one argument, around `$key` and `$value`
    calls      what goes around all of a reply's `$calls`
    separator  what comes between two calls; None if a reply has at most one
    """

    name: str
    _: KW_ONLY
    signs: tuple[str, ...]
    thought: str = ""
    answer: str = ""
    call: str | tuple[str, ...] = ()
    arguments: str = "json"
    calls: str = "$calls"
    separator: str | None = "\n"

    def __post_init__(self) -> None:
        for field in ("signs", "call"):
            given = getattr(self, field)
            texts = (given,) if isinstance(given, str) else given
            if not isinstance(texts, list | tuple) or not all(
                isinstance(text, str) and text for text in texts
            ):
                raise InputError(f"a format's {field} is a text or a list of them, not {given!r}")
            object.__setattr__(self, field, tuple(texts))
        for field in ("name", "thought", "answer", "arguments", "calls", "separator"):
            given = getattr(self, field)
            if not isinstance(given, str) and (field, given) != ("separator", None):
                raise InputError(f"a format's {field} is a string, not {given!r:.80}")
        if not self.signs:
            raise InputError("a format needs signs: texts by which its chat template is known")
        if self.thought:
            _check_form("thought", self.thought, ["thought"], filled=(0, 1))
        for form in self.call:
            _check_form("call", form, ["name", "arguments"])
            if not (literals(self.calls)[0] + literals(form)[0]).strip():
                raise InputError(f"a call needs some text before its $name, unlike {form!r}")
        if self.arguments not in _ARGUMENT_SYNTAXES:
            name = 'arguments, unless "json" or "gemma",'
            _check_form(name, self.arguments, ["key", "value"], filled=(0, 1, 2))
        _check_form("calls", self.calls, ["calls"])

    @property
    def end_of_thought(self) -> str:
        """The marker that ends a thought, such as `</think>`; "" if the family has no thoughts."""
        return first_marker(literals(self.thought)[-1])


def literals(form: str) -> list[str]:
    """The texts before, between and after a form's placeholders."""
    return _PLACEHOLDER.split(form)[::2]


def first_marker(text: str) -> str:
    """The marker that a text starts with, or else all of it; without white space around it."""
    marker = MARKER.match(text.strip())
    return marker[0] if marker else text.strip()


def _check_form(field: str, form: str, names: list[str], filled: tuple[int, ...] = ()) -> None:
    texts = literals(form)
    if _PLACEHOLDER.findall(form) != names or not all(texts[at].strip() for at in filled):
        wanted = " and then ".join(f"${name}" for name in names)
        around = ", with text on both sides" * bool(filled)
        raise InputError(f"a format's {field} must hold {wanted}{around}, unlike {form!r:.80}")


def _deepseek(name: str) -> str:
    bar = "\N{FULLWIDTH VERTICAL LINE}"
    return f"<{bar}{name.replace(' ', '▁')}{bar}>"


_THINK = "<think>\n$thought\n</think>\n\n"
_TIGHT_THINK = "<think>$thought</think>"
_JSON_CALL = '<tool_call>\n{"name": "$name", "arguments": $arguments}\n</tool_call>'
_XML_CALL = "<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>"
_XML_ARGUMENT = "<parameter=$key>\n$value\n</parameter>\n"
_BEGIN, _MIDDLE, _END = map(_deepseek, ("tool call begin", "tool sep", "tool call end"))
_DEEPSEEK_CALLS = f"{_deepseek('tool calls begin')}$calls{_deepseek('tool calls end')}"

BUILT_IN = (
    ChatFormat(
        "gpt-oss",
        signs=("<|channel|>analysis", "<|call|>"),
        thought="<|channel|>analysis<|message|>$thought<|end|><|start|>assistant",
        answer="<|channel|>final<|message|>",
        call=(
            " to=functions.$name<|channel|>commentary json<|message|>$arguments<|call|>",
            "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>"
            "$arguments<|call|>",
            "<|channel|>commentary to=functions.$name json<|message|>$arguments<|call|>",
        ),
        separator=None,
    ),
    ChatFormat(
        "Gemma 4",
        signs=("<|tool_call>", "<channel|>"),
        thought="<|channel>thought\n$thought\n<channel|>",
        call="<|tool_call>call:$name$arguments<tool_call|>",
        arguments="gemma",
        separator="",
    ),
    ChatFormat(
        "GLM 4.7",
        signs=("<|observation|>", "</arg_key><arg_value>"),
        thought=_TIGHT_THINK,
        call="<tool_call>$name$arguments</tool_call>",
        arguments="<arg_key>$key</arg_key><arg_value>$value</arg_value>",
        separator="",
    ),
    ChatFormat(
        "GLM 4.5",
        signs=("<|observation|>", "<arg_key>"),
        thought="\n<think>$thought</think>\n",
        call="<tool_call>$name\n$arguments</tool_call>",
        arguments="<arg_key>$key</arg_key>\n<arg_value>$value</arg_value>\n",
    ),
    ChatFormat(
        "DeepSeek R1",
        signs=(_BEGIN, "```json"),
        thought=_THINK,
        call=f"{_BEGIN}function{_MIDDLE}$name\n```json\n$arguments\n```{_END}",
        calls=_DEEPSEEK_CALLS,
    ),
    ChatFormat(
        "DeepSeek V3.1",
        signs=(_BEGIN, "</think>"),
        thought=_TIGHT_THINK,
        call=f"{_BEGIN}$name{_MIDDLE}$arguments{_END}",
        calls=_DEEPSEEK_CALLS,
        separator="",
    ),
    ChatFormat(
        "Qwen3.5",
        signs=("<tool_call>", "<function=", "</think>"),
        thought=_THINK,
        call=_XML_CALL,
        arguments=_XML_ARGUMENT,
    ),
    ChatFormat(
        "Qwen3-Coder", signs=("<tool_call>", "<function="), call=_XML_CALL, arguments=_XML_ARGUMENT
    ),
    ChatFormat(
        "Qwen3", signs=("<tool_call>", '"arguments"', "</think>"), thought=_THINK, call=_JSON_CALL
    ),
    ChatFormat("Qwen2.5", signs=("<tool_call>", '"arguments"'), call=_JSON_CALL),
    ChatFormat(
        "Llama 3",
        signs=("<|start_header_id|>",),
        call=(
            '{"name": "$name", "parameters": $arguments}',
            '<|python_tag|>{"name": "$name", "parameters": $arguments}',
            '{"type": "function", "name": "$name", "parameters": $arguments}',
        ),
        separator=None,
    ),
    ChatFormat(
        "Mistral",
        signs=("[TOOL_CALLS]", "[ARGS]", "[THINK]"),
        thought="[THINK]$thought[/THINK]",
        call="[TOOL_CALLS]$name[ARGS]$arguments",
        separator="",
    ),
    ChatFormat(
        "SmolLM2",
        signs=("named SmolLM, trained by Hugging Face<|im_end|>",),
        call='{"name": "$name", "arguments": $arguments}',
        calls="<tool_call>[$calls]</tool_call>",
        separator=", ",
    ),
    ChatFormat("<think>", signs=("<think>",), thought=_TIGHT_THINK),
)
"""The first whose signs are all in a template is that template's."""

_added: dict[str, ChatFormat] = {}


def add_chat_format(format: ChatFormat) -> None:
    """Recognise one more family, ahead of the others. It replaces any added one of its name."""
    if not isinstance(format, ChatFormat):
        raise InputError(f"expected a wb.ChatFormat, not {format!r:.80}")
    _added.pop(format.name, None)
    _added[format.name] = format


def is_added(format: ChatFormat | None) -> bool:
    """Whether a format is the user's."""
    return format not in (None, *BUILT_IN)


def template_text(vocab: Vocabulary) -> str:
    """The source of a vocabulary's chat template, or of all its named ones; "" if it has none."""
    own = vocab.tokenizer.chat_template if vocab.tokenizer else None
    return "\n".join(own.values()) if isinstance(own, dict) else own or ""


def format_of(vocab: Vocabulary) -> ChatFormat | None:
    """The format that a vocabulary's chat template is recognised as, if any."""
    text, known = template_text(vocab), (*reversed(_added.values()), *BUILT_IN)
    return next((one for one in known if all(sign in text for sign in one.signs)), None)


def is_structural(marker: str, vocab: Vocabulary) -> bool:
    """Whether an added token may delimit a part of a chat, unlike an HTML tag such as `<b>`."""
    formats = (*_added.values(), *BUILT_IN)
    forms = (text for f in formats for text in (f.thought, f.answer, f.calls, f.arguments, *f.call))
    return (
        marker.startswith(("<|", _BEGIN[:2]))
        or marker in template_text(vocab)
        or any(marker in MARKER.findall(form) for form in forms)
    )
