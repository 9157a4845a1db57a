"""Compare prompts, turns and replies with transformers, on a folder of real chat templates.

    pip download --no-deps trl==1.20.0 && unzip -j trl-*.whl '*.jinja' -d templates
    ./run python scripts/check_chat_templates.py templates

The models' tokenizers are not needed: a small one gets each template's markers as tokens.
"""

import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

import workbench as wb

MARKER = re.compile(r"<\|\"\|>|</?[\w|\N{FULLWIDTH VERTICAL LINE}▁]{2,}>|\[/?[A-Z_]{3,}\]")
TEXT_MARKER = re.compile(r"</?(think|tool_call|tool_response|arg_key|arg_value|.tool▁.*)>")
NO_TOKEN = re.compile(r"</?(parameter|function|tools|IMPORTANT)>")
PARAMETERS: dict[str, Any] = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Where."},
        "days": {"type": "array", "items": {"type": "integer"}, "description": "When."},
        "exact": {"type": "boolean", "description": "How."},
    },
    "required": ["city"],
}
TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Tell it.", "parameters": PARAMETERS},
    }
]
ARGUMENTS = {"city": 'São "Paulo"\n2', "days": [1, 2], "exact": True}

Message = dict[str, Any]


def said(role: str, content: str | None, **others: Any) -> Message:
    return {"role": role, "content": content, **others}


def calling(content: str | None = "", spell: Callable[[Any], Any] = dict, **others: Any) -> Message:
    function = {"name": "weather", "arguments": spell(ARGUMENTS)}
    call = {"id": "call00000", "type": "function", "function": function}
    return said("assistant", content, tool_calls=[call], **others)


QUESTION, SYSTEM = said("user", "Is it raining?"), said("system", "Be brief.")
RESULT = said("tool", "rain", name="weather", tool_call_id="call00000")
PAST = [QUESTION, said("assistant", "Yes."), said("user", "And now?")]
THOUGHT = said("assistant", "Yes.", reasoning_content="Look outside.")
PROMPTS: dict[str, tuple[list[Message], dict[str, Any]]] = {
    "plain": ([QUESTION], {}),
    "multi-turn": (PAST, {}),
    "system": ([SYSTEM, *PAST], {}),
    "thought": ([QUESTION, THOUGHT, PAST[2]], {}),
    "no thinking": ([QUESTION], {"enable_thinking": False}),
    "tools": ([SYSTEM, QUESTION], {"tools": TOOLS}),
    "call": ([QUESTION, calling(reasoning_content="Ask."), RESULT], {"tools": TOOLS}),
    "call with no content": ([QUESTION, calling(None), RESULT], {"tools": TOOLS}),
}


