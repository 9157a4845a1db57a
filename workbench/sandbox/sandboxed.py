"""The controller that stands for a guest."""

import copy
import hashlib
import json
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from workbench.errors import FileError, InputError
from workbench.files import FilePath, as_path
from workbench.programs.actions import Action
from workbench.programs.controller import Controller
from workbench.programs.view import SequenceView, branch_of
from workbench.sandbox import building, cache
from workbench.sandbox.guest_run import GuestRun
from workbench.sandbox.limits import SandboxLimits
from workbench.text.prompt import common_length


class _Code:
    """What all copies of one controller share: where its code is."""

    def __init__(self, path: Path, class_name: str | None) -> None:
        self.path, self.program, self.digest = path.resolve(), None, ""
        if path.suffix == ".py":
            self.program = building.read_program(path, class_name)
        elif class_name is not None:
            raise InputError("a component's class is chosen when it is built, with --class")
        self._compiled: Path | None = None
        self.compiled()

    def __getstate__(self) -> dict[str, Any]:
        return {"path": self.path, "program": self.program, "digest": self.digest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _compiled=None)

    def compiled(self) -> Path:
        if self._compiled is None or not self._compiled.exists():
            if self.program:
                component = building.interpreter(building.imports_of(self.program))
                self._compiled = cache.compiled(component, "the Python sandbox")
            else:
                self._compiled = cache.compiled(self._read(), self.path.name)
        return self._compiled

    def _read(self) -> bytes:
        try:
            component = self.path.read_bytes()
        except OSError as error:
            raise FileError(f"cannot read {self.path}: {error.strerror}") from error
        digest = hashlib.sha256(component).hexdigest()
        if self.digest not in ("", digest):
            raise FileError(f"{self.path} has changed since it was loaded")
        self.digest = digest
        return component

    def guest(self, seq: SequenceView, limits: SandboxLimits) -> GuestRun:
        """The run's one guest. With one for each branch, a fork would renew the limits."""
        held: dict[object, GuestRun] = branch_of(seq).run.resources
        if self not in held:
            held[self] = GuestRun(self.path.name, self.compiled(), limits)
        return held[self]


class Sandboxed(Controller):
    """A controller that you need not trust: a WebAssembly component, or a Python file.

    `arguments` go to its constructor, and must be JSON values. `class_name` picks one of a Python
    file's controllers. None of the file's code runs until a run starts, and then in the sandbox.
    """

    def __init__(
        self,
        path: FilePath,
        arguments: Mapping[str, Any] | None = None,
        *,
        class_name: str | None = None,
        limits: SandboxLimits = SandboxLimits(),  # noqa: B008 (immutable)
    ) -> None:
        if not isinstance(limits, SandboxLimits):
            raise InputError(f"limits must be a wb.SandboxLimits, not {limits!r:.80}")
        if not isinstance(class_name, str | None):
            raise InputError(f"class_name must be a class's name, not {class_name!r:.80}")
        try:
            given = json.loads(json.dumps({**(arguments or {})}))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"arguments must be a dict of JSON values: {error}") from error
        self._code, self._limits = _Code(as_path(path), class_name), limits
        self._arguments = json.dumps(
            given | ({"": self._code.program} if self._code.program else {})
        )
        self._guest: GuestRun | None = None
        self._number, self._seen = 0, list[int]()

    def __repr__(self) -> str:
        return f"Sandboxed({self._code.path.name!r})"

    def __fingerprint__(self) -> object:
        return self._code.digest, self._arguments, self._limits

    def _become(self, guest: GuestRun, number: int) -> GuestRun:
        self._guest, self._number = guest, number
        weakref.finalize(self, guest.finish, number).atexit = False
        return guest

    def step(self, seq: SequenceView) -> Action:
        if (guest := self._guest) is None:
            guest = self._code.guest(seq, self._limits)
            self._become(guest, guest.create(seq, self._arguments))
        tokens, kept = seq.tokens, len(self._seen)
        if tokens[:kept] != self._seen:
            kept = common_length(tokens, self._seen)
        self._seen = tokens
        return guest.step(seq, self._number, kept, tokens[kept:])

    def copy(self) -> Self:
        twin = copy.copy(self)
        if self._guest is not None:
            twin._become(self._guest, self._guest.fork(self._number))
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()
