import math
import random

import pytest
import tiny
import torch
import transformers

import workbench as wb


def change(stage, history, size=6):
    """What the stage adds to logits of 0."""
    context = wb.StageContext(history, 0, None, 0, None)
    return stage(torch.zeros(size), context).tolist()


def random_cases(size=12):
    rng, generator = random.Random(0), torch.Generator().manual_seed(0)
    for _ in range(150):
        logits = torch.randn(size, generator=generator) * 3
        logits[rng.sample(range(size - 1), rng.choice([0, 4]))] = -math.inf
        yield logits, rng.choices(range(rng.randint(1, 5)), k=rng.randint(4, 30))


SEQUENCES = {(1,): 2.0, (0, 1): -1.5, (1, 1, 2): 3.0, (3,): -math.inf}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (wb.RepetitionPenalty(1.3), transformers.RepetitionPenaltyLogitsProcessor(1.3)),
        (wb.RepetitionPenalty(0.7), transformers.RepetitionPenaltyLogitsProcessor(0.7)),
        *(
            (wb.NoRepeatNGram(n), transformers.NoRepeatNGramLogitsProcessor(n))
            for n in (1, 2, 3, 6)
        ),
        (wb.LogitBias(SEQUENCES), transformers.SequenceBiasLogitsProcessor(SEQUENCES)),
    ],
)
@pytest.mark.slow
def test_stages_match_transformers(ours, theirs):
    for logits, history in random_cases():
        expected = theirs(torch.tensor([history]), logits[None].clone())[0].softmax(-1)
        tiny.assert_close(wb.distribution(ours, logits, history), expected, 1e-6)


@pytest.mark.parametrize(
    ("stage", "history", "expected"),
    [
        (wb.FrequencyPenalty(0.5), [4, 1, 4, 4], [0, -0.5, 0, 0, -1.5, 0]),
        (wb.FrequencyPenalty(-1, window=3), [4, 1, 4, 4], [0, 1, 0, 0, 2, 0]),
        (wb.PresencePenalty(2), [4, 1, 4, 4], [0, -2, 0, 0, -2, 0]),
        (wb.PresencePenalty(2, window=2), [4, 1, 4, 4], [0, 0, 0, 0, -2, 0]),
        (wb.NoRepeatNGram(2, window=3), [4, 1, 4, 4], [0, 0, 0, 0, -math.inf, 0]),
        # 1 2 3 was followed by 4, and 2 3 by 5.
        (wb.DRY(1, 3), [1, 2, 3, 4, 2, 3, 5, 1, 2, 3], [0, 0, 0, 0, -3, -1]),
        (wb.DRY(1, 3, 3), [1, 2, 3, 4, 2, 3, 5, 1, 2, 3], [0, 0, 0, 0, -1, 0]),
        (wb.DRY(1, 3, window=9), [1, 2, 3, 4, 2, 3, 5, 1, 2, 3], [0, 0, 0, 0, -1, -1]),
        (wb.DRY(1, 3, breakers=[1]), [1, 2, 3, 4, 2, 3, 5, 1, 2, 3], [0, 0, 0, 0, -1, -1]),
        (wb.DRY(1, 3, breakers=[5]), [1, 2, 3, 4, 2, 3, 5, 1, 2, 3], [0, 0, 0, 0, -3, 0]),
        (wb.DRY(1, 3, breakers=[[1, 2]]), [1, 2, 3, 4, 2, 3, 5, 1, 2, 3], [0] * 6),
        (wb.DRY(0), [1, 1, 1, 1], [0] * 6),
        (wb.DRY(), [1] * 5000, [0, -1e30, 0, 0, 0, 0]),
        (wb.LogitBias({2: 1, (4, 2): 0.5, (3, 0): 9}), [4], [0, 0, 1.5, 0, 0, 0]),
    ],
)
def test_changes_worked_by_hand(stage, history, expected):
    assert change(stage, history) == pytest.approx(expected)


def test_the_repetition_penalty_has_no_window_unless_it_is_given_one():
    logits, history = torch.tensor([2.0, -2.0, 2.0]), [0, 1] + [2] * 3000
    whole, recent = wb.RepetitionPenalty(2), wb.RepetitionPenalty(2, window=3001)
    tiny.assert_close(
        wb.distribution(whole, logits, history), torch.tensor([1.0, -4, 1]).softmax(0)
    )
    tiny.assert_close(
        wb.distribution(recent, logits, history), torch.tensor([2.0, -4, 1]).softmax(0)
    )


def naive_dry(history, token, breakers):
    def length_before(place):
        n = 0
        while n < place and history[place - 1 - n] == history[-1 - n] not in breakers:
            n += 1
        return n

    longest = max((length_before(i) for i, own in enumerate(history) if own == token), default=0)
    return 0 if token in breakers or longest < 2 else -0.8 * 1.75 ** (longest - 2)


@pytest.mark.parametrize("breakers", [[], [2]])
def test_dry_matches_its_naive_twin(breakers):
    for _, history in random_cases():
        expected = [naive_dry(history, token, breakers) for token in range(6)]
        assert change(wb.DRY(breakers=breakers), history) == pytest.approx(expected, rel=1e-5)


def test_drys_text_breakers_are_found_inside_and_across_tokens():
    vocab = tiny.uniform(["a", "b", "c", "d", ".\n"]).vocab

    def penalties(text, **options):
        context = wb.StageContext(vocab.encode(text), 0, vocab, 0, None)
        return (-wb.DRY(1, 2, 1, **options)(torch.zeros(5), context)).tolist()

    assert penalties("a.\nbcda.\nbc", breakers=[]) == pytest.approx([0, 0, 0, 8, 0])
    assert penalties("a.\nbcda.\nbc") == pytest.approx([0, 0, 0, 2, 0])
    assert penalties("a.\nbcda.\nbc", breakers=["\nb"]) == pytest.approx([0, 0, 0, 1, 0])
    assert penalties("ab.\nab") == [0] * 5


def test_the_prompt_can_be_left_out():
    lm = wb.toy("abc", lambda text: {"a": 3, "b": 2, "c": 1})
    for include_prompt, text in ((True, "bc"), (False, "abc")):
        stage = wb.NoRepeatNGram(1, include_prompt=include_prompt)
        output = lm.generate("a", sampler=[stage, wb.Greedy()]).outputs[0]
        assert (output.text, output.finish_reason) == (text, "dead_end")


def test_a_penalty_forgets_what_was_backtracked_over():
    lm, draw = wb.toy("abc", lambda text: {"a": 3, "b": 2, "c": 1}), wb.Sample()
    actions = draw, draw, wb.Fork([wb.Splice(""), wb.Splice("c", backtrack=2)]), draw
    run = lm.run(tiny.playing(*actions), sampler=[wb.PresencePenalty(9), wb.Greedy()])
    assert [output.text for output in run.outputs] == ["abc", "ca"]


def test_a_logit_bias_takes_the_text_of_one_token():
    lm = tiny.uniform()
    assert lm.generate(sampler=wb.LogitBias({"c": 99}), max_tokens=3).text == "ccc"
    for amounts, problem in (({"ab": 1}, r"not one token but \(0, 1\)"), ({6: 1}, "out of range")):
        with pytest.raises(wb.SamplerError, match=problem):
            lm.generate(sampler=wb.LogitBias(amounts))
    with pytest.raises(wb.SamplerError, match="no vocabulary"):
        wb.distribution(wb.LogitBias({"c": 1}), [0.0, 0.0])
