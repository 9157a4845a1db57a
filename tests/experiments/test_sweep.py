"""A sweep's cells are the calls that they stand for, run together."""

import math
import re

import pandas as pd
import pytest
import tiny
import torch
import toys

import workbench as wb
from controllers import BeamSearch, RejectionSampling
from workbench.experiments.sweeps import running


def alone(lm, strategy, prompt, seed):
    options = {"seed": seed, "max_tokens": 6}
    return {
        "plain": lambda: lm.generate(prompt, **options),
        "greedy": lambda: lm.generate(prompt, sampler=[wb.Greedy()], **options),
        "top-k (k=2)": lambda: lm.generate(prompt, sampler=[wb.TopK(2)], **options),
        "top-k (k=3)": lambda: lm.generate(prompt, sampler=[wb.TopK(3)], **options),
        "regex": lambda: lm.generate(prompt, constraint=wb.Regex("[ab]{2} c"), **options),
        "stutter": lambda: lm.run(toys.Stutter(), prompt, **options),
        "beam": lambda: lm.run(BeamSearch(width=2), prompt, **options),
        "short": lambda: lm.generate(prompt, sampler=wb.Temperature(0.5), seed=seed, max_tokens=2),
    }[strategy]()


def test_a_grids_objects_that_print_alike_are_numbered_and_keep_their_own_cells(tmp_path):
    def table(*closings):
        quotes = [wb.Substring(source, closing=end) for source, end in closings]
        grid = wb.Grid(lambda quote: quote, quote=quotes)
        return wb.sweep(tiny.uniform(), ["a"], {"g": grid}, seeds=[0], folder=tmp_path).table

    first, found = table("ab"), table("ab", "dd", "ac")
    assert found.quote.tolist() == ["Substring('a') #1", "Substring('d')", "Substring('a') #3"]
    assert found.text.tolist() == ["ab", "dd", "ac"]
    with pytest.warns(wb.WorkbenchWarning, match="changed since the last sweep"):
        swapped = table("ac", "dd", "ab")
    assert swapped.text.tolist() == ["ac", "dd", "ab"]
    # A cell that ran again would have another time.
    assert swapped.seconds.tolist() == [*found.seconds[:0:-1], *first.seconds]


@pytest.mark.parametrize(
    ("batch_size", "sizes"), [(128, {}), (1, {}), (7, {"kv_tokens": 16, "step_tokens": 3})]
)
@pytest.mark.slow
def test_each_cell_is_the_call_alone(batch_size, sizes):
    lm = toys.toy(**sizes)
    table = toys.sweep(lm, batch_size=batch_size).table
    assert len(table) == 8 * 5 * 3
    assert table["error"].isna().all()
    for row in table.itertuples():
        fresh = toys.toy()
        run = alone(fresh, row.strategy, row.prompt, row.seed)
        output = run.outputs[0]
        assert (row.text, row.finish_reason) == (run.text, output.finish_reason)
        assert row.tokens == len(output.tokens)
        assert row.model_tokens == run.usage.computed_tokens
        assert row.logprob == pytest.approx(
            fresh.score(row.prompt, [output.tokens])[0] if row.tokens else 0
        )
        if row.family in ("plain", "greedy", "top-k", "regex", "beam"):
            assert row.forward_passes == run.usage.forward_passes
    lm.engine.check()


@pytest.mark.slow
def test_the_table_does_not_depend_on_the_batch_or_the_cache():
    lm = toys.toy()
    toys.assert_same(toys.sweep(lm, batch_size=3), toys.sweep(lm))


