"""Constraints at work in the engine."""

import json
import math
import random
import re
import tracemalloc
from collections import Counter

import pytest
import tiny
from scipy import stats

import controllers
import workbench as wb

SCHEDULES = ["eager", "overlapped", "optimistic"]
WORDS = ["a", "b", "c", "ab", "bc", "abc", "ca", " ", " a", "1", "2", "12"]


def outcome(run):
    return run.text, run.outputs[0].finish_reason


def test_a_model_that_never_ends_stops_when_the_text_is_complete():
    for fast_forward in (True, False):
        run = tiny.uniform("okx").generate(
            constraint=wb.Regex("ok"), max_tokens=2, fast_forward=fast_forward
        )
        assert outcome(run) == ("ok", "complete")
        assert run.usage.forward_passes == (0 if fast_forward else 2)


@pytest.mark.slow
def test_outputs_always_match_with_every_option():
    lm, rng = tiny.uniform(WORDS), random.Random(0)
    patterns = ["(abc|ca){1,3}1", " ?[ab]{2}c a12", "a?b?c?", "(?!ab)[a-c]{3} [12]"]
    for seed in range(120):
        pattern, prompt = rng.choice(patterns), rng.choice(["", "ca", "1 ", "1ab"])
        options = {"heal": rng.random() < 0.5, "fast_forward": rng.random() < 0.5, "seed": seed}
        options["constraint"] = wb.Regex(pattern)
        runs = [lm.generate(prompt, mask_schedule=schedule, **options) for schedule in SCHEDULES]
        assert re.fullmatch(pattern, runs[0].text)
        assert runs[0].outputs[0].complete
        assert runs[0].outputs[0].tokens == runs[1].outputs[0].tokens == runs[2].outputs[0].tokens
        assert "".join(lm.stream(prompt, **options)) == runs[0].text


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.slow
def test_a_masked_draw_follows_the_renormalised_model(schedule):
    weights = {"a": 0.6, "b": 0.3, "c": 0.1}
    options = {"constraint": wb.Regex("[bc]"), "mask_schedule": schedule, "seed": 0, "trace": False}
    counts = Counter(
        o.text for o in wb.toy(weights, lambda text: weights).generate(n=1000, **options).outputs
    )
    assert stats.chisquare([counts["b"], counts["c"]], [750, 250]).pvalue > 0.01


@pytest.mark.parametrize(
    ("sampler", "ran"),
    [([wb.Temperature(2)], "optimistic"), ([wb.Greedy()], "optimistic"), ([wb.TopK(30)], "eager")],
)
@pytest.mark.slow
def test_the_schedules_agree_and_the_trace_says_which_ran(llama, sampler, ran):
    options = {"constraint": wb.Regex("[ -~]{30}"), "sampler": sampler, "seed": 0, "n": 2}
    runs = {
        schedule: llama[1].generate("the", mask_schedule=schedule, **options)
        for schedule in SCHEDULES
    }
    drawn = {schedule: run.steps.query("kind == 'sampled'") for schedule, run in runs.items()}
    assert drawn["eager"].token.equals(drawn["overlapped"].token)
    assert drawn["eager"].token.equals(drawn["optimistic"].token)
    assert [set(rows.mask_schedule) for rows in drawn.values()] == [
        {"eager"},
        {"overlapped"},
        {ran},
    ]
    assert drawn["eager"].mask_size.notna().all()
    assert drawn["optimistic"].mask_size.isna().any() == (ran == "optimistic")
    overlapped = [run.timings.overlapped_mask.sum() > 0 for run in runs.values()]
    assert overlapped == [False, True, False]


def test_fast_forward_holds_back_what_a_longer_token_could_span():
    lm = tiny.uniform(["name", "n", "a", "m", "e", '"', '",', ",", "}"])
    state = wb.Regex('name"[,}]').start(lm.vocab)
    assert (state.forced(), state.forced_tokens()) == (b'name"', [0])
    assert wb.Regex('name"[}e]').start(lm.vocab).forced_tokens() == [0, 5]
    run = lm.generate(constraint=wb.Regex('name"[,}]'), n=20, seed=0)
    assert {tuple(output.tokens) for output in run.outputs} == {(0, 6), (0, 5, 7), (0, 5, 8)}


