"""The values that a user's hooks read, told apart from those that the hooks themselves write."""

import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager

from torch import nn

from workbench.fingerprint.held_state import HeldState
from workbench.fingerprint.restoring import restoring


class HookSettings:
    """A reading of what some code reaches. What changes during a pass is the code's own doing."""

    def __init__(self, code: Mapping[str, object], modules: Container[nn.Module]) -> None:
        """`modules` are the model's own, which are watched elsewhere."""
        self.code, self._modules = code, modules
        self._logs: set[str] = set()
        """The collections that have grown in a pass. They are not read again."""
        self._written: set[str] = set()
        """The paths that the latest pass has written."""
        self._state = self._read()

    def _read(self) -> HeldState:
        return HeldState(self.code, frozenset(self._logs), self._modules)

    def changes(self) -> list[str]:
        """The paths that the user has changed. Resetting a hook's record or count is none."""
        if self._state.is_current():
            return []
        now = self._read()
        resets = {path for path in self._written if now.is_blank(path) or now.is_integer(path)}
        return [path for path in self._state.differences(now) if path not in resets]

    def counters(self) -> list[str]:
        """The integers that the latest pass has written, and that the code may read."""
        return sorted(filter(self._state.is_integer, self._written))

    def accept(self) -> None:
        """Take the present values as unchanged."""
        self._state = self._read()

    @contextmanager
    def probing(self) -> Iterator[None]:
        """Learn what the code writes in these passes, and then put that back."""
        before = self._read()
        with restoring(self.code, self._modules):
            yield
            self._learn(before, self._read(), any_path=True)

    def absorb_pass(self) -> None:
        """Accept what a pass has written. There must have been no `changes` before it."""
        if self._state.is_current():
            self._written = set()
            return
        # During a pass on another thread, the user may have changed something too.
        on_main_thread = threading.current_thread() is threading.main_thread()
        logs, now = len(self._logs), self._read()
        if self._learn(self._state, now, any_path=on_main_thread):
            self._state = now if len(self._logs) == logs else self._read()

    def _learn(self, before: HeldState, after: HeldState, *, any_path: bool) -> bool:
        grown = after.grown_since(before)
        inside = tuple(f"{path}." for path in grown)
        written = {p for p in before.differences(after) if not f"{p}.".startswith(inside)}
        if not any_path and not written <= self._written:
            return False
        self._logs |= grown
        self._written = written if any_path else self._written
        return True
