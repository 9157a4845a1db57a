import math
import random
from fractions import Fraction

import pytest
import sacrebleu
import toys

import workbench as wb

LETTERS = [chr(code) for code in range(32, 127)]


def measured(metric, texts, **row):
    """The metric's values where the seeds of one prompt wrote these texts."""
    lm = wb.toy(LETTERS, lambda text: dict.fromkeys(LETTERS, 1))
    results = toys.sweep(lm, [{"prompt": "x", **row}], {"s": None}, seeds=range(len(texts)))
    results.table["text"] = texts
    return results.add_metrics(m=metric).table["m"].tolist()


def approx(values):
    return pytest.approx(values, nan_ok=True)


def test_answers():
    m = wb.metrics
    assert measured(m.exact_match(), [" Yes\n", "yes", "Yes."], answer="Yes") == [1, 0, 0]
    assert measured(m.exact_match(ignore_case=True), ["yes", "Y", "n"], answer=["Yes", "y"]) == [
        1,
        1,
        0,
    ]
    assert measured(m.exact_match("n", extract=r"is (\d+)"), ["it is 7", "7"], n=7) == [1, 0]
    texts = ["so $1,200.00.", "1200 or 3", "none"]
    assert measured(m.same_number(), texts, answer="3 * 400\n#### 1200") == [1, 0, 0]
    assert measured(m.same_number(), ["0.00001"], answer=1e-5) == [1]
    texts = ['{"b":1.0, "a":[true]}', '{"a":[1],"b":1}', "{"]
    assert measured(m.same_json(), texts, answer='{"a": [true], "b": 1}') == [1, 0, 0]
    assert measured(m.extracted(m.last_number), ["1 and 2"]) == ["2"]
    assert measured(m.valid(wb.Regex("a+")), ["aa", "ab"]) == [1, 0]


def test_repetition_and_variety():
    m, texts = wb.metrics, ["a b a b a b", "a b c d", "a"]
    assert measured(m.repetition(), texts) == approx([3 / 5, 0, math.nan])
    assert measured(m.diversity(), texts) == approx([2 / 5 * 2 / 4 * 2 / 3, 1, math.nan])
    assert measured(m.distinct(1), texts) == approx([4 / 11] * 3)
    assert measured(m.distinct(2), texts) == approx([4 / 8] * 3)
    assert measured(m.words(), texts) == [6, 4, 1]
    assert (
        measured(m.across_seeds(lambda cells: max(len(c.text) for c in cells)), texts) == [11] * 3
    )


def test_self_bleu():
    texts = ["the cat sat on the mat", "the cat sat on a rug today", "dogs bark at the cat"]
    expected = [sacrebleu.sentence_bleu(t, [o for o in texts if o != t]).score for t in texts]
    assert measured(wb.metrics.self_bleu(), texts) == approx(expected)
    assert measured(wb.metrics.self_bleu(), [texts[0]] * 2) == approx([100, 100])
    assert measured(wb.metrics.self_bleu(), texts[:1]) == approx([math.nan])


def test_a_second_model_judges_in_its_own_tokens():
    judge = wb.toy(["x", "ab", "a", "b"], lambda t: {"ab": 1, "a": 3 if t == "x" else 1})
    assert measured(wb.metrics.logprob(judge), ["aba", ""]) == approx([math.log(1 / 8), 0])
    assert measured(wb.metrics.perplexity(judge), ["aba", ""]) == approx([8**0.5, math.nan])


@pytest.mark.slow
def test_a_metric_sees_the_run_and_is_added_without_generating(tmp_path):
    toys.sweep(folder=tmp_path)
    results = wb.Results.load(tmp_path).add_metrics(branches=lambda cell: len(cell.run.outputs))
    assert results.table.groupby("strategy")["branches"].max()[["plain", "stutter"]].tolist() == [
        1,
        2,
    ]
    assert wb.Results.load(tmp_path).metrics[0] == "branches"
    assert list(results.summary().columns[3:]) == ["branches", "branches_low", "branches_high"]


@pytest.mark.slow
def test_a_metric_that_fails_costs_nothing_else():
    metrics = {"bad": lambda cell: 1 / 0, "good": lambda cell: len(cell.text)}
    with pytest.warns(wb.WorkbenchWarning, match="'bad' failed on 'plain'.*ZeroDivision"):
        results = toys.sweep(metrics=metrics)
    assert "bad" not in results.table
    assert (results.table["good"] == results.table["text"].str.len()).all()
    with pytest.raises(wb.InputError, match="must give a number"):
        results.add_metrics(bad=lambda cell: [1])
    with pytest.raises(wb.InputError, match="both numbers and strings"):
        results.add_metrics(bad=lambda cell: cell.seed or "none")


def test_text_stays_text_in_a_notebook():
    results = toys.sweep(given={"<b>x</b>": wb.PerPrompt(lambda row: row["<script>"]), "y": None})
    assert "<b>" not in results._repr_html_()
    assert "<script>" not in results._repr_html_()


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("$.50", 0.5),
        ("-$5", -5),
        ("\u22125", -5),
        ("3-5", 5),
        ("end.5", 5),
        ("so...5", 5),
        ("1,000.5.", 1000.5),
    ],
)
def test_the_last_number(text, number):
    assert wb.metrics.last_number(text) == number


