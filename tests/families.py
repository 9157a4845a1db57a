"""Small chat templates in the formats of today's families, on tiny random models."""

import json
import re
from functools import cache, partial

import tiny
import torch

_TOOLS = "{% if tools %}Tools: {{ tools | tojson }}{% endif %}"
_LAST_USER = (
    "{% set ns = namespace(last=-1) %}{% for m in messages %}"
    "{% if m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}{% endfor %}"
)
_EACH_CALL = "{% for c in m.tool_calls or [] %}{% set f = c.function %}"
_RAW = "{{ v if v is string else v | tojson }}"


def _chatml(call, thought="", asking="", check=""):
    """A reply after the user's last words keeps its thought, and the very last always has one."""
    return (
        f"{_LAST_USER}{check}{_TOOLS}"
        "{% for m in messages %}<|start|>{{ 'user' if m.role == 'tool' else m.role }}{{ '\n' }}"
        f"{thought}"
        "{{ '<tool_response>' + m.content + '</tool_response>' if m.role == 'tool' "
        "else m.content | trim }}"
        f"{_EACH_CALL}{{{{ '\n' if m.content or not loop.first }}}}{call}{{% endfor %}}"
        "<|end|>{{ '\n' }}{% endfor %}"
        f"{{% if add_generation_prompt %}}<|start|>assistant{{{{ '\n' }}}}{asking}{{% endif %}}"
    )


_JSON_CALL = (
    '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n</tool_call>'
)
_XML_CALL = (
    "<tool_call>\n<function={{ f.name }}>\n{% for k, v in f.arguments.items() %}"
    "<parameter={{ k }}>\n{{ v | tojson if v is mapping or v is sequence and v is not string "
    "else v }}\n</parameter>\n{% endfor %}</function>\n</tool_call>"
)
_KEPT_THOUGHT = (
    "{% if m.role == 'assistant' and loop.index0 > ns.last "
    "and (loop.last or m.reasoning_content) %}"
    "{{ '<think>\n' + (m.reasoning_content or '') + '\n</think>\n\n' }}{% endif %}"
)
_OFF = "enable_thinking is defined and not enable_thinking"
_BAR = "\N{FULLWIDTH VERTICAL LINE}"
_DEEPSEEK = {
    name: f"<{_BAR}tool▁{name.replace(' ', '▁')}{_BAR}>"
    for name in ("calls begin", "call begin", "sep", "call end", "calls end")
}

TEMPLATES = {
    "Qwen2.5": _chatml(_JSON_CALL),
    "Qwen3": _chatml(_JSON_CALL, _KEPT_THOUGHT, f"{{{{ '<think>\n\n</think>\n\n' if {_OFF} }}}}"),
    "Qwen3.5": _chatml(
        _XML_CALL,
        _KEPT_THOUGHT,
        f"{{{{ '<think>\n\n</think>\n\n' if {_OFF} else '<think>\n' }}}}",
        "{{ raise_exception('no user') if ns.last < 0 }}",
    ),
    "DeepSeek R1": (
        f"{_TOOLS}{{% for m in messages %}}<|start|>{{{{ m.role }}}}:"
        "{{ m.content.split('</think>')[-1] }}"
        f"{_EACH_CALL}{{{{ '{_DEEPSEEK['calls begin']}' if loop.first else '\n' }}}}"
        f"{_DEEPSEEK['call begin']}function{_DEEPSEEK['sep']}{{{{ f.name }}}}\n```json\n"
        f"{{{{ '' + f.arguments }}}}\n```{_DEEPSEEK['call end']}"
        f"{{{{ '{_DEEPSEEK['calls end']}' if loop.last }}}}{{% endfor %}}<|end|>{{% endfor %}}"
        "{{ '<|start|>assistant:<think>\n' if add_generation_prompt }}"
    ),
    "Llama 3": (
        f"{{{{ bos_token }}}}Today is {{{{ strftime_now('%d %b %Y') }}}}. {_TOOLS}"
        "{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n"
        f'{{{{ m.content | trim }}}}{_EACH_CALL}{{"name": "{{{{ f.name }}}}", '
        '"parameters": {{ f.arguments | tojson }}}{% endfor %}<|end|>{% endfor %}'
        "{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' if add_generation_prompt }}"
    ),
    "gpt-oss": (
        f'{_LAST_USER}Date: {{{{ strftime_now("%Y-%m-%d") }}}} {_TOOLS}'
        "{% for m in messages %}<|start|>{{ m.role }}"
        "{% if m.role != 'assistant' %}<|message|>{{ m.content }}<|end|>{% else %}"
        "{{ raise_exception('no place for it') if m.tool_calls and m.content }}"
        "{% if m.thinking and loop.index0 > ns.last %}"
        "<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant{% endif %}"
        f"{_EACH_CALL}{{{{ ' ' }}}}to=functions.{{{{ f.name }}}}"
        "<|channel|>commentary json<|message|>{{ f.arguments | tojson }}<|call|>{% else %}"
        "<|channel|>final<|message|>{{ m.content }}<|end|>{% endfor %}{% endif %}{% endfor %}"
        "{{ '<|start|>assistant' if add_generation_prompt }}{# <|constrain|> #}"
    ),
    "Gemma 4": (
        '{% macro show(v) %}{% if v is string %}<|"|>{{ v }}<|"|>{% elif v is mapping %}'
        "{{ '{' }}{% for k, x in v | dictsort %}{{ k }}:{{ show(x) }}{{ ',' if not loop.last }}"
        "{% endfor %}{{ '}' }}{% elif v is sequence %}["
        "{% for x in v %}{{ show(x) }}{{ ',' if not loop.last }}{% endfor %}]"
        "{% else %}{{ v | tojson }}{% endif %}{% endmacro %}"
        f"{_LAST_USER}{{{{ '<|think|>' if enable_thinking }}}}{_TOOLS}"
        "{% for m in messages %}<|start|>{{ m.role }}{{ '\n' }}"
        "{% if m.reasoning_content and loop.index0 > ns.last %}"
        "<|channel>thought\n{{ m.reasoning_content }}\n<channel|>{% endif %}{{ m.content | trim }}"
        f"{_EACH_CALL}<|tool_call>call:{{{{ f.name }}}}{{{{ show(f.arguments) }}}}<tool_call|>"
        "{% endfor %}<|end|>{% endfor %}{{ '<|start|>assistant\n' if add_generation_prompt }}"
    ),
    "GLM 4.7": (
        f"{_LAST_USER}{_TOOLS}{{% for m in messages %}}"
        "{{ {'user': '<|user|>', 'assistant': '<|assistant|>', 'system': '<|system|>', "
        "'tool': '<|observation|>'}[m.role] }}{% if m.role == 'assistant' %}"
        "{{ '<think>' + m.reasoning_content if m.reasoning_content and loop.index0 > ns.last }}"
        f"</think>{{% endif %}}{{{{ m.content }}}}{_EACH_CALL}<tool_call>{{{{ f.name }}}}"
        "{% for k, v in f.arguments.items() %}"
        f"<arg_key>{{{{ k }}}}</arg_key><arg_value>{_RAW}</arg_value>{{% endfor %}}</tool_call>"
        "{% endfor %}{% endfor %}{% if add_generation_prompt %}"
        f"<|assistant|>{{{{ '</think>' if {_OFF} else '<think>' }}}}{{% endif %}}"
    ),
}
THINKING = [name for name in TEMPLATES if name not in ("Qwen2.5", "Llama 3")]

