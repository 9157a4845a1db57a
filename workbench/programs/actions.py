"""The five answers that a controller can give."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

import torch

from workbench.checks import check_integer, is_list
from workbench.constraints.constraint import Constraint
from workbench.errors import InputError
from workbench.sampling.bias import Bias
from workbench.sampling.stage import Sampler
from workbench.steering import Steering, check_steering
from workbench.text.token_set import Mask, TokenSet
from workbench.text.vocabulary import Tokens


@dataclass(frozen=True, eq=False)
class Sample:
    """Draw one token: the mask applies first, then the bias, then the stages."""

    mask: TokenSet | Mask | torch.Tensor | None = None
    """The tokens that may be drawn."""
    _: KW_ONLY
    constraint: Constraint | None = None
    """Its state is kept for as long as successive actions name it. Where it forces text, and there
    is no mask or bias, the token is forced and not drawn."""
    bias: Bias | None = None
    """Added to the logits: a dict from token id to number, or one number for every token."""
    sampler: Sampler | None = None
    """The stages of this draw, in place of the run's."""
    steering: Steering | None = None
    """The steering of this draw, in place of the run's. `wb.Steering({})` is none."""

    def __post_init__(self) -> None:
        if (steering := check_steering(self.steering)) and steering.prompt:
            raise InputError(
                "a Sample's steering lasts one draw, so it cannot have prompt=True; "
                "give that to the run, as steering="
            )


@dataclass(frozen=True)
class Splice:
    """Drop `backtrack` tokens, then force plain text or token ids. It takes no pass of its own."""

    content: str | int | Tokens = ""
    backtrack: int = 0

    def __post_init__(self) -> None:
        check_integer("backtrack", self.backtrack, minimum=0)


class Fork:
    """Go on as several branches, each with a copy of the controller.

    `Fork(3)` asks each copy what to do. `Fork([Splice("a"), Splice("b")])` gives each branch
    its first action. A branch finds its own ordinal in `seq.branch[-1]`.
    """

    def __init__(self, branches: "int | Iterable[Action]") -> None:
        self.actions: tuple[Action, ...] = ()
        if not is_list(branches):
            self.count = check_integer("the number of branches", branches, minimum=1)
            return
        self.actions = tuple(branches)
        self.count = len(self.actions)
        if not self.actions or not all(isinstance(action, Action) for action in self.actions):
            raise InputError(f"Fork takes a number or a list of actions, not {self.actions!r:.80}")

    def __repr__(self) -> str:
        return f"Fork({list(self.actions) or self.count})"


class Wait:
    """Sleep until other branches have set all of these shared variables."""

    def __init__(self, *names: str) -> None:
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"expected the names of one or more variables, not {names!r:.80}")
        self.names = names

    def __repr__(self) -> str:
        return f"Wait({', '.join(map(repr, self.names))})"


@dataclass(frozen=True)
class Stop:
    """End this branch. Given a reason as `pruned`, it goes to `run.pruned` and is no output."""

    pruned: str | None = None

    def __post_init__(self) -> None:
        if self.pruned is not None:
            check_reason(self.pruned)


def check_reason(reason: object) -> str:
    if not isinstance(reason, str) or not reason:
        raise InputError(f"say in a string why the branch is pruned, not {reason!r:.80}")
    return reason


Action = Sample | Splice | Fork | Wait | Stop