def test_answers_as_pandas_holds_them():
    assert measured(wb.metrics.exact_match(), ["7"], answer=7.0) == [1]
    assert measured(wb.metrics.exact_match(), ["b"], answer=("a", "b")) == [1]


LOOPS = ["3" * 200_000, "0." + "3" * 5000, "[" * 5000, "[" * 5000 + "]" * 5000, '{"a":' * 5000]
LOOPS += ["1e999999999", "1e" + "9" * 5000, "NaN", "-Infinity"]


def test_an_output_that_loops_scores_zero():
    m = wb.metrics
    for metric in [
        m.same_number(),
        m.same_number(extract=m.last_number),
        m.same_json(),
        m.exact_match(extract=m.last_number),
        m.valid(wb.JsonSchema({"const": 5})),
    ]:
        assert measured(metric, [*LOOPS, "5"], answer="5") == [0] * len(LOOPS) + [1]
    assert measured(m.extracted(m.last_number), LOOPS[:2]) == LOOPS[:2]


def test_long_numbers_keep_their_value():
    m, digits = wb.metrics, "3" * 5000
    for metric in (m.same_number(), m.same_json(), m.exact_match(extract=m.last_number)):
        assert measured(metric, [digits, digits[:-1] + "4"], answer=digits) == [1, 0]
        assert measured(metric, ["5." + "0" * 5000], answer=5) == [1]
        assert measured(metric, [str(10**23)], answer=1e23) == [1]
    assert measured(m.same_number(extract=m.last_number), ["0.5", "2"], answer=0.5) == [1, 0]
    for length in range(4296, 4303):  # around the most digits that Python prints
        texts = ["3" * length, "0." + "3" * length]
        assert measured(m.exact_match(extract=m.last_number), texts, answer=5) == [0, 0]


def test_json_numbers_compare_as_fractions_do():
    rng = random.Random(0)
    parts = (
        ["", "-"],
        ["0", "1", "10", str(2**64), str(2**64 + 1)],
        ["", ".0"],
        ["", "e1", "e400"],
    )
    numbers = ["".join(map(rng.choice, parts)) for _ in range(40)]
    for answer in numbers[:8]:
        found = measured(wb.metrics.same_json(), [f"[{n}]" for n in numbers], answer=f"[{answer}]")
        assert found == [Fraction(n) == Fraction(answer) for n in numbers]
    assert measured(wb.metrics.same_json(), ["true", '"1"', "[1]", "1.0"], answer=1) == [0, 0, 0, 1]


@pytest.mark.parametrize("afterwards", [False, True])
def test_a_metric_that_raises_on_a_cell_costs_that_cell(afterwards):
    calls, lm = [], wb.toy("a", lambda text: {"a": 1})

    def inverse(cell):
        calls.append((cell.prompt, cell.seed))
        return 1 / cell.seed

    options = {"seeds": [1, 0, 2], "max_tokens": 1, "progress": False}
    with pytest.warns(wb.WorkbenchWarning, match="2 of 6 cells.*seed 0: ZeroDivision") as seen:
        results = wb.sweep(
            lm, ["a", "aa"], {"s": None}, metrics=() if afterwards else inverse, **options
        ).add_metrics(inverse if afterwards else ())
    assert [warning.filename for warning in seen] == [__file__]
    assert len(calls) == len(set(calls)) == 6
    assert results.table["inverse"].tolist() == approx([1, math.nan, 0.5] * 2)
    assert results.summary().loc["s", ["inverse", "inverse_missing"]].tolist() == [0.75, 2]


def test_a_text_that_the_judge_cannot_take_costs_that_cell():
    judge = wb.toy("xab", lambda text: {"a": 1, "b": 3}, context_length=16)
    too_long = "a" * 17
    with pytest.warns(wb.WorkbenchWarning, match="1 of 3 cells"):
        found = measured(wb.metrics.logprob(judge), ["a", too_long, "b"])
    assert found == approx([math.log(1 / 4), math.nan, math.log(3 / 4)])


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda r: r.summary(ci=0.9), "summary has no option 'ci'.*'confidence'"),
        (lambda r: r.compare("tokens", "plain", alpha=0.1), "'alpha'.*'confidence'"),
        (lambda r: r.compare_tuned("tokens", "plain", n=1), "'n'.*'budget'"),
        (lambda r: r.compare_tuned("tokens", r.table), "is not a family"),
        (lambda r: r.best_by_budget("tokens", lower=True), "'lower'.*'higher_is_better'"),
        (lambda r: r.plot_pareto("tokens", "logprob", minimise=[]), "'minimise'.*'minimize'"),
        (lambda r: r.plot_curves("tokens", param="k"), "'param'.*'parameter'"),
        (lambda r: r.to_latex(metric="tokens"), "'metric'.*'metrics'"),
        (lambda r: r.add_metrics(n=wb.metrics.last_number), "same_number"),
        (lambda r: wb.metrics.exact_match(["yes", "no"]), "name of the dataset's column"),
        (lambda r: wb.metrics.last_number(5), "takes a text"),
        (lambda r: wb.assert_distribution(None, None, {"a": 1}), "model"),
    ],
)
def test_a_slip_is_told_what_is_wanted(slip, message):
    with pytest.raises(wb.InputError, match=message):
        slip(toys.sweep(given={"plain": None}))
