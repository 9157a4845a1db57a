"""A sweep's plan: its arguments, checked before anything runs, and the keys of its cells."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cachetools import LRUCache

from workbench.checks import check_integer
from workbench.errors import InputError, WorkbenchError, describe
from workbench.experiments.strategy import Grid, PerPrompt, Strategy, expand_grid, options_of
from workbench.experiments.sweeps.columns import check_column_name
from workbench.experiments.sweeps.outline import ModelEntry, Outline, StrategyEntry
from workbench.experiments.sweeps.prompts import Item, Row
from workbench.fingerprint import fingerprint
from workbench.lm import LM
from workbench.programs.script import check_program
from workbench.runtime.job import Job
from workbench.text.prompt import EncodedPrompt
from workbench.trace.storage.values import describe_value

_RESERVED_OPTIONS = {"n": "for more samples, give more seeds", "seed": "pass seeds=[...]"}

_fingerprint_before_run: LRUCache[str, str] = LRUCache(maxsize=100_000)
"""Maps a fingerprint after a run to the one before it.

A strategy with a counter or a cache changes as it runs, and its cells must keep their keys.
"""


def _stable_fingerprint(value: object) -> str:
    """A value's fingerprint as it was before any sweep ran it."""
    digest = fingerprint(value)
    return _fingerprint_before_run.get(digest, digest)


@dataclass(frozen=True)
class Variant:
    """A strategy, or one setting of a grid."""

    name: str
    family: str
    parameters: dict[str, Any]
    strategy: Strategy | PerPrompt
    defaults: Mapping[str, Any]

    def job(self, prompt: EncodedPrompt, row: Row, seed: int) -> Job:
        own = self.strategy
        strategy = own.make(dict(row)) if isinstance(own, PerPrompt) else own
        options = {**self.defaults, **options_of(strategy)}
        for name in options.keys() & _RESERVED_OPTIONS.keys():
            raise InputError(f"a sweep has no option {name}: {_RESERVED_OPTIONS[name]}")
        if (program := options.pop("program", None)) is not None:
            check_program(program)
        return Job.of(prompt, program, options | {"seed": seed})

    def digest(self, row: Row) -> str:
        """The fingerprint of the program and all the options, however they were written."""
        try:
            job = self.job(EncodedPrompt([]), row, 0)
        except Exception as error:  # its cells will fail in the same way
            return fingerprint(describe(error))
        return _stable_fingerprint(
            (job.program, job.settings, job.trace, job.limits, self.parameters)
        )


class PlannedCell(NamedTuple):
    """A cell to run."""

    key: str
    variant: Variant
    prompt: EncodedPrompt
    row: Row
    seed: int

    def job(self) -> Job:
        return self.variant.job(self.prompt, self.row, self.seed)


class Plan:
    """A sweep's models, strategies and encoded prompts, with the `Outline` of its cells."""

    def __init__(
        self,
        models: dict[str, LM],
        variants: list[Variant],
        items: list[Item],
        seeds: list[int],
        *,
        keyed: bool,
    ) -> None:
        """Fingerprints are taken only if `keyed`, which a folder needs to recognise cells."""
        for lm in models.values():
            lm.engine.check_open()
        self.models, self.variants = list(models.values()), variants
        if any(item.is_tokens for item in items):
            for other in self.models[1:]:
                self.models[0].vocab.check_same(other.vocab)
        self._prompts = [_encode_all(items, lm) for lm in self.models]
        entries = [
            ModelEntry(name, _stable_fingerprint(lm) if keyed else "")
            for name, lm in models.items()
        ]
        by_row = [_digests(variant, items) if keyed else [] for variant in variants]
        strategies = [
            StrategyEntry(
                v.name, v.family, v.parameters, _strategy_digest(v, digests) if keyed else ""
            )
            for v, digests in zip(variants, by_row, strict=True)
        ]
        count = len(entries) * len(variants) * len(items) * len(seeds)
        keys = self._keys(entries, by_row, seeds) if keyed else map(str, range(count))
        self.outline = Outline(entries, strategies, items, seeds, list(keys))
        self._digests = self._all_digests() if keyed else []

    def _all_digests(self) -> list[str]:
        digests = [_stable_fingerprint(lm) for lm in self.models]
        for variant in self.variants:
            by_row = _digests(variant, self.outline.items)
            digests += [_strategy_digest(variant, by_row), *by_row]
        return digests

    def alias_changed_fingerprints(self) -> None:
        """Map each fingerprint that running has changed back to its value before the sweep."""
        with contextlib.suppress(WorkbenchError):  # then the next sweep says what is wrong
            for before, now in zip(
                self._digests, self._digests and self._all_digests(), strict=True
            ):
                if now != before:
                    _fingerprint_before_run[now] = before

    def _keys(
        self, models: list[ModelEntry], by_row: list[list[str]], seeds: list[int]
    ) -> Iterator[str]:
        for model, prompts in zip(models, self._prompts, strict=True):
            texts = [_prompt_digest(prompt) for prompt in prompts]
            for digests in by_row:
                for (digest, text), seed in itertools.product(
                    zip(digests, texts, strict=True), seeds
                ):
                    yield fingerprint(f"{model.fingerprint} {digest} {text} {seed}")

    def planned(self, cell: int) -> PlannedCell:
        outline, place = self.outline, self.outline.place(cell)
        prompt, row = self._prompts[place.model][place.prompt], outline.items[place.prompt].row
        variant = self.variants[place.strategy]
        return PlannedCell(outline.keys[cell], variant, prompt, row, outline.seeds[place.seed])

    def planned_cells(self, model: int, wanted: set[str]) -> Iterator[PlannedCell]:
        """Yield a model's cells whose keys are in `wanted`, removing each key from it.

        Prompts go in the order of their tokens, so those with a prefix in common are neighbours.
        """
        prompts, seeds, variants = self._prompts[model], len(self.outline.seeds), len(self.variants)
        for prompt in sorted(range(len(prompts)), key=lambda index: prompts[index].tokens):
            for seed, variant in itertools.product(range(seeds), range(variants)):
                cell = ((model * variants + variant) * len(prompts) + prompt) * seeds + seed
                if self.outline.keys[cell] in wanted:
                    wanted.remove(self.outline.keys[cell])
                    yield self.planned(cell)


