"""Ready-made metrics, as `wb.metrics`. Words are what lies between whitespace."""

import json
import math
import numbers
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any

from workbench.checks import check_integer
from workbench.constraints.binding import token_names
from workbench.constraints.constraint import Constraint, check_constraint
from workbench.errors import InputError, WorkbenchError
from workbench.experiments.scoring import (
    Cell,
    Metric,
    as_function,
    as_metric,
    attempt_each,
    attempts_of,
    check_attempts,
    check_columns,
    item_of,
    of_each,
)
from workbench.experiments.sweeps import measuring
from workbench.experiments.traits import LOGPROB, NOT_NEGATIVE, PERPLEXITY, SHARE, Traits
from workbench.interrupts import guarded
from workbench.lm import LM, check_model
from workbench.trace.records import as_read
from workbench.trace.unsaved import Unsaved

__all__ = [
    "across_seeds",
    "distinct",
    "diversity",
    "exact_match",
    "extracted",
    "last_number",
    "logprob",
    "majority_at",
    "of_answer",
    "pass_at",
    "perplexity",
    "repetition",
    "same_json",
    "same_number",
    "self_bleu",
    "valid",
    "words",
]

Extractor = str | Callable[[str], Any]
"""A function of the text, or a pattern: its first match, or the first group of that."""

_SHARE = Traits(SHARE)
_NUMBER = re.compile(
    r"(?:(?<!\w)([-\u2212])[$€£]?)?(\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)", re.ASCII
)


def last_number(text: str) -> Fraction | Decimal | None:
    """The last number in a text, by value, so that 1,000 and 1000.0 are one answer.

    It is a Fraction, or a Decimal if it has more digits than Python will print of an integer.
    """
    if not isinstance(text, str):
        raise InputError(f"last_number takes a text, such as cell.text, not {text!r:.80}")
    if not (found := _NUMBER.findall(text)):
        return None
    minus, digits = found[-1]
    whole, _, decimals = digits.replace(",", "").partition(".")
    digits = f"{whole.lstrip('0') or 0}.{decimals.rstrip('0')}"
    number = Decimal(f"-{digits}" if minus else digits)
    return Fraction(number) if len(digits) <= sys.int_info.default_max_str_digits else number


def _extractor(extract: Extractor) -> Callable[[str], str | None]:
    if callable(extract):
        return lambda text: None if (found := extract(text)) is None else str(found)
    return as_function(extract)


def _answer(cell: Cell, column: str) -> Any:
    answer = cell.row[column]
    if answer is None or (isinstance(answer, float) and math.isnan(answer)):
        raise InputError(f"the column {column!r} has no value")
    if isinstance(answer, Unsaved):
        raise InputError(f"the folder could not keep the answer {answer.description}")
    # pandas makes floats of whole numbers as soon as one in their column is missing or is not.
    whole = isinstance(answer, float) and answer.is_integer()
    return int(Decimal(str(answer))) if whole else answer  # int(1e23) is not 10**23


def _answers(cell: Cell, column: str) -> Iterable[Any]:
    answer = _answer(cell, column)
    return answer if isinstance(answer, list | tuple | set | frozenset) else [answer]


def _number_in(answer: object) -> Fraction | Decimal:
    exact = isinstance(answer, float | Fraction)
    if (number := Fraction(str(answer)) if exact else last_number(str(answer))) is None:
        raise InputError(f"the answer {answer!r:.60} holds no number")
    return number


def extracted(extract: Extractor) -> Metric:
    """A column of text: the answer that is found in each cell, if any is."""
    find = _extractor(extract)
    return of_each("extracted", lambda cell: find(cell.text))


def exact_match(
    column: str = "answer", *, extract: Extractor = str, ignore_case: bool = False
) -> Metric:
    """Whether the text, or what is extracted, is the answer or one of a list of them.

    Whitespace at either end does not count.
    """
    find = _extractor(extract)

    def plain(text: object) -> str:
        return str(text).strip().casefold() if ignore_case else str(text).strip()

    def matches(cell: Cell) -> bool:
        answers, found = _answers(cell, column), find(cell.text)
        return found is not None and plain(found) in map(plain, answers)

    return of_each("exact_match", matches, column).having(_SHARE)


def same_number(column: str = "answer", *, extract: Extractor = str) -> Metric:
    """Whether the last number in the text is the last in the answer, as GSM8K is scored."""
    # As text, the Fraction that `last_number` makes of 0.5 would end in the number 2.
    find = _extractor(str if extract is last_number else extract)

    def matches(cell: Cell) -> bool:
        expected = _number_in(_answer(cell, column))
        return last_number(find(cell.text) or "") == expected

    return of_each("same_number", matches, column).having(_SHARE)


