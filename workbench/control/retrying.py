"""Going back when a judge refuses a value that the masks let through.

Fresh noise is not enough, since a greedy or confident model would write the same again. So each
refused text is banned, and the token that would complete it is masked.
"""

from dataclasses import dataclass, replace
from typing import Self

from workbench.constraints.matcher import Fault
from workbench.constraints.state import ConstraintState
from workbench.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Retries:
    bans: tuple[bytes, ...] = ()
    """Beginnings that the constrained text may no longer have, one for each retry."""
    places: frozenset[bytes] = frozenset()
    """The texts before the values that were refused."""

    def banned_tokens(self, vocab: Vocabulary, text: bytes) -> list[int]:
        rests = (ban[len(text) :] for ban in self.bans if ban.startswith(text))
        return [token for rest in rests for token in vocab.starting_with(rest)]

    def after(self, start: ConstraintState, text: bytes, fault: Fault) -> tuple[Self, int] | None:
        """With one more ban; and the offset to write again from. None if there was no choice."""
        first, end = len(text) - fault.start, len(text) - fault.end

        def is_choice(offset: int) -> bool:
            return len(start.feed(text[:offset]).next_bytes()) > 1

        if fault.atomic and (text[:first] in self.places or not fault.end):
            # Near misses of a string or number would use up the retries, so change how it starts.
            choices = (offset for offset in range(first, end) if is_choice(offset))
            end = next((o + 1 for o in choices if text[o : o + 1] != b'"'), end)
        elif fault.atomic and text[end - 1 : end].isdigit():
            end += 1  # with what ended the number, or 3 would ban 30
        while end and not is_choice(end - 1):
            end -= 1
        if not end:
            return None
        retries = replace(self, bans=(*self.bans, text[:end]), places=self.places | {text[:first]})
        return retries, min(first, end - 1)
