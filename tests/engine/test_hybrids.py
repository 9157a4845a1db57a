"""Hybrid models: what checkpoints save, what they cost, and that they change no result."""

import functools
import random

import pytest
import tiny
import torch

import controllers
import workbench as wb
from workbench.engine import checkpoints
from workbench.engine.request import Request, Ticket
from workbench.model import recurrent

OPTIONS = {"ignore_eos": True, "seed": 0}
PROMPT = list(range(10, 110))
QWEN = "qwen3_5_text"


@functools.cache
def model_of(kind):
    return tiny.tiny_model(kind, max_position_embeddings=1024)


@functools.cache
def state_size(kind):
    return tiny.quiet_lm(model_of(kind)).engine.runner.bytes_per_checkpoint


def hybrid(kind=QWEN, states=None, **options):
    size = states and states * state_size(kind)
    return wb.from_transformers(model_of(kind), tiny.TOKENIZER, state_bytes=size, **options)


def spread(count):
    """A script whose branches each begin with a token of their own."""

    async def main(seq):
        await seq.logprobs()
        branches = seq.fork(count)
        for token, branch in enumerate(branches, 10):
            branch.append([token])
        await wb.gather(*(branch.gen(max_tokens=5) for branch in branches))

    return tiny.script(main)


def kept(lm):
    """The lengths of the paths that end at a checkpoint."""
    return sorted(at + 1 for one in lm.engine.sharing().stretches for at in one.checkpoints)


def assert_exact(run, kind=QWEN, model=None):
    prompt = run.prompt.tokens
    for output in run.outputs:
        rows = tiny.cold(model or model_of(kind), [*prompt, *output.tokens])[len(prompt) - 1 :]
        tiny.assert_close(output.logprobs, rows[range(len(output.tokens)), output.tokens], 2e-4)


@pytest.mark.parametrize("kind", tiny.HYBRIDS)
def test_forks_share_the_prompt_and_decode_in_one_batch(kind):
    run = hybrid(kind).generate(PROMPT, n=8, max_tokens=4, **OPTIONS)
    distinct = {tuple(output.tokens[:n]) for output in run.outputs for n in (1, 2, 3)}
    usage = run.usage
    assert (usage.computed_tokens, usage.recomputed_tokens) == (100 + len(distinct), 0)
    assert usage.forward_passes == 4
    assert_exact(run, kind)


@pytest.mark.parametrize("kind", ["lfm2", "falcon_h1", "mamba"])
def test_a_checkpoint_takes_what_transformers_keeps(kind):
    result = model_of(kind)(torch.tensor([PROMPT[:9]]), use_cache=True)
    cache = next(value for value in result.values() if hasattr(value, "layers"))
    places = (
        getattr(one, name, {})
        for one in cache.layers
        for name in ("conv_states", "recurrent_states")
    )
    assert state_size(kind) == sum(
        x.nbytes for place in places for x in place.values() if x is not None
    )


def test_where_checkpoints_are_kept():
    lm = hybrid()
    lm.generate(PROMPT, max_tokens=41, **OPTIONS)
    assert kept(lm) == [64, 92, 100, 128, 140]
    lm.engine.evict(15)
    assert kept(lm) == [64, 92, 100]


@pytest.mark.parametrize(("mib", "interval"), [(0.1, 64), (19.7, 128), (51, 256), (500, 256)])
def test_larger_states_are_kept_less_often(mib, interval):
    assert checkpoints.Checkpoints(1, int(mib * 2**20)).interval == interval


def test_a_rewind_runs_from_the_nearest_checkpoint_and_leaves_one_at_the_branch():
    lm = hybrid()
    lm.sequence(PROMPT).logprobs()
    for token, again in [(5, 6), (6, 0)]:
        run = lm.generate([*PROMPT[:70], token], max_tokens=1, **OPTIONS)
        assert (run.usage.computed_tokens, run.usage.recomputed_tokens) == (again + 1, again)
        assert_exact(run)


def test_backtracking_is_counted_and_stored(tmp_path):
    program = tiny.playing(*[wb.Sample()] * 6, wb.Splice([5, 6], backtrack=2), wb.Sample())
    run = hybrid().run(program, PROMPT, **OPTIONS)
    assert (run.usage.computed_tokens, run.usage.recomputed_tokens) == (100 + 5 + 4 + 2, 4)
    assert_exact(run)
    run.save(tmp_path / "a.run")
    assert wb.Run.load(tmp_path / "a.run").usage == run.usage


