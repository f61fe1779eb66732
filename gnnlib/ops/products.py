"""Dense and sparse-input linear maps."""

import math
from typing import Any

import llvmlite.binding as llvm
import torch
from torch import Tensor, nn
from torch.autograd import Function

from gnnlib.ops import dense_kernels as kernels
from gnnlib.ops.launch import launch
from gnnlib.ops.messages import propagate
from gnnlib.sparse import Features, Sparse

# On AMD processors torch's BLAS is slower than our kernel: by a little with AVX2, and by half with AVX-512.
OWN_PRODUCT = llvm.get_host_cpu_name().startswith("znver")
NARROW = 16  # with so few columns, a product is bound by memory and our kernel serves any processor
SMALL = 100_000  # numbers in the input and output, below which torch's lower overhead matters more


class Linear(nn.Module):
    """x W + b. The weight is `[d_in, d_out]`, so that a sparse input reads whole rows of it.

    It starts as `nn.Linear`'s does, or with Glorot's bound and no offset.
    """

    def __init__(self, d_in: int, d_out: int, *, bias: bool = True, glorot: bool = False) -> None:
        super().__init__()
        bound = math.sqrt(6 / (d_in + d_out) if glorot else 1 / d_in)
        self.weight = nn.Parameter(torch.empty(d_in, d_out).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(d_out).uniform_(-bound, bound)) if bias else None
        if glorot and self.bias is not None:
            nn.init.zeros_(self.bias)  # it is still drawn, since later draws must not shift

    def forward(self, x: Features) -> Tensor:
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}, bias={self.bias is not None}"


def linear(x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight + bias, over the last axis of `x`. Either factor may need gradients."""
    if isinstance(x, Sparse):
        return propagate(x, weight) if bias is None else propagate(x, weight).add_(bias)
    if x.ndim != 2:
        return linear(x.reshape(-1, x.shape[-1]), weight, bias).view(*x.shape[:-1], weight.shape[1])
    (rows, depth), d_in, d_out = x.shape, weight.shape[0], weight.shape[-1]
    pays = rows * (d_in + d_out) >= SMALL and (OWN_PRODUCT or d_out <= NARROW)
    # The kernel checks no bounds, so torch gets whatever needs broadcasting or deserves an error.
    plain_bias = bias is None or (bias.shape == (d_out,) and bias.dtype == x.dtype)
    fits = weight.shape == (depth, d_out) and plain_bias
    if pays and fits and x.is_cpu and x.dtype == weight.dtype == torch.float32:
        return _Product.apply(x, weight, bias)
    return x @ weight if bias is None else torch.addmm(bias, x, weight)


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, *, transposed: bool = False) -> Tensor:
    out = b.new_empty(a.shape[1 if transposed else 0], b.shape[1])
    tiles, offset = -(-len(out) // kernels.TILE), b.new_empty(0) if bias is None else bias
    launch(
        kernels.product, tiles, a.numel() * (1 + b.shape[1] // 32), a, transposed, b, offset, out, shares=1
    )
    return out


class _Product(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        (x, weight), upstream = ctx.saved_tensors, upstream.contiguous()
        for_x, for_weight, for_bias = ctx.needs_input_grad
        d_bias = upstream.sum(0) if for_bias else None
        if torch.is_grad_enabled():  # a second derivative may follow, and torch's own product has one
            return upstream @ weight.T, x.T @ upstream, d_bias
        d_x = product(upstream, weight.T) if for_x else None
        return d_x, product(x, upstream, transposed=True) if for_weight else None, d_bias
