"""Each form of the matrix product, against float64."""

import pytest
import torch

from interp.model.engine import product
from interp.model.engine.fast.attention import attention
from interp.model.loading.loader import load
from tests.models import Reference, make_model, relative_error


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1100, 576), (300, 43 * 256), (7000, 100), (2500, 1024)])
def test_every_form_is_the_product(shape, dtype):
    torch.manual_seed(0)
    weight, bias = torch.randn(shape).to(dtype), torch.randn(shape[0])
    for batch in [(0,), (), (1,), (3,), (5, 1), (3, 9), (128,), (129,)]:
        rows = torch.randn(*batch, 2 * shape[1])[..., ::2]
        with torch.no_grad():
            found = product.linear(rows, weight, bias)
        assert found.is_contiguous()
        expected = (rows.double() @ weight.double().T + bias).float()
        torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(2500, 1024), (1024, 2500)])
def test_gradients_reach_the_rows(shape, dtype):
    weight, rows = torch.randn(shape).to(dtype), torch.randn(9, shape[1], requires_grad=True)
    product.linear(rows, weight, torch.zeros(shape[0])).sum().backward()
    torch.testing.assert_close(rows.grad[3], weight.float().sum(0), atol=2e-3, rtol=1e-4)


def test_a_model_decodes_through_the_convolution(tmp_path, monkeypatch):
    monkeypatch.setattr(product, "LARGE_WEIGHT", 1)
    folder = make_model(tmp_path, hidden_size=64, intermediate_size=192)
    prompts, reference = [[5, n] for n in range(6, 13)], Reference(folder)
    for prompt, reply in zip(prompts, load(folder, "cpu").generate(prompts, 3), strict=True):
        assert relative_error(reply.resid, reference.run(prompt + reply.token_ids)[0][2:]) < 1e-4


@pytest.mark.parametrize("rows", [1, 3, 16, 17, 32, 41, 49])
def test_the_product_in_bfloat16_is_off_by_its_rounding_alone(rows, monkeypatch):
    monkeypatch.setitem(product.FEW_ROWS, torch.bfloat16, range(17, 49))
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(*shape).bfloat16() for shape in [(rows, 576), (1100, 576), [1100]]
    )
    found, expected = product.linear(x, weight, bias), x.double() @ weight.double().T + bias
    assert found.dtype == torch.bfloat16 and found.is_contiguous()
    assert (found - expected).norm() < 2**-8 * expected.norm()


@pytest.mark.parametrize(("groups", "keys"), [(1, 3), (2, 20), (32, 100)])
def test_attention_in_bfloat16_keeps_small_differences_between_large_scores(groups, keys):
    """As with Qwen's biases. Scores that were rounded to bfloat16 would be off by several."""
    torch.manual_seed(0)
    q, keys_values = (
        (torch.randn(groups, 8, 64) + 3).bfloat16(),
        torch.randn(2, groups, 2, keys, 64),
    )
    keys_values[0] = keys_values[0] / 2 + 30
    mask = torch.zeros(groups, 1, keys).index_fill_(2, torch.tensor([1]), -torch.inf)
    found = attention(q, keys_values.bfloat16(), mask.bfloat16(), scale=0.125)
    expected = torch.nn.functional.scaled_dot_product_attention(
        q[:, :, None].double(),
        *keys_values.bfloat16().double(),
        mask[:, None].double(),
        enable_gqa=True,
    )[:, :, 0]
    assert (found - expected).norm() < 0.01 * expected.norm()