def test_a_nested_call_adds_what_it_computes_again():
    lm = hybrid()
    lm.sequence(PROMPT).logprobs()

    def step(seq):
        lm.sequence([*PROMPT[:70], 5]).logprobs()
        return wb.Stop()

    assert lm.run(tiny.controller(step), [5]).usage.recomputed_tokens == 6


def test_forced_text_goes_on_from_the_state():
    lm, pattern = hybrid(), wb.Regex("[ab]: the cat sat on the mat, [ab]: the dog, [ab]")
    run = lm.generate(PROMPT, constraint=pattern, n=3, seed=0, score_forced=True)
    assert run.usage.forced_tokens > 20
    assert run.usage.recomputed_tokens == 0
    assert_exact(run)


def test_a_second_turn_goes_on_from_the_first():
    chat = hybrid().conversation()
    first = chat.say("the cat sat on the mat " * 20, constraint=wb.Regex("[0-9]{5}"), seed=0)
    second = chat.say("Hello", max_tokens=1, seed=0)
    assert second.usage.recomputed_tokens == 0
    assert second.usage.cached_tokens >= len(first.prompt.tokens) + 4


def test_a_template_that_rewrites_the_opening_of_a_reply_costs_a_few_tokens():
    lm = hybrid()
    lm.generate([*PROMPT, 5, 6, 7], max_tokens=30, **OPTIONS)
    assert lm.generate([*PROMPT, 8, 9], max_tokens=1).usage.recomputed_tokens == 5


def test_options_are_scored_in_one_pass_and_leave_no_checkpoints_of_their_own():
    lm, options = hybrid(), [[5, 6, 7], [5, 6, 8, 9], [5, 7, 7], [6, 5]]
    scores = lm.score(PROMPT[:10], options)
    assert (lm.engine.steps, kept(lm)) == (1, [10, 11, 12])
    for option, score in zip(options, scores, strict=True):
        rows = tiny.cold(model_of(QWEN), PROMPT[:10] + option)[9:]
        tiny.assert_close(score, rows[range(len(option)), option].sum(), 2e-4)


def test_prompts_that_are_queued_together_leave_a_checkpoint_where_they_part():
    lm = hybrid(step_tokens=40)
    lm.background = False
    handles = [lm.submit([*PROMPT[:30], *[5 + i] * 25], max_tokens=2, **OPTIONS) for i in range(4)]
    runs = [handle.result() for handle in handles]
    assert sum(run.usage.recomputed_tokens for run in runs) == 0
    assert_exact(runs[-1])


def test_a_beam_search_computes_nothing_twice_and_agrees_with_transformers():
    run = hybrid().run(controllers.BeamSearch(4), PROMPT, max_tokens=8, **OPTIONS)
    options = {"num_beams": 4, "min_new_tokens": 8, "max_new_tokens": 8}
    expected = model_of(QWEN).generate(torch.tensor([PROMPT]), **options)[0, 100:]
    assert (run.outputs[0].tokens, run.usage.recomputed_tokens) == (expected.tolist(), 0)


def test_a_branch_of_a_finished_run():
    run = (lm := hybrid()).generate(PROMPT, max_tokens=8, **OPTIONS)
    assert_exact(branched := run.branch(run.records[104], 5))
    assert branched.usage.recomputed_tokens == 4
    assert 104 in kept(lm)


@pytest.mark.parametrize("swap", [True, False])
def test_preemption_changes_no_text_and_swapping_keeps_the_state(swap):
    lm = hybrid(kv_tokens=50)
    lm.background, lm.engine.policy = False, wb.Policy(swap=swap)
    options = {"max_tokens": 20, **OPTIONS}
    handles = [lm.submit([10 + i] * 15, **options) for i in range(3)]
    runs = [handle.result() for handle in handles]
    assert any(step.queue and step.queue.preempted_tokens for step in runs[2].step_records)
    assert (sum(run.usage.recomputed_tokens for run in runs) == 0) == swap
    for run in runs:
        assert run.text == hybrid().generate(run.prompt.tokens, **options).text


def test_two_checkpoints_are_enough_for_a_long_prompt_in_small_passes():
    run = hybrid(states=2, step_tokens=7).generate(PROMPT, max_tokens=5, **OPTIONS)
    assert (run.usage.computed_tokens, run.usage.recomputed_tokens) == (104, 0)
    assert_exact(run)


def test_the_checkpoint_that_is_cheapest_to_make_again_is_evicted_first():
    lm = hybrid(states=3)
    for tokens in ([5] * 15, [6] * 2, [7] * 12, [8] * 9):
        lm.sequence(tokens).logprobs()
    assert kept(lm) == [9, 12, 15]
    for token in range(10, 30):  # but an unused one does not stay for ever
        lm.sequence([token] * 3).logprobs()
    assert kept(lm) == [3, 3, 3]


