"""The loop of a chat model that calls tools."""

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import workbench as wb
from controllers._checks import check_counts, check_kind


@dataclass
class RunTools(wb.Script):
    """Runs the tools that a reply calls, gives the model their results, and lets it go on.

    The tools are the functions in the run's `tools=`. The run's `tool_choice` holds for the first
    reply, and `then` for the later ones. After `max_rounds` replies with calls, the model has to
    answer. A result that is not a string is written as JSON. Each call is an effect, so a replay
    does not make it again.
    """

    max_rounds: int = 8
    then: str = "auto"

    def __post_init__(self) -> None:
        check_counts(self, "max_rounds")
        check_kind(self, "then", str, "a tool_choice")

    async def main(self, seq: wb.ScriptSequence) -> None:
        reply = await seq.gen()
        for rounds in range(1, self.max_rounds + 1):
            # A reply that was cut short may have had more to say.
            if reply.finish_reason not in ("eos", "complete") or not reply.tool_calls:
                return
            for call in reply.tool_calls:
                result = seq.effect(partial(_result, seq.tools, call.name, call.arguments))
                seq.turn("tool", result, name=call.name, tool_call_id=call.id)
            seq.turn("assistant")
            reply = await seq.gen(tool_choice=self.then if rounds < self.max_rounds else "none")


def _result(tools: dict[str, Callable[..., Any] | None], name: str, arguments: Any) -> str:
    if name not in tools:
        raise wb.InputError(f"the model called {name!r}, which is none of the tools")
    if (function := tools[name]) is None:
        raise wb.InputError(
            f"the tool {name!r} is only a schema, so it cannot be run; give its function in tools="
        )
    result = function(**arguments)
    if inspect.iscoroutine(result):
        result.close()
        raise wb.InputError(f"the tool {name!r} is async, and a script cannot await it")
    try:
        return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise wb.InputError(f"the tool {name!r} must return text or JSON data: {error}") from error