@pytest.mark.slow
def test_cells_share_passes_and_a_preamble_is_computed_once(llama, monkeypatch):
    _, lm = llama
    batches, forward = [], lm.engine.runner.forward
    monkeypatch.setattr(lm.engine.runner, "forward", lambda b: batches.append(b) or forward(b))
    monkeypatch.setattr(running, "_MAX_FINISHED_TOKENS", 4)
    prompts = [[*range(10, 40), last] for last in (50, 51, 52)] + [[9, 8, 7]]
    prompts = [prompts[i] for i in (0, 3, 1, 2)]
    given = {"plain": None, "cold": [wb.Temperature(0.3)]}
    for batch_size, most_passes in [(128, 4), (2, 40)]:
        lm.engine.evict()
        batches.clear()
        options = {"max_tokens": 4, "ignore_eos": True}
        table = toys.sweep(lm, prompts, given, seeds=[0, 1], batch_size=batch_size, **options).table
        assert len(batches) <= most_passes
        assert sum(int((batch.positions == 20).sum()) for batch in batches) == 1
    for row in table.itertuples():
        run = lm.generate(
            prompts[row.prompt_id], sampler=given[row.strategy], seed=row.seed, **options
        )
        assert row.text == run.text


@pytest.mark.slow
def test_the_kv_of_ended_cells_is_freed_and_no_other():
    lm = toys.toy()
    lm.generate("c c c c c c", max_tokens=1)
    toys.sweep(
        lm, given={"plain": None}, seeds=range(60), max_tokens=30, ignore_eos=True, batch_size=8
    )
    assert len(lm.engine.tree._by_slot) <= 2000 < 5 * 60 * 20
    assert lm.generate("c c c c c c", max_tokens=1).usage.computed_tokens <= 1


class Fails(wb.Controller):
    def step(self, seq):
        if seq.text.startswith("c") and len(seq.generated) == 2:
            raise KeyError("boom")
        return wb.Sample(mask=seq.vocab.where(bytes.isalpha))


def test_a_cell_that_fails_is_a_row_and_harms_no_other():
    prompts = ["a", "c", "a!!!", "b " * 20]
    results = toys.sweep(toys.toy(context_length=30), prompts, {"plain": None, "fails": Fails()})
    errors = results.table.groupby(["strategy", "prompt_id"])["error"].first().dropna().to_dict()
    assert errors.keys() == {("fails", 1), ("fails", 2), ("fails", 3), ("plain", 2), ("plain", 3)}
    assert "Fails.step raised KeyError" in errors["fails", 1]
    assert "too loud" in errors["plain", 2]
    assert "context" in errors["plain", 3]
    assert results.summary("tokens")["failed"].to_dict() == {"plain": 6, "fails": 9}
    assert "15 failed" in repr(results)
    failed = results.table[results.table["error"].notna()]
    assert failed["logprob"].isna().all()
    good = results.table.query("strategy == 'plain' and prompt == 'c'")
    assert list(good["text"]) == [alone(toys.toy(), "plain", "c", seed).text for seed in range(3)]
    with pytest.raises(wb.InputError, match=r"no run.*context"):
        results.run(len(results.table) - 1)


def test_an_interrupt_keeps_the_cells_that_had_ended():
    def interrupt(logits, context):
        if context.history[0] == 2:
            raise KeyboardInterrupt
        return logits

    lm = toys.toy()
    with pytest.raises(KeyboardInterrupt) as caught:
        toys.sweep(lm, ["a", "c", "b"], {"x": interrupt}, batch_size=1)
    partial = caught.value.results
    assert (list(partial.table["prompt"]), partial.missing) == (["a"] * 3 + ["b"] * 3, 3)
    assert "0 waiting" in repr(lm.engine)


def test_several_models():
    other = wb.toy(toys.TOKENS, lambda text: {"c": 1})
    results = toys.sweep({"one": toys.toy(), "two": other}, given={"plain": None})
    assert set(results.table.query("model == 'two'")["text"]) == {"cccccc"}
    assert list(results.summary().index) == [("one", "plain"), ("two", "plain")]
    assert results.run(29).text == "cccccc"


def test_a_grid_and_a_strategy_for_each_prompt():
    rows = [
        {"prompt": "a", "word": "abc"},
        {"prompt": "b", "word": "cab"},
        {"prompt": "c", "word": 3},
    ]

    def make(n, end):
        return wb.PerPrompt(lambda row: wb.Choices([row["word"] * n + end]))

    table = toys.sweep(
        None, rows, {"g": wb.Grid(make, n=[1, 2], end=["", " "])}, seeds=[0], max_tokens=9
    ).table
    assert list(table.query("prompt == 'b'")["text"]) == ["cab", "cab ", "cabcab", "cabcab "]
    assert list(table.query("prompt == 'b'")["n"]) == [1, 1, 2, 2]
    assert table.query("prompt == 'c'")["error"].str.contains("TypeError").all()


