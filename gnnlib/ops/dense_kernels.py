"""CPU kernels over dense rows: the matrix product, and norm, ReLU, dropout and residual in one pass."""

from typing import Any

from numpy import ndarray as Array

from gnnlib.ops.launch import inline, kernel
from gnnlib.ops.simd import (
    AVX512,
    get,
    load,
    prefetch,
    scratch,
    store,
    total,
    unless_dropped,
    unless_off,
    zeros,
)

TILE = 6  # rows of the product in registers at once
LANES = 64 if AVX512 else 16  # its columns: they fill 24 of AVX-512's 32 registers, or 12 of AVX2's 16
GROUP = 32  # tiles that share a panel of the right factor
DEPTH = 128  # terms summed at a time, so that their panel stays in the nearest cache
STRIP = DEPTH * 8 + 16  # a tile's terms from a transposed factor, padded so that strips share no cache set
PANEL, STRIPS = DEPTH * LANES, GROUP * STRIP
ROWS = 128  # column sums are taken per block of rows, which keeps them accurate and free of thread order
NO_NORM, BY_COLUMN, BY_ROW = range(3)


@inline
def _tile(a: Array, starts: Any, step: int, panel: Array, terms: int, lanes: int, first: Any) -> Any:
    """`first` plus the products of six rows of `a` with `panel`. A row's terms lie `step` apart."""
    s0 = s1 = s2 = s3 = s4 = s5 = first
    for p in range(terms):
        row, at = load(panel, p * lanes, lanes, first), p * step
        s0 = s0 + get(a, starts[0] + at) * row
        s1 = s1 + get(a, starts[1] + at) * row
        s2 = s2 + get(a, starts[2] + at) * row
        s3 = s3 + get(a, starts[3] + at) * row
        s4 = s4 + get(a, starts[4] + at) * row
        s5 = s5 + get(a, starts[5] + at) * row
    return s0, s1, s2, s3, s4, s5


@inline
def _fetch(x: Array, row: int, rows: int, column: int, columns: int) -> None:
    for i in range(row, row + rows):
        for at in range(i * x.shape[1] + column, i * x.shape[1] + column + columns, 16):
            prefetch(x, at)


@inline
def _columns(block: Any, factors: Any, out: Array, column: int, lanes: int, zero: Any) -> None:
    """Add a block's terms to `lanes` columns of its rows."""
    top, bottom, first, terms = block
    a, transposed, b, bias, strips, panel = factors
    (depth, width), stride, count = b.shape, a.shape[1], b.shape[1] - column
    # Left where they are, the rows of a panel would all compete for the same few sets of the cache.
    for p in range(terms):
        store(panel, p * lanes, lanes, load(b, (first + p) * width + column, count, zero))
    offset = load(bias, column, count, zero) if len(bias) and first == 0 else zero
    # Each tile asks for its share of the next block's rows, so that they arrive while this one is summed.
    tiles = -((top - bottom) // TILE)
    share = -(-(terms if transposed else bottom - top) // (tiles * -(-width // lanes)))
    for tile in range(tiles):
        i, ahead = top + tile * TILE, (column // lanes * tiles + tile) * share
        rows = min(bottom - i, TILE)
        if transposed:
            if ahead < terms:
                _fetch(a, first + terms + ahead, share, top, bottom - top)
                _fetch(b, first + terms + ahead, share, 0, width)
            at = tile * STRIP
            sums = _tile(strips, (at, at + 1, at + 2, at + 3, at + 4, at + 5), 8, panel, terms, lanes, offset)
        else:
            if ahead < bottom - top:
                row, term = (top, first + terms) if first + terms < depth else (bottom, 0)
                _fetch(a, row + ahead, share, term, min(DEPTH, depth - term))
            _fetch(out, i, rows, column, lanes)
            at, end = i * stride + first, (i + rows - 1) * stride + first  # spare rows repeat the last
            starts = (
                at, min(at + stride, end), min(at + 2 * stride, end),
                min(at + 3 * stride, end), min(at + 4 * stride, end), end,
            )  # fmt: skip
            sums = _tile(a, starts, 1, panel, terms, lanes, offset)
        for r in range(TILE):
            if r < rows:
                at = (i + r) * width + column
                store(out, at, count, sums[r] + load(out, at, count, zero) if first else sums[r])


@kernel
def product(start: int, stop: int, a: Array, transposed: bool, b: Array, bias: Array, out: Array) -> None:
    """out = a b + bias, or aᵀ b. `start` and `stop` count tiles of rows."""
    (depth, width), strips = b.shape, scratch(a, STRIPS)
    factors = a, transposed, b, bias, strips, scratch(b, PANEL)
    for group in range(start, stop, GROUP):
        top, bottom = group * TILE, min(min(group + GROUP, stop) * TILE, len(out))
        for first in range(0, depth, DEPTH):
            terms = min(DEPTH, depth - first)
            for p in range(terms if transposed else 0):
                for i in range(top, bottom, TILE):
                    strip = load(a, (first + p) * a.shape[1] + i, a.shape[1] - i, zeros(a, 8))
                    store(strips, (i - top) // TILE * STRIP + p * 8, 8, strip)
            wide = width // LANES * LANES if LANES > 16 else 0
            for column in range(0, wide, LANES):
                _columns((top, bottom, first, terms), factors, out, column, LANES, zeros(b, LANES))
            for column in range(wide, width, 16):
                _columns((top, bottom, first, terms), factors, out, column, 16, zeros(b, 16))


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
    rows: Array,
    residual: Array,
    out: Array,
) -> None:
    """out = residual + dropout(relu(norm(z))). `spread` is 1/σ; by row, it and `centre` are outputs.

    Unless `rows` is empty, row i gets the dropout mask of row `rows[i]`.
    """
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
        place = (rows[i] if len(rows) else i) * width
        for column in range(0, width, 16):
            at, count = i * width + column, width - column
            y = _standardised(z, i, column, norm, centre, spread)
            if norm != NO_NORM:
                y = y * load(gain, column, count, zero) + load(bias, column, count, zero)
            if relu:
                y = unless_off(y, y)
            if scale != 1:
                y = unless_dropped(y * scale, place + column, key, threshold)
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
    rows: Array,
    upstream: Array,
    sums: Array,
    d_z: Array,
) -> None:
    """Per block of rows. `sums` gathers the gradients of bias and gain. By column, `recentre` must follow."""
    (n, width), zero = z.shape, zeros(z, 16)
    key, threshold, scale = mask
    for i in range(start * ROWS, min(stop * ROWS, n)):
        mean = slope = zero
        place = (rows[i] if len(rows) else i) * width
        for column in range(0, width, 16):
            at, count = i * width + column, width - column
            g = load(upstream, at, count, zero)
            if scale != 1:
                g = unless_dropped(g * scale, place + column, key, threshold)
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
