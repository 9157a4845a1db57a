"""The kernel's side of wit/controller.wit: what a guest may ask, and what its actions mean."""

import itertools
import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from workbench.constraints.constraint import Constraint
from workbench.constraints.grammar.grammar import Grammar
from workbench.constraints.regex.regex import Regex
from workbench.constraints.spans import Choices, Substring
from workbench.errors import ConstraintError, ControllerError, InputError
from workbench.programs.actions import Action, Fork, Sample, Splice, Stop, Wait
from workbench.programs.controller import ControllerView, state_under
from workbench.sampling.catalogue import Greedy, MinP, Temperature, TopK, TopP, Typical
from workbench.sandbox.clock import Clock
from workbench.sandbox.limits import SandboxLimits, limit_error
from workbench.text.token_set import TokenSet
from workbench.text.vocabulary import Vocabulary

_STAGES: dict[str, Callable[[Any], Any]] = {
    "greedy": lambda _: Greedy(),
    "temperature": Temperature,
    "top-k": TopK,
    "top-p": TopP,
    "min-p": MinP,
    "typical": Typical,
}
_FOREIGN_IMPORT = re.compile(
    r"%import(?! +(common|unicode)(\.[A-Z_]+( *-> *\w+)?| *\([\w, ]*\)) *(//.*)?\r?$)", re.MULTILINE
)
_LONGEST_NAMES = 1000
_BYTES_A_CHARACTER = 24
"""What JSON text can grow to as Python objects."""
_BYTES_AN_ENTRY = 1024
"""A handle, a variable, or a record of the trace."""


class Host:
    """Serves one guest. `seq` is the branch that it is being called for."""

    def __init__(self, limits: SandboxLimits, clock: Clock) -> None:
        self._limits, self._clock = limits, clock
        self.seq: Any = None
        self._masks: dict[int, TokenSet | Constraint] = {}
        self._handles = itertools.count(1)
        self._sizes: dict[object, int] = {}
        self._held = 0

    def answer(self, name: str, *arguments: Any) -> Any:
        """Answer a guest's call. Where the protocol gives a `result`, a string is its error."""
        seq: ControllerView = self.seq
        vocab = seq.vocab
        match name, *arguments:
            case ["tokenizer#tokens"]:
                return _hexadecimal(vocab)
            case ["tokenizer#eos-ids"]:
                return sorted(vocab.eos_ids)
            case ["tokenizer#control-ids"]:
                return sorted(vocab.control_ids)
            case "tokenizer#encode", str(text):
                return _or_refusal(lambda: vocab.encode(text))
            case "tokenizer#special", str(text):
                return _or_refusal(lambda: vocab.special(text))
            case ["variables#names"]:
                return list(seq.variables)
            case "variables#get", str(key):
                return json.dumps(seq.variables[key]) if key in seq.variables else None
            case "variables#set", str(key), str(value):
                self._hold(key, len(key) + _BYTES_A_CHARACTER * len(value))
                seq.variables[key] = json.loads(value)
            case "variables#remove", str(key):
                self._release(key)
                seq.variables.pop(key, None)
            case ["sequence#text"]:
                return seq.text
            case ["sequence#generated-text"]:
                return seq.generated_text
            case ["sequence#complete"]:
                return state.complete if (state := seq.constraint_state) else None
            case "sequence#allows", int(token):
                return not (state := seq.constraint_state) or state.allows(token)
            case ["sequence#random"]:
                return seq.rng.random()
            case "sequence#integer", int(low), int(high):
                return int(seq.rng.integers(low, high))
            case "sequence#annotate", str(key), str(value):
                self._spend(len(key) + len(value) + 100 * (1 + len(seq.annotations)))
                seq.annotate(**{key: json.loads(value)})
            case "masks#[constructor]token-set", str(bits), str() | None as label:
                return self._handle(_token_set(bits, _short(label), len(vocab)), len(vocab))
            case "masks#[method]token-set.share" | "masks#[method]constraint.share", int(handle):
                return self._handle(self._masks[handle], self._sizes[handle])
            case _ if name.startswith("masks#[static]constraint."):
                return _or_refusal(lambda: self._constraint(name.rpartition(".")[2], *arguments))
            case _:
                raise ControllerError(f"it called {name:.80}, which is not in wit/controller.wit")
        return None

    def _hold(self, key: object, size: int) -> None:
        self._release(key)
        self._sizes[key] = size
        self._spend(size + _BYTES_AN_ENTRY)

    def _spend(self, size: int) -> None:
        """Count bytes against the guest's limit. Those in the trace are never given back."""
        self._held += size
        if self._held > self._limits.memory_mib << 20:
            raise limit_error(self._limits, "memory_mib")

    def _release(self, key: object) -> None:
        if key in self._sizes:
            self._held -= self._sizes.pop(key) + _BYTES_AN_ENTRY

    def _handle(self, mask: TokenSet | Constraint, size: int) -> dict[str, Any]:
        self._hold(handle := next(self._handles), size)
        self._masks[handle] = mask
        return {
            "kind": "token-set" if isinstance(mask, TokenSet) else "constraint",
            "handle": handle,
        }

    def take(self, handle: int) -> Any:
        """A mask that the guest has given up."""
        self._release(handle)
        return self._masks.pop(handle)

    def _constraint(self, kind: str, *arguments: Any) -> dict[str, Any]:
        with self._clock.stopped():
            _warm_up(self.seq.vocab)
        constraint = self._clock.enforce(lambda: _make_constraint(kind, *arguments))
        self._clock.enforce(lambda: constraint.start(self.seq.vocab))
        # The trace keeps it, so it is held for longer than its handle.
        self._hold(constraint, _BYTES_A_CHARACTER * len(json.dumps(arguments)))
        return self._handle(constraint, 0)

    def action(self, case: str, payload: Any) -> Action:
        match case, payload:
            case "sample", {"mask": mask, "constraint": rule, "bias": bias, "sampler": stages}:
                return Sample(
                    mask and self.take(mask),
                    constraint=rule and self._prepared(self.take(rule)),
                    bias=None if bias is None else dict(bias),
                    sampler=stages and [_STAGES[name](value) for name, value in stages],
                )
            case "splice", {"content": content, "backtrack": backtrack}:
                self._spend(_BYTES_AN_ENTRY * len(self.seq.vocab.to_tokens(content)))
                return Splice(content, backtrack)
            case "fork", int(count):
                self._spend(count * self._bytes_a_branch())
                return Fork(count)
            case "fork", list(firsts):
                self._spend(len(firsts) * self._bytes_a_branch())
                return Fork([self.action(*first) for first in firsts])
            case "wait", list(names):
                self._spend(len(_short(" ".join(names))))
                return Wait(*names)
            case "stop", reason:
                return Stop(_short(reason))
        raise ControllerError("its action is not one of those in wit/controller.wit")

    def _bytes_a_branch(self) -> int:
        return 4 * _BYTES_AN_ENTRY + 24 * len(self.seq)  # its own lists of the tokens

    def _prepared(self, constraint: Constraint) -> Constraint:
        """Work out the mask now, on the guest's time. The driver then finds it cached."""
        state = self._clock.enforce(lambda: state_under(self.seq, constraint))
        self._clock.enforce(state.mask)
        self._clock.enforce(state.forced_tokens)
        return constraint


