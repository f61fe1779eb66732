"""CPU kernels over the rows of a CSR pattern.

Features are `[nodes, heads * width]` and weights `[entries, heads]`.
An optional array is passed empty, so that each kernel compiles once.
"""

from math import inf
from typing import Any

from numpy import ndarray as Array

from gnnlib.ops.launch import inline, kernel
from gnnlib.ops.simd import exp, get, larger, load, prefetch, put, store, total, zeros

UNCACHED = 2_000_000  # floats; the rows of a larger array are asked for before they are needed
BLOCK = 32  # rows whose scores stay in the nearest cache between the steps of a fused kernel


@inline
def _entries(indptr: Array, i: int) -> range:
    return range(get(indptr, i), get(indptr, i + 1))


@inline
def _look_ahead(i: int, indptr: Array, indices: Array, x: Array) -> None:
    if x.size > UNCACHED and i + 2 < len(indptr):
        for e in _entries(indptr, i + 1):
            for column in range(0, x.shape[1], 16):
                prefetch(x, get(indices, e) * x.shape[1] + column)


@inline
def _gather(edges: Any, i: int, head: int, x: Array, column: int, count: int, sum_: Any) -> Any:
    indptr, indices, weights, order = edges
    for e in _entries(indptr, i):
        weight = get(weights, (get(order, e) if len(order) else e) * weights.shape[1] + head)
        sum_ = sum_ + weight * load(x, get(indices, e) * x.shape[1] + column, count, sum_)
    return sum_


@inline
def _gather_four(
    edges: Any, i: int, head: int, span: int, x: Array, column: int, count: int, out: Array
) -> None:
    """Four narrow heads in one sweep: a short loop costs mostly its mispredicted end."""
    indptr, indices, weights, order = edges
    s0 = s1 = s2 = s3 = zeros(x, 16)
    for e in _entries(indptr, i):
        w, at = (
            (get(order, e) if len(order) else e) * weights.shape[1] + head,
            get(indices, e) * x.shape[1] + column,
        )
        s0 = s0 + get(weights, w) * load(x, at, count, s0)
        s1 = s1 + get(weights, w + 1) * load(x, at + span, count, s0)
        s2 = s2 + get(weights, w + 2) * load(x, at + 2 * span, count, s0)
        s3 = s3 + get(weights, w + 3) * load(x, at + 3 * span, count, s0)
    at = i * x.shape[1] + column
    store(out, at, count, s0)
    store(out, at + span, count, s1)
    store(out, at + 2 * span, count, s2)
    store(out, at + 3 * span, count, s3)


@kernel
def aggregate(
    start: int, stop: int, indptr: Array, indices: Array, weights: Array, order: Array, x: Array, out: Array
) -> None:
    """out[i] = Σ_e weights[order[e]] x[indices[e]], head by head."""
    width, heads, edges = x.shape[1], weights.shape[1], (indptr, indices, weights, order)
    span = width // heads
    for i in range(start, stop):
        _look_ahead(i, indptr, indices, x)
        if span < 64 and heads % 4 == 0:
            for head in range(0, heads, 4):
                for done in range(0, span, 16):
                    _gather_four(edges, i, head, span, x, head * span + done, span - done, out)
            continue
        for head in range(heads):
            column, end = head * span, (head + 1) * span
            while column + 128 <= end:
                store(out, i * width + column, 128, _gather(edges, i, head, x, column, 128, zeros(x, 128)))
                column += 128
            while column + 16 < end:
                count = end - column
                store(out, i * width + column, count, _gather(edges, i, head, x, column, count, zeros(x, 64)))
                column += 64
            if column < end:
                count = end - column
                store(out, i * width + column, count, _gather(edges, i, head, x, column, count, zeros(x, 16)))


@inline
def _product(a: Array, here: int, b: Array, there: int, span: int) -> Any:
    """Lanes that add up to a[here:here + span] · b[there:there + span]."""
    zero = zeros(a, 16)
    sum_ = load(a, here, span, zero) * load(b, there, span, zero)
    at = 16
    while at < span:
        sum_ = sum_ + load(a, here + at, span - at, zero) * load(b, there + at, span - at, zero)
        at += 16
    return sum_