def test_forced_text_is_canonical_enters_in_one_pass_and_is_scored(llama):
    model, lm = llama
    text = " the cat sat on the mat.\n"
    run = lm.generate("Hello", constraint=wb.Regex(re.escape(text) + "[0-9]"), seed=0)
    tokens, prompt = run.outputs[0].tokens, lm.sequence("Hello").tokens
    assert tokens[:-1] == tiny.TOKENIZER.encode(text, add_special_tokens=False)
    assert (run.usage.forward_passes, run.usage.sampled_tokens) == (1, 1)
    rows = tiny.cold(model, prompt + tokens)[len(prompt) - 1 : -1]
    tiny.assert_close(run.outputs[0].logprobs, rows[range(len(tokens)), tokens])


def test_alternatives_that_share_the_start_of_a_character(llama):
    _, lm = llama
    for seed in range(6):
        pieces = list(lm.stream("a", constraint=wb.Regex("색: (빨|빵)!é"), seed=seed))
        assert "".join(pieces) == lm.last_run.text in ("색: 빨!é", "색: 빵!é")
        assert lm.last_run.usage.sampled_tokens == 1


@pytest.mark.parametrize("heal", [False, True])
@pytest.mark.parametrize("prompt", ["The colour is", "The colour is "])
def test_forced_text_survives_a_tokenizer_that_changes_text(prompt, heal):
    tokenizer = tiny.sentencepiece_tokenizer(normalising=True)
    lm = tiny.quiet_lm(tiny.tiny_model(vocab_size=len(tokenizer)), tokenizer)
    options = ["red  ﬁ²<s>", "blue  ▁①"]

    async def main(seq):
        seq.variables["value"] = (await seq.gen(constraint=wb.Choices(options), heal=heal)).value
        seq.variables["text"] = seq.text

    run = lm.run(tiny.script(main), prompt, seed=0)
    assert run.variables["value"] in options
    assert run.variables["text"] == prompt + run.variables["value"]
    assert not lm.vocab.control_ids & set(run.outputs[0].tokens)


@pytest.mark.parametrize("favourite", [2, 4])
@pytest.mark.slow
def test_control_tokens_are_masked_and_either_eos_ends_a_complete_text(favourite):
    lm = tiny.quiet_lm(tiny.tiny_model(eos_token_id=4))
    bias = {lm.vocab.special("<|start|>"): 300, favourite: 200, lm.vocab.encode('"')[0]: 100}
    constraint = wb.JsonSchema({"type": "string", "minLength": 2}) + wb.Regex(".*")
    run = lm.run(
        tiny.controller(lambda seq: wb.Sample(bias=bias)), "a", constraint=constraint, seed=0
    )
    assert run.outputs[0].finish_reason == "eos"
    assert len(json.loads(run.text)) >= 2
    assert run.records[-1].token == favourite
    assert not lm.vocab.control_ids & set(run.outputs[0].tokens)


@pytest.mark.parametrize("extra", [100, -2])
@pytest.mark.slow
def test_logits_that_are_wider_or_narrower(extra):
    size = len(tiny.TOKENIZER) + extra
    lm = tiny.quiet_lm(tiny.tiny_model(vocab_size=size))
    lost = tiny.TOKENIZER.decode([len(tiny.TOKENIZER) - 2])
    for constraint in (
        wb.Regex(re.escape(lost) + ".{20}"),
        wb.JsonSchema({"type": "string", "maxLength": 9}),
    ):
        for output in lm.generate("a", constraint=constraint, n=4, seed=0).outputs:
            assert output.complete
            assert max(output.tokens) < min(size, len(tiny.TOKENIZER))


def test_the_context_fills_inside_forced_text():
    run = tiny.uniform(context_length=6).generate("a", constraint=wb.Regex("b{9}|cd"), n=8, seed=0)
    results = {(output.text, output.finish_reason) for output in run.outputs}
    assert results == {("bbbbb", "context_full"), ("cd", "complete")}


def test_an_output_that_is_cut_short_keeps_its_text_and_has_no_value(llama):
    schema = {"type": "object", "required": ["colour"]}
    output = llama[1].generate("a", constraint=wb.JsonSchema(schema), max_tokens=3).outputs[0]
    assert (output.complete, output.finish_reason) == (False, "length")
    assert '{"colour"'.startswith(output.text[:9]) and output.text  # noqa: PT018
    with pytest.raises(wb.ConstraintError, match=r"ended by 'length'.*not complete"):
        _ = output.value


def test_unforeseen_dead_ends_keep_their_text():
    lm = tiny.uniform()
    assert outcome(lm.generate(constraint=wb.Regex("abc") & wb.Regex("abd"))) == ("ab", "dead_end")
    assert outcome(lm.generate(constraint=wb.Regex("az"))) == ("a", "dead_end")
    assert outcome(lm.generate(constraint=wb.Regex("az?"))) == ("a", "complete")