_CONTROL = r"<\|[\w\"]+\|?>|<\w+\|>"
_ADDED = rf"</?(?:think|tool_call|tool_response|arg_key|arg_value)>|<{_BAR}[^>]+>"


def tokenizer_for(template, added=("<b>",)):
    tokenizer = tiny.byte_level_tokenizer()
    tokenizer.chat_template = template
    tokenizer.add_tokens(sorted(set(re.findall(_CONTROL, template))), special_tokens=True)
    tokenizer.add_tokens([*sorted(set(re.findall(_ADDED, template))), *added])
    return tokenizer


def lm_for(tokenizer):
    model = tiny.tiny_model(vocab_size=len(tokenizer), max_position_embeddings=4096)
    return tiny.quiet_lm(model, tokenizer, kv_tokens=8192)


@cache
def family(name):
    return lm_for(tokenizer_for(TEMPLATES[name]))


def said(role, content, **others):
    return {"role": role, "content": content, **others}


QUESTION = [said("user", "Hello there")]


def calling(lm, *calls, content="", **others):
    """An assistant's message with calls, each a name and arguments, as its template takes them."""
    spell = (
        partial(json.dumps, ensure_ascii=False) if lm.chat_format.name == "DeepSeek R1" else dict
    )
    functions = [{"name": name, "arguments": spell(arguments)} for name, arguments in calls]
    own = [{"type": "function", "function": function} for function in functions]
    return said("assistant", content, tool_calls=own, **others)


def whole(lm, messages, ask=True, **options):
    """The oracle: transformers' tokens for the messages."""
    source = lm.vocab.tokenizer.source
    return source.apply_chat_template(messages, add_generation_prompt=ask, **options)["input_ids"]


def shown(lm, tokens):
    return lm.vocab.decode(tokens, control=True)


def saying(lm, text):
    """A stage that makes the model write a text and then EOS, wherever the masks let it.

    A token's name in the text is that token.
    """
    reply = lm.vocab.tokenizer.source.encode(text, add_special_tokens=False)

    def stage(logits, context):
        written = context.generated
        counts = range(min(len(reply), len(written)), -1, -1)
        done = next(n for n in counts if written[len(written) - n :] == reply[:n])
        return logits + 1000 * (torch.arange(len(logits)) == (*reply, 2)[done])

    return stage


def writing(lm, text):
    """A script that appends a text, in which a token's name is that token."""

    async def main(seq):
        seq.append(lm.vocab.tokenizer.source.encode(text, add_special_tokens=False))

    return tiny.script(main)


def weather(city: str, days: int = 1) -> str:
    """Tell the weather.

    Args:
        city: Where.
        days: For how long.
    """
    return f"rain in {city}"


def switch(on: bool) -> dict:
    """Switch the light.

    Args:
        on: Whether it is to be on.
    """
    return {"light": on}
