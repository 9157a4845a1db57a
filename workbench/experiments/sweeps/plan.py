"""A sweep's plan: its arguments, checked before anything runs, and the keys of its cells."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from workbench.checks import check_integer
from workbench.constraints.constraint import Text
from workbench.engine.engine import Engine
from workbench.errors import InputError, ModelError, WorkbenchError, describe
from workbench.experiments.strategy import Grid, Label, PerPrompt, Strategy, expand_grid, options_of
from workbench.experiments.sweeps.columns import check_column_name
from workbench.experiments.sweeps.keys import Digest, stored_digests
from workbench.experiments.sweeps.outline import ModelEntry, Outline, StrategyEntry
from workbench.experiments.sweeps.prompts import Item, Row
from workbench.experiments.sweeps.signatures import KnownModels
from workbench.fingerprint import fingerprint
from workbench.generation.options import RunOptions, Settings
from workbench.generation.replies import started
from workbench.lm import LM
from workbench.programs.script import check_program
from workbench.runtime.job import Job
from workbench.text.chat_formats import is_added
from workbench.text.chat_options import ChatOptions
from workbench.text.prompt import EncodedPrompt

Entry = TypeVar("Entry", ModelEntry, StrategyEntry)

_RESERVED_OPTIONS = {"n": "for more samples, give more seeds", "seed": "pass seeds=[...]"}


@dataclass(frozen=True)
class Variant:
    """A strategy, or one setting of a grid."""

    name: str
    family: str
    labels: dict[str, Label]
    strategy: Strategy | PerPrompt
    defaults: Mapping[str, Any]

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: label.shown for name, label in self.labels.items()}

    def job(self, row: Row, seed: int) -> Job:
        own = self.strategy
        strategy = own.make(dict(row)) if isinstance(own, PerPrompt) else own
        options = {**self.defaults, **options_of(strategy)}
        for name in options.keys() & _RESERVED_OPTIONS.keys():
            raise InputError(f"a sweep has no option {name}: {_RESERVED_OPTIONS[name]}")
        if (program := options.pop("program", None)) is not None:
            check_program(program)
        return Job.of(program, options | {"seed": seed})

    def check_fits(self, engine: Engine) -> None:
        """Refuse a steering or layers that the model cannot take, before any cell runs."""
        own = {} if isinstance(self.strategy, PerPrompt) else options_of(self.strategy)
        given = {**self.defaults, **own}
        settings = Settings().updated({name: given.get(name) for name in ("steering", "layers")})
        try:
            engine.fit_steering(settings.steering)
            engine.fit_layers(settings.layers)
        except InputError as error:
            raise InputError(f"the strategy {self.name!r} on {engine.name}: {error}") from error

    def digests(self, items: Sequence[Item]) -> list[Digest]:
        """The strategy's own, and then that of each row's program and options."""
        if isinstance(self.strategy, PerPrompt):
            own = Digest.of((self.strategy, sorted(self.defaults.items())))
            return [own, *(self._digest(item.row) for item in items)]
        return [self._digest({})] * (1 + len(items))

    def _digest(self, row: Row) -> Digest:
        try:
            job = self.job(row, 0)
        except Exception as error:  # its cells will fail in the same way
            return Digest.of(describe(error))
        parameters = {name: label.key for name, label in self.labels.items()}
        digest = Digest.of((job.program, job.settings, job.trace, job.limits, parameters))
        return digest._replace(constrained=job.settings.constraint is not None)


class PlannedCell(NamedTuple):
    """A cell to run."""

    key: str
    variant: Variant
    prompt: EncodedPrompt
    row: Row
    seed: int

    def job(self, engine: Engine) -> Job:
        return self.variant.job(self.row, self.seed).on(engine, self.prompt)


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
        date: str | None,
    ) -> None:
        """Fingerprints are taken only if `keyed`, which a folder needs to recognise cells.

        `date` is the day that chat templates take for today, unless the options give one.
        """
        for lm in models.values():
            lm.engine.check_open()
            lm.engine.refresh()
            for variant in variants:
                variant.check_fits(lm.engine)
        self.models, self.variants = list(models.values()), variants
        if any(item.is_tokens for item in items):
            for other in self.models[1:]:
                self.models[0].vocab.check_same(other.vocab)
        self.date = date
        # A strategy with options of its own renders a prompt again, and has those in its digest.
        defaults = variants[0].defaults.items()
        shared = Settings().updated({k: v for k, v in defaults if k != "program"}, RunOptions)
        shared = replace(shared, chat=replace(shared.chat, date=shared.chat.date or date))
        self._prompts = [_encode_all(items, lm, shared) for lm in self.models]
        count = len(models) * len(variants) * len(items) * len(seeds)
        self.outline = Outline(
            [ModelEntry(name, "") for name in models],
            [StrategyEntry(v.name, v.family, v.parameters, "") for v in variants],
            items,
            seeds,
            list(map(str, range(count))),
        )
        self.digests = self._take_digests() if keyed else []
        """For each model a list of one, and then each strategy's."""
        self._changes = {e: e.changes for own in self.digests for d in own for e in d.engines}

    def _take_digests(self) -> list[list[Digest]]:
        strategies = (variant.digests(self.outline.items) for variant in self.variants)
        return [*([Digest.of(lm)] for lm in self.models), *strategies]

    def use(self, digests: list[list[Digest]], known: KnownModels) -> None:
        """Make the cells' keys from these digests, for a folder that knows these models."""
        stored, outline = stored_digests(known), self.outline
        names = [list(map(stored, own)) for own in digests]
        models, strategies = names[: len(self.models)], names[len(self.models) :]
        kinds = {own.constrained for row in digests[len(models) :] for own in row[1:]}
        keys = [
            fingerprint(f"{model} {digest} {texts[own.constrained][row]} {seed}")
            for (model,), lm, prompts in zip(models, self.models, self._prompts, strict=True)
            for texts in [{kind: _prompt_digests(lm.engine, prompts, kind) for kind in kinds}]
            for (_, *by_row), (_, *owns) in zip(strategies, digests[len(models) :], strict=True)
            for row, (digest, own) in enumerate(zip(by_row, owns, strict=True))
            for seed in outline.seeds
        ]
        self.digests = digests
        self.outline = replace(
            outline,
            models=list(map(_with_fingerprint, outline.models, models)),
            strategies=list(map(_with_fingerprint, outline.strategies, strategies)),
            keys=keys,
        )

    def check_models_unchanged(self) -> None:
        """Raise a ModelError if a model is no longer the one that the keys stand for."""
        for engine, changes in self._changes.items():
            if engine.changes != changes:
                raise ModelError(
                    f"{engine.name} has changed during the sweep ({engine.last_change}), so the "
                    "folder cannot take its later cells; run one sweep for each state of the model"
                )

    def remember_drift(self) -> None:
        """Note each digest that running has changed, with the one that the keys were made from."""
        if self.digests:
            with contextlib.suppress(WorkbenchError):  # then the next sweep says what is wrong
                now, before = map(
                    itertools.chain.from_iterable, (self._take_digests(), self.digests)
                )
                for digest, used in zip(now, before, strict=True):
                    digest.remember_as(used)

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