@inline
def _dots(
    start: int,
    stop: int,
    indptr: Array,
    indices: Array,
    a: Array,
    b: Array,
    scale: float,
    out: Array,
    span: int,
) -> None:
    width, heads, factor = a.shape[1], out.shape[1], a.dtype.type(scale)
    for i in range(start, stop):
        _look_ahead(i, indptr, indices, b)
        for e in _entries(indptr, i):
            here, there = i * width, get(indices, e) * width
            for head in range(heads):
                put(
                    out,
                    e * heads + head,
                    factor * total(_product(a, here + head * span, b, there + head * span, span)),
                )


@kernel
def dot(
    start: int, stop: int, indptr: Array, indices: Array, a: Array, b: Array, scale: float, out: Array
) -> None:
    """out[e] = scale a[i] · b[indices[e]], head by head."""
    span = a.shape[1] // out.shape[1]
    # With a constant width the compiler unrolls the inner loop.
    if span == 16:
        _dots(start, stop, indptr, indices, a, b, scale, out, 16)
    elif span == 32:
        _dots(start, stop, indptr, indices, a, b, scale, out, 32)
    elif span == 128:
        _dots(start, stop, indptr, indices, a, b, scale, out, 128)
    else:
        _dots(start, stop, indptr, indices, a, b, scale, out, span)


@kernel
def add_ends(start: int, stop: int, indptr: Array, indices: Array, a: Array, b: Array, out: Array) -> None:
    """out[e] = a[i] + b[indices[e]]."""
    heads = out.shape[1]
    for head in range(heads):
        for i in range(start, stop):
            for e in _entries(indptr, i):
                put(out, e * heads + head, get(a, i * heads + head) + get(b, get(indices, e) * heads + head))


@kernel
def row_sums(start: int, stop: int, indptr: Array, values: Array, order: Array, out: Array) -> None:
    heads = out.shape[1]
    for head in range(heads):
        for i in range(start, stop):
            sum_ = values.dtype.type(0)
            for e in _entries(indptr, i):
                sum_ += get(values, (get(order, e) if len(order) else e) * heads + head)
            put(out, i * heads + head, sum_)


@inline
def _softmax(start: int, stop: int, indptr: Array, scores: Array, out: Array, lanes: int, zero: Any) -> None:
    heads = scores.shape[1]
    for head in range(0, heads, lanes):
        for i in range(start, stop):
            top = zero - inf
            for e in _entries(indptr, i):
                top = larger(top, load(scores, e * heads + head, lanes, zero))
            for e in _entries(indptr, i):
                store(out, e * heads + head, lanes, load(scores, e * heads + head, lanes, zero) - top)
    end = get(indptr, stop) * heads
    for at in range(get(indptr, start) * heads, end, 16):
        count = min(end - at, 16)
        store(out, at, count, exp(load(out, at, count, zeros(out, 16))))
    for head in range(0, heads, lanes):
        for i in range(start, stop):
            sum_ = zero
            for e in _entries(indptr, i):
                sum_ = sum_ + load(out, e * heads + head, lanes, zero)
            share = 1 / sum_
            for e in _entries(indptr, i):
                store(out, e * heads + head, lanes, load(out, e * heads + head, lanes, zero) * share)


@kernel
def softmax(start: int, stop: int, indptr: Array, scores: Array, out: Array) -> None:
    """Over each row's entries, four heads at a time where it can. `out` may be `scores`."""
    if scores.shape[1] % 4:
        _softmax(start, stop, indptr, scores, out, 1, zeros(out, 1))
    else:
        _softmax(start, stop, indptr, scores, out, 4, zeros(out, 4))


@inline
def _softmax_backward(
    i: int, indptr: Array, weights: Array, upstream: Array, out: Array, lanes: int, zero: Any
) -> None:
    heads = weights.shape[1]
    for head in range(0, heads, lanes):
        mean = zero
        for e in _entries(indptr, i):
            at = e * heads + head
            mean = mean + load(weights, at, lanes, zero) * load(upstream, at, lanes, zero)
        for e in _entries(indptr, i):
            at = e * heads + head
            store(out, at, lanes, load(weights, at, lanes, zero) * (load(upstream, at, lanes, zero) - mean))


@kernel
def softmax_backward(
    start: int, stop: int, indptr: Array, weights: Array, upstream: Array, out: Array
) -> None:
    """`out` may be `upstream`."""
    for i in range(start, stop):
        if weights.shape[1] % 4:
            _softmax_backward(i, indptr, weights, upstream, out, 1, zeros(out, 1))
        else:
            _softmax_backward(i, indptr, weights, upstream, out, 4, zeros(out, 4))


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
