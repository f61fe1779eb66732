"""CPU kernels over the rows of a CSR pattern.

Features are `[nodes, heads * width]` and weights `[entries, heads]`.
An optional array is passed empty, so that each kernel compiles once.
"""

from math import inf
from typing import Any

from numpy import ndarray as Array

from gnnlib.ops.launch import inline, kernel
from gnnlib.ops.simd import (
    AVX512,
    exp,
    get,
    load,
    prefetch,
    put,
    repeat,
    store,
    total,
    totals,
    where_larger,
    zeros,
)

LANES = 16 if AVX512 else 8  # the floats in a register
UNCACHED = 200_000  # floats; the rows of a larger array are asked for before they are needed,
AHEAD = 12  # by this many entries
BLOCK = 32  # rows whose scores stay in the nearest cache between the steps of a fused kernel


@inline
def _entries(indptr: Array, i: int) -> range:
    return range(get(indptr, i), get(indptr, i + 1))


@inline
def _look_ahead(e: int, indices: Array, x: Array, column: int, count: int) -> None:
    if x.size > UNCACHED:
        first = get(indices, min(e + AHEAD, len(indices) - 1)) * x.shape[1] + column
        for at in range(0, count, 16):
            prefetch(x, first + at)


@inline
def _gather(edges: Any, i: int, head: int, heads: int, one: Any, column: int, count: int, sum_: Any) -> None:
    """Row i's sums in `count` columns, which `heads` heads share evenly. `one` has a lane for each."""
    indptr, indices, weights, order, x, out = edges
    for e in _entries(indptr, i):
        _look_ahead(e, indices, x, column, count)
        weight = load(weights, (get(order, e) if len(order) else e) * weights.shape[1] + head, heads, one)
        sum_ = sum_ + repeat(weight, sum_) * load(x, get(indices, e) * x.shape[1] + column, count, sum_)
    store(out, i * x.shape[1] + column, count, sum_)


