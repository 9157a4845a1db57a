"""`Steering` as a value, and what is refused."""

import pickle

import numpy as np
import pytest
import tiny
import torch
from hooked import DOWN, UP, fresh_lm

import workbench as wb
from workbench.fingerprint import fingerprint


def test_two_are_equal_by_their_numbers():
    same = [
        wb.Steering({1: 2 * UP}),
        wb.Steering({np.int64(1): UP.tolist()}, scale=2),
        wb.Steering({1: UP.double().numpy()}) * torch.tensor(2),
        wb.Steering({1: UP.clone().requires_grad_()}) + wb.Steering({1: UP, 0: -0.0 * UP}),
        -wb.Steering({1: -UP}) - wb.Steering({1: -UP}),
        pickle.loads(pickle.dumps(np.float32(2) * wb.Steering({1: UP}))),
    ]
    others = [wb.Steering({0: 2 * UP}), wb.Steering({1: UP}), wb.Steering({1: 2 * UP}, prompt=True)]
    for key in (lambda one: one, fingerprint, repr):
        assert len(set(map(key, same[:3]))) == 1
        assert len(set(map(key, same[:1] + others))) == 4
    assert len(set(same)) == 1


def test_writing_to_its_vector_changes_neither_it_nor_the_cache():
    lm, vector = fresh_lm(), UP.clone()
    before = lm.sequence([5, 6], steering=(steering := wb.Steering({0: vector}))).logprobs()
    vector.neg_()
    steering.vectors[0].zero_()
    assert torch.equal(steering.vectors[0], UP)
    assert not torch.allclose(
        lm.sequence([5, 6], steering=wb.Steering({0: vector})).logprobs(), before
    )


def test_equal_effects_share_their_nodes():
    lm = fresh_lm()

    def node(steering):
        return lm.sequence([5, 6], steering=steering).node

    assert node(wb.Steering({0: UP}, scale=0)) is node(None)
    assert node(wb.Steering({-1: UP})) is node(wb.Steering({1: UP})) is not node(None)
    assert node(wb.Steering({-1: UP, 1: DOWN})) is node(wb.Steering({1: UP + DOWN}))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wb.Steering(UP), "dict from layer to vector"),
        (lambda: wb.Steering({"1": UP}), "number of a block"),
        (lambda: wb.Steering({True: UP}), "number of a block"),
        (lambda: wb.Steering({1: UP[None]}), r"layer 1 must be .* not .* \[1, 32\]"),
        (lambda: wb.Steering({1: "happy"}), "list of numbers"),
        (lambda: wb.Steering({1: None}), "list of numbers"),
        (lambda: wb.Steering({1: [1.0, float("nan")]}, scale=0), "layer 1 has NaN"),
        (lambda: wb.Steering({1: UP}, scale=float("inf")), "scale must be a finite number"),
        (lambda: wb.Steering({1: UP}, scale=3e38), "too large for float32"),
        (lambda: wb.Steering({1: UP}) * "2", "scale must be"),
        (lambda: wb.Steering({1: UP}, prompt="yes"), "prompt must be True or False"),
        (lambda: wb.Steering({1: UP}) + wb.Steering({1: UP[:3]}), "32 and 3 numbers"),
        (lambda: wb.Sample(steering={1: UP}), "must be a wb.Steering"),
        (lambda: wb.Sample(steering=wb.Steering({1: UP}, prompt=True)), "lasts one draw"),
    ],
)
def test_a_bad_steering_is_refused_as_it_is_made(make, message):
    with pytest.raises(wb.InputError, match=message):
        make()


@pytest.mark.parametrize(
    ("steering", "message"),
    [
        (wb.Steering({2: UP}), "no layer 2: the model's 2 blocks are numbered 0 to 1"),
        (wb.Steering({-3: UP}), "no layer -3"),
        (wb.Steering({0: UP[:5]}, scale=0), "has 5 numbers, and the model's hidden size is 32"),
        (UP, "must be a wb.Steering"),
    ],
)
def test_one_that_does_not_fit_is_refused_before_any_pass(steering, message):
    lm = fresh_lm()
    (seq := lm.sequence([5])).steer(good := wb.Steering({0: UP}))

    async def main(own):
        await own.gen(steering=steering)

    for call in (
        lambda: seq.steer(steering),
        lambda: lm.submit("a", steering=steering),
        lambda: lm.run(tiny.script(main)),
        lambda: lm.run(tiny.controller(lambda _: wb.Sample(steering=steering))),
        lambda: wb.sweep(lm, ["a"], {"fine": None, "bad": {"steering": steering}}),
    ):
        with pytest.raises(wb.InputError, match=message):
            call()
    assert (lm.engine.steps, seq.steering) == (0, good)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.generate("a", layers=[0, 2]), "no layer 2"),
        (lambda lm: lm.generate("a", layers=1), "list of layers"),
        (lambda lm: lm.generate("a", layers="last"), "list of layers"),
        (lambda lm: lm.sequence("a").hidden(0.5), "number of a block"),
        (lambda lm: lm.sequence("a").hidden(0, all_tokens="no"), "all_tokens must be"),
        (lambda lm: lm.sequence("a").logprobs(layer=2), "no layer 2"),
    ],
)
def test_bad_layers_are_refused(call, message):
    with pytest.raises(wb.InputError, match=message):
        call(fresh_lm())


def test_a_steering_that_overflows_the_model_is_named():
    lm = fresh_lm(dtype="float16")
    with pytest.raises(wb.ModelError, match="steering may be too strong"):
        lm.generate("a", steering=wb.Steering({0: UP}, scale=1e6))
    assert lm.generate("a", max_tokens=1, ignore_eos=True).outputs[0].tokens


def test_a_model_whose_blocks_cannot_be_found_says_so_and_runs_unsteered():
    model = tiny.tiny_model()
    model.model.spare = torch.nn.ModuleList([torch.nn.Identity(), torch.nn.Identity()])
    packed = tiny.quiet_lm(model, runner="packed")
    for lm, message in ((packed, "cannot be found"), (tiny.uniform(), "no blocks")):
        with pytest.raises(wb.InputError, match=message):
            lm.generate("a", steering=wb.Steering({0: UP}))
        with pytest.raises(wb.InputError, match=message):
            lm.sequence("a").hidden(0)
        assert lm.generate("a", steering=None, max_tokens=1, ignore_eos=True).outputs[0].tokens


def test_blocks_that_are_reordered_or_reshaped_are_refused():
    class Reshaped(torch.nn.Module):
        def __init__(self, block):
            super().__init__()
            self.block = block

        def forward(self, hidden, **options):
            output = self.block(hidden if hidden.ndim == 3 else hidden[0], **options)
            return output[None] if hidden.ndim == 3 else output

    model = tiny.tiny_model()
    model.model.layers = torch.nn.ModuleList(map(Reshaped, model.model.layers))
    with pytest.raises(wb.ModelError, match="block 0 does not give one hidden state"):
        tiny.quiet_lm(model).sequence("a").hidden(1)

    class Backwards(torch.nn.ModuleList):
        def __getitem__(self, index):
            return list(self)[::-1][index]

    model = tiny.tiny_model()
    model.model.layers = Backwards(model.model.layers)
    with pytest.raises(wb.ModelError, match="do not each run once"):
        tiny.quiet_lm(model).sequence("a").hidden(1)
