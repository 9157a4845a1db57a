"""The picture of the KV pool, against counting prefixes."""

import random

import pytest
import tiny


@pytest.mark.parametrize("seed", range(5))
def test_each_sequence_is_spelt_by_the_stretches_that_span_it(seed):
    rng, lm = random.Random(seed), tiny.uniform("ab")
    paths = [[rng.randrange(2) for _ in range(rng.randint(1, 7))] for _ in range(12)]
    for path in paths:
        lm.sequence(path).logprobs()
    sharing = lm.engine.sharing({str(index): path for index, path in enumerate(paths[:6])})
    prefixes = {tuple(path[: end + 1]) for path in paths for end in range(len(path))}
    leaves = prefixes - {prefix[:-1] for prefix in prefixes} - set(map(tuple, paths[:6]))
    assert sharing.used == sum(len(one.keys) for one in sharing.stretches) == len(prefixes)
    assert sharing.unshared == sum(map(len, [*paths[:6], *leaves]))
    for row, sequence in enumerate(sharing.sequences):
        spelt = [k for one in sharing.stretches if one.first <= row < one.end for k in one.keys]
        assert spelt == paths[int(sequence.name)] if sequence.name else tuple(spelt) in leaves


def test_evictions_are_counted_and_a_sequence_eaten_token_by_token_is_one_entry():
    lm = tiny.uniform(kv_tokens=10)
    lm.sequence("abcdab").logprobs()
    run = lm.generate("d", max_tokens=7)
    lm.engine.evict(1)
    sharing = lm.engine.sharing({"old": [0, 1, 2, 3, 0, 1]})
    assert (sharing.evicted, run.timings.evicted_tokens.sum()) == (4, 3)
    assert sharing.evictions == [(3, "full", None, (3, 0, 1)), (1, "asked", None, (2,))]
    assert sharing.sequences[0][:3] == ("old", 2, 6)