@pytest.mark.slow
def test_a_thousand_forks_stay_within_the_budget(monkeypatch):
    lm, calls, run_mixer = hybrid(states=200), [], recurrent._Mixer._run
    monkeypatch.setattr(recurrent, "_BYTES_IN_A_CALL", 10 * state_size(QWEN))
    monkeypatch.setattr(
        recurrent._Mixer, "_run", lambda *given: calls.append(len(given[-1])) or run_mixer(*given)
    )
    with pytest.warns(wb.WorkbenchWarning, match="holds 200 recurrent states") as said:
        run = lm.generate(PROMPT, n=1000, max_tokens=5, **OPTIONS)
    assert sum(one.category is wb.WorkbenchWarning for one in said) == 1
    tables = lm.engine.runner._states._tables.values()
    assert sum(table.untyped_storage().nbytes() for table in tables) == 200 * state_size(QWEN)
    assert max(calls) == 20  # each of the two mixers has half of the state
    # A fork that has no checkpoint runs its own tokens again, and never the prompt.
    assert 0 < run.usage.recomputed_tokens < 1000 * (1 + 2 + 3)
    run.outputs = run.outputs[::50]
    assert_exact(run)


@pytest.mark.filterwarnings("ignore:.*sequences run at once")
def test_a_checkpoint_that_a_pass_reads_is_not_given_to_another_of_its_sequences():
    lm, ticket = hybrid(states=2), Ticket()
    lm.sequence(PROMPT[:10]).logprobs()
    path, other = lm.sequence(PROMPT[:15]).node.path(), lm.sequence([7]).node
    # The first computes the second's early node, so that starts at a checkpoint beyond it.
    wanted = [path[2]], [path[2], path[14]], [other]
    lm.engine.complete(requests := [Request(nodes, ticket=ticket) for nodes in wanted])
    assert [request.computed_tokens for request in requests] == [3, 5, 1]
    tiny.assert_close(requests[1].logprobs(), tiny.cold(model_of(QWEN), PROMPT[:15])[-1])


def test_one_branch_too_many_is_no_cliff():
    with pytest.warns(wb.WorkbenchWarning, match="17 sequences run at once"):
        run = hybrid(states=16).run(spread(17), PROMPT, max_tokens=6, **OPTIONS)
    # The prompt's checkpoint takes a slot, so two branches have none.
    assert run.usage.recomputed_tokens == 2 * (1 + 2 + 3 + 4)
    assert_exact(run)


@pytest.mark.parametrize(("count", "length", "states"), [(8, 600, 12), (32, 100, 40), (32, 100, 9)])
def test_a_sweep_computes_nothing_again_however_many_checkpoints_fit(count, length, states):
    prompts, lm = [[10 + i] * length for i in range(count)], hybrid("lfm2", states)
    results = wb.sweep(lm, prompts, {"a": None}, max_tokens=12, ignore_eos=True, progress=False)
    usages = [results.run(i).usage for i in range(count)]
    assert sum(usage.computed_tokens for usage in usages) == count * (length + 11)


def test_long_prompts_get_to_their_ends_under_a_policy_that_rotates_them():
    class Rotating(wb.Policy):
        def order(self, tickets):
            first = lm.engine.steps % len(tickets)
            return [*tickets[first:], *tickets[:first]]

    lm = hybrid("lfm2", states=2, step_tokens=16)
    lm.background, lm.engine.policy = False, Rotating()
    handles = [lm.submit([5 + i, *PROMPT], max_tokens=3, **OPTIONS) for i in range(3)]
    for _ in range(200):
        lm.step()
    assert [handle.state for handle in handles] == ["done"] * 3
    assert_exact(handles[0].result(), "lfm2")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*sequences run at once")