def _json_value(text: str) -> Any:
    """JSON as a value to compare. Numbers are exact, and in tuples, or true would equal 1."""

    def number(digits: str) -> tuple[Decimal]:
        return (Decimal(digits),)

    return json.loads(text, parse_int=number, parse_float=number, parse_constant=lambda c: (c,))


def same_json(column: str = "answer", *, extract: Extractor = str) -> Metric:
    """Whether the text is JSON with the answer's value, whatever its spacing and order of keys."""
    find = _extractor(extract)

    def matches(cell: Cell) -> bool:
        answer = _answer(cell, column)
        expected = _json_value(answer if isinstance(answer, str) else json.dumps(answer))
        try:
            return bool(_json_value(find(cell.text) or "") == expected)
        except (ValueError, RecursionError, InvalidOperation):  # the last: an endless exponent
            return False

    return of_each("same_json", matches, column).having(_SHARE)


def valid(constraint: Constraint) -> Metric:
    """Whether the text satisfies the constraint, whether or not it was written under it."""
    check_constraint(constraint)
    metric = of_each("valid", lambda cell: constraint.matches(_text_for(constraint, cell)))
    return metric.having(_SHARE)


def _text_for(constraint: Constraint, cell: Cell) -> str | bytes:
    """A cell's text, with the tokens that the constraint names if it was written under them."""
    outputs = cell.run.outputs if token_names(constraint) else []
    own = outputs[0].constraint if outputs else None
    same_names = isinstance(own, Constraint) and token_names(own) == token_names(constraint)
    return as_read(outputs[0]) if same_names else cell.text


def words() -> Metric:
    """The length in words, which unlike `tokens` compares across vocabularies."""
    return of_each("words", lambda cell: len(cell.text.split())).having(Traits(NOT_NEGATIVE))


def _prompt_for(lm: LM, cell: Cell) -> tuple[Any, dict[str, Any]]:
    """A cell's prompt for another model, with the options that its template had."""
    item = item_of(cell)
    if not item.is_messages:
        return item.encode_for_another(lm.engine), {}
    names = {"tools", "template_options", "date"}
    names |= {"think"} if lm.chat_format and lm.chat_format.thought else set()
    return item.prompt, {k: v for k, v in cell.run.settings.items() if k in names}


def _judged(lm: LM, name: str, value: Callable[[float, int], float]) -> Metric:
    check_model(lm)

    def together(cells: Sequence[Cell]) -> list[float]:
        prompt, options = _prompt_for(lm, cells[0])
        texts = [lm.vocab.to_tokens(cell.text) for cell in cells]
        scores = iter(lm.score(prompt, [t for t in texts if t], **options) if any(texts) else [])
        return [value(next(scores) if text else 0.0, len(text)) for text in texts]

    def measure(cells: Sequence[Cell]) -> list[Any]:
        try:
            return together(cells)
        except WorkbenchError:  # one text that is too long for the judge fails the whole batch
            return attempt_each(lambda cell: together([cell])[0], cells)

    return Metric(name, measure)


def logprob(lm: LM) -> Metric:
    """The text's logprob after the prompt under a second model, in that model's own tokens."""
    return _judged(lm, "judged_logprob", lambda total, _: total).having(Traits(LOGPROB))


def perplexity(lm: LM) -> Metric:
    """The text's perplexity after the prompt under a second model, in that model's own tokens."""
    return _judged(lm, "judged_perplexity", measuring.perplexity).having(Traits(PERPLEXITY))


def _distinct_share(texts: Sequence[str], n: int) -> float:
    """The share of the texts' word n-grams that are distinct; NaN if they have none."""
    split = [text.split() for text in texts]
    grams = [tuple(words[i : i + n]) for words in split for i in range(len(words) - n + 1)]
    return len(set(grams)) / len(grams) if grams else math.nan


def repetition(n: int = 2) -> Metric:
    """The share of a text's word n-grams that repeat an earlier one (rep-n)."""
    n = check_integer("n", n, minimum=1)
    return of_each("repetition", lambda cell: 1 - _distinct_share([cell.text], n)).having(_SHARE)


def diversity() -> Metric:
    """The product of 1 - rep-n for n = 2, 3 and 4 (Su et al., 2022), from 0 to 1."""
    return of_each(
        "diversity", lambda cell: math.prod(_distinct_share([cell.text], n) for n in (2, 3, 4))
    ).having(_SHARE)


def of_answer(metric: Metric | Callable[[Cell], Any]) -> Metric:
    """The metric of a chat model's answer alone, without its thought and its tool calls."""
    inner = as_metric(getattr(metric, "name", getattr(metric, "__name__", "")), metric)

    def measure(cells: Sequence[Cell]) -> Iterable[Any]:
        return inner.measure([replace(cell, text=cell.answer) for cell in cells])

    return Metric(inner.name, measure, inner.columns).having(inner.traits)


