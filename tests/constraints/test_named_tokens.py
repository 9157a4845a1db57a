import math
import random

import numpy as np
import pytest
import tiny
import walking

import controllers
import workbench as wb

VOCAB = wb.Vocabulary.from_tokenizer(tiny.TOKENIZER)
THINK, START, END, EOS = map(VOCAB.special, ["<think>", "<|start|>", "<|end|>", "</s>"])
DIGIT = wb.Regex("[0-9]")


@pytest.fixture(scope="module")
def lm():
    return tiny.quiet_lm(tiny.tiny_model())


def allowed(state):
    walking.assert_mask_is_naive(state)
    assert [state.explain(t).allowed for t in range(len(VOCAB))] == state.mask().tolist()
    return np.flatnonzero(state.mask()).tolist()


def wanting(*tokens):
    return [wb.LogitBias(dict.fromkeys(tokens, 50))]


@pytest.mark.parametrize("token", [THINK, START, EOS, VOCAB.encode("the")[0]])
def test_a_token_is_that_token_and_no_other_spelling(token):
    for name in (token, VOCAB[token].decode()):
        state = (wb.Token(name) + DIGIT).start(VOCAB)
        assert allowed(state) == state.forced_tokens() == [token]
        assert [VOCAB[t] for t in allowed(state.advance(token))] == [b"%d" % n for n in range(10)]


def test_no_bytes_can_forge_a_token():
    state = (wb.Regex("(?s).*") + wb.Token("<|end|>") + DIGIT).start(VOCAB)
    assert not state.allows(VOCAB.encode(b"\xff")[0])
    for token in VOCAB.encode("<|end|>5"):
        state = state.advance(token)
    assert not state.complete
    assert END in allowed(state)
    assert START not in allowed(state)


def test_a_named_token_is_never_text():
    state = (wb.Regex("(?s).*") + (wb.Token("<think>") + DIGIT).optional()).start(VOCAB)
    assert len(allowed(state.advance(THINK))) == 10


def test_in_a_given_text_a_name_stands_for_its_token():
    constraint = wb.Until(wb.Token("<|end|>")).named("a") + wb.Token("<think>").named("b")
    assert constraint.captures("x<<|end|><think>") == {"a": "x<", "b": "<think>"}
    assert constraint.start(VOCAB).feed("<|end|>").forced() == b"<think>"
    with pytest.raises(wb.ConstraintError, match="byte 1: the token <think> cannot come after 'x'"):
        constraint.parse("x<think>")


def test_until_ends_at_a_control_token_of_its_name_too(lm):
    constraint = wb.Until("<|end|>").named("free") + "!"
    output = lm.generate("a", constraint=constraint, sampler=wanting(END), seed=0).outputs[0]
    assert (output.tokens[0], output.text, output.captures) == (END, "!", {"free": ""})
    assert constraint.matches("x<|end|>!")


def test_a_name_that_the_model_spells_out_is_text(lm):
    constraint = wb.Until(wb.Token("<|end|>")).named("free")
    actions = wb.Splice("<|end|>x"), wb.Splice([END])
    output = lm.run(tiny.playing(*actions), "a", constraint=constraint).outputs[0]
    assert output.captures == {"free": "<|end|>x"}
    assert not lm.run(tiny.playing(actions[0]), "a", constraint=constraint).outputs[0].complete


@pytest.mark.parametrize("fast_forward", [True, False])
@pytest.mark.parametrize("heal", [True, False])
def test_outputs_are_complete_explained_and_saved(lm, tmp_path, fast_forward, heal):
    which = (wb.Token("<|start|>") | wb.Token("<think>")).named("which")
    constraint = (which + DIGIT.named("digit")).repeat(2, 2, separator=" ") + wb.Token("</s>")
    options = {"fast_forward": fast_forward, "heal": heal, "n": 4, "seed": 1}
    run = lm.generate("the c", constraint=constraint, **options)
    run.save(tmp_path / "a.run")
    for each in (run, wb.Run.load(tmp_path / "a.run")):
        for output in each.outputs:
            assert (output.finish_reason, output.tokens[-1]) == ("complete", EOS)
            assert output.text == VOCAB.decode(output.tokens)
            rounds = zip(*output.captures.values(), strict=True)
            named = VOCAB.decode(output.tokens, control=True)
            assert " ".join(map("".join, rounds)) + "</s>" == named == output.value
    digit = run.path(run.outputs[0].last_record)[-2]
    assert "Expected [0-9]" in run.why(digit.id, "<|start|>").sentence
    assert "Expected [0-9]" in run.why(digit.id, "the").sentence


