"""The strategies that read hidden states, each against its paper's formula on transformers."""

import hooked
import pytest
import tiny
import torch
import transformers
from hooked import DOWN, UP
from scipy.spatial.distance import jensenshannon

import controllers as c
import workbench as wb

MODEL = tiny.tiny_model(num_hidden_layers=4)
PROMPT = [5, 6, 7]
GREEDY = {"sampler": [wb.Greedy()], "ignore_eos": True}


@pytest.fixture
def lm():
    return tiny.quiet_lm(MODEL)


def assert_dola_by_the_paper(run, model, layers, alpha):
    """Gives the layers that were contrasted."""
    tokens = [record.token for record in run.records]
    final = hooked.run(model, tokens).logprobs
    early = {layer: hooked.lens(model, tokens, layer) for layer in layers}
    for at, record in enumerate(run.records[1:]):
        if record.kind == "prompt":
            continue
        p = final[at].exp()
        layer = max(layers, key=lambda layer: jensenshannon(p, early[layer][at].exp()))
        contrast = (final[at] - early[layer][at]).masked_fill(p < alpha * p.max(), -torch.inf)
        expected = float(contrast.log_softmax(0)[record.token])
        assert record.annotations == {"layer": layer}
        assert record.stages[0].size == int(contrast.isfinite().sum())
        assert record.sampled_logprob == pytest.approx(expected, abs=1e-3)
    return {record.annotations["layer"] for record in run.records if record.annotations}


@pytest.mark.parametrize(("layers", "alpha"), [([2, 0, 1], 0.1), ([2, 1], 0.5)])
def test_dola_draws_from_the_papers_distribution_in_a_pass_each(lm, layers, alpha):
    run = lm.run(c.DoLa(layers, alpha), PROMPT, max_tokens=12, ignore_eos=True, seed=0)
    assert assert_dola_by_the_paper(run, MODEL, layers, alpha)
    assert run.usage.forward_passes == 12


@pytest.mark.real
def test_dola_on_gpt2_changes_its_layer_from_token_to_token(gpt2):
    run = gpt2.run(c.DoLa(range(6, 11)), "DeepMind Company is", max_tokens=20, seed=0)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.GPT2)
    assert len(assert_dola_by_the_paper(run, model, range(6, 11), 0.1)) > 2


def searched_by_the_paper(model, tokens, count, k, alpha):
    """With the last of transformers' `hidden_states`, which its own search used."""
    tokens = list(tokens)
    with torch.no_grad():
        for _ in range(count):
            top = model(torch.tensor([tokens])).logits[0, -1].softmax(0).topk(k)
            rows = torch.tensor([[*tokens, token] for token in top.indices])
            states = model(rows, output_hidden_states=True).hidden_states[-1]
            penalty = torch.cosine_similarity(states[:, :-1], states[:, -1:], dim=2).amax(1)
            tokens.append(int(top.indices[((1 - alpha) * top.values - alpha * penalty).argmax()]))
    return tokens[-count:]


@pytest.mark.parametrize(("k", "alpha"), [(4, 0.6), (8, 0.1), (3, 0.0)])
def test_contrastive_search_takes_the_papers_tokens_in_a_pass_each(lm, k, alpha):
    run = lm.run(c.ContrastiveSearch(k, alpha), PROMPT, max_tokens=10, ignore_eos=True)
    assert [o.tokens for o in run.outputs] == [searched_by_the_paper(MODEL, PROMPT, 10, k, alpha)]
    assert (run.usage.forward_passes, run.usage.computed_tokens) == (11, 3 + 10 * k)
    assert len(run.pruned) == k
    greedy = lm.generate(PROMPT, max_tokens=10, **GREEDY)
    assert (run.outputs[0].tokens == greedy.outputs[0].tokens) == (alpha == 0)


def test_a_branched_search_goes_on_from_the_users_token(lm):
    run = lm.run(c.ContrastiveSearch(), PROMPT, max_tokens=9, ignore_eos=True)
    branched = run.branch(run.path(run.outputs[0].last_record)[3], 50)
    expected = searched_by_the_paper(MODEL, [*PROMPT, 50], 8, 4, 0.6)
    assert branched.outputs[0].tokens == [50, *expected]


@pytest.mark.real
def test_contrastive_search_on_gpt2(gpt2):
    run = gpt2.run(c.ContrastiveSearch(), "DeepMind Company is", max_tokens=12)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.GPT2)
    assert run.outputs[0].tokens == searched_by_the_paper(model, run.prompt.tokens, 12, 4, 0.6)


