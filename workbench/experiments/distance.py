"""How far strategies are from the true conditional, and at what cost."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.errors import InputError, warn
from workbench.experiments.samples import Samples, take_samples
from workbench.experiments.strategy import Strategy
from workbench.experiments.truth import Truth
from workbench.interrupts import guarded
from workbench.trace import display

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SIMULATIONS = 200
_TOLERABLE_GAP = 0.01


@dataclass(frozen=True, repr=False)
class Distances:
    """From `distance_from_truth`. In a notebook it shows as its table and its figure."""

    table: "pd.DataFrame"
    """A row for each strategy: `total_variation`, `kl`, `no_answer`, `tokens` and `seconds`."""
    shares: "pd.DataFrame"
    """A row for each text: its share under the `truth`, and among each strategy's samples."""
    noise_floor: float
    """The mean total variation of a perfect sampler with as many samples."""

    def figure(self) -> "Figure":
        """The likeliest texts' shares, and each strategy's distance against its cost."""
        made: Figure = display.views().distance_figure(self)
        return made

    def __repr__(self) -> str:
        return f"{self.table.round(4)}\nA perfect sampler would be at {self.noise_floor:.3f}."

    @guarded
    def _ipython_display_(self) -> None:
        from IPython.display import display as show

        show(self.table.round(4), self.figure())


@guarded
def distance_from_truth(
    truth: Truth,
    strategies: Mapping[str, Strategy],
    *,
    samples: int = 400,
    seed: int = 0,
    **options: Any,
) -> Distances:
    """Sample each named strategy under the truth's prompt and constraint, and compare.

    A sample with no valid answer counts in full in the total variation. `kl` is that of the valid
    samples from the truth, in nats. `tokens` and `seconds` are for one sample.
    """
    import pandas as pd

    if not isinstance(truth, Truth):
        raise InputError(f"the truth comes from wb.enumerate_truth, not {truth!r:.80}")
    named = isinstance(strategies, Mapping) and all(isinstance(name, str) for name in strategies)
    if not named or not strategies or "truth" in strategies:
        raise InputError('strategies is a dict from names, other than "truth", to strategies')
    if truth.conditional_left_out > _TOLERABLE_GAP:
        warn(
            f"the truth may lack {truth.conditional_left_out:.0%} of its probability, and each "
            "distance may be off by as much: enumerate it with a larger budget"
        )
    given = {"constraint": truth.constraint, "max_tokens": truth.max_tokens, **options}
    found = {
        name: take_samples(truth.lm, strategy, truth.prompt, samples, seed, given)
        for name, strategy in strategies.items()
    }
    rows = {name: _measure(each, truth.conditional) for name, each in found.items()}
    columns = {
        name: {text: count / samples for text, count in each.texts.items() if text is not None}
        for name, each in found.items()
    }
    shares = pd.DataFrame({"truth": truth.conditional, **columns}).fillna(0.0).rename_axis("text")
    odds = np.array(list(truth.conditional.values()))
    perfect = np.random.default_rng(0).multinomial(samples, odds / odds.sum(), _SIMULATIONS)
    return Distances(
        table=pd.DataFrame.from_dict(rows, orient="index").rename_axis("strategy"),
        shares=shares.sort_values("truth", ascending=False, kind="stable"),
        noise_floor=float(np.abs(perfect / samples - odds).sum(1).mean() / 2),
    )


def _measure(samples: Samples, truth: Mapping[str, float]) -> dict[str, float]:
    total = samples.texts.total()
    valid = {text: count for text, count in samples.texts.items() if text is not None}
    overlap = math.fsum(min(count / total, truth.get(text, 0)) for text, count in valid.items())
    shares = {text: count / sum(valid.values()) for text, count in valid.items()}
    terms = (s * math.log(s / truth[t]) if truth.get(t) else math.inf for t, s in shares.items())
    return {
        "total_variation": 1 - overlap,
        "kl": math.fsum(terms) if valid else math.nan,
        "no_answer": samples.texts[None] / total,
        "tokens": samples.tokens / total,
        "seconds": samples.seconds / total,
    }