def test_a_sample_keeps_the_state_through_forks_and_backtracking():
    draw = wb.Sample(constraint=wb.Regex("abcd"))
    again = wb.Sample(constraint=wb.Regex("abcd"))
    fork = wb.Fork([again, wb.Splice(backtrack=1), wb.Splice("d")])
    run = tiny.uniform().run(tiny.playing(draw, again, fork, draw, again), fast_forward=False)
    assert [(o.text, o.finish_reason, o.complete) for o in run.outputs] == [
        ("abcd", "complete", True),
        ("abc", "stop", False),
        ("abdab", "stop", None),
    ]


def test_a_controller_can_go_on_after_a_constraint_and_a_script_starts_each_afresh():
    pair = wb.Regex("[ab]c")

    def step(seq):
        done = seq.constraint_state and seq.constraint_state.complete
        return wb.Splice("d") if done else wb.Sample(constraint=pair)

    async def main(seq):
        await seq.gen()
        await seq.gen()

    lm = tiny.uniform()
    assert re.fullmatch("([ab]cd){3}", lm.run(tiny.controller(step), max_tokens=9).text)
    assert re.fullmatch("([ab]c){2}", lm.run(tiny.script(main), constraint=pair).text)


def test_nothing_escapes_the_runs_constraint():
    lm, regex = tiny.uniform(), wb.Regex("a+bc?")
    assert lm.run(tiny.playing(wb.Splice("aab"), wb.Sample()), constraint=regex).value == "aabc"
    with pytest.raises(wb.ConstraintError, match="'d' cannot come next"):
        lm.run(tiny.playing(wb.Splice("ad")), constraint=regex)
    with pytest.raises(wb.InputError, match="cannot name another"):
        lm.run(tiny.playing(wb.Sample(constraint=wb.Regex("d"))), constraint=regex)
    for wrong in ("a+", re.compile("a"), wb.Regex):
        with pytest.raises(wb.InputError, match="a constraint is"):
            lm.generate(constraint=wrong)
        with pytest.raises(wb.InputError, match="a constraint is"):
            lm.run(tiny.playing(wb.Sample(constraint=wrong)))


JSON_TOKENS = [*'{}[]",: ', *"0123456789", *"abcdefilmnprstu", '",', ' "', "]}", "true"]
JUDGED = [
    {
        "type": "array",
        "items": {"enum": ["red", "re", "tan"]},
        "minItems": 3,
        "maxItems": 3,
        "uniqueItems": True,
    },
    {"type": "string", "maxLength": 2, "not": {"const": "{{"}},
    {"oneOf": [{"type": "integer", "minimum": 0, "maximum": 5}, {"enum": [0, 1, 2, 3, 4, 50]}]},
    {
        "properties": {
            "paid": {"const": True},
            "sum": {"type": "integer", "minimum": 0, "maximum": 99},
        },
        "type": "object",
        "required": ["paid", "sum"],
        "additionalProperties": False,
        "if": {"properties": {"paid": {"const": True}}},
        "then": {"properties": {"sum": {"maximum": 7, "minimum": 5}}},
    },
]


def stubborn():
    """Prefers its tokens in the order listed, and EOS above all."""
    weights = {token: 0.8**index for index, token in enumerate(["<eos>", *JSON_TOKENS])}
    return wb.toy(JSON_TOKENS, lambda text: weights)


@pytest.mark.parametrize("schema", JUDGED, ids=["unique", "not", "oneOf", "if"])
@pytest.mark.parametrize("heal", [False, True])
@pytest.mark.slow
def test_a_refused_value_is_written_again_even_by_a_greedy_model(schema, heal):
    options = {"constraint": wb.JsonSchema(schema), "sampler": [wb.Greedy()], "heal": heal}
    runs = [stubborn().generate("a ", mask_schedule=schedule, **options) for schedule in SCHEDULES]
    assert (
        runs[0].text == runs[1].text == runs[2].text == "".join(stubborn().stream("a ", **options))
    )
    assert runs[0].outputs[0].complete
    retried = runs[0].steps.dropna(subset="note")
    assert retried.backtracked.all()
    assert retried.note.iloc[0].startswith("Retry 1: at $")


