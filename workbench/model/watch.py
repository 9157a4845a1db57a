"""Noticing that a model has changed since it was loaded, and preparing it again.

docs/changes.md says what is noticed, and what cannot be.
"""

import copy
import gc
import weakref
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any, Self

from workbench.errors import ModelError, warn
from workbench.fingerprint.module_state import ModuleState
from workbench.fingerprint.restoring import restoring
from workbench.fingerprint.state import State
from workbench.model import loading
from workbench.model.hooks import code_of
from workbench.model.identity import digest_of
from workbench.model.loading import Model

_SHARE_OF_A_RUN = 0.004
"""How much of a run's time may go to reading the model again, between its rounds."""


class Watch:
    """A model, and the state that the user's code in it had when the cache was last empty.

    This class serves a toy. A watch never takes a change back: `updated` gives a new one.
    """

    def __init__(self, model: Model, code: Mapping[str, object]) -> None:
        self.model, self._code = model, code
        self._settings = State(code)

    def has_changed(self, *, thorough: bool) -> bool:
        """At the start of a call. `thorough` reads every weight, and runs the model."""
        return bool(self._settings.differences(State(self._code)))

    def has_changed_in_a_run(self) -> bool:
        """The same between two rounds, at a smaller cost."""
        return False

    def updated(self, forget: Callable[[], None]) -> "Watch":
        """A watch of the model as it is now. If the cache is stale, `forget` is called first."""
        forget()
        return Watch(self.model, self._code)


class ModelWatch(Watch):
    """Follows a transformers model that the caller still holds, and the settings of its hooks."""

    def __init__(self, original: Any, prepare: Callable[[Any], Model]) -> None:
        self._original, self._prepare = weakref.ref(original), prepare
        self._used = self._pinned = self._is_stale = False
        self._wrap = _Wrap()
        self._load(original)
        for other in list(_watches):
            if other._original() is original and other._differences():
                other._wrap.rivals.add(self._wrap)
                self._wrap.rivals.add(other._wrap)
        _watches.add(self)

    def _load(self, original: Any) -> None:
        self._opaque = weakref.WeakSet(original.modules())
        self._code, self._written = code_of(original), set[str]()
        self._probe(lambda: self._prepare(original))
        if self.model.reference is not None:
            self._opaque.update(self.model.reference.modules())
        self._code = {name: self.model.code[name] for name in self._code if name in self.model.code}
        self._digests = self._all_digests()
        self._remember()

    def _probe(self, prepare: Callable[[], Model]) -> None:
        """Run the probes, leave no trace of them in the hooks, and learn what those write to."""
        if not self._code:
            self.model = prepare()
            return
        before = self._read_code(), self._read_model()
        with restoring(self._code, self._opaque):
            self.model = prepare()
            after = self._read_code(), self._read_model()
        written = (old.differences(new) for old, new in zip(before, after, strict=True))
        self._written = self._written.union(*written)

    def _remember(self) -> None:
        started, original = monotonic(), self._original()
        self._settings = self._read_code()
        self._state = (
            self._read_model() if original is None else ModuleState(original, self._written)
        )
        self._read_since(started)

    def _read_since(self, started: float) -> None:
        """Say when a run is next to read the whole model, by how long this reading took."""
        self._due = started + (monotonic() - started) / _SHARE_OF_A_RUN

    def _tensors(self) -> list[Any]:
        """The model's parameters, or once it is gone, those that the caller may still hold."""
        if (original := self._original()) is not None:
            return list(original.parameters())
        alive = (reference() for reference, _ in self.model.identity.shared)
        return [one for one in alive if one is not None]

    def _read_code(self) -> State:
        return State(self._code, self._written, self._opaque)

    def _read_model(self) -> State:
        original = self._original()
        return State({"model": self._tensors() if original is None else original}, self._written)

    def _all_digests(self) -> list[bytes]:
        return list(map(digest_of, self._tensors()))

    def _differences(self) -> list[str]:
        if isinstance(self._state, ModuleState) and self._state.is_current():
            return []
        return self._state.differences(self._read_model())

    def _settings_changed(self) -> bool:
        return bool(self._code and self._settings.differences(self._read_code()))

    def has_changed(self, *, thorough: bool) -> bool:
        started, state = monotonic(), self._state
        unchanged = (
            state.is_current() if isinstance(state, ModuleState) else not self._differences()
        )
        if not unchanged or self._settings_changed():
            return True
        self._used = True
        self._read_since(started)
        if thorough and (self._all_digests() != self._digests or self._logits_moved()):
            self._is_stale = True
        return self._is_stale

    def _logits_moved(self) -> bool:
        """Whether a hook follows something that cannot be read, such as a file."""
        if not self._code:
            return False
        with restoring(self._code, self._opaque):
            return loading.logits_moved(self.model)

    def has_changed_in_a_run(self) -> bool:
        if monotonic() > self._due:
            return self.has_changed(thorough=False)
        trained = isinstance(self._state, ModuleState) and not self._state.has_same_versions()
        return trained or self._settings_changed()

    def updated(self, forget: Callable[[], None]) -> Self:
        new, original, changes = copy.copy(self), self._original(), self._differences()
        if not changes and self._is_stale:
            changes = ["a weight"] * (self._all_digests() != self._digests)
        if changes and original is not None and not (why := self._why_pinned(original)):
            forget()
            new._load(original)
        else:
            if changes:
                new._keep_as_wrapped(changes[0], None if original is None else why)
            if self._settings_changed() or (self._code and (self._is_stale or new._pinned)):
                forget()
                new._probe(lambda: loading.with_new_settings(self.model))
            new._remember()
        new._used, new._is_stale = True, False
        _watches.discard(self)
        _watches.add(new)
        for warning in new.model.warnings:
            if warning not in self.model.warnings:
                warn(warning)
        return new

    def _keep_as_wrapped(self, change: str, why: str | None) -> None:
        """Go on with our own copy of the model. `why` is None if the caller's is gone."""
        name = self.model.name
        if self.model.identity.shared_have_changed():
            raise ModelError(
                f"the weights of {name} have changed in place, and this LM cannot follow them, "
                f"since {why or 'the model has been deleted'}. Call wb.from_transformers again; "
                "to keep the old weights too, wrap a copy.deepcopy of the model"
            )
        self._digests, self._pinned = self._all_digests(), why is not None
        if why:
            warn(
                f"{name} has changed ({change}), and this LM goes on as it was wrapped, since "
                f"{why}. For the model as it is now, call wb.from_transformers again"
            )

    def _why_pinned(self, original: Any) -> str | None:
        """Why the caller must have meant this LM to stay as it was wrapped, if so."""
        if self._wrap.rivals:
            gc.collect()  # one that is only waiting to be collected does not count
        if self._wrap.rivals:
            return "another LM wraps the same model in another state"
        if not self._used and len(code_of(original)) < len(self._code):
            return "a hook was removed before its first use"
        return "it has been kept so before" if self._pinned else None


class _Wrap:
    """One call of `from_transformers`, and the others that found the model in another state."""

    def __init__(self) -> None:
        self.rivals: weakref.WeakSet[_Wrap] = weakref.WeakSet()


_watches: weakref.WeakSet[ModelWatch] = weakref.WeakSet()
