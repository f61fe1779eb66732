"""Each operation against its equation in dense float64, in values and gradients, on both paths."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch.autograd import grad
from torch.testing import assert_close

from gnnlib import ops
from gnnlib.ops import finish, launch, messages, products
from gnnlib.sparse import Pattern, Sparse

ALLOWED = {
    "directed_path": torch.eye(5).roll(1, 0).tril().bool(),
    "star": torch.arange(40)[:, None] * torch.arange(40) == 0,
    "isolated_node": torch.block_diag(torch.ones(3, 3), torch.zeros(1, 1)).bool(),
    "no_edges": torch.zeros(3, 3).bool(),
    "rectangular": torch.rand(70, 9, generator=torch.Generator().manual_seed(0)) < 0.4,
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["kernels", "plain", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    torch.manual_seed(0)
    if request.param == "plain":
        for module in (messages, finish):
            monkeypatch.setattr(module, "compiled", lambda x: False)
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(params=ALLOWED)
def allowed(request, device):
    return ALLOWED[request.param].to(device)


def pattern_of(allowed):
    return Pattern.from_scipy(sp.csr_array(allowed.cpu().numpy()), allowed.device)


def randn(*shape, like, scale=1):
    return (scale * torch.randn(*shape, dtype=torch.float64)).to(like.device).requires_grad_()


def assert_same(actual, expected, inputs, **tolerance):
    assert_close(actual, expected, **tolerance)
    upstream = torch.randn(actual.shape).to(actual)
    assert_close(grad(actual, inputs, upstream), grad(expected, inputs, upstream), **tolerance)


def dense_attention(q, k, v, allowed, heads):
    """Gapformer's Eq. 8."""
    q, k, v = (t.unflatten(1, (heads, -1)) for t in (q, k, v))
    scores = torch.einsum("ihd,jhd->hij", q, k) / q.shape[-1] ** 0.5
    weights = scores.masked_fill(~allowed, -1e30).softmax(-1) * allowed
    return torch.einsum("hij,jhd->ihd", weights, v).flatten(1)


@pytest.mark.parametrize("scale", [1, 30])  # 30 overflows a softmax without its shift
@pytest.mark.parametrize(("heads", "width"), [(2, 3), (4, 16), (8, 5), (4, 32), (1, 203), (2, 128)])
def test_attention(allowed, scale, heads, width):
    n, m = allowed.shape
    q, k, v = (randn(rows, heads * width, like=allowed, scale=scale) for rows in (n, m, m))
    actual = ops.attention(pattern_of(allowed), q, k, v, heads)
    assert_same(actual, dense_attention(q, k, v, allowed, heads), [q, k, v])


def test_attention_from_its_parts(allowed):
    pattern = pattern_of(allowed)
    q, k, v = (randn(rows, 8, like=allowed) for rows in (len(allowed), *[allowed.shape[1]] * 2))
    actual = ops.aggregate(pattern, ops.edge_softmax(pattern, ops.edge_dot(pattern, q, k, 2) / 2), v)
    assert_same(actual, dense_attention(q, k, v, allowed, 2), [q, k, v])


@pytest.mark.parametrize("scale", [0.1, 3, 100])
def test_float32_softmax_is_accurate(device, scale):
    scores = scale * torch.randn(50, 37, device=device)
    actual = ops.edge_softmax(pattern_of(scores == scores), scores.view(-1, 1)).view(50, 37)
    assert_close(actual.double(), scores.double().softmax(1), rtol=2e-5, atol=1e-30)


def test_edge_sum(allowed):
    target, source = (randn(rows, 3, like=allowed) for rows in allowed.shape)
    actual = ops.edge_sum(pattern_of(allowed), target, source)
    assert_same(actual, (target[:, None] + source)[allowed], [target, source])


@pytest.mark.parametrize("width", [1, 7, 64, 150])
def test_propagate(allowed, width):
    matrix = allowed * torch.randn(allowed.shape).to(allowed.device)
    x = randn(allowed.shape[1], width, like=allowed)
    sparse = Sparse.from_scipy(matrix.cpu().numpy(), allowed.device)
    assert_same(ops.propagate(sparse, x), matrix.double() @ x, [x])


def test_maximum(allowed):
    x = randn(allowed.shape[1], 19, like=allowed)
    expected = x.masked_fill(~allowed[:, :, None], -1e30).amax(1) * allowed.any(1, keepdim=True)
    assert_same(ops.maximum(pattern_of(allowed), x), expected, [x])


