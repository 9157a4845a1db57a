import re

import pytest
import tiny
import torch

import workbench as wb

PROMPTS = torch.tensor([[1, 10, 11], [1, 12, 13]])


@pytest.mark.parametrize(
    "options", [{"do_sample": True}, {"num_beams": 4}, {"num_beams": 4, "do_sample": True}]
)
@pytest.mark.slow
def test_transformers_generates_under_a_constraint(llama, options):
    model, lm = llama
    processor = wb.Regex("the (cat|dog)[0-9]{1,2}").logits_processor(lm.vocab)
    for prompts in (PROMPTS, PROMPTS[:1, :2]):  # an unrelated prompt starts afresh
        rows = model.generate(prompts, logits_processor=[processor], max_new_tokens=16, **options)
        for row in rows[:, prompts.shape[1] :]:
            assert re.fullmatch("the (cat|dog)[0-9]{1,2}", lm.vocab.decode(row))


def test_rows_that_go_back_after_a_rejected_draft_stay_constrained(llama):
    model, lm = llama
    prompt, regex = (
        torch.tensor([lm.vocab.encode("a 123 the cat a 123 the cat a")]),
        wb.Regex(" [0-9]{9}"),
    )
    plain, drafted = (
        model.generate(
            prompt,
            logits_processor=[regex.logits_processor(lm.vocab)],
            max_new_tokens=20,
            **options,
        )
        for options in ({}, {"prompt_lookup_num_tokens": 4})
    )
    assert drafted.tolist() == plain.tolist()
    assert regex.matches(lm.vocab.decode(drafted[0, prompt.shape[1] :]))


def test_a_longer_prompt_for_a_used_processor_is_refused():
    processor = wb.Regex("a+").logits_processor(tiny.uniform().vocab)
    processor(torch.tensor([[1]]), torch.zeros(1, 6))
    with pytest.raises(wb.ConstraintError, match="new processor"):
        processor(torch.tensor([[1, 2, 3]]), torch.zeros(1, 6))


def test_greedy_tokens_are_the_engines(llama):
    model, lm = llama
    constraint = wb.JsonSchema(
        {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3}
    )
    processor = constraint.logits_processor(lm.vocab)
    row = model.generate(PROMPTS[:1], logits_processor=[processor], max_new_tokens=40)[0, 3:-1]
    run = lm.generate(PROMPTS[0], constraint=constraint, sampler=[wb.Greedy()], fast_forward=False)
    assert row.tolist() == run.outputs[0].tokens


def test_a_row_that_has_ended_stays_frozen_while_the_other_goes_on():
    vocab = tiny.uniform("xy").vocab
    processor, (x, y, eos) = wb.Regex("x{1,4}").logits_processor(vocab), range(3)
    rows, allowed = torch.tensor([[y], [y]]), []
    for column in ([x, x], [eos, x], [y, x], [y, x], [y, eos]):
        scores = processor(rows, torch.zeros(2, len(vocab) + 5))
        allowed.append([row.isfinite().nonzero()[:, 0].tolist() for row in scores])
        rows = torch.cat([rows, torch.tensor(column)[:, None]], dim=1)
    assert allowed == [
        [[x], [x]],
        [[x, eos], [x, eos]],
        [[eos], [x, eos]],
        [[eos], [x, eos]],
        [[eos], [eos]],
    ]


def test_a_dead_end_is_an_error():
    processor = wb.Regex("z").logits_processor(tiny.uniform().vocab)
    with pytest.raises(wb.ConstraintError, match="dead end"):
        processor(torch.tensor([[0]]), torch.zeros(1, 6))


def test_a_named_eos_does_not_end_a_row():
    vocab, (x, y, eos) = tiny.uniform("xy").vocab, range(3)
    processor = ("x" + wb.Token(eos) + "y").logits_processor(vocab)
    for length, wanted in enumerate([x, eos, y, eos], start=1):
        scores = processor(torch.tensor([[y, x, eos, y][:length]]), torch.zeros(1, len(vocab)))
        assert scores[0].isfinite().nonzero()[:, 0].tolist() == [wanted]