def across_seeds(function: Callable[[Sequence[Cell]], Any]) -> Metric:
    """A metric of all that a strategy wrote for one prompt. Each cell gets it."""
    if not callable(function):
        raise InputError(f"expected a function of a list of cells, not {function!r:.80}")
    name = getattr(function, "__name__", "<lambda>").replace("<lambda>", "across_seeds")
    return Metric(name, lambda cells: [function(cells)] * len(cells)).having(Traits(all_seeds=True))


def _of_attempts(
    name: str, k: int, chance: Callable[[Sequence[Cell], int], float], columns: tuple[str, ...]
) -> Metric:
    """A metric of k seeds. `chance` gets the cells that did not fail, and the number of all."""

    def measure(cells: Sequence[Cell]) -> list[float]:
        check_attempts(name, k, seeds := attempts_of(cells[0]))
        return [chance(cells, seeds)] * len(cells)

    return Metric(name, measure, columns).having(Traits(SHARE, attempts=k))


def pass_at(k: int, metric: Metric | Callable[[Cell], Any]) -> Metric:
    """The chance that any of k seeds is right by a 0/1 metric: the unbiased estimate of pass@k.

    A seed that failed is a wrong attempt.
    """
    k = check_integer("k", k, minimum=1)
    inner = as_metric(getattr(metric, "__name__", ""), metric)
    if inner.traits.attempts:
        raise InputError("pass_at takes a metric of one cell, not another pass_at or majority_at")

    def chance(cells: Sequence[Cell], seeds: int) -> float:
        values = inner.values(cells)
        for value in values:
            if isinstance(value, Exception):
                raise value
            if value not in (0, 1):
                raise InputError(f"pass_at needs a metric that is 0 or 1, and got {value!r:.60}")
        return 1 - math.comb(seeds - values.count(1), k) / math.comb(seeds, k)

    return _of_attempts(f"pass_at_{k}", k, chance, inner.columns)


@guarded
def majority_at(k: int, extract: Extractor, column: str = "answer") -> Metric:
    """The chance that the commonest answer among k seeds is right, over all choices of k seeds.

    Ties are shared evenly. A text with no answer, or a seed that failed, has no vote. A number that
    `extract` gives is compared as by `same_number`, and anything else as by `exact_match`.
    """
    from workbench.experiments.votes import chance_to_win

    k = check_integer("k", k, minimum=1)
    find = as_function(extract)
    check_columns("majority_at", column)

    def chance(cells: Sequence[Cell], seeds: int) -> float:
        answers, total = _answers(cells[0], column), 0.0
        numeric = all(_is_a_number(str(answer).rpartition("####")[2]) for answer in answers)
        votes = Counter(_vote(find(cell.text), numeric=numeric) for cell in cells)
        del votes[""]
        for vote, count in votes.items():
            right = (str(a).strip() if isinstance(vote, str) else _number_in(a) for a in answers)
            if vote in right:
                rivals = sorted(theirs for other, theirs in votes.items() if other != vote)
                total += chance_to_win(count, tuple(rivals), seeds, k)
        return round(total, 12)  # so that a certain win is 1

    return _of_attempts(f"majority_at_{k}", k, chance, (column,))


def _is_a_number(text: str) -> bool:
    return _NUMBER.fullmatch(text.strip()) is not None


def _vote(found: Any, *, numeric: bool) -> Any:
    """An extracted answer as an exact number or as text. The empty text is no vote."""
    if found is None or found != found:
        return ""
    if numeric and isinstance(found, str) and _is_a_number(found):
        return last_number(found)
    if isinstance(found, float) and math.isfinite(found):
        return Fraction(str(found))
    is_number = isinstance(found, numbers.Number) and not isinstance(found, bool)
    return found if is_number else str(found).strip()


def distinct(n: int = 2) -> Metric:
    """The share of distinct word n-grams in the texts of all seeds for one prompt (distinct-n)."""
    n = check_integer("n", n, minimum=1)
    pooled = across_seeds(lambda cells: _distinct_share([cell.text for cell in cells], n))
    return Metric(f"distinct_{n}", pooled.measure).having(Traits(SHARE, all_seeds=True))


@guarded
def self_bleu() -> Metric:
    """sacrebleu's BLEU of each text against those of the other seeds, from 0 to 100."""
    from sacrebleu.metrics.bleu import BLEU

    bleu = BLEU(effective_order=True)

    def measure(cells: Sequence[Cell]) -> list[float]:
        texts = [cell.text for cell in cells]
        others = (texts[:i] + texts[i + 1 :] for i in range(len(texts)))
        return [
            bleu.sentence_score(text, rest).score if rest and text.strip() else math.nan
            for text, rest in zip(texts, others, strict=True)
        ]

    return Metric("self_bleu", measure).having(Traits((0.0, 100.0), all_seeds=True))
