"""Retries: going back when a judge refuses a value that the masks let through.

Fresh noise is not enough, since a greedy or confident model would write the same again. So each
refused text is banned, and the token that would complete it is masked. Near misses of a string or
number could use up the retries, so after two failures its first character is banned too. That ban
is tentative, and is lifted if it leaves no way on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from workbench.constraints.matcher import Fault
from workbench.constraints.named_tokens import cut
from workbench.constraints.state import ConstraintState
from workbench.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Retries:
    """The retries of one constrained text so far, and the bans that came of them."""

    count: int = 0
    bans: tuple[bytes, ...] = ()
    """Beginnings that the constrained text may no longer have."""
    tentative_bans: tuple[bytes, ...] = ()
    bans_tentatively: bool = True
    unfinished: frozenset[bytes] = frozenset()
    """Refused numbers at the very end of the text, which more digits might mend."""
    places: frozenset[bytes] = frozenset()
    """The texts before the values that were refused."""

    def banned_tokens(
        self, vocab: Vocabulary, escapes: Mapping[int, bytes], text: bytes
    ) -> list[int]:
        bans = self.bans + self.tentative_bans
        rests = tuple(ban[len(text) :] for ban in bans if ban.startswith(text))
        named = [token for token, escape in escapes.items() if escape.startswith(rests)]
        return [token for rest in rests for token in vocab.starting_with(rest)] + named

    def after(
        self, start: ConstraintState, text: bytes, fault: Fault | None
    ) -> tuple[Self, int] | None:
        """One more retry, and the offset to write again from. None if there was no choice.

        With no `fault`, it is the bans themselves that have left no way on.
        """
        retries = replace(self, count=self.count + 1)
        if fault is None and self.tentative_bans:
            earliest = min(len(text), *map(len, self.tentative_bans)) - 1
            return replace(retries, tentative_bans=(), bans_tentatively=False), max(0, earliest)
        first = end = len(text)
        if fault:
            first, end = first - fault.start, end - fault.end
        atomic = bool(fault and fault.atomic)

        def is_choice(offset: int) -> bool:
            return len(start.feed(cut(text, 0, offset)).next_bytes()) > 1

        if atomic and self.bans_tentatively and text[:first] in self.places:
            choices = (o for o in range(first, end) if text[o : o + 1] != b'"' and is_choice(o))
            if (offset := next(choices, None)) is not None:
                retries = replace(
                    retries, tentative_bans=(*self.tentative_bans, text[: offset + 1])
                )
        retries = replace(retries, places=self.places | {text[:first]})
        newly_refused_at_end = fault and not fault.end and text not in self.unfinished
        if newly_refused_at_end and start.feed(text).can_continue:
            return replace(retries, unfinished=self.unfinished | {text}), first
        if atomic and text[end - 1 : end].isdigit():
            end = min(end + 1, len(text))  # with what ended the number, or 3 would ban 30
        while end and not is_choice(end - 1):
            end -= 1
        if not end:
            return None
        return replace(retries, bans=(*self.bans, text[:end])), min(first, end - 1)
