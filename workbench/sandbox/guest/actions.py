"""Actions and stages, as a guest has them. `lower` gives the protocol's form of each."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from wit_world.imports import actions

from .errors import InputError, checked, natural, real
from .masks import Constraint, TokenSet


@dataclass(frozen=True)
class Greedy:
    def lower(self) -> Any:
        return actions.Stage_Greedy()


@dataclass(frozen=True)
class Temperature:
    t: float

    def lower(self) -> Any:
        return actions.Stage_Temperature(real("t", self.t))


@dataclass(frozen=True)
class TopK:
    k: int

    def lower(self) -> Any:
        return actions.Stage_TopK(natural("k", self.k))


@dataclass(frozen=True)
class _ByProbability:
    p: float

    def lower(self) -> Any:
        return getattr(actions, f"Stage_{type(self).__name__}")(real("p", self.p))


class TopP(_ByProbability): ...


class MinP(_ByProbability): ...


class Typical(_ByProbability): ...


Stage = Greedy | Temperature | TopK | _ByProbability


class Action:
    def _payload(self) -> Any:
        raise NotImplementedError

    def lower(self, variant: str = "Action") -> Any:
        return getattr(actions, f"{variant}_{type(self).__name__}")(self._payload())


@dataclass(frozen=True)
class Sample(Action):
    mask: TokenSet | None = None
    _: KW_ONLY
    constraint: Constraint | None = None
    bias: Mapping[int, float] | None = None
    sampler: Stage | Iterable[Stage] | None = None

    def _payload(self) -> Any:
        mask = constraint = bias = stages = None
        if self.bias is not None:
            amounts = checked("bias", self.bias, Mapping).items()
            bias = [
                (natural("a token id", token), real("a bias", amount)) for token, amount in amounts
            ]
        if self.sampler is not None:
            listed = self.sampler if isinstance(self.sampler, Iterable) else [self.sampler]
            stages = [checked("a stage", stage, Stage).lower() for stage in listed]
        if self.mask is not None:
            mask = checked("a mask", self.mask, TokenSet).lower()
        if self.constraint is not None:
            constraint = checked("a constraint", self.constraint, Constraint).lower()
        return actions.Sample(mask, constraint, bias, stages)


@dataclass(frozen=True)
class Splice(Action):
    content: str | int | Iterable[int] = ""
    backtrack: int = 0

    def _payload(self) -> Any:
        if isinstance(self.content, str):
            content = actions.Content_Text(self.content)
        else:
            if isinstance(self.content, bytes | bytearray):
                raise InputError("in the sandbox, splice text or token ids, and not bytes")
            tokens = checked("content", self.content, int | Iterable)
            listed = [tokens] if isinstance(tokens, int) else tokens
            content = actions.Content_Tokens([natural("a token id", token) for token in listed])
        return actions.Splice(content, natural("backtrack", self.backtrack))


class Wait(Action):
    def __init__(self, *names: str) -> None:
        self.names = names

    def _payload(self) -> Any:
        return [checked("a variable's name", name, str) for name in self.names]


@dataclass(frozen=True)
class Stop(Action):
    pruned: str | None = None

    def _payload(self) -> Any:
        return checked("pruned", self.pruned, str | None)


class Fork(Action):
    def __init__(self, branches: int | Iterable[Action]) -> None:
        self._branches = list(branches) if isinstance(branches, Iterable) else branches

    def _payload(self) -> Any:
        if not isinstance(self._branches, list):
            return actions.Branches_Count(natural("the number of branches", self._branches))
        kinds = Sample | Splice | Wait | Stop
        firsts = (checked("a first action", one, kinds) for one in self._branches)
        return actions.Branches_Each([one.lower("FirstAction") for one in firsts])