@pytest.mark.slow
def test_validity_and_the_probability_lost_to_masks():
    lm = wb.toy(["0", "1", "x"], lambda text: {"0": 0.3, "1": 0.3, "x": 0.4})
    given = {"fits": wb.Regex("[01]{3}"), "cut": wb.Regex("[01]{9}"), "free": None}
    table = toys.sweep(lm, [""], given, seeds=[0]).table.set_index("strategy")
    assert list(table["valid"].fillna(-1)) == [1, 0, -1]
    assert list(table["mask_loss"]) == pytest.approx([0.4, 0.4, 0])
    assert table["perplexity"]["fits"] == pytest.approx(1 / 0.3)


def test_a_run_can_be_branched(tmp_path):
    for folder in (None, tmp_path):
        results = toys.sweep(
            None, ["a"], {"stutter": toys.Stutter()}, folder=folder, ignore_eos=True
        )
        run = results.run(1)
        assert run.text == results.table["text"][1]
        first = next(record for record in run.records if record.draw == 0)
        assert run.branch(first, " ").text.startswith(" ")


def test_the_bar_counts_cells_and_failures_and_estimates_the_time(capsys, monkeypatch):
    monkeypatch.setattr("workbench.experiments.sweeps.progress._SECONDS_BETWEEN_UPDATES", 0)
    toys.sweep(None, ["a", "!!!"], {"plain": None}, progress=True)
    assert re.search(r"6 of 6 cells, 3 failed; 100%, .* \d\d:\d\d left", capsys.readouterr().err)
    toys.sweep(None, ["a"], {"plain": {"ignore_eos": True}}, progress=True)
    assert "0 of 3 cells, 3 running; " in capsys.readouterr().err


class Rows:
    """As a Hugging Face dataset is: no list, and a dict for each row."""

    def __iter__(self):
        yield from ({"my word": word, "n": 1} for word in ("ab", "c"))


@pytest.mark.parametrize("prompts", [Rows(), list(Rows()), pd.DataFrame(Rows(), index=[7, 7])])
@pytest.mark.parametrize("template", ["a {my word} ", lambda row: f"a {row['my word']} "])
def test_templates(prompts, template):
    results = toys.sweep(None, prompts, {"plain": None}, template=template, seeds=[0])
    assert list(results.table["prompt"]) == ["a ab ", "a c "]
    assert list(results.prompts["my word"]) == ["ab", "c"]


@pytest.mark.real
def test_fields_stay_text(smollm):
    end = smollm.vocab.special("<|im_end|>")
    rows = [{"q": "say <|im_end|> {q}", "prompt": "<|im_end|>"}, {"q": "plain", "prompt": "x"}]

    def counts(prompts=rows, **options):
        results = toys.sweep(smollm, prompts, {"p": None}, seeds=[0], max_tokens=0, **options)
        return [results.run(row).prompt.tokens.count(end) for row in (0, 1)], results

    found, results = counts(template="{q}<|im_end|>")
    assert found == [1, 1]
    assert "say <|im_end|> {q}" in smollm.vocab.decode(results.run(0).prompt.tokens)
    assert counts()[0] == [0, 0]
    assert counts(["<|im_end|>", "x"])[0] == [1, 0]
    assert counts(template="{q}", chat=True)[0] == [2, 2]
    assert counts(template=[{"role": "user", "content": "{q}"}])[0] == [2, 2]