def _encode_all(items: Sequence[Item], lm: LM, shared: Settings) -> list[EncodedPrompt]:
    prompts = []
    for index, item in enumerate(items):
        try:
            prompts.append(item.encode(lm.engine, shared.chat, shared.think))
        except InputError as error:
            raise InputError(f"prompt {index}: {error}") from error
    return prompts


def _prompt_digests(engine: Engine, prompts: list[EncodedPrompt], constrained: bool) -> list[str]:
    """Their digests as they are, or as they are under a constraint, which closes a thought."""
    if constrained:
        bare = (replace(p, chat=p.chat and replace(p.chat, options=ChatOptions())) for p in prompts)
        prompts = [started(engine, prompt, Settings(constraint=Text(""))) for prompt in bare]
    return list(map(_prompt_digest, prompts))


def _prompt_digest(prompt: EncodedPrompt) -> str:
    images = (note.digest for _, note in prompt.images)
    format = prompt.chat.format if prompt.chat else None
    added = [format] if is_added(format) else []
    return fingerprint(repr((prompt.tokens, prompt.roles, *images, *added)))


def _with_fingerprint(entry: Entry, digests: list[str]) -> Entry:
    return entry._replace(fingerprint=digests[0])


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
    Variant("", "", {}, None, defaults).job({}, 0)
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
    family: str, labels: dict[str, Label], strategy: Any, defaults: Mapping[str, Any]
) -> Variant:
    shown = {check_column_name(name, "a parameter"): v.shown for name, v in labels.items()}
    pairs = (f"{n}={v:.10g}" if isinstance(v, float) else f"{n}={v}" for n, v in shown.items())
    name = f"{family} ({', '.join(pairs)})" if shown else family
    variant = Variant(name, family, labels, _reusable(strategy), defaults)
    if not isinstance(strategy, PerPrompt):
        variant.job({}, 0)
    return variant


def _reusable(value: Any) -> Any:
    """Turn iterators into lists, since stages and stop rules are read once for each cell."""
    if isinstance(value, Mapping):
        return {name: _reusable(option) for name, option in value.items()}
    return list(value) if isinstance(value, Iterator) else value


def _refuse_repeats(values: Sequence[object], what: str, hint: str) -> None:
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} {what} {value!r}; {hint}")
