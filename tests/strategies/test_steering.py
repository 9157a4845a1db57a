"""Banned phrases, quotes, tools and thinking."""

import random
from fractions import Fraction

import pytest
import tiny
from worlds import tangled

import workbench as wb
from controllers import BannedPhrases, QuotedAnswer, ThinkingBudget, ToolCall
from controllers.calculator import calculate

GREEDY = [wb.Greedy()]


@pytest.mark.slow
def test_no_tokenization_gets_round_a_ban_and_other_texts_are_untouched():
    lm, options = tangled(), {"n": 200, "max_tokens": 6, "seed": 0}
    free, run = lm.generate(**options), lm.run(BannedPhrases(["ABA", "bb"]), **options)
    clean = [not any(p in o.text for p in ("aba", "bb")) for o in free.outputs]
    assert 20 < sum(clean) < 180
    assert [a.text == b.text for a, b in zip(free.outputs, run.outputs, strict=True)] == clean
    assert not any("aba" in output.text or "bb" in output.text for output in run.outputs)


def test_a_ban_goes_back_to_where_the_phrase_began():
    story = {"": {"é": 1}, "é": {" a": 9, " the": 1}, "é a": {" test": 1}, "é a test": {"ament": 1}}
    lm = wb.toy(["é", " a", " the", " test", "ament"], lambda text: story.get(text, {"<eos>": 1}))
    assert lm.run(BannedPhrases(["a testament"]), sampler=GREEDY).text == "é the"
    assert lm.run(BannedPhrases(["ament"]), sampler=GREEDY).text == "é the"
    hopeless = lm.run(BannedPhrases(["É"])).outputs[0]
    assert (hopeless.text, hopeless.finish_reason) == ("", "dead_end")


def test_a_ban_leaves_the_one_way_on_that_shares_the_phrases_first_tokens():
    lm = wb.toy("abc", lambda _: {"a": 1, "b": 8, "c": 1, "<eos>": 1})
    run = lm.run(BannedPhrases(["aab"]), constraint=wb.Regex("aab|aac"), n=20, seed=0)
    assert {output.text for output in run.outputs} == {"aac"}


@pytest.mark.parametrize("quote_tokens", [2, 48])
def test_a_quote_is_whole_words_of_the_source(quote_tokens):
    lm, source = tiny.quiet_lm(tiny.tiny_model()), 'Très bien, said the "old" cat.'
    strategy = QuotedAnswer(source, lead='"', bridge=" so ", quote_tokens=quote_tokens)
    run = lm.run(strategy, "a", n=12, seed=0, constraint=wb.Choices(["yes", "no"]))
    for output in run.outputs:
        quote, start, answer = output.annotations.values()
        assert source[start : start + len(quote)] == quote
        assert (
            not quote or not source[start + len(quote) :][:1].isalpha() or not quote[-1].isalpha()
        )
        assert (output.text, answer in ("yes", "no")) == (f'"{quote}" so {answer}', True)


def test_the_calculator_agrees_with_exact_arithmetic():
    rng = random.Random(0)

    def expression(depth):
        if not depth:
            number = Fraction(rng.randint(1, 9999), rng.choice([1, 1, 100]))
            return f"{float(number):g}", number
        (a, x), (b, y), sign = expression(depth - 1), expression(0), rng.choice("+-*/")
        return f"({a}) {sign} {b}", {"+": x + y, "-": x - y, "*": x * y, "/": x / y}[sign]

    for _ in range(200):
        text, value = expression(rng.randint(1, 4))
        assert Fraction(calculate(text)) == pytest.approx(value, rel=1e-9)
    cases = {"0.1+0.2": " 0.3", "1,000*-3": " -3000", "1/0": " undefined", "2/3": " 0.6666666667"}
    assert {text: calculate(text) for text in cases} == cases
    refused = [
        "7",
        "9**9**9",
        "__import__('os')+1",
        "1e999999+1",
        "1,2+3",
        "(" * 500,
        "3 4",
        "True+1",
    ]
    assert [calculate(text) for text in refused] == [None] * len(refused)


@pytest.mark.parametrize(
    ("prompt", "tokens", "expected"),
    [
        ("12*34=", [], " 408"),
        ("12 * 34 = ", [], "408"),
        ("1+1=3. ", ["so ", "2+", "2", " ="], "so 2+2 = 4"),
        ("So ", ["6/4", "=1"], "6/4= 1.5"),
        ("So ", ["x + ", "2 * 3", " =", " y"], "x + 2 * 3 = y"),
        ("So ", ["x - ", "2 + 3", " ="], "x - 2 + 3 ="),
        ("5 x 3 + 2 =", [], ""),
        ("half of 4 + 2 =", [], ""),
        ("2^3 + 1 =", [], ""),
        ("1. 12 * 3 =", [], " 36"),
        ("- 12 * 3 =", [], " 36"),
        ("In 2020, 12 * 3 =", [], " 36"),
        ("So ", ["3x", "2+1", "="], "3x2+1="),
    ],
)
def test_a_sum_gets_its_result_spliced_in(prompt, tokens, expected):
    extra = [*"0123456789.=/ "]
    assert (
        tiny.reciting(*tokens, prompt=prompt, extra=extra).run(ToolCall(), prompt).text == expected
    )


def test_a_tool_is_called_once_and_not_on_its_own_text():
    calls, lm = [], tiny.reciting("[a]", extra="[]bc")
    strategy = ToolCall(lambda argument: calls.append(argument) or "[b]", r"\[(\w)\]")
    run = lm.run(strategy)
    assert run.branch(run.records[-1], "<eos>").text == run.text == "[a][b]"
    assert calls == ["a"]


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        ({"most": 9}, "<xx>y"),
        ({"most": 1}, "<x>y"),
        ({"most": 0}, "<>y"),
        ({"least": 5}, "<xx!xx>y"),
    ],
)
def test_thinking_is_cut_short_or_drawn_out(budget, expected):
    def predict(text):
        return {"y" if text[-1] == ">" else "<eos>" if ">" in text else "x>"[text[-2:] == "xx"]: 1}

    strategy = ThinkingBudget(opening="<", closing=">", nudge="!", **budget)
    output = wb.toy("q<>xy!", predict).run(strategy, "q", constraint=wb.Regex("y")).outputs[0]
    assert output.text == expected
    assert output.annotations == {"thought_tokens": len(expected) - 3, "answer": "y"}


def test_a_models_own_thinking_token_is_used():
    lm = tiny.quiet_lm(tiny.tiny_model())
    run = lm.run(ThinkingBudget(3, closing="<|end|>"), "a", max_tokens=1, ignore_eos=True, seed=0)
    tokens = run.outputs[0].tokens
    assert (tokens[0], tokens[4]) == (lm.vocab.special("<think>"), lm.vocab.special("<|end|>"))