def test_a_retry_keeps_what_came_before_the_offending_value():
    run = stubborn().generate(constraint=wb.JsonSchema(JUDGED[3]), sampler=[wb.Greedy()])
    assert not any(re.search(rb"[a-z]", data) for data in run.steps.query("backtracked").bytes)


def preferring(*tokens):
    return wb.toy(tokens, lambda text: {token: 0.5**i for i, token in enumerate(tokens)})


ONE_TO_19 = {"type": "integer", "minimum": 1, "maximum": 19}


@pytest.mark.parametrize(
    ("tokens", "constraint", "text"),
    [
        (["<eos>", "1", "0"], wb.JsonSchema(ONE_TO_19 | {"not": {"const": 1}}), "11"),
        (
            '"abc',
            wb.JsonSchema({"enum": ["aa", "ab", "ac", "ba"], "not": {"enum": ["aa", "ab", "ba"]}}),
            '"ac"',
        ),
        (
            [" kg", "1", "2"],
            wb.JsonSchema({"type": "integer", "not": {"anyOf": [{"const": 1}, {"minimum": 3}]}})
            + wb.Regex(" kg"),
            "2 kg",
        ),
    ],
)
def test_retries_leave_no_valid_value_out(tokens, constraint, text):
    for schedule in SCHEDULES:
        options = {"constraint": constraint, "sampler": [wb.Greedy()], "mask_schedule": schedule}
        assert preferring(*tokens).generate(**options).text == text


def test_bans_belong_to_their_constraint():
    judged = wb.Sample(constraint=wb.JsonSchema({"enum": ["a", "b"], "not": {"const": "a"}}))

    def step(seq):
        if seq.generated_text == '"b"':
            seq.variables["again"] = True
            return wb.Splice(backtrack=3)
        return wb.Sample(constraint=wb.Regex('"[ab]"')) if seq.variables else judged

    assert preferring(*'"ab').run(tiny.controller(step), sampler=[wb.Greedy()]).text == '"a"'


def test_a_recognizer_that_is_made_for_each_draw_keeps_its_state():
    fresh = tiny.controller(lambda seq: wb.Sample(constraint=controllers.BalancedBrackets()))
    lm = wb.toy("()", lambda text: {")": 0.6, "(": 0.4})
    assert lm.run(fresh, sampler=[wb.Greedy()], max_tokens=4).text == "()()"


def test_a_stop_token_is_not_forced_past():
    assert outcome(tiny.uniform().generate(constraint=wb.Regex("abc"), stop=[1])) == ("a", "stop")


def test_retries_do_not_count_as_a_runaway():
    constraint = wb.JsonSchema(JUDGED[0])
    options = {"sampler": [wb.Greedy()], "limits": wb.Limits(stalled_actions=5)}
    assert stubborn().generate(constraint=constraint, **options).outputs[0].complete


def test_retries_are_bounded():
    hopeless = wb.JsonSchema({"type": "array", "maxItems": 1, "not": {"maxItems": 1}})
    for retries in (0, 3):
        run = stubborn().generate(constraint=hopeless, max_retries=retries, seed=0, max_tokens=9999)
        assert (run.outputs[0].finish_reason, run.outputs[0].complete) == ("dead_end", False)
        assert run.steps.note.count() == retries + 1


@pytest.mark.real
def test_a_real_model_writes_a_valid_record_with_fewer_passes(smollm):
    schema = {
        "type": "object",
        "properties": {
            "capital": {"type": "string", "maxLength": 20},
            "coastal": {"type": "boolean"},
        },
        "required": ["capital", "coastal"],
        "additionalProperties": False,
    }
    messages = [{"role": "user", "content": "Give the capital of France as JSON."}]
    run = smollm.chat(messages, constraint=wb.JsonSchema(schema), sampler=[wb.Greedy()])
    assert run.value["capital"] == "Paris"
    assert run.usage.forward_passes < len(run.outputs[0].tokens)
    assert run.outputs[0].tokens[:5] == smollm.vocab.encode(run.text)[:5]
    assert all(map(math.isfinite, run.outputs[0].logprobs[:-1]))


@pytest.mark.slow
def test_a_long_json_string_takes_memory_in_step_with_its_length():
    def peak(length):
        lm = wb.toy(['"', "word"], lambda text: {"word" if '"' in text else '"': 1})
        options = {"constraint": wb.JsonSchema({"type": "string"}), "trace": False}
        lm.generate("word", max_tokens=5, **options)
        tracemalloc.start()
        try:
            lm.generate("word", max_tokens=length, **options)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1600) < 5 * peak(400)
