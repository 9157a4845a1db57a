"""The product of float32 inputs with 16- and 8-bit weights, against float64."""

import random

import pytest
import tiny
import torch

import workbench as wb
from workbench.model import linear, products
from workbench.model.products import Matrix

pytestmark = pytest.mark.slow

KINDS = [torch.bfloat16, torch.float16, torch.int8]


def random_matrix(kind, rows, width):
    if kind == torch.int8:
        return Matrix(torch.randint(-127, 128, (rows, width), dtype=kind), torch.rand(rows, 1) / 99)
    return Matrix(torch.randn(rows, width).to(kind))


def check_random_products(make, count):
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(count):
        width = rng.choice([16, 48, 576, 2064, 50])
        heights = rng.choices([1, 2, 5, 6, 7, 97, 300], k=rng.randint(1, 3))
        matrices = [random_matrix(rng.choice(KINDS), rows, width) for rows in heights]
        bias = torch.randn(sum(heights)) if rng.random() < 0.5 else None
        shape = rng.choice([(), (0,), (1,), (2,), (3,), (4,), (7,), (2, 9), (131,)])
        x = torch.randn(*shape, 2 * width)[..., ::2]
        scaled = [m.numbers.double() * (1 if m.scales is None else m.scales) for m in matrices]
        expected = x.double() @ torch.cat(scaled).T + (0 if bias is None else bias)
        tiny.assert_close(make(matrices, bias)(x).double(), expected, 2e-5 * width**0.5)


@pytest.mark.parametrize("make", [products.quickest, products.in_torch])
def test_random_products(make, monkeypatch):
    monkeypatch.setattr(products, "_BLOCK_ON_A_CPU", 4000)
    check_random_products(make, 150)


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
def test_every_finite_16_bit_number_is_widened_exactly(kind):
    numbers = torch.arange(-(2**15), 2**15).to(torch.int16).view(kind).nan_to_num(0, 0, 0)
    weight = numbers.view(-1, 16)
    assert torch.equal(products.quickest([Matrix(weight)], None)(torch.eye(16)), weight.float().T)


def test_a_rows_result_does_not_depend_on_its_batch():
    torch.manual_seed(0)
    product = products.quickest([random_matrix(torch.bfloat16, 50, 576)], None)
    x = torch.randn(23, 576)
    assert torch.equal(product(x), torch.stack([product(row) for row in x]))


def test_inputs_of_another_width_are_refused():
    with pytest.raises(ValueError, match="width 32 was given inputs of width 64"):
        products.quickest([random_matrix(torch.int8, 4, 32)], None)(torch.ones(1, 64))


def test_float32_weights_are_narrowed_only_where_that_loses_nothing():
    torch.manual_seed(0)
    weight = torch.randn(64, 64) * 0.05
    almost = weight.bfloat16().float().index_put((torch.tensor(63),) * 2, torch.tensor(0.1))
    for kept, stored in [
        (weight, torch.float32),
        (almost, torch.float32),
        (weight.half().float(), torch.float16),
        ((weight * 1e-9).bfloat16().float(), torch.bfloat16),
    ]:
        assert linear._narrowed(Matrix(kept)).numbers.dtype == stored
        assert torch.equal(linear.prepack([kept])(torch.eye(64)), kept.T)


def test_a_16_bit_model_runs_compiled_with_fbgemm_and_onednn_switched_off(monkeypatch):
    kernels, calls = products.load_kernels(), []
    multiply = kernels.multiply
    monkeypatch.setattr(kernels, "multiply", lambda *given: calls.append(multiply(*given)))
    monkeypatch.setattr(torch.ops, "quantized", None)
    monkeypatch.setattr(linear, "has_onednn", lambda: False)
    model = tiny.tiny_model().bfloat16()
    lm = wb.from_transformers(model, tiny.TOKENIZER, runner="fused")
    lm.sequence([8]).logprobs()
    calls.clear()
    lm.sequence([9]).logprobs()
    assert len(calls) == 4 * model.config.num_hidden_layers + 1
    tiny.assert_runs_as(lm, model.float())


def test_a_kernel_that_is_wrong_on_this_machine_is_not_used(monkeypatch):
    monkeypatch.setattr(
        products.load_kernels(), "multiply", lambda x, table, terms, out: out.fill(0)
    )
    monkeypatch.setattr(products, "load_kernels", products.cache(products.load_kernels.__wrapped__))
    model = tiny.tiny_model().bfloat16()
    with pytest.warns(wb.WorkbenchWarning, match="compiled product cannot be used"):
        lm = wb.from_transformers(model, tiny.TOKENIZER, runner="fused")
    tiny.assert_runs_as(lm, model.float())
