import math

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