def _encode_all(items: Sequence[Item], lm: LM) -> list[EncodedPrompt]:
    prompts = []
    for index, item in enumerate(items):
        try:
            prompts.append(item.encode(lm.engine))
        except InputError as error:
            raise InputError(f"prompt {index}: {error}") from error
    return prompts


def _prompt_digest(prompt: EncodedPrompt) -> str:
    images = (note.digest for _, note in prompt.images)
    return fingerprint(repr((prompt.tokens, prompt.roles, *images)))


def _digests(variant: Variant, items: Sequence[Item]) -> list[str]:
    if isinstance(variant.strategy, PerPrompt):
        return [variant.digest(item.row) for item in items]
    return [variant.digest({})] * len(items)


def _strategy_digest(variant: Variant, digests: list[str]) -> str:
    if isinstance(variant.strategy, PerPrompt):
        return _stable_fingerprint((variant.strategy, sorted(variant.defaults.items())))
    return digests[0]


def read_models(given: object) -> dict[str, LM]:
    if isinstance(given, Mapping):
        named = list(given.items())
    else:
        listed = given if isinstance(given, list | tuple) else [given]
        named = [(lm.engine.name if isinstance(lm, LM) else "", lm) for lm in listed]
    if not named or not all(isinstance(name, str) and isinstance(lm, LM) for name, lm in named):
        raise InputError(
            f"expected a model from wb.load or wb.toy, or a dict of them by name, not {given!r:.80}"
        )
    _refuse_repeats([name for name, _ in named], "models are called", "pass a dict to name them")
    return dict(named)


def read_seeds(given: object) -> list[int]:
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed:
        raise InputError(f"seeds must be a list of integers, such as range(4), not {given!r:.80}")
    seeds = [check_integer("a seed", seed, minimum=0) for seed in listed]
    _refuse_repeats(seeds, "seeds are", "they would write the same text")
    return seeds


def read_variants(given: object, defaults: Mapping[str, Any]) -> list[Variant]:
    if not isinstance(given, Mapping) or not given or not all(isinstance(n, str) for n in given):
        raise InputError(
            f'strategies must be a dict by name, such as {{"min-p": [wb.MinP(0.1)]}}, '
            f"not {given!r:.80}"
        )
    defaults = _reusable(defaults)
    Variant("", "", {}, None, defaults).job(EncodedPrompt([]), {}, 0)
    variants = []
    for family, strategy in given.items():
        try:
            settings = expand_grid(strategy) if isinstance(strategy, Grid) else [({}, strategy)]
            variants += [_variant(family, *setting, defaults) for setting in settings]
        except WorkbenchError as error:
            raise type(error)(f"the strategy {family!r}: {error}") from error
    _refuse_repeats([v.name for v in variants], "strategies are called", "their rows would mix")
    return variants


def _variant(
    family: str, parameters: dict[str, Any], strategy: Any, defaults: Mapping[str, Any]
) -> Variant:
    shown = {check_column_name(name, "a parameter"): _plain(v) for name, v in parameters.items()}
    pairs = (f"{n}={v:.10g}" if isinstance(v, float) else f"{n}={v}" for n, v in shown.items())
    name = f"{family} ({', '.join(pairs)})" if shown else family
    variant = Variant(name, family, shown, _reusable(strategy), defaults)
    if not isinstance(strategy, PerPrompt):
        variant.job(EncodedPrompt([]), {}, 0)
    return variant


def _reusable(value: Any) -> Any:
    """Turn iterators into lists, since stages and stop rules are read once for each cell."""
    if isinstance(value, Mapping):
        return {name: _reusable(option) for name, option in value.items()}
    return list(value) if isinstance(value, Iterator) else value


def _plain(value: object) -> object:
    return value if isinstance(value, int | float | str) else describe_value(value)


def _refuse_repeats(values: Sequence[object], what: str, hint: str) -> None:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} {what} {value!r}; {hint}")