def test_a_retry_keeps_the_tokens_before_the_value(lm):
    odd = wb.JsonSchema({"enum": ["a", "b"], "not": {"const": "a"}}).named("value")
    constraint = wb.Token("<|start|>") + "x" + wb.Token("<|end|>") + odd + wb.Token("<|end|>")
    run = lm.generate("a", constraint=constraint, sampler=wanting(*VOCAB.encode("a")), seed=0)
    assert VOCAB.decode(run.outputs[0].tokens, control=True) == '<|start|>x<|end|>"b"<|end|>'
    assert run.steps.backtracked.any()
    assert not run.steps.query("backtracked").token.isin([START, END]).any()


def test_searches_the_truth_and_metrics_see_named_tokens(lm):
    constraint = (wb.Token("<|start|>") + "1") | (wb.Token("</s>") + "2")
    run = lm.run(controllers.BeamSearch(2), "a", constraint=constraint)
    assert {(o.text, o.complete) for o in run.outputs} == {("1", True), ("2", True)}
    paths = [[START, *VOCAB.encode("1"), EOS], [EOS, *VOCAB.encode("2"), EOS]]
    chances = np.exp(lm.score("a", paths))
    truth = wb.enumerate_truth(lm, "a", constraint).conditional
    assert [truth["1"], truth["2"]] == pytest.approx(chances / chances.sum(), abs=1e-4)
    metrics = [wb.metrics.valid(constraint)]
    results = wb.sweep(lm, ["a"], {"it": constraint}, metrics=metrics, progress=False)
    assert results.table.valid.tolist() == [1]


@pytest.mark.slow
def test_random_walks_through_tokens_and_text():
    rng = random.Random(0)
    call = wb.Token("<|start|>") + wb.Regex("[a-c]{1,2}") + wb.Token("<|end|>").optional()
    start = (wb.Until("e ") + (call | wb.Token("<think>") | " t").repeat(1, 3)).start(VOCAB)
    for _ in range(4):
        state = start.feed("the ")
        while state.can_continue and (token := rng.choice(allowed(state))) != EOS:
            state = state.advance(token)
        assert state.complete


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        (wb.Token("<tool>"), "'<tool>' is not one token"),
        (wb.Token(10**6), "no token with the id 1000000"),
        (wb.Token(END) + wb.Token("<|end|>"), "are one token"),
    ],
)
def test_a_token_that_the_vocabulary_lacks_is_refused(constraint, cause):
    with pytest.raises(wb.ConstraintError, match=cause):
        constraint.start(VOCAB)


def test_forced_text_uses_added_tokens_and_no_control_tokens(lm):
    text = "a<think>b<|end|>"
    expected = [*VOCAB.encode("a"), THINK, *VOCAB.encode("b<|end|>")]
    seq = lm.sequence("the")
    seq.append(text)
    forced = lm.generate("the", constraint=wb.Choices([text])).outputs[0]
    assert seq.tokens[-len(expected) :] == forced.tokens == expected
    assert math.isclose(*lm.score("the", [text, expected]), abs_tol=1e-5)
    assert THINK not in VOCAB.encode(text)


@pytest.mark.parametrize("rest", [wb.Until("."), wb.Regex("(?s).*")])
def test_an_added_token_is_forced_although_a_token_could_span_its_end(rest):
    vocab = wb.Vocabulary([*VOCAB, b">a"], eos_ids=VOCAB.eos_ids, tokenizer=VOCAB.tokenizer)
    assert ("<think>" + rest).start(vocab).forced_tokens() == [THINK]
    assert ("<think>>" + rest).start(vocab).forced_tokens() == [THINK]


def test_a_gbnf_string_takes_the_token_that_the_grammar_names():
    grammar = wb.Grammar('root ::= (!<think>)* "<think>!"', "gbnf")
    assert grammar.matches("a<think>!")
    assert grammar.start(VOCAB).feed("a").advance(THINK).forced() == b"!"


def test_text_that_could_never_hold_a_token_is_refused():
    with pytest.raises(wb.ConstraintError, match=r"holds '<think>'.* write wb.Token"):
        wb.Until(wb.Token("<think>")) + (DIGIT + " then <think>").optional()
    with pytest.raises(wb.ConstraintError, match=r"mixes text with the control token <\|end"):
        wb.Until("<|end|>\n").start(VOCAB)
