"""`tool_choice` as a constraint: valid calls in the model's own format, with or without text."""

from collections.abc import Sequence
from functools import lru_cache

from workbench.chat.arguments import arguments_constraint
from workbench.chat.markup import Markup, loosely
from workbench.chat.messages import writes_python_constants
from workbench.chat.parts import any_of, free_text, in_a_row, literal, until
from workbench.constraints.constraint import Constraint
from workbench.constraints.regex.regex import Regex
from workbench.errors import ConstraintError
from workbench.text import marked
from workbench.text.chat_options import Tool

KEYWORDS = ("auto", "required", "none", "unconstrained")
"""The values of `tool_choice` that are not a tool's name."""


def allows_only_calls(choice: str | None) -> bool:
    return choice not in (None, "auto", "none", "unconstrained")


def calls_constraint(markup: Markup, tools: Sequence[Tool], choice: str) -> Constraint:
    """One or more calls; for a tool's name, exactly one of that tool.

    Calls that the model opens itself, under "auto", may be in any of the format's forms.
    """
    # The cache must not keep a tool's function, and all that it refers to, alive.
    return _calls(markup, tuple(Tool(tool.name, tool.source) for tool in tools), choice)


@lru_cache(maxsize=32)
def _calls(markup: Markup, tools: tuple[Tool, ...], choice: str) -> Constraint:
    chosen = [tool for tool in tools if choice in KEYWORDS or tool.name == choice]
    arguments = {tool.name: _arguments(markup, tool) for tool in chosen}
    call = any_of(
        [
            literal(before)
            + any_of([literal(name + between) + own for name, own in arguments.items()])
            + literal(after)
            for before, between, after in markup.calls[: None if choice == "auto" else 1]
        ]
    )
    if choice in KEYWORDS and markup.separator is not None:
        call = call.repeat(1, separator=literal(markup.separator))
    return in_a_row([literal(markup.around_calls[0]), call, literal(markup.around_calls[1])])


def _arguments(markup: Markup, tool: Tool) -> Constraint:
    python = markup.argument is not None and writes_python_constants(markup.vocab)
    try:
        return arguments_constraint(markup, tool.parameters, python=python)
    except ConstraintError as error:
        raise ConstraintError(
            f"calls of the tool {tool.name!r} cannot be kept valid in the format of "
            f'{markup.format.name}: {error}. Change its schema, or pass tool_choice="unconstrained"'
        ) from error


def answer_or_calls(
    markup: Markup,
    calls: Constraint | None,
    answer: Constraint | None,
    *,
    begun: bool,
    may_think: bool,
) -> Constraint:
    """An answer, under its constraint or free until a call opens; or the calls, if there are any.

    `begun` says that the reply has some of its answer already.
    """
    text = answer or _free_answer(markup, markup.triggers, begun=begun)
    text = text if begun or not markup.answer else literal(markup.answer) + text
    if calls is None or (begun and markup.anchored):
        whole = text
    else:
        whole = text | calls if answer or markup.anchored else text + calls.optional()
    if not may_think:
        return whole
    thought = literal(markup.opening.strip()) + until(markup.end_of_thought)
    thought = thought if markup.answer else Regex(r"\s*") + thought
    return (thought + literal(markup.after_thought.strip())).optional() + whole


def _free_answer(markup: Markup, triggers: Sequence[str], *, begun: bool) -> Constraint:
    if not markup.anchored:
        return free_text(triggers)
    texts = [loosely(trigger) for trigger in triggers if marked.MARK not in trigger]
    at_start = texts and not begun and not markup.answer
    return Regex(rf"(?!\s*(?:{'|'.join(texts)}))(?s:.*)") if at_start else free_text(())
