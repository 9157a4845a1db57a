"""One draw in full, as data. A Run itself keeps only the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.sampling.chain import SamplerChain, StageStates
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Stage
from workbench.text.token_set import Mask
from workbench.text.vocabulary import Vocabulary
from workbench.trace.recorder import NamedMask


@dataclass(frozen=True, eq=False, repr=False)
class Draw:
    """All that decides a draw: a row of logits, a mask, stages, and the address of its noise."""

    model: Prediction
    """The model's distribution: `model.logits` has an entry for every token."""
    mask: Mask | None
    """What all the masks together allowed; None if there was none."""
    stages: tuple[Stage, ...]
    history: Sequence[int]
    """The tokens before it."""
    start: int
    """How many of those are the prompt."""
    vocab: Vocabulary
    key: int
    """The address of its noise."""
    memory: StageStates = ()
    masks: tuple[NamedMask, ...] = ()
    """The parts of `mask`."""

    def funnel(self, stages: Sequence[Stage] | None = None) -> SamplerChain:
        """The distribution after the mask and after each stage: its own stages, or these."""
        chain = SamplerChain(self.model, self.mask)
        self.run(chain, self.stages if stages is None else stages)
        return chain

    def run(self, chain: SamplerChain, stages: Sequence[Stage]) -> None:
        """Add stages to one of its chains."""
        chain.run(
            stages,
            tokens=self.history,
            start=self.start,
            vocab=self.vocab,
            key=self.key,
            memory=self.memory,
        )

    def __repr__(self) -> str:
        return f"<Draw after {len(self.history):,} tokens>"
