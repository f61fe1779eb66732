"""Refusing second derivatives where a kernel has none."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

Backward = Callable[[Any, Tensor], tuple[Any, ...]]


def first_order(backward: Backward) -> Backward:
    """Mark a `backward` that autograd cannot see into, so that differentiating its results raises.

    torch's `once_differentiable` leaves its error off the path to the inputs, where `torch.autograd.grad`
    never meets it and returns a wrong number. Here the error depends on `upstream` and on the saved
    tensors, so these must be the function's own inputs or outputs, and not copies of them.
    """

    @wraps(backward)
    def guarded(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        if not torch.is_grad_enabled():
            return backward(ctx, upstream)
        with torch.no_grad():
            gradients = backward(ctx, upstream)
        causes = upstream, *ctx.saved_tensors
        return tuple(None if g is None else _Refuse.apply(g, *causes) for g in gradients)

    return guarded


class _Refuse(Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *causes: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Any, ...]:
        raise RuntimeError(
            "gnnlib's fused kernels have no second derivative. gnnlib.GapformerConv, in plain torch, has one."
        )