def _short(text: Any) -> Any:
    if text is not None and len(text) > _LONGEST_NAMES:
        raise InputError(
            f"in the sandbox, names and reasons have {_LONGEST_NAMES} characters at most"
        )
    return text


def _or_refusal(compute: Callable[[], Any]) -> Any:
    try:
        return compute()
    except InputError as error:
        return str(error)


def _make_constraint(kind: str, *arguments: Any) -> Constraint:
    match kind, *arguments:
        case "regex", str(pattern):
            return Regex(pattern)
        case "grammar", str(source), str(syntax), start:
            if _FOREIGN_IMPORT.search(source):  # Lark would look for a file
                raise ConstraintError("in the sandbox, a grammar can import only from common")
            return Grammar(source, "gbnf" if syntax == "gbnf" else "lark", start_rule=start)
        case "choices", list(options):
            return Choices(options)
        case "substring", str(source), bool(whole_words), str(closing):
            return Substring(source, whole_words=whole_words, closing=closing)
    raise ControllerError(f"it made a constraint, {kind:.80}, that is not in wit/controller.wit")


def _token_set(bits: str, name: str | None, size: int) -> TokenSet:
    if not re.fullmatch("[0-9a-fA-F]+", bits) or (number := int(bits, 16)) >> size:
        raise InputError(f"a token set is a hexadecimal number of at most {size} bits")
    packed = np.frombuffer(number.to_bytes(size // 8 + 1, "little"), dtype=np.uint8)
    return TokenSet(np.unpackbits(packed, count=size, bitorder="little").astype(np.bool_), name)


@lru_cache(2)
def _hexadecimal(vocab: Vocabulary) -> str:
    return ",".join(data.hex() for data in vocab)


@lru_cache(2)
def _warm_up(vocab: Vocabulary) -> None:
    """Pay for the trie, the compiled loops and the imports, which no guest's clock should count."""
    for constraint in (Regex(r"\w+"), Grammar('start: "a"+'), Grammar('root ::= "a"', "gbnf")):
        constraint.start(vocab).mask()
