"""CPU kernels over dense rows: the matrix product, and norm, ReLU, dropout and residual in one pass."""

from typing import Any

from numpy import ndarray as Array

from gnnlib.ops.launch import inline, kernel
from gnnlib.ops.simd import get, load, prefetch, store, total, unless_dropped, unless_off, zeros

TILE = 6  # rows of the product in registers at once: 6 by 64 floats fill 24 of AVX-512's 32
GROUP = 32  # tiles that share a slice of the right factor
DEPTH = 128  # terms summed at a time, so that their slice of the right factor stays in cache
ROWS = 128  # column sums are taken per block of rows, which keeps them accurate and free of thread order
NO_NORM, BY_COLUMN, BY_ROW = range(3)


@inline
def _tile(
    a: Array,
    transposed: bool,
    i: int,
    b: Array,
    first: int,
    last: int,
    column: int,
    count: int,
    bias: Array,
    out: Array,
    zero: Any,
) -> None:
    rows, width = out.shape
    # Past the last row, the tile computes that row again.
    i0, i1, i2 = i, min(i + 1, rows - 1), min(i + 2, rows - 1)
    i3, i4, i5 = min(i + 3, rows - 1), min(i + 4, rows - 1), min(i + 5, rows - 1)
    s0 = s1 = s2 = s3 = s4 = s5 = load(bias, column, count, zero) if len(bias) else zero
    if first:
        s0, s1 = load(out, i0 * width + column, count, zero), load(out, i1 * width + column, count, zero)
        s2, s3 = load(out, i2 * width + column, count, zero), load(out, i3 * width + column, count, zero)
        s4, s5 = load(out, i4 * width + column, count, zero), load(out, i5 * width + column, count, zero)
    down, across = (1, a.shape[1]) if transposed else (a.shape[1], 1)
    # Each term fetches a line of what streams through next: the factors' next rows, or else a's and out's.
    stream = b if transposed else out
    lead = i // TILE % GROUP * DEPTH * 16 if transposed else 0
    ahead = last if transposed else i + 2 * TILE
    for p in range(first, last):
        prefetch(a, ahead * a.shape[1] + lead + (p - first) * 16)
        prefetch(stream, ahead * width + lead + (p - first) * 16)
        row, at = load(b, p * width + column, count, zero), p * across
        s0 = s0 + get(a, i0 * down + at) * row
        s1 = s1 + get(a, i1 * down + at) * row
        s2 = s2 + get(a, i2 * down + at) * row
        s3 = s3 + get(a, i3 * down + at) * row
        s4 = s4 + get(a, i4 * down + at) * row
        s5 = s5 + get(a, i5 * down + at) * row
    store(out, i0 * width + column, count, s0)
    store(out, i1 * width + column, count, s1)
    store(out, i2 * width + column, count, s2)
    store(out, i3 * width + column, count, s3)
    store(out, i4 * width + column, count, s4)
    store(out, i5 * width + column, count, s5)


