"""A thinking budget, by budget forcing (Muennighoff et al., 2025)."""

from dataclasses import dataclass
from typing import Any

import workbench as wb
from controllers._checks import check_counts, check_kind


@dataclass
class ThinkingBudget(wb.Script):
    """Lets the model think for `least` to `most` tokens, then closes the thought and answers.

    A model that stops too soon is given the `nudge`, whose tokens count. With None for `opening`
    and `closing`, the markers are those of the model's chat format. A text is written as the
    model's own token where it has one. The run's constraint, `tool_choice`, stop rules and
    `max_tokens` apply to the answer alone. The output is annotated with the `thought_tokens` and
    the `answer`.
    """

    most: int = 64
    least: int = 0
    opening: str | None = "<think>"
    closing: str | None = "</think>"
    nudge: str = " Wait,"

    def __post_init__(self) -> None:
        check_counts(self, "least", least=0)
        check_counts(self, "most", least=self.least)
        for name in ("opening", "closing", "nudge"):
            check_kind(self, name, str, "a string", optional=name != "nudge")
        if self.closing == "" or not self.nudge:
            raise wb.InputError("ThinkingBudget needs a closing and a nudge that are not empty")

    async def main(self, seq: wb.ScriptSequence) -> None:
        if self.opening is None:
            seq.open_thought()
        elif not seq.in_thought:  # or else the chat template has opened it
            seq.append(_marker(seq.vocab, self.opening))
        own = seq.chat_format.end_of_thought if seq.chat_format else ""
        if not (self.closing or own):
            raise wb.InputError("this model has no known end of a thought: give a closing")
        closing, start = _marker(seq.vocab, self.closing or own), len(seq)
        free: Any = {"constraint": None, "think": None, "tool_choice": "unconstrained"}
        while (room := start + self.most - len(seq)) > 0:
            thought = await seq.gen(max_tokens=room, stop=closing, keep_stop=False, **free)
            is_cut = thought.finish_reason in ("context_full", "budget")
            if is_cut or len(seq) - start >= self.least:
                break
            seq.append(seq.vocab.encode(self.nudge)[: start + self.most - len(seq)])
        seq.annotate(thought_tokens=len(seq) - start)
        if self.closing is None:
            seq.close_thought()
        else:
            seq.append(closing)
        seq.annotate(answer=str(await seq.gen()))


def _marker(vocab: wb.Vocabulary, text: str) -> int | str:
    try:
        return vocab.special(text)
    except wb.InputError:
        return text