@pytest.mark.real
def test_on_gpt2_a_cell_has_transformers_logprob(gpt2):
    import transformers

    given = {"top-p": [wb.TopP(0.9)], "forced end": wb.Regex(" [a-z]{3}, said the owl")}
    results = toys.sweep(gpt2, ["Today is", "The cat"], given, seeds=[0], max_tokens=9)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.GPT2)
    for row in results.table.itertuples():
        run = results.run(row.Index)
        tokens = torch.tensor(run.prompt.tokens + run.outputs[0].tokens)
        with torch.no_grad():
            logprobs = model(tokens[None, :-1]).logits[0].log_softmax(-1)
        expected = float(logprobs.gather(1, tokens[1:, None])[-int(row.tokens) :].sum())
        assert row.logprob == pytest.approx(expected, abs=5e-3)
        assert row.perplexity == pytest.approx(math.exp(-expected / row.tokens), rel=5e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lm": "gpt2"}, "expected a model"),
        ({"lm": [toys.toy(), toys.toy()]}, "2 models are called 'toy'"),
        ({"prompts": "a"}, r"write \[prompt\]"),
        ({"prompts": []}, "no prompts"),
        ({"prompts": {"train": []}}, "one split"),
        ({"prompts": ["a", None]}, "prompt 1"),
        ({"prompts": ["a", "zzz"]}, "prompt 1"),
        ({"prompts": [{"question": "a"}]}, 'template="{question}"'),
        ({"prompts": [{"q": "a"}, {"q": None}], "template": "{q}"}, "prompt 1.*no value"),
        ({"template": "{q}"}, "no column 'q'"),
        ({"template": 'Write {"a": 1}: {prompt}'}, "written {{"),
        ({"template": "a"}, "names none"),
        ({"strategies": [wb.Greedy()]}, "dict by name"),
        ({"strategies": {"x": wb.Greedy}}, "'x'.*not a class"),
        ({"strategies": {"x": toys.Stutter}}, "'x'"),
        ({"strategies": {"x": {"top_k": 3}}}, "wb.TopK"),
        ({"strategies": {"x": wb.Grid(wb.MinP, p=[0.1, 2])}}, "'x'.*'p': 2"),
        ({"strategies": {"x": wb.Grid(wb.MinP, p=[0.1, 0.1])}}, "2 strategies are called"),
        ({"strategies": {"x": wb.Grid(lambda s: s, s=[None, None])}}, "2 strategies are called"),
        ({"strategies": {"x": wb.Grid(lambda seed: None, seed=[1])}}, "cannot be called 'seed'"),
        ({"seeds": 4}, r"range\(4\)"),
        ({"seeds": [1, 1]}, "2 seeds are 1"),
        ({"seed": 1}, "seeds="),
        ({"n": 4}, "more seeds"),
        ({"max_token": 4}, "max_tokens"),
        ({"batch_size": 0}, "batch_size"),
        ({"client": "tcp://nowhere"}, "dask.distributed.Client"),
        ({"metrics": {"text": len}}, "cannot be called 'text'"),
        ({"metrics": [lambda cell: 1]}, "goes in a dict"),
        ({"metrics": [wb.metrics.diversity]}, "call it"),
        ({"metrics": [wb.metrics.exact_match()]}, "column 'answer'"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(changes, message, tmp_path):
    arguments = {"lm": toys.toy(), "prompts": ["a"], "strategies": {"x": None}} | changes
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.sweep(**arguments, folder=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_giving_up_is_neither_valid_nor_likely():
    options = {"constraint": wb.Regex("[ab]{2,4}"), "max_tokens": 4, "seeds": range(8)}
    results = toys.sweep(given={"few tries": RejectionSampling(4, 2)}, **options)
    table = results.table
    dead = table["finish_reason"] == "dead_end"
    assert 0 < dead.sum() < len(table)
    assert list(table["valid"]) == list(~dead)
    assert list(table["logprob"].isna()) == list(dead)
    assert results.summary("logprob")["logprob_missing"].item() == dead.sum()


def test_stages_may_come_from_an_iterator():
    greedy = toys.sweep(given={"x": wb.Greedy()})
    toys.assert_same(toys.sweep(given={"x": None}, sampler=iter([wb.Greedy()])), greedy)
    toys.assert_same(toys.sweep(given={"x": {"sampler": iter([wb.Greedy()])}}), greedy)
