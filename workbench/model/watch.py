"""Noticing that a model has changed since it was loaded, and preparing it again.

docs/changes.md says what is noticed, and what cannot be.
"""

import copy
import re
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any, Self

from workbench.errors import ModelError, warn
from workbench.fingerprint.held_state import HeldState
from workbench.fingerprint.state import State
from workbench.model import hooks, loading
from workbench.model.identity import digest_of
from workbench.model.loading import Model
from workbench.model.settings import HookSettings
from workbench.model.wraps import Wrap

_SHARE_OF_A_RUN = 0.004
"""How much of a run's time may go to reading the whole model again, between its rounds."""


class Watch(ABC):
    """A prepared model, and a reading of what it was prepared from."""

    model: Model
    settings: HookSettings | None = None
    change = ""
    """The path of what `updated` found changed."""

    @abstractmethod
    def check(self) -> bool:
        """At the start of a call: whether `updated` may find a change."""

    def check_in_a_run(self) -> bool:
        """The same between two rounds, at a smaller cost."""
        return False

    @abstractmethod
    def updated(self, forget: Callable[[], None], *, thorough: bool) -> Self:
        """A watch of the model as it is now. If the cache is stale, `forget` is called first.

        `thorough` reads every weight, and runs the probe if there are hooks.
        """


class ToyWatch(Watch):
    """Follows what a toy's function reads."""

    def __init__(self, model: Model, predict: object) -> None:
        self.model, self._code = model, {"predict": predict}
        self._state = State(self._code)

    def check(self) -> bool:
        return bool(self._state.differences(State(self._code)))

    def updated(self, forget: Callable[[], None], *, thorough: bool) -> Self:
        if self.check():
            forget()
        return type(self)(self.model, self._code["predict"])


