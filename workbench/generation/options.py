"""The options of the calls that generate, and the limits that end a runaway controller."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self, TypedDict, get_args

from workbench.checks import check_choice, check_flag, check_integer, is_list
from workbench.constraints.constraint import Constraint, check_constraint
from workbench.errors import InputError
from workbench.sampling.chain import as_stages
from workbench.sampling.stage import Sampler, Stage
from workbench.sampling.stopping import StopRule, StopRules
from workbench.steering import Steering, check_layer, check_steering
from workbench.text.chat_options import ChatOptions, TemplateOptions

MaskSchedule = Literal["eager", "overlapped", "optimistic"]
Layers = tuple[int, ...] | Literal["all"]

_STAGE_FOR = {"temperature": "Temperature", "top_k": "TopK", "top_p": "TopP", "min_p": "MinP"}


@dataclass(frozen=True)
class Limits:
    """Bounds on a run. Going past one raises a LimitError."""

    branches: int = 5_000
    """Branches in one run, without those that were pruned."""
    stalled_actions: int = 5_000
    """Actions in a row by which a branch gets no longer than it has been before."""
    steps: int = 1_000_000
    """Rounds, in each of which every branch can ask the model once."""
    printed_characters: int = 1_000_000
    """What the program prints."""
    trace_records: int = 1_000_000
    """The tokens and actions in the trace."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_integer(f"Limits.{name}", value, minimum=1)


class ReplyOptions(TypedDict, total=False):
    """What is asked of a chat model's reply."""

    think: bool | int | None
    tool_choice: str | None


class QuestionOptions(TemplateOptions, total=False):
    """The options of a call that only encodes its prompt, or scores what could follow it."""

    think: bool | int | None
    steering: Steering | None


class ReadOptions(QuestionOptions, total=False):
    """The options of `lm.read`."""

    layers: Iterable[int] | Literal["all"] | None
    top_logprobs: int
    trace: bool


class ConversationOptions(ReplyOptions, TemplateOptions, total=False):
    """The options that a conversation keeps for all its replies."""


class GenOptions(ReplyOptions, total=False):
    """The options of one stretch of generated text."""

    max_tokens: int
    sampler: Sampler | None
    stop: StopRule | Iterable[StopRule] | None
    keep_stop: bool
    ignore_eos: bool
    heal: bool
    constraint: Constraint | None
    fast_forward: bool
    mask_schedule: MaskSchedule
    max_retries: int
    score_forced: bool
    speculate: bool
    steering: Steering | None
    layers: Iterable[int] | Literal["all"] | None


class RunOptions(GenOptions, TemplateOptions, total=False):
    """`GenOptions`, and the options of the run as a whole."""

    n: int
    seed: int | None
    trace: bool
    limits: Limits
    priority: float
    top_logprobs: int
    token_budget: int | None


@dataclass(frozen=True)
class Settings:
    """The options that shape the text, checked and with their defaults filled in."""

    __fingerprint_tag__ = "Settings"

    max_tokens: int = 128
    sampler: tuple[Stage, ...] = ()
    stop: StopRules = StopRules()  # noqa: RUF009 (immutable)
    keep_stop: bool = False
    ignore_eos: bool = False
    heal: bool = False
    constraint: Constraint | None = None
    fast_forward: bool = True
    mask_schedule: MaskSchedule = "eager"
    max_retries: int = 20
    score_forced: bool = False
    think: bool | int | None = None
    tool_choice: str | None = None
    chat: ChatOptions = ChatOptions()  # noqa: RUF009 (immutable)
    steering: Steering | None = None
    """None leaves the branch's own in force."""
    layers: Layers = ()
    top_logprobs: int = 0
    token_budget: int | None = None
    speculate: bool = False

    def updated(self, options: Mapping[str, Any], known: Any = GenOptions) -> Self:
        """These settings, with those that `options` gives. `known` has all the names it may use."""
        for name in options.keys() - known.__optional_keys__:
            raise InputError(f"there is no option {name!r}; {_hint(name, options[name], known)}")
        changes = {
            name: check(name, options[name]) for name, check in _CHECKS.items() if name in options
        }
        budget = changes.get("think")
        if type(budget) is int and "max_tokens" not in options:
            changes["max_tokens"] = self.max_tokens + budget  # or the thought could leave no answer
        if known is GenOptions and options.get("constraint") is not None:
            changes.setdefault("tool_choice", "none")  # a script is asking for this very text
        if known is GenOptions and options.get("steering", ...) is None:
            changes["steering"] = Steering({})  # a script is asking for none
        return replace(self, **changes, chat=self.chat.updated(options))


def _check_think(name: str, value: object) -> bool | int | None:
    if value is None or isinstance(value, bool):
        return value
    if not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"{name} is True, False or a number of tokens, not {value!r:.80}")
    return int(value) or False


def _check_tool_choice(name: str, value: object) -> str | None:
    if value is not None and not isinstance(value, str):
        raise InputError(
            f'{name} is "auto", "required", "none" or a tool\'s name, not {value!r:.80}'
        )
    return value


def _check_layers(name: str, value: object) -> Layers:
    if value is None or (isinstance(value, str) and value == "all"):
        return "all" if value else ()
    if not is_list(value):
        raise InputError(f'{name} is a list of layers, such as [4, 8], or "all", not {value!r:.80}')
    return tuple(map(check_layer, value))


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(
        ("keep_stop", "ignore_eos", "heal", "fast_forward", "score_forced", "speculate"), check_flag
    ),
    **dict.fromkeys(
        ("max_tokens", "max_retries", "top_logprobs"), partial(check_integer, minimum=0)
    ),
    "token_budget": lambda name, value: (
        None if value is None else check_integer(name, value, minimum=0)
    ),
    "sampler": lambda _, value: as_stages(value),
    "stop": lambda _, value: StopRules.of(value),
    "constraint": lambda _, value: None if value is None else check_constraint(value),
    "mask_schedule": partial(check_choice, choices=get_args(MaskSchedule)),
    "think": _check_think,
    "tool_choice": _check_tool_choice,
    "steering": lambda _, value: check_steering(value),
    "layers": _check_layers,
}


def _hint(name: str, value: object, known: Any) -> str:
    if name in _STAGE_FOR:
        return f"write sampler=[wb.{_STAGE_FOR[name]}({value!r})]"
    if name in ("enable_thinking", "reasoning_effort", "documents", "chat_template_kwargs"):
        inner = value if name == "chat_template_kwargs" else {name: value}
        return f"write template_options={inner!r:.80}"
    if name in TemplateOptions.__optional_keys__:
        return "it shapes the prompt, so give it to the call that takes the messages"
    if known is ConversationOptions and name in RunOptions.__optional_keys__:
        return "give it to `say`, for each reply"
    if known is GenOptions and name in RunOptions.__optional_keys__:
        return "it holds for the whole run, so give it to `lm.run`"
    names = sorted(known.__optional_keys__)
    close = difflib.get_close_matches(name, names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(names)}"