@inline
def _gather_narrow(start: int, stop: int, edges: Any, x: Array, heads: int, one: Any) -> None:
    """Several heads in one sweep of 64 columns: a short loop costs mostly its mispredicted end."""
    for i in range(start, stop):
        for part in range(x.shape[1] // 64):
            _gather(edges, i, part * heads, heads, one, part * 64, 64, zeros(x, 64))


@kernel
def aggregate(
    start: int, stop: int, indptr: Array, indices: Array, weights: Array, order: Array, x: Array, out: Array
) -> None:
    """out[i] = Σ_e weights[order[e]] x[indices[e]], head by head."""
    width, heads, edges = x.shape[1], weights.shape[1], (indptr, indices, weights, order, x, out)
    span, one = width // heads, zeros(x, 1)
    if span == 8 and width % 64 == 0:
        _gather_narrow(start, stop, edges, x, 8, zeros(x, 8))
    elif span == 16 and width % 64 == 0:
        _gather_narrow(start, stop, edges, x, 4, zeros(x, 4))
    elif span == 32 and width % 64 == 0:
        _gather_narrow(start, stop, edges, x, 2, zeros(x, 2))
    else:
        for i in range(start, stop):
            for head in range(heads):
                column, end = head * span, (head + 1) * span
                while AVX512 and column + 128 <= end:  # AVX2 has too few registers for this
                    _gather(edges, i, head, 1, one, column, 128, zeros(x, 128))
                    column += 128
                while column + 64 <= end:
                    _gather(edges, i, head, 1, one, column, 64, zeros(x, 64))
                    column += 64
                while column + 16 < end:
                    _gather(edges, i, head, 1, one, column, min(end - column, 32), zeros(x, 32))
                    column += 32
                if column + 8 < end:
                    _gather(edges, i, head, 1, one, column, end - column, zeros(x, 16))
                elif column < end:
                    _gather(edges, i, head, 1, one, column, end - column, zeros(x, 8))


@inline
def _product(a: Array, here: int, b: Array, there: int, span: int, lanes: int, zero: Any) -> Any:
    """Lanes that add up to a[here:here + span] · b[there:there + span]."""
    sum_ = load(a, here, span, zero) * load(b, there, span, zero)
    for at in range(lanes, span, lanes):
        sum_ = sum_ + load(a, here + at, span - at, zero) * load(b, there + at, span - at, zero)
    return sum_


@inline
def _dots_by_four(
    start: int, stop: int, arrays: Any, factor: float, span: int, lanes: int, zero: Any
) -> None:
    """Four heads at a time, which share the cost of adding up their lanes."""
    indptr, indices, a, b, out = arrays
    width, heads = a.shape[1], out.shape[1]
    for head in range(0, heads, 4):
        for i in range(start, stop):
            for e in _entries(indptr, i):
                _look_ahead(e, indices, b, head * span, 4 * span)
                here, there = i * width + head * span, get(indices, e) * width + head * span
                sums = totals(
                    _product(a, here, b, there, span, lanes, zero),
                    _product(a, here + span, b, there + span, span, lanes, zero),
                    _product(a, here + 2 * span, b, there + 2 * span, span, lanes, zero),
                    _product(a, here + 3 * span, b, there + 3 * span, span, lanes, zero),
                )
                store(out, e * heads + head, 4, factor * sums)


@inline
def _dots(start: int, stop: int, arrays: Any, factor: float, span: int, lanes: int, zero: Any) -> None:
    indptr, indices, a, b, out = arrays
    width, heads = a.shape[1], out.shape[1]
    for i in range(start, stop):
        for head in range(heads):
            for e in _entries(indptr, i):
                _look_ahead(e, indices, b, head * span, span)
                here, there = i * width + head * span, get(indices, e) * width + head * span
                put(out, e * heads + head, factor * total(_product(a, here, b, there, span, lanes, zero)))


@kernel
def dot(
    start: int, stop: int, indptr: Array, indices: Array, a: Array, b: Array, scale: float, out: Array
) -> None:
    """out[e] = scale a[i] · b[indices[e]], head by head."""
    span, by_four = a.shape[1] // out.shape[1], out.shape[1] % 4 == 0
    arrays, factor = (indptr, indices, a, b, out), a.dtype.type(scale)
    # With a constant width the compiler unrolls the inner loop.
    if by_four and span == 8:
        _dots_by_four(start, stop, arrays, factor, 8, 8, zeros(a, 8))
    elif by_four and span == 16:
        _dots_by_four(start, stop, arrays, factor, 16, LANES, zeros(a, LANES))
    elif by_four and span == 32:
        _dots_by_four(start, stop, arrays, factor, 32, LANES, zeros(a, LANES))
    elif span == 128:
        _dots(start, stop, arrays, factor, 128, 32, zeros(a, 32))
    else:
        _dots(start, stop, arrays, factor, span, 16, zeros(a, 16))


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
                score = load(scores, e * heads + head, lanes, zero)
                top = where_larger(top, score, top, score)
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


@inline
def _argmax(arrays: Any, i: int, column: int, count: int, zero: Any, nodes: Any) -> None:
    """Row i's winners in `count` columns. `nodes` has an integer for each lane of `zero`."""
    indptr, indices, x, out = arrays
    first, one = get(indptr, i), zeros(out, 1)
    best = load(x, get(indices, first) * x.shape[1] + column, count, zero)
    winners = repeat(load(indices, first, 1, one), nodes)
    for e in range(first + 1, get(indptr, i + 1)):
        _look_ahead(e, indices, x, column, count)
        values = load(x, get(indices, e) * x.shape[1] + column, count, zero)
        winners = where_larger(values, best, repeat(load(indices, e, 1, one), nodes), winners)
        best = where_larger(values, best, values, best)
    store(out, i * x.shape[1] + column, count, winners)


@kernel
def argmax(start: int, stop: int, indptr: Array, indices: Array, x: Array, out: Array) -> None:
    """out[i, c] is the first of row i's nodes with the largest x[:, c]. An empty row is left as it is."""
    width, arrays = x.shape[1], (indptr, indices, x, out)
    for i in range(start, stop):
        if get(indptr, i) == get(indptr, i + 1):
            continue
        for column in range(0, width, 32):
            _argmax(arrays, i, column, min(width - column, 32), zeros(x, 32), zeros(out, 32))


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