class ModelWatch(Watch):
    """Follows a transformers model that the caller still holds, and the settings of its hooks."""

    settings: HookSettings

    def __init__(self, original: Any, prepare: Callable[[Any], Model]) -> None:
        self._original, self._prepare = weakref.ref(original), prepare
        self._wrap = Wrap()
        self._load(original)
        for other in [one for one in list(_watches) if one._original() is original]:
            if other._differences():
                other._wrap.note_other_state(self._wrap)
            elif other.settings.changes():
                other._wrap.note_other_settings(self._wrap)
        _watches.add(self)

    def _load(self, original: Any) -> None:
        modules, code = weakref.WeakSet(original.modules()), hooks.code_of(original)
        self._written: list[str] = []
        """The model's own attributes that its hooks write to."""
        before = self._read_model() if code else None
        self.settings = HookSettings(code, modules)
        with self.settings.probing():
            self.model = self._prepare(original)
            self._check_copy(original)
        if self.model.reference is not None:
            modules.update(self.model.reference.modules())
        self.settings.code = self.model.code  # the same hooks, and our copies of the rest
        self._finish_probing()
        self._written = before.differences(self._read_model()) if before else []
        self._digests = self._all_digests()
        self._remember_model()

    def _check_copy(self, original: Any) -> None:
        with self.settings.probing():  # or its passes would reset the counts of decoding steps
            hooks.check_copy(original, self.model.reference)

    def _finish_probing(self) -> None:
        self.settings.accept()
        if self.model.runner.needs_prompt_length and (counters := self.settings.counters()):
            warning = (
                f"{counters[0]} counts passes. Sequences take turns and cached tokens are skipped, "
                "so a hook that steers by that count is right only in a lone run of one branch"
            )
            if warning not in self.model.warnings:
                self.model = replace(self.model, warnings=(*self.model.warnings, warning))

    def _parameters(self) -> list[Any]:
        """The model's, or once it is gone, those that we share and the caller may still hold."""
        if (original := self._original()) is not None:
            return list(original.parameters())
        alive = (reference() for reference, _ in self.model.identity.shared)
        return [one for one in alive if one is not None]

    def _all_digests(self) -> list[bytes]:
        return list(map(digest_of, self._parameters()))

    def _read_model(self) -> State:
        original = self._original()
        return State({"model": self._parameters() if original is None else original}, self._written)

    def _remember_model(self) -> None:
        started, original = perf_counter(), self._original()
        self._state: State = (
            self._read_model()
            if original is None
            else HeldState({"model": original}, self._written, owner=original)
        )
        self._schedule_reading(started)

    def _schedule_reading(self, started: float) -> None:
        """Set when a run next reads the whole model, by how long this reading took."""
        self._due = started + (perf_counter() - started) / _SHARE_OF_A_RUN

    def _differences(self) -> list[str]:
        if isinstance(self._state, HeldState) and self._state.is_current():
            return []
        return self._state.differences(self._read_model())

    def check(self) -> bool:
        started, state = perf_counter(), self._state
        current = state.is_current() if isinstance(state, HeldState) else not self._differences()
        if not current or self.settings.changes():
            return True
        self._wrap.note_use()
        self._schedule_reading(started)
        return False

    def check_in_a_run(self) -> bool:
        if perf_counter() > self._due:
            return self.check()
        trained = isinstance(self._state, HeldState) and not self._state.has_same_versions()
        return trained or bool(self.settings.code and self.settings.changes())

    def updated(self, forget: Callable[[], None], *, thorough: bool) -> Self:
        new, original = copy.copy(self), self._original()
        changes, settings = self._differences(), self.settings.changes()
        new_weights = bool(changes or thorough) and self._all_digests() != self._digests
        if new_weights and not changes:
            changes = ["a weight"]
        new.change = re.sub(r"\.<hook \d+>", "'s hooks", next(iter(changes + settings), "a hook"))
        why = self._why_it_stays(original) if changes else None
        if changes and original is not None and why is None:
            if not new_weights and len(hooks.code_of(original)) <= len(self.settings.code):
                self._warn_if_unintended(new.change)
            forget()
            new._load(original)
        else:
            if why is not None:
                new._stay(why)
            # The hooks may read the caller's modules, which `settings` leaves out.
            may_read_changes = changes and original is not None and self.settings.code
            if settings or may_read_changes or (thorough and self._logits_moved()):
                forget()
                new._probe_again(None if changes else original)
            new._remember_model()
        self._wrap.note_use()
        _watches.discard(self)
        _watches.add(new)
        for warning in new.model.warnings:
            if warning not in self.model.warnings:
                warn(warning)
        return new

    def _logits_moved(self) -> bool:
        """Whether a hook follows something that cannot be read, such as a file."""
        if not self.settings.code:
            return False
        with self.settings.probing():
            return loading.logits_moved(self.model)

    def _probe_again(self, original: Any) -> None:
        if self._wrap.should_warn_of_shared_hook():
            warn(
                f"two LMs wrap {self.model.name} at different values of {self.change}, but they "
                "share the hook, so both use its present value. Give each a hook of its own"
            )
        self.settings = copy.copy(self.settings)
        with self.settings.probing():
            self.model = loading.with_new_settings(self.model)
            if original is not None:
                self._check_copy(original)
        self._finish_probing()

    def _why_it_stays(self, original: Any) -> str | None:
        if original is None:
            return "the model has been deleted"
        lost_a_hook = len(hooks.code_of(original)) < len(self.settings.code)
        return self._wrap.why_it_stays(lost_a_hook=lost_a_hook)

    def _stay(self, why: str) -> None:
        name = self.model.name
        if self.model.identity.shared_have_changed():
            raise ModelError(
                f"the weights of {name} have changed in place, and this LM cannot follow them, "
                f"since {why}. Call wb.from_transformers again; to keep the old weights too, "
                "wrap a copy.deepcopy of the model"
            )
        self._digests = self._all_digests()
        if self._original() is not None:
            warn(
                f"{name} has changed ({self.change}), and this LM goes on as it was wrapped, since "
                f"{why}. For the model as it is now, call wb.from_transformers again"
            )

    def _warn_if_unintended(self, change: str) -> None:
        by_transformers = ".rotary_emb." in change  # as dynamic RoPE does
        if not by_transformers and self._wrap.should_warn_of_following():
            warn(
                f"{self.model.name} has changed since it was wrapped ({change}), and the LM "
                "follows it. To keep a model as it is, wrap a copy.deepcopy of it"
            )


_watches: weakref.WeakSet[ModelWatch] = weakref.WeakSet()
