"""The steering lab: one steering at a scale that a slider sets, beside no steering at all."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench.checks import check_number
from workbench.engine.sequence import as_prompt
from workbench.errors import InputError, WorkbenchError
from workbench.lm import LM, Prompt, check_model
from workbench.replay.replayer import JobReplayer
from workbench.runtime.job import Job
from workbench.runtime.loop import finish
from workbench.sampling.stage import Sampler, stage_name
from workbench.steering import Steering, describe_steering
from workbench.text.prompt import common_length
from workbench.trace.run import Run
from workbench.trace.summary import printable
from workbench.widgets import assets, formats
from workbench.widgets.characters import unfinished_in
from workbench.widgets.formats import Json, share, shorten
from workbench.widgets.labs.lab import Lab, context_text, token_json
from workbench.widgets.pieces import read_pieces

_ROWS = 6
"""How many of each distribution's likeliest tokens are shown."""

Probabilities = NDArray[np.float32]


class SteeringLab(Lab):
    """The next token's distribution and the text under `scale * steering`, beside the unsteered.

    Both texts have the same seed, so all that differs is the steering's doing. The slider goes
    from `-max_scale` to `max_scale`.
    """

    _esm = assets.script("labs/steering.js")
    _css = assets.styles(
        "wb-steering-lab", "labs/lab.css", "labs/sampler.css", "labs/diff.css", "labs/steering.css"
    )
    _holds_model = True

    def __init__(
        self,
        lm: LM,
        prompt: Prompt,
        steering: Steering,
        *,
        scale: float = 1.0,
        max_scale: float = 4.0,
        max_tokens: int = 30,
        sampler: Sampler | None = None,
        seed: int = 0,
    ) -> None:
        if not isinstance(steering, Steering):
            raise InputError(f"a SteeringLab takes a wb.Steering, not {steering!r:.80}")
        if not check_number("max_scale", max_scale, minimum=0):
            raise InputError("max_scale must be above 0")
        self._lm, self._start, self._steering = lm, check_model(lm).sequence(prompt), steering
        job = Job.of(None, {"max_tokens": max_tokens, "sampler": sampler, "seed": seed})
        self._job = job.on(lm.engine, as_prompt(self._start, lm.engine))
        self._max_scale, self._problem = float(max_scale), ""
        self._plain, self._changes = self._outcome(None), lm.engine.changes
        self._set_scale(scale)
        super().__init__()

    @property
    def scale(self) -> float:
        """Where the slider is. It can be set."""
        return self._scale

    @scale.setter
    def scale(self, scale: float) -> None:
        self._set_scale(scale)
        self._refresh()

    @property
    def steering(self) -> Steering:
        """The steering at that scale, ready for `generate`."""
        return self._scale * self._steering

    @property
    def runs(self) -> tuple[Run, Run]:
        """The unsteered run and the steered one."""
        return self._plain[0], self._steered[0]

    def __repr__(self) -> str:
        return f"<SteeringLab at a scale of {self._scale:g}>"

    def _set_scale(self, scale: float) -> None:
        steered = self._outcome(self._steering * scale)
        if self._changes != self._lm.engine.changes:
            self._plain, self._changes = self._outcome(None), self._lm.engine.changes
        self._steered, self._scale, self._problem = steered, float(scale), ""

    def _do_scale(self, scale: float) -> None:
        try:
            self._set_scale(scale)
        except WorkbenchError as error:
            self._problem = shorten(f"the scale stays at {self._scale:g}: {error}", 400)

    def _outcome(self, steering: Steering | None) -> tuple[Run, Probabilities]:
        """A run, which leaves `lm.last_run` alone, and the model's odds for its first token."""
        odds = self._lm.sequence(self._start, steering=steering).logprobs().exp().numpy()
        job = replace(self._job, settings=replace(self._job.settings, steering=steering))
        return finish(JobReplayer(self._lm, job).driver()), odds

    def _describe(self) -> Json:
        job = self._job
        facts = [self._lm.engine.name, f"seed {job.seed}", *map(stage_name, job.settings.sampler)]
        return {
            "facts": [shorten(fact, 80) for fact in facts],
            "context": context_text(self._lm.vocab, job.prompt.tokens),
            "scale": self._scale,
            "maxScale": max(self._max_scale, abs(self._scale)),
            "effect": shorten(describe_steering(self.steering), 200),
            "problem": self._problem,
            "rows": self._rows(),
            "texts": _texts(*self.runs),
        }

    def _rows(self) -> list[Json]:
        """The unsteered model's favourites, which hold still under the slider, then the others."""
        (_, plain), (_, steered), vocab = self._plain, self._steered, self._lm.vocab
        tops = (np.argsort(-odds, kind="stable")[:_ROWS].tolist() for odds in (plain, steered))
        pending = unfinished_in(vocab, self._job.prompt.tokens)
        return [
            token_json(vocab, token, pending)
            | {"plain": share(plain[token]), "steered": share(steered[token])}
            for token in dict.fromkeys(token for top in tops for token in top)
        ]


def _texts(*runs: Run) -> list[Json]:
    """Each run's text, cut where the two first differ."""
    start, outputs = len(runs[0].prompt.tokens), [run.outputs[0] for run in runs]
    common, texts = common_length(*(output.tokens for output in outputs)), []
    for run, output in zip(runs, outputs, strict=True):
        path = run.path(output.last_record)[: start + len(output.tokens)]
        pieces = [printable(piece.text) for piece in read_pieces(path).values()][start:]
        parts = {"same": "".join(pieces[:common]), "apart": "".join(pieces[common:])}
        texts.append(parts | {"reason": formats.ending(run, output)})
    return texts