@kernel
def product(start: int, stop: int, a: Array, transposed: bool, b: Array, bias: Array, out: Array) -> None:
    """out = a b + bias, or aᵀ b. `start` and `stop` count tiles of rows."""
    depth, width = b.shape
    for group in range(start, stop, GROUP):
        rows = range(group * TILE, min(group + GROUP, stop) * TILE, TILE)
        for first in range(0, depth, DEPTH):
            last = min(first + DEPTH, depth)
            for column in range(0, width - 63, 64):
                for i in rows:
                    _tile(a, transposed, i, b, first, last, column, 64, bias, out, zeros(b, 64))
            for column in range(width // 64 * 64, width, 16):
                for i in rows:
                    _tile(a, transposed, i, b, first, last, column, width - column, bias, out, zeros(b, 16))


@kernel
def dropout(start: int, stop: int, x: Array, mask: tuple[int, int, float], out: Array) -> None:
    """`start` and `stop` count vectors of 16 along the flat `x`."""
    key, threshold, scale = mask
    for at in range(16 * start, 16 * stop, 16):
        count = min(len(x) - at, 16)
        store(out, at, count, unless_dropped(load(x, at, count, zeros(x, 16)) * scale, at, key, threshold))


@kernel
def moments(start: int, stop: int, z: Array, sums: Array) -> None:
    """Per block of rows, the column sums of d and d², where d = z - z[0] avoids cancellation."""
    (n, width), zero = z.shape, zeros(z, 64)
    for block in range(start, stop):
        for column in range(0, width, 64):
            count = width - column
            origin, linear, square = load(z, column, count, zero), zero, zero
            for i in range(block * ROWS, min((block + 1) * ROWS, n)):
                d = load(z, i * width + column, count, zero) - origin
                linear, square = linear + d, square + d * d
            store(sums, 2 * block * width + column, count, linear)
            store(sums, (2 * block + 1) * width + column, count, square)


@inline
def _standardised(z: Array, i: int, column: int, norm: int, centre: Array, spread: Array) -> Any:
    count, zero = z.shape[1] - column, zeros(z, 16)
    value = load(z, i * z.shape[1] + column, count, zero)
    if norm == BY_ROW:
        return (value - centre[i]) * spread[i]
    if norm == BY_COLUMN:
        return (value - load(centre, column, count, zero)) * load(spread, column, count, zero)
    return value


@kernel
def finish(
    start: int,
    stop: int,
    z: Array,
    norm: int,
    eps: float,
    centre: Array,
    spread: Array,
    gain: Array,
    bias: Array,
    relu: bool,
    mask: tuple[int, int, float],
    residual: Array,
    out: Array,
) -> None:
    """out = residual + dropout(relu(norm(z))). `spread` is 1/σ; by row, it and `centre` are outputs."""
    width, zero = z.shape[1], zeros(z, 16)
    key, threshold, scale = mask
    for i in range(start, stop if norm == BY_ROW else start):
        linear = square = zero
        for column in range(0, width, 16):
            linear = linear + load(z, i * width + column, width - column, zero)
        centre[i] = total(linear) / width
        whole = width // 16 * 16
        for column in range(0, whole, 16):
            d = load(z, i * width + column, 16, zero) - centre[i]
            square = square + d * d
        squares = total(square)
        for column in range(whole, width):
            squares += (z[i, column] - centre[i]) * (z[i, column] - centre[i])
        spread[i] = 1 / (squares / width + eps) ** 0.5
    for i in range(start, stop):
        for column in range(0, width, 16):
            at, count = i * width + column, width - column
            y = _standardised(z, i, column, norm, centre, spread)
            if norm != NO_NORM:
                y = y * load(gain, column, count, zero) + load(bias, column, count, zero)
            if relu:
                y = unless_off(y, y)
            if scale != 1:
                y = unless_dropped(y * scale, at, key, threshold)
            if len(residual):
                y = y + load(residual, at, count, zero)
            store(out, at, count, y)


@kernel
def finish_backward(
    start: int,
    stop: int,
    z: Array,
    norm: int,
    centre: Array,
    spread: Array,
    gain: Array,
    bias: Array,
    relu: bool,
    mask: tuple[int, int, float],
    upstream: Array,
    sums: Array,
    d_z: Array,
) -> None:
    """Per block of rows. `sums` gathers the gradients of bias and gain. By column, `recentre` must follow."""
    (n, width), zero = z.shape, zeros(z, 16)
    key, threshold, scale = mask
    for i in range(start * ROWS, min(stop * ROWS, n)):
        mean = slope = zero
        for column in range(0, width, 16):
            at, count = i * width + column, width - column
            g = load(upstream, at, count, zero)
            if scale != 1:
                g = unless_dropped(g * scale, at, key, threshold)
            y = standard = _standardised(z, i, column, norm, centre, spread)
            if norm != NO_NORM:
                y = y * load(gain, column, count, zero) + load(bias, column, count, zero)
            if relu:
                g = unless_off(y, g)
            if norm != NO_NORM:
                slot = i // ROWS * 2 * width + column
                store(sums, slot, count, load(sums, slot, count, zero) + g)
                store(sums, slot + width, count, load(sums, slot + width, count, zero) + g * standard)
                g = g * load(gain, column, count, zero)
                mean, slope = mean + g, slope + g * standard
            store(d_z, at, count, g)
        if norm == BY_ROW:
            shift, tilt = total(mean) / width, total(slope) / width
            for column in range(0, width, 16):
                at, count = i * width + column, width - column
                g = (
                    load(d_z, at, count, zero)
                    - shift
                    - tilt * _standardised(z, i, column, norm, centre, spread)
                )
                store(d_z, at, count, g * spread[i])


@kernel
def recentre(start: int, stop: int, z: Array, centre: Array, spread: Array, pull: Array, d_z: Array) -> None:
    """Take off what flows back through the batch's mean and variance, `pull[0]` and `pull[1]`."""
    width, zero = z.shape[1], zeros(z, 16)
    for i in range(start, stop):
        for column in range(0, width, 16):
            at, count = i * width + column, width - column
            tilt = load(pull, width + column, count, zero) * _standardised(
                z, i, column, BY_COLUMN, centre, spread
            )
            g = load(d_z, at, count, zero) - load(pull, column, count, zero) - tilt
            store(d_z, at, count, g * load(spread, column, count, zero))
