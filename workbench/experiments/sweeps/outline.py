"""Which cells a sweep has, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from workbench.experiments.sweeps.prompts import Item


class ModelEntry(NamedTuple):
    """A model of a sweep, as a folder records it."""

    name: str
    fingerprint: str


class StrategyEntry(NamedTuple):
    """A strategy of a sweep, as a folder records it."""

    name: str
    family: str
    parameters: dict[str, Any]
    fingerprint: str


class CellIndex(NamedTuple):
    """A cell's index along each axis."""

    model: int
    strategy: int
    prompt: int
    seed: int


@dataclass(frozen=True)
class Outline:
    """A sweep's axes and the keys of its cells.

    Cells are numbered by model, then strategy, prompt and seed.
    """

    models: list[ModelEntry]
    strategies: list[StrategyEntry]
    items: list[Item]
    seeds: list[int]
    keys: list[str]
    """Each cell's key. In a folder, a digest of everything that decides what the cell writes."""

    @property
    def parameters(self) -> list[str]:
        """The parameter names of all the grids, in the order in which they first come."""
        return list(dict.fromkeys(name for one in self.strategies for name in one.parameters))

    def place(self, cell: int) -> CellIndex:
        rest, seed = divmod(cell, len(self.seeds))
        rest, prompt = divmod(rest, len(self.items))
        return CellIndex(*divmod(rest, len(self.strategies)), prompt, seed)

    def cell(self, model: str, strategy: str, prompt: int, seed: int) -> int:
        models, strategies, seeds = self._indices
        row = (models[model] * len(strategies) + strategies[strategy]) * len(self.items) + prompt
        return row * len(seeds) + seeds[seed]

    @cached_property
    def _indices(self) -> list[dict[Any, int]]:
        axes: list[list[Any]] = [
            [m.name for m in self.models],
            [s.name for s in self.strategies],
            self.seeds,
        ]
        return [{label: index for index, label in enumerate(axis)} for axis in axes]

    def changes_since(self, old: "Outline") -> list[str]:
        """Describe the models, strategies and prompts that kept their name or place but changed."""
        changes = [f"the model {name!r}" for name in _changed(old.models, self.models)]
        digests = [{model.fingerprint for model in one.models} for one in (old, self)]
        if not changes and digests[0].isdisjoint(digests[1]):
            changes.append("the model")
        changes += [f"the strategy {name!r}" for name in _changed(old.strategies, self.strategies)]
        had, has = ({item.text for item in outline.items} for outline in (old, self))
        if count := min(len(had - has), len(has - had)):
            changes.append(f"{count} of the prompts")
        return changes


def _changed(
    before: Sequence[ModelEntry | StrategyEntry], now: Sequence[ModelEntry | StrategyEntry]
) -> list[str]:
    known = {entry.name: entry.fingerprint for entry in before}
    return [e.name for e in now if known.get(e.name, e.fingerprint) != e.fingerprint]
