"""Whether an LM should follow its model, when the caller has wrapped that in several states."""

import gc
from weakref import WeakSet


class Wrap:
    """What is known of one call of `from_transformers`, and of the others on the same model."""

    def __init__(self) -> None:
        self._used = self._keeps_a_hook = self._warned = False
        self._earlier = WeakSet[Wrap]()
        """The earlier wraps that found the model in another state."""
        self._rivals = WeakSet[Wrap]()
        """The later ones that did; and the earlier ones, once they have been used again."""
        self._at_other_settings = WeakSet[Wrap]()
        """The later ones that found only the hooks' settings changed."""

    def note_other_state(self, later: "Wrap") -> None:
        self._rivals.add(later)
        later._earlier.add(self)

    def note_other_settings(self, later: "Wrap") -> None:
        self._at_other_settings.add(later)

    def note_use(self) -> None:
        self._used = True
        for rival in self._rivals:
            rival._rivals.add(self)

    def why_it_stays(self, *, lost_a_hook: bool) -> str | None:
        """Why the LM must stay as it was wrapped, as a clause; or None if it is to follow."""
        if lost_a_hook and not self._used:
            self._keeps_a_hook = True
        if self._keeps_a_hook:
            return "a hook was removed before its first use"
        if _any_alive(self._rivals):
            return "another LM wraps the same model in another state"
        return None

    def should_warn_of_following(self) -> bool:
        """True once, where the caller may have changed the model only to wrap it so."""
        if self._warned or (self._used and not _any_alive(self._earlier)):
            return False
        self._warned = True
        return True

    def should_warn_of_shared_hook(self) -> bool:
        """True once after a later wrap has found a hook of this one's at other settings."""
        shared = _any_alive(self._at_other_settings)
        self._at_other_settings.clear()
        return shared


def _any_alive(wraps: WeakSet[Wrap]) -> bool:
    if wraps:
        gc.collect()  # one that is only waiting to be collected does not count
    return bool(wraps)