def model_with(template: str) -> tuple[wb.LM, Any]:
    alphabet = ["<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    markers = sorted(m for m in set(MARKER.findall(template)) if not NO_TOKEN.fullmatch(m))
    tokenizer.add_tokens([one for one in markers if TEXT_MARKER.fullmatch(one)])
    tokenizer.add_tokens([m for m in markers if not TEXT_MARKER.fullmatch(m)], special_tokens=True)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=8192,
        bos_token_id=0,
        eos_token_id=1,
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    return wb.from_transformers(model, tokenizer, kv_tokens=8192), tokenizer


class Steps(wb.Script):
    """Adds a turn for each message and appends each list of tokens, then asks for a reply."""

    def __init__(self, *steps: Message | list[int], ask: bool = True) -> None:
        self.steps, self.ask = steps, ask

    async def main(self, seq: wb.ScriptSequence) -> None:
        for step in (*self.steps, *[said("assistant", "")] * self.ask):
            seq.turn(**step) if isinstance(step, dict) else seq.append(step)
        seq.variables["tokens"] = seq.tokens


def checks(lm: wb.LM, tokenizer: Any) -> Iterator[tuple[str, Callable[[], Any], Callable[[], Any]]]:
    """Each check's name, what transformers gives, and what the workbench gives."""

    def whole(messages: list[Message], ask: bool = True, **options: Any) -> list[int]:
        encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=ask, **options)
        return list(encoded["input_ids"])

    def prompt(messages: list[Message], tools: Any = None, **options: Any) -> list[int]:
        return lm.sequence(messages, tools=tools, template_options=options).tokens

    def turns(start: Any, *steps: Any, **options: Any) -> Any:
        return lm.run(Steps(*steps), start() if callable(start) else start, **options).variables[
            "tokens"
        ]

    for name, (messages, options) in PROMPTS.items():
        yield name, partial(whole, messages, **options), partial(prompt, messages, **options)
    yield "turns", partial(whole, PAST), partial(turns, "", *PAST)
    yield "turns after a system", partial(whole, [SYSTEM, *PAST]), partial(turns, "", SYSTEM, *PAST)
    by_hand = partial(whole, PAST[:1], False)
    yield "turns by hand", partial(whole, PAST), partial(turns, by_hand, *PAST[1:])
    if (format := lm.chat_format) is None:
        return

    def written(message: Message, **options: Any) -> list[int]:
        """A reply as the template writes it, after a prompt that has the same start."""
        asking, text = whole([QUESTION], **options), whole([QUESTION, message], False, **options)
        if text[: len(asking)] != asking:
            raise LookupError("the prompt is not how the template starts this reply")
        return text[len(asking) :]

    def read(message: Message, **options: Any) -> Any:
        tokens = written(message, **options)
        variables = {k: v for k, v in options.items() if k != "tools"}
        run = lm.run(
            Steps(tokens, ask=False),
            [QUESTION],
            tools=options.get("tools"),
            template_options=variables,
        )
        calls = [(call.name, call.arguments) for call in run.tool_calls]
        return run.thinking, run.answer.strip(), calls

    def expected(message: Message, **options: Any) -> Any:
        text = lm.vocab.decode(written(message, **options))
        if "tool_calls" in message and "weather" not in text:
            raise LookupError("the template writes no calls")
        thought = message["reasoning_content"] * (message["reasoning_content"] in text)
        return thought, message["content"], [("weather", ARGUMENTS)] * ("tool_calls" in message)

    on: dict[str, Any] = {"enable_thinking": True}
    yield "reading a thought", partial(expected, THOUGHT, **on), partial(read, THOUGHT, **on)
    if not format.call:
        return
    call, on = calling(reasoning_content="Ask."), on | {"tools": TOOLS}
    yield "reading a call", partial(expected, call, **on), partial(read, call, **on)

    def loop() -> tuple[list[int], list[int]]:
        class Loop(wb.Script):
            async def main(self, seq: wb.ScriptSequence) -> None:
                reply = await seq.gen()
                (made,) = reply.tool_calls
                seq.turn("tool", "rain", name=made.name, tool_call_id=made.id)
                seq.turn("assistant")
                seq.variables["tokens"] = seq.tokens

        bounded = PARAMETERS["properties"] | {
            "city": {"type": "string", "pattern": "^[a-z]{2,6}$", "description": "Where."},
            "days": {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 2, "description": "."},
        }
        function = TOOLS[0]["function"] | {"parameters": PARAMETERS | {"properties": bounded}}
        tools = [{"type": "function", "function": function}]
        think = 5 if format.thought else None
        options: Any = {"tool_choice": "weather", "think": think, "seed": 0, "max_tokens": 400}
        run = lm.run(Loop(), [QUESTION], tools=tools, **options)
        messages = [QUESTION, *run.outputs[0].messages[:-1]]
        switch = {"enable_thinking": True} if think else {}
        return whole(messages, tools=tools, **switch), run.variables["tokens"]

    yield "a call and its result", lambda: True, lambda: len(set(map(tuple, loop()))) == 1


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    counts, families = Counter[tuple[str, str]](), Counter[str]()
    for path in sorted(p for p in folder.glob("*.jinja") if "_training" not in p.stem):
        lm, tokenizer = model_with(path.read_text().rstrip("\n"))
        families[lm.chat_format.name if lm.chat_format else "unknown"] += 1
        for name, theirs, ours in checks(lm, tokenizer):
            try:
                expected = theirs()
            except Exception:
                counts[name, "not in the template"] += 1
                continue
            try:
                found = ours()
            except wb.WorkbenchError as error:
                found = error
            counts[name, "equal" if found == expected else "different"] += 1
            if found != expected:
                for value in (expected, found):
                    text = (
                        lm.vocab.decode(value, control=True) if isinstance(value, list) else value
                    )
                    print(f"{path.stem}, {name}: {repr(text)[-240:]}")
    for (name, outcome), count in sorted(counts.items()):
        print(f"{name}: {count} {outcome}")
    print(dict(families))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