def test_a_vector_from_pairs_is_the_mean_difference_of_the_last_tokens(lm):
    pairs = [([5, 6, 7], [5, 6, 8]), ([9], [10, 11]), ([12, 13], [12, 14])]
    last = torch.stack([hooked.run(MODEL, t).hidden[:, -1] for pair in pairs for t in pair])
    expected = (last[0::2] - last[1::2]).mean(0)
    vectors = c.steering_from_pairs(lm, iter(pairs), [2, 0]).vectors
    assert list(vectors) == [0, 2]
    assert list(c.steering_from_pairs(lm, pairs, "all").vectors) == [0, 1, 2, 3]
    tiny.assert_close(torch.stack(list(vectors.values())), expected[[0, 2]])


@pytest.mark.parametrize("own", [{}, {3: UP}])
def test_the_probe_steers_just_the_draws_at_which_it_fires(lm, own):
    probe = c.ProbeSteering(wb.Steering({0: DOWN}), 2, UP, bias=0.5)
    run = lm.run(probe, PROMPT, max_tokens=16, steering=wb.Steering(own), **GREEDY)
    tokens, added, fired = list(PROMPT), [{}, {}], []
    for _ in range(16):
        fired.append(bool(hooked.run(MODEL, tokens, [*added, own]).hidden[2, -1] @ UP + 0.5 > 0))
        added.append(own | {0: DOWN} if fired[-1] else own)
        tokens.append(int(hooked.run(MODEL, tokens, added).logprobs[-1].argmax()))
    assert run.outputs[0].tokens == tokens[3:]
    assert [record.annotations["probe"] > 0 for record in run.records[2:-1]] == fired
    assert set(fired) == {True, False}


STRATEGIES = [c.DoLa([0, 1]), c.ContrastiveSearch(), c.ProbeSteering(wb.Steering({0: UP}), 1, DOWN)]


@pytest.mark.parametrize("strategy", STRATEGIES, ids=lambda one: type(one).__name__)
def test_each_obeys_a_constraint_and_runs_the_same_untraced_and_replayed(lm, strategy, tmp_path):
    options = {"constraint": wb.Regex("(at|the){2,3}"), "seed": 1}
    run = lm.run(strategy, "the", **options)
    assert [output.complete for output in run.outputs] == [True]
    assert lm.run(strategy, "the", trace=False, **options).text == run.text
    last = [record for record in run.records if record.is_choice][-1]
    run.save(tmp_path / "a.run")
    assert (
        wb.Run.load(tmp_path / "a.run").attach(lm, strategy).branch(last.id, last.token).text
        == run.text
    )
    assert lm.run(strategy, "the", max_tokens=0).outputs[0].finish_reason == "length"
    nothing = [lambda logits, context: logits - torch.inf]
    assert lm.run(strategy, "the", sampler=nothing).outputs[0].finish_reason == "dead_end"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: c.DoLa(2), "DoLa's layers must be a list"),
        (lambda lm: c.DoLa([]), "one or more layers"),
        (lambda lm: lm.run(c.DoLa([4]), "a"), "no layer 4"),
        (lambda lm: c.ContrastiveSearch(0), "k must be"),
        (lambda lm: c.ContrastiveSearch(alpha=2), "alpha must be"),
        (lambda lm: c.ProbeSteering(UP, 0, UP), "a wb.Steering"),
        (lambda lm: c.ProbeSteering(wb.Steering({0: UP}), 0, UP / 0), "weight .* NaN"),
        (lambda lm: lm.run(c.ProbeSteering(wb.Steering({0: UP}), 0, UP[:3]), "a"), "3 numbers"),
        (lambda lm: lm.run(c.ProbeSteering(wb.Steering({9: UP}), 0, 0 * UP), "a"), "no layer 9"),
        (lambda lm: c.steering_from_pairs(lm, ["ab", "cd"], [0]), "pairs must be"),
        (lambda lm: c.steering_from_pairs(lm, [], [0]), "pairs must be"),
        (lambda lm: c.steering_from_pairs(lm, [("a", "b")], 0), "layers must be a list"),
    ],
)
def test_bad_parameters_are_refused(lm, call, message):
    with pytest.raises(wb.InputError, match=message):
        call(lm)