@pytest.mark.parametrize("seed", range(12))
def test_random_requests_on_a_dense_tree_with_few_checkpoints(seed, monkeypatch):
    """Requests want several positions, and overlap within one pass."""
    monkeypatch.setattr(checkpoints, "_INTERVALS", (6,))
    rng, kind = random.Random(seed), ["lfm2", QWEN, "mamba"][seed % 3]
    sizes = {"kv_tokens": rng.choice([40, 400]), "step_tokens": rng.choice([3, 16, 512])}
    engine = hybrid(kind, rng.choice([2, 3, 5, 40]), **sizes).engine
    paths = [[5]]
    for _ in range(25):
        asked = []
        for _ in range(rng.randint(1, 6)):
            old = rng.choice(paths)
            paths.append(
                (old[: rng.randint(1, len(old))] + rng.choices([5, 6], k=rng.randint(0, 20)))[:30]
            )
            nodes = engine.tree.extend(engine.tree.root, paths[-1]).path()
            places = sorted(rng.sample(range(len(nodes)), min(len(nodes), rng.randint(1, 3))))
            asked.append((paths[-1], places, Request([nodes[at] for at in places])))
        engine._cache._predictions.clear()
        engine.complete([request for _, _, request in asked])
        engine.check()
        for tokens, places, request in asked:
            found = torch.stack([one.logprobs() for one in request.predictions()])
            tiny.assert_close(found, tiny.cold(model_of(kind), tokens)[places], 2e-4)
        engine.evict(rng.choice([0, 0, 10]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_point_of_a_step_spoils_no_checkpoint():
    lm, expected = hybrid("lfm2", states=2), tiny.cold(model_of("lfm2"), [5, 6, 7, 8, 9])[-1]

    def interrupted(point):
        lm.engine.evict()
        (seq := lm.sequence([5, 6, 7])).logprobs()
        seq.append(8)
        points = tiny.interrupted_at(point, seq.logprobs)[0]
        seq.append(9)
        tiny.assert_close(seq.logprobs(), expected)
        return points

    points = interrupted(0)
    assert points > 300
    for point in range(1, points, 3):
        interrupted(point)


def test_a_changed_model_loses_its_checkpoints():
    model = tiny.tiny_model(QWEN)
    lm = tiny.quiet_lm(model)
    lm.generate(PROMPT[:30], max_tokens=3, **OPTIONS)
    with torch.no_grad():
        model.model.layers[0].linear_attn.conv1d.weight.mul_(2)
    run = lm.generate(PROMPT[:40], max_tokens=3, **OPTIONS)
    assert (run.usage.computed_tokens, run.usage.recomputed_tokens) == (42, 0)
    assert_exact(run, model=model)


@pytest.mark.parametrize("path", ["", "linear_attn", "linear_attn.out_proj"])
def test_a_hook_on_a_block_a_mixer_or_a_part_of_one_sees_one_row(path):
    model = tiny.tiny_model(QWEN)
    hooked = model.model.layers[0].get_submodule(path)
    hooked.register_forward_hook(lambda module, inputs, output: (output[0] * 1.5)[None])
    lm = wb.from_transformers(model, tiny.TOKENIZER)
    assert lm.engine.runner.kind == "packed"
    assert_exact(lm.generate(PROMPT[:20], n=3, max_tokens=4, **OPTIONS), model=model)


def test_a_state_that_decays_at_once_is_not_taken_for_one_that_is_ignored():
    model = tiny.tiny_model(QWEN)
    model.model.layers[0].linear_attn.A_log.data.fill_(9)
    assert wb.from_transformers(model, tiny.TOKENIZER).engine.runner.kind == "packed"


def test_a_mixer_can_be_ablated_and_its_hooks_see_only_finite_numbers():
    def ablate(module, inputs, output):
        assert output.isfinite().all()
        return torch.zeros_like(output)

    model = tiny.tiny_model(QWEN)
    model.model.layers[0].linear_attn.out_proj.register_forward_hook(ablate)
    lm = wb.from_transformers(model, tiny.TOKENIZER)
    assert_exact(lm.generate(PROMPT[:20], n=2, max_tokens=3, **OPTIONS), model=model)


@pytest.mark.parametrize("kind", [QWEN, "granitemoehybrid", "mamba"])
@pytest.mark.parametrize("options", [{"dtype": "bfloat16"}, {"quantize": "int8"}])
def test_narrow_types_keep_the_packed_runner(kind, options):
    found = hybrid(kind, **options).sequence(PROMPT).logprobs()
    tiny.assert_close(found.exp(), tiny.cold(model_of(kind), PROMPT)[-1].exp(), 0.02)


def test_a_mixer_whose_state_is_handled_wrongly_fails_the_probe(monkeypatch):
    monkeypatch.setattr(recurrent._Mixer, "_state_before", lambda self, *_: self._zeros)
    with pytest.warns(wb.WorkbenchWarning, match="logits differ.*Using the plain runner"):
        assert_exact(hybrid().generate(PROMPT, max_tokens=3, **OPTIONS))


@pytest.mark.parametrize(
    ("size", "message"),
    [(8191, "two recurrent states .* 4,096 bytes each"), (0, "at least 1"), ("1GB", "state_bytes")],
)
def test_a_budget_that_cannot_be_used(size, message):
    with pytest.raises(wb.InputError, match=message):
        wb.from_transformers(model_of(QWEN), tiny.TOKENIZER, state_bytes=size)