def test_top_ranks_by_score_and_breaks_ties_by_position(allowed):
    scores = torch.randint(4, allowed.shape[1:]).float()
    ranked = [sorted(row.nonzero().ravel().tolist(), key=lambda j: -scores[j]) for row in allowed]
    actual = ops.top(pattern_of(allowed), scores.to(allowed.device), 3)
    assert actual.tolist() == [[*row, -1, -1, -1][:3] for row in ranked]


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 5, 3), (200, 130, 64), (301, 64, 150), (5, 400, 17)])
@pytest.mark.parametrize("biased", [True, False])
def test_our_matrix_product(shape, biased, monkeypatch):
    monkeypatch.setattr(products, "OWN_PRODUCT", True)
    monkeypatch.setattr(products, "SMALL", 0)
    torch.manual_seed(0)
    n, k, m = shape
    inputs = [torch.randn(size, requires_grad=True) for size in [(n, k), (k, m), (m,)][: 2 + biased]]
    expected = inputs[0].double() @ inputs[1].double() + (inputs[2] if biased else 0)
    assert_same(ops.linear(*inputs), expected.float(), inputs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("norm", ["none", "batch", "layer"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("relu", "p", "width"), [(True, 0.3, 70), (False, 0.0, 5), (False, 0.5, 32)])
def test_finish(device, norm, training, relu, p, width):
    fused = ops.Finish(width, norm=norm, relu=relu, dropout=p).to(device, torch.float64).train(training)
    for parameter in fused.parameters():
        parameter.data.normal_()
    reference = type(fused.norm)(width).to(device, torch.float64).train(training)
    reference.load_state_dict(fused.norm.state_dict())
    z, residual = (randn(300, width, like=torch.empty(0, device=device)) for _ in range(2))

    torch.manual_seed(1)
    actual = fused(z + 5, residual)
    torch.manual_seed(1)
    mask = ops.dropout(torch.ones_like(z), p, training)
    expected = residual + mask * (reference(z + 5).relu() if relu else reference(z + 5))

    assert_close(actual, expected)
    upstream = torch.randn_like(actual)
    assert_close(
        grad(actual, [z, residual, *fused.parameters()], upstream),
        grad(expected, [z, residual, *reference.parameters()], upstream),
    )


def test_batch_norm_keeps_torchs_running_statistics(device):
    fused, reference = ops.Finish(9, norm="batch").to(device), torch.nn.BatchNorm1d(9).to(device)
    z = 1000 + torch.randn(500, 9, device=device)  # far from zero, where sums of squares cancel
    assert_close(fused(z), reference(z), rtol=1e-3, atol=1e-3)
    assert_close(fused.norm.running_mean, reference.running_mean)
    assert_close(fused.norm.running_var, reference.running_var, rtol=1e-4, atol=1e-4)
    assert fused(z[:1]).isfinite().all()


def test_nan_survives_relu(device):
    assert ops.Finish(2, relu=True)(torch.tensor([[np.nan, -1.0]], device=device)).isnan().tolist() == [
        [True, False]
    ]


def test_dropout_is_the_same_on_every_path(device, monkeypatch):
    torch.manual_seed(3)
    actual = ops.dropout(torch.ones(37, 11, device=device), 0.4, True)
    monkeypatch.undo()
    torch.manual_seed(3)
    assert torch.equal(actual.cpu(), ops.dropout(torch.ones(37, 11), 0.4, True))


@pytest.mark.parametrize("p", [0.2, 0.5])
def test_dropout_masks_look_independent(p):
    torch.manual_seed(0)
    first, second = (ops.dropout(torch.ones(4000, 128), p, True) for _ in range(2))
    assert first.mean() == pytest.approx(1, abs=0.005)
    assert (first == 0).float().mean() == pytest.approx(p, abs=0.003)
    for other in (second, first.roll(1, 0), first.roll(1, 1), first.roll(16, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.006


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(launch, "WORTH_A_THREAD", 1)
    pattern = pattern_of(ALLOWED["star"].repeat(8, 8))

    def result(threads):
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        torch.manual_seed(0)
        x = torch.randn(320, 64, requires_grad=True)
        out = ops.Linear(64, 64)(ops.attention(pattern, x, x, x, 4))
        out = ops.Finish(64, norm="batch", relu=True, dropout=0.5)(out, x)
        return out, *grad(out.square().sum(), x)

    assert_close(result(3), result(1), rtol=0, atol=0)


def test_a_wrong_shape_never_reaches_a_kernel():
    pattern, x = pattern_of(ALLOWED["star"]), torch.ones(40, 4)
    for q, k, heads in [(x[:-1], x, 2), (x, x[:, :2], 2), (x, x, 3), (x, x.double(), 2)]:
        with pytest.raises(ValueError, match=r"Expected|Cannot mix"):
            ops.attention(pattern, q, k, x, heads)
