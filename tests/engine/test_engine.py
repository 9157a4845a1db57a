import gc
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny
import torch

import workbench as wb


def test_forks_and_rewinds_take_no_kv_and_no_pass(llama):
    _, lm = llama
    seq = lm.sequence(list(range(10, 30)))
    forks = [seq.fork() for _ in range(50)]
    assert lm.engine.tree.used == 0
    requests = [fork.request() for fork in forks]
    assert lm.engine.step().computed_tokens == lm.engine.tree.used == 20
    assert all(request.done for request in requests)
    forks[0].append([7, 8])
    forks[0].rewind(2)
    assert forks[0].request().done
    assert lm.engine.step() is None


def test_a_step_mixes_decoding_with_a_chunk_of_a_long_prompt():
    lm = tiny.uniform(step_tokens=10)
    short = lm.sequence("aa")
    short.logprobs()
    short.append("a")
    decoding, prefill = short.request(), lm.sequence("b" * 25).request()
    with pytest.raises(wb.InputError, match="not done"):
        decoding.logprobs()
    first = lm.engine.step()
    assert (first.sequences, first.computed_tokens, decoding.done) == (2, 10, True)
    assert [lm.engine.step().computed_tokens for _ in range(2)] == [10, 6]
    assert prefill.done


def test_usage_counts_a_shared_prompt_once_and_an_earlier_one_as_cached(llama):
    _, lm = llama
    prompt = list(range(10, 50))
    first = lm.generate(prompt, n=4, max_tokens=5, seed=0, ignore_eos=True)
    paths = {tuple(output.tokens[:k]) for output in first.outputs for k in range(1, 5)}
    assert (first.usage.prompt_tokens, first.usage.sampled_tokens) == (40, 20)
    assert (first.usage.computed_tokens, first.usage.cached_tokens) == (40 + len(paths), 0)
    assert first.usage.forward_passes == 5
    second = lm.generate([*prompt, 5, 6], max_tokens=1).usage
    assert (second.computed_tokens, second.cached_tokens) == (2, 40)


def test_a_later_chat_turn_reuses_the_earlier_ones(llama):
    _, lm = llama
    messages = [{"role": "user", "content": "Hello there"}]
    first = lm.chat(messages, max_tokens=1).usage
    messages += [{"role": "assistant", "content": "yes"}, {"role": "user", "content": "the cat?"}]
    assert lm.chat(messages, max_tokens=1).usage.cached_tokens >= first.prompt_tokens


def test_forced_text_costs_no_pass_of_its_own():
    actions = (
        wb.Splice("abc"),
        wb.Splice("d"),
        wb.Sample(),
        wb.Splice("aa"),
        wb.Sample(),
        wb.Splice("b"),
    )
    usage = tiny.uniform().run(tiny.playing(*actions)).usage
    assert (usage.forward_passes, usage.forced_tokens, usage.sampled_tokens) == (2, 7, 2)


def test_the_least_recently_used_tokens_are_evicted_first():
    lm = tiny.uniform(kv_tokens=30)
    for text in ("a" * 10, "b" * 10, "c" * 10, "a" * 10, "d" * 6):
        lm.sequence(text).logprobs()

    def cached(text):
        node, count = lm.engine.tree.root, 0
        for token in lm.vocab.encode(text):
            node = lm.engine.tree.child(node, token)
            count += node.slot is not None
        return count

    assert [cached(letter * 10) for letter in "abcd"] == [10, 4, 10, 6]


@pytest.mark.slow
def test_branches_that_outgrow_the_pool_write_what_they_would_with_room():
    model = tiny.tiny_model()
    runs = [
        tiny.quiet_lm(model, kv_tokens=size).generate(
            "the", n=6, max_tokens=12, seed=0, ignore_eos=True
        )
        for size in (16, 1000)
    ]
    assert [o.tokens for o in runs[0].outputs] == [o.tokens for o in runs[1].outputs]
    assert runs[0].usage.computed_tokens > runs[1].usage.computed_tokens


@pytest.mark.slow
def test_the_pool_is_taken_as_used_and_never_outgrows_its_bound():
    lm = tiny.quiet_lm(tiny.tiny_model(), kv_tokens=70)
    tables = lm.engine.runner._pool._tables
    assert len(tables[0]) < 30
    lm.generate("the", n=10, max_tokens=20, ignore_eos=True)
    assert len(tables[0]) == 71


