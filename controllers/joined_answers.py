"""Forking and waiting: one branch goes on from what two others wrote."""

from dataclasses import dataclass, field

import workbench as wb


@dataclass
class JoinedAnswers(wb.Controller):
    """Two branches each finish a sentence. A third waits for both, quotes them and concludes.

    The three sentences are stored as the variables `first`, `second` and `conclusion`.
    """

    first: str = " The best thing about it is"
    second: str = " The worst thing about it is"
    conclusion: str = " All in all,"
    sentence_tokens: int = 24
    _forked: bool = field(default=False, init=False)
    _start: wb.Label | None = field(default=None, init=False)

    def step(self, seq: wb.SequenceView) -> wb.Action:
        if not self._forked:
            self._forked = True
            return wb.Fork(3)

        name = ("conclusion", "first", "second")[seq.branch[-1]]
        if name == "conclusion" and not seq.generated:
            if "first" not in seq.variables or "second" not in seq.variables:
                return wb.Wait("first", "second")
            return wb.Splice(seq.variables["first"] + seq.variables["second"])
        if self._start is None:
            self._start = seq.label()
            return wb.Splice(getattr(self, name))

        sentence = seq.text_since(self._start)
        ended = sentence.rstrip().endswith((".", "!", "?"))
        if ended or len(seq.tokens_since(self._start)) >= self.sentence_tokens:
            seq.variables[name] = sentence
            return wb.Stop()
        # An EOS would end the branch before it could store its sentence.
        return wb.Sample(mask=~seq.vocab.eos)
