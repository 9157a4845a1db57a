"""The sampler lab: one step's distribution, under stages that can be changed and reordered."""

from dataclasses import replace
from typing import Any

import torch

from workbench.errors import InputError, SamplerError
from workbench.lm import LM
from workbench.sampling.basic import Temperature, TopK, TopP
from workbench.sampling.chain import as_stages
from workbench.sampling.noise import address
from workbench.sampling.prediction import Prediction
from workbench.sampling.stage import Sampler, Stage
from workbench.text.prompt import Prompt
from workbench.trace.draw import Draw
from workbench.trace.run import Run
from workbench.trace.summary import printable
from workbench.widgets import assets
from workbench.widgets.formats import Json, shorten
from workbench.widgets.labs.chart import SamplerChart, probabilities
from workbench.widgets.labs.lab import Lab, context_text
from workbench.widgets.labs.lookup import named_tokens
from workbench.widgets.labs.mixture import Mixture, mixture
from workbench.widgets.labs.stage_list import StageList

_STARTING_STAGES = (Temperature(0.8), TopK(40), TopP(0.9))


class SamplerLab(Lab):
    """One step's real distribution, with sliders for its stages.

    `SamplerLab(lm, prompt)` shows the token after a prompt. `SamplerLab(run, record_id)` shows a
    draw of a run, by default its first, with the mask, the stages and the noise that it had.
    `sampler` gives other stages to start from.
    """

    _esm = assets.script("labs/sampler.js")
    _css = assets.styles("wb-sampler-lab", "labs/lab.css", "labs/sampler.css")

    def __init__(
        self, source: LM | Run, at: Prompt | int | None = None, sampler: Sampler | None = None
    ) -> None:
        if isinstance(source, LM):
            self._draw = _first_draw(source, "" if at is None else at)
            self._facts = [source.engine.name, "seed 0"]
        elif isinstance(source, Run):
            given: Any = _first_drawn(source) if at is None else at
            record = source.record(given).id
            self._draw = source.revisit(record)
            self._facts = [source.model, f"record {record}", f"seed {source.seed}"]
        else:
            raise InputError(f"a SamplerLab takes an LM or a Run, not {source!r:.80}")
        self._stages, self._query = StageList(), ""
        self._starting = self._draw.stages if sampler is None else as_stages(sampler)
        self._stages.fill(self._starting)
        super().__init__()

    @property
    def sampler(self) -> list[Stage]:
        """The stages that are switched on, in order, ready for `generate`. It can be set."""
        return [slot.stage for slot in self._stages.active]

    @sampler.setter
    def sampler(self, sampler: Sampler | None) -> None:
        self._starting = as_stages(sampler)
        self._do_reset()
        self._refresh()

    @property
    def probabilities(self) -> torch.Tensor:
        """What runs draw from: float32, [vocabulary]; all zero if no token is left."""
        return torch.from_numpy(probabilities(self._mixture(self.sampler).chain.final)).float()

    def __repr__(self) -> str:
        return f"<SamplerLab of {self.sampler!r:.200}>"

    def _do_turn(self, slot: int, field: str, value: float) -> None:
        if found := self._stages.find(slot):
            found.set_parameter(field, value)

    def _do_switch(self, slot: int, on: bool) -> None:
        if found := self._stages.find(slot):
            found.on = on

    def _do_move(self, slot: int, by: int) -> None:
        if found := self._stages.find(slot):
            self._stages.move(found, by)

    def _do_remove(self, slot: int) -> None:
        if found := self._stages.find(slot):
            self._stages.slots.remove(found)

    def _do_add(self, entry: int) -> None:
        self._stages.add(entry)

    def _do_reset(self) -> None:
        self._stages.fill(self._starting)

    def _do_query(self, query: str) -> None:
        self._query = query

    def _mixture(self, stages: list[Stage]) -> Mixture:
        states = self._stages.carry_states(self._draw.memory)
        return mixture(replace(self._draw, memory=states), stages)

    def _mixture_until_failure(self) -> tuple[Mixture, Json | None]:
        """The distributions as far as the first stage that fails, and that stage's error."""
        slots, failure = self._stages.active, None
        while True:
            try:
                return self._mixture([slot.stage for slot in slots]), failure
            except SamplerError as error:
                failure = {"slot": slots.pop().id, "problem": shorten(str(error), 400)}

    def _asked(self) -> tuple[list[int], str | None]:
        try:
            tokens = named_tokens(self._draw.vocab, self._query) if self._query else []
        except InputError as error:
            return [], printable(f"There is no such token: {error}.")
        return tokens[:1], f"That is {len(tokens)} tokens; the first is marked." * (len(tokens) > 1)

    def _describe(self) -> Json:
        mixed, failure = self._mixture_until_failure()
        chart, (asked, remark) = SamplerChart(self._draw, mixed), self._asked()
        names = ["model", "mask", *(slot.name for slot in self._stages.active)]
        return {
            **self._stages.describe(),
            "facts": [printable(fact) for fact in self._facts],
            "context": context_text(self._draw.vocab, self._draw.history),
            "failure": failure,
            "masked": self._draw.mask is not None,
            "levels": [{**level, "name": names[i]} for i, level in enumerate(chart.levels())],
            "bars": chart.bars(asked),
            "curve": chart.curve(),
            "winner": None if chart.winner is None else chart.token(chart.winner),
            "query": self._query,
            "remark": " ".join(filter(None, [remark, mixed.remark])),
        }


def _first_draw(lm: LM, prompt: Any) -> Draw:
    """The draw that `lm.generate(prompt, seed=0)` begins with."""
    sequence, drawable = lm.sequence(prompt), lm.vocab.table.drawable
    return Draw(
        model=Prediction(sequence.logprobs().numpy()),
        mask=None if drawable is None else drawable.mask,
        stages=_STARTING_STAGES,
        history=tuple(sequence.tokens),
        start=len(sequence),
        vocab=lm.vocab,
        key=address(address(0, sequence.tokens), (0,), 0),
    )


def _first_drawn(run: Run) -> int:
    for record in run.records:
        if record.vocab_size is not None:
            return record.id
    raise InputError("this run recorded no draw: it has no trace, or all its tokens were forced")