@pytest.mark.slow
def test_nodes_go_when_neither_the_pool_nor_a_sequence_holds_them():
    lm = tiny.uniform()
    kept = lm.sequence("abc")
    run = lm.generate("a" * 5000, n=4, max_tokens=10)
    lm.engine.evict()
    gc.collect()
    assert len(lm.engine.tree.nodes()) == len(kept)
    assert len(run.text) == 10


def test_a_prefix_of_an_earlier_prompt(llama):
    model, lm = llama
    prefix = list(range(10, 20))
    for tokens in ([*prefix, 7, 8, 9], prefix, prefix):
        tiny.assert_close(lm.sequence(tokens).logprobs(), tiny.cold(model, tokens)[-1])


@pytest.mark.slow
def test_advancing_one_fork_leaves_the_others_alone(llama):
    model, lm = llama
    parent = lm.sequence([5, 6, 7])
    moving, still = parent.fork(), parent.fork()
    with torch.enable_grad():
        parent.logprobs().zero_()
        for token in range(10, 30):
            moving.append(token)
            assert not moving.logprobs().requires_grad
    still.append(9)
    tiny.assert_close(parent.logprobs(), tiny.cold(model, [5, 6, 7])[-1])
    tiny.assert_close(still.logprobs(), tiny.cold(model, [5, 6, 7, 9])[-1])
    assert not any(table.requires_grad for table in lm.engine.runner._pool._tables.values())


@pytest.mark.parametrize(
    ("options", "cause"), [({"context_length": 10}, "context"), ({"kv_tokens": 10}, "KV pool")]
)
def test_a_prompt_that_is_too_long_gives_both_numbers(options, cause):
    lm = tiny.uniform(**options)
    for call in (lm.generate, lm.sequence, lm.stream, lambda p: lm.score(p[:5], [p[5:]])):
        with pytest.raises(wb.ContextError, match=f"11 tokens.*{cause}.* 10"):
            call("a" * 11)
    assert lm.engine.tree.used == 0
    output = lm.generate("a" * 7).outputs[0]
    assert (len(output.text), output.finish_reason) == (3, "context_full")


def test_the_edges_of_a_sequence():
    lm = wb.toy("ab", lambda text: {"a": 1, "b": 3} if text else {"a": 1}, context_length=4)
    assert (lm.sequence("").tokens, lm.sequence([]).text) == ([lm.vocab.bos_id], "")
    seq = lm.sequence("ab")
    seq.rewind(0)
    seq.append([])
    seq.append("")
    for bad in (
        lambda: seq.rewind(3),
        lambda: seq.rewind(-1),
        lambda: seq.append([0, 9]),
        lambda: seq.append("aaa"),
    ):
        with pytest.raises(wb.InputError):
            bad()
    assert (seq.text, seq.logprobs()[1].item()) == ("ab", pytest.approx(math.log(0.75)))
    seq.rewind(2)
    assert (seq.tokens, seq.logprobs()[0]) == ([], 0)


def test_a_decoding_loop_by_hand():
    seq = tiny.reciting("a", "b").sequence()
    for _ in range(2):
        seq.append(seq.logprobs().argmax())
    assert seq.text == "ab"


def test_an_empty_prompt_needs_a_bos():
    tokenizer = tiny.byte_level_tokenizer()
    tokenizer.bos_token = None
    lm = tiny.quiet_lm(tiny.tiny_model(bos_token_id=None), tokenizer)
    with pytest.raises(wb.InputError, match="no BOS"):
        lm.generate([])


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda tree, node: setattr(node, "slot", node.parent.slot),
        lambda tree, node: setattr(node.parent, "slot", None),
        lambda tree, node: setattr(node, "resident_children", 1),
        lambda tree, node: tree._freed.append(node.slot),
        lambda tree, node: tree._leaves.clear(),
    ],
)
def test_the_integrity_check_can_fail(corrupt):
    lm = tiny.uniform()
    lm.sequence("abc").logprobs()
    lm.engine.check()
    corrupt(lm.engine.tree, lm.engine.tree.extend(lm.engine.tree.root, [0, 1, 2]))
    with pytest.raises(wb.IntegrityError):
        lm.engine.check()


@pytest.mark.slow
def test_threads_that_share_an_engine_get_their_own_answers():
    lm = tiny.uniform(kv_tokens=60)

    def write(seed):
        return lm.generate("ab", n=2, seed=seed, max_tokens=25).text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(write, range(12))) == list(map(write, range(12)))
    lm.engine.check()
