"""CPU kernels over the rows of a CSR pattern. Features are `[nodes, heads * width]`, weights `[entries, heads]`.

An optional array is passed empty, so that each kernel compiles once.
"""

from typing import Any

from numpy import ndarray as Array

from gnnlib.ops.launch import inline, kernel
from gnnlib.ops.simd import exp, load, store, total, zeros

BLOCK = 32  # rows whose scores stay in the nearest cache between the steps of a fused kernel


@inline
def _weighted_sum(
    first: int,
    last: int,
    indices: Array,
    weights: Array,
    order: Array,
    head: int,
    x: Array,
    column: int,
    count: int,
    sum_: Any,
) -> Any:
    width = x.shape[1]
    if len(order):
        for e in range(first, last):
            sum_ = sum_ + weights[order[e], head] * load(x, indices[e] * width + column, count, sum_)
    else:
        for e in range(first, last):
            sum_ = sum_ + weights[e, head] * load(x, indices[e] * width + column, count, sum_)
    return sum_


@kernel
def aggregate(
    start: int, stop: int, indptr: Array, indices: Array, weights: Array, order: Array, x: Array, out: Array
) -> None:
    """out[i] = Σ_e weights[order[e]] x[indices[e]], head by head."""
    width, heads = x.shape[1], weights.shape[1]
    span = width // heads
    for i in range(start, stop):
        first, last = indptr[i], indptr[i + 1]
        for head in range(heads):
            column, end = head * span, (head + 1) * span
            while column + 64 <= end:
                wide = _weighted_sum(first, last, indices, weights, order, head, x, column, 64, zeros(x, 64))
                store(out, i * width + column, 64, wide)
                column += 64
            while column < end:
                count = end - column
                narrow = _weighted_sum(
                    first, last, indices, weights, order, head, x, column, count, zeros(x, 16)
                )
                store(out, i * width + column, count, narrow)
                column += 16


@kernel
def dot(
    start: int, stop: int, indptr: Array, indices: Array, a: Array, b: Array, scale: float, out: Array
) -> None:
    """out[e] = scale a[i] · b[indices[e]], head by head."""
    width, heads = a.shape[1], out.shape[1]
    span, zero = width // heads, zeros(a, 16)
    factor = a.dtype.type(scale)
    for i in range(start, stop):
        for e in range(indptr[i], indptr[i + 1]):
            here, there = i * width, indices[e] * width
            if span <= 16:
                for head in range(heads):
                    at = head * span
                    out[e, head] = factor * total(
                        load(a, here + at, span, zero) * load(b, there + at, span, zero)
                    )
                continue
            for head in range(heads):
                sum_, end = zero, (head + 1) * span
                for at in range(head * span, end, 16):
                    sum_ = sum_ + load(a, here + at, end - at, zero) * load(b, there + at, end - at, zero)
                out[e, head] = factor * total(sum_)


@kernel
def add_ends(start: int, stop: int, indptr: Array, indices: Array, a: Array, b: Array, out: Array) -> None:
    """out[e] = a[i] + b[indices[e]]."""
    for head in range(out.shape[1]):
        for i in range(start, stop):
            for e in range(indptr[i], indptr[i + 1]):
                out[e, head] = a[i, head] + b[indices[e], head]


@kernel
def row_sums(start: int, stop: int, indptr: Array, values: Array, order: Array, out: Array) -> None:
    for i in range(start, stop):
        for head in range(out.shape[1]):
            sum_ = values.dtype.type(0)
            for e in range(indptr[i], indptr[i + 1]):
                sum_ += values[order[e] if len(order) else e, head]
            out[i, head] = sum_


@kernel
def softmax(start: int, stop: int, indptr: Array, scores: Array, out: Array) -> None:
    """Over each row's entries, head by head. `out` may be `scores`."""
    heads, zero = scores.shape[1], zeros(scores, 16)
    for i in range(start, stop):
        first, last = indptr[i], indptr[i + 1]
        for head in range(heads if last > first else 0):
            top = scores[first, head]
            for e in range(first + 1, last):
                top = max(top, scores[e, head])
            for e in range(first, last):
                out[e, head] = scores[e, head] - top
    end = indptr[stop] * heads
    for at in range(indptr[start] * heads, end, 16):
        count = min(end - at, 16)
        store(out, at, count, exp(load(out, at, count, zero)))
    for i in range(start, stop):
        first, last = indptr[i], indptr[i + 1]
        for head in range(heads):
            sum_ = scores.dtype.type(0)
            for e in range(first, last):
                sum_ += out[e, head]
            share = scores.dtype.type(1) / sum_
            for e in range(first, last):
                out[e, head] *= share


@kernel
def softmax_backward(
    start: int, stop: int, indptr: Array, weights: Array, upstream: Array, out: Array
) -> None:
    """`out` may be `upstream`."""
    for i in range(start, stop):
        first, last = indptr[i], indptr[i + 1]
        for head in range(weights.shape[1]):
            mean = weights.dtype.type(0)
            for e in range(first, last):
                mean += weights[e, head] * upstream[e, head]
            for e in range(first, last):
                out[e, head] = weights[e, head] * (upstream[e, head] - mean)


@kernel
def attend(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    weights: Array,
    out: Array,
) -> None:
    """Scores, softmax and the weighted sum in one sweep. Only `weights` is kept for the backward pass."""
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        dot(first, last, indptr, indices, q, k, scale, weights)
        softmax(first, last, indptr, weights, weights)
        aggregate(first, last, indptr, indices, weights, indices[:0], v, out)


@kernel
def attend_backward(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    k: Array,
    v: Array,
    scale: float,
    weights: Array,
    upstream: Array,
    d_products: Array,
    d_q: Array,
) -> None:
    """The gradients of the queries, and of each entry's q · k. Those of k and v follow on the transpose."""
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        dot(first, last, indptr, indices, upstream, v, scale, d_products)
        softmax_backward(first, last, indptr, weights, d_products, d_products)
        aggregate(first, last, indptr, indices, d_products, indices[:0], k, d_q)


@kernel
def argmax(start: int, stop: int, indptr: Array, indices: Array, x: Array, best: Array, out: Array) -> None:
    """out[i, c] is the first of row i's nodes with the largest x[:, c]. No row may be empty."""
    for i in range(start, stop):
        for e in range(indptr[i], indptr[i + 1]):
            j, fresh = indices[e], e == indptr[i]
            for c in range(x.shape[1]):
                wins = fresh | (x[j, c] > best[i, c])
                best[i, c] = x[j, c] if wins else best[i, c]
                out[i, c] = j if wins else out[i, c]


@kernel
def top(start: int, stop: int, indptr: Array, indices: Array, scores: Array, out: Array) -> None:
    """Row i's nodes by falling score, the first among equals first. `out` starts as -1."""
    size = out.shape[1]
    for i in range(start, stop):
        for e in range(indptr[i], indptr[i + 1]):
            j, place = indices[e], min(e - indptr[i], size)
            while place > 0 and scores[j] > scores[out[i, place - 1]]:
                if place < size:
                    out[i, place] = out[i, place - 1]
                place -= 1
            if place < size:
                out[i, place] = j
