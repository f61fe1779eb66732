"""A vector of numbers for numba, so that a kernel's sums stay in registers.

The types are LLVM's own, which it splits to fit whatever processor it compiles for.
Arrays are C-contiguous and addressed by flat position. `count` is how many lanes lie inside the row:
the others load as zero and are never stored.
"""

import math
import operator
from typing import Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numba.np.arrayobj import populate_array

intrinsic: Any = extending.intrinsic  # its stubs count the typing context as an argument of each call
I32 = ir.IntType(32)
AVX512 = "+avx512f" in binding.get_host_cpu_features().flatten()
# MurmurHash3's finaliser over a Weyl sequence. `plain.py` repeats it, so masks match on every device.
HASH = (0x9E3779B1 - 2**32, 16, 0x85EBCA6B - 2**32, 13, 0xC2B2AE35 - 2**32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.Constant(ir.VectorType(value.type, lanes), None), value, I32(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, lanes), None))


def _each(element: Any, values: Any, lanes: int) -> Any:
    return ir.Constant(
        ir.VectorType(element, lanes), values if isinstance(values, list) else [values] * lanes
    )


def _call(builder: Any, name: str, vector: Vector, returns: Any, *args: Any, **flags: Any) -> Any:
    kind = "i" if isinstance(vector.dtype, types.Integer) else "f"
    name = name.format(f"v{vector.lanes}{kind}{vector.dtype.bitwidth}")
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, **flags)


def _place(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> tuple[Any, Any, Any]:
    """The address that (array, position, count) name, whether all lanes are inside, and which are."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    position, count = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    address = builder.bitcast(builder.gep(data, [position]), context.get_value_type(vector).as_pointer())
    lane = _each(I32, list(range(vector.lanes)), vector.lanes)
    inside = builder.icmp_signed("<", lane, _splat(builder, builder.trunc(count, I32), vector.lanes))
    return address, builder.icmp_signed(">=", count, count.type(vector.lanes)), inside


def _store_by_halves(builder: Any, value: Any, address: Any, count: Any) -> None:
    """A plain store for each bit of `count`. AVX2's masked store takes some forty cycles on AMD."""
    address = builder.bitcast(address, value.type.element.as_pointer())
    while half := value.type.count // 2:
        low, high = (
            builder.shuffle_vector(value, value, _each(I32, list(range(first, first + half)), half))
            for first in (0, half)
        )
        taken = builder.and_(count, I32(half))
        stored = builder.icmp_signed("!=", taken, I32(0))
        with builder.if_then(stored):
            builder.store(low, builder.bitcast(address, low.type.as_pointer()), align=4)
        value, address = builder.select(stored, high, low), builder.gep(address, [taken])


@intrinsic(prefer_literal=True)
def zeros(_: Any, like: Any, lanes: Any) -> Any:
    vector = Vector(like.dtype, lanes.literal_value)
    return vector(like, lanes), lambda context, *_: ir.Constant(context.get_value_type(vector), None)


@intrinsic(prefer_literal=True)
def scratch(_: Any, like: Any, size: Any) -> Any:
    """An array on the stack, of `like`'s type, which is not set to anything."""
    kind = types.Array(like.dtype, 1, "C")

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(like.dtype), size.literal_value)
        data.align = 64
        array, step = context.make_array(kind)(context, builder), cgutils.intp_t(like.dtype.bitwidth // 8)
        populate_array(array, data, [cgutils.intp_t(size.literal_value)], [step], step, meminfo=None)
        return array._getvalue()

    return kind(like, size), emit


@intrinsic
def load(_: Any, array: Any, position: Any, count: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, inside = _place(context, builder, signature, args, like)
        zero = ir.Constant(args[3].type, None)
        result = cgutils.alloca_once(builder, zero.type)
        with builder.if_else(whole, likely=True) as (full, partial):  # masks are slow without AVX-512
            with full:
                builder.store(builder.load(address, align=4), result)
            with partial:
                masked = _call(
                    builder, "llvm.masked.load.{}.p0", like, zero.type, address, I32(4), inside, zero
                )
                builder.store(masked, result)
        return builder.load(result)

    return like(array, position, count, like), emit


@intrinsic
def store(_: Any, array: Any, position: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, inside = _place(context, builder, signature, args, value)
        with builder.if_else(whole, likely=True) as (full, partial):
            with full:
                builder.store(args[3], address, align=4)
            with partial:
                if AVX512:
                    name = "llvm.masked.store.{}.p0"
                    _call(builder, name, value, ir.VoidType(), args[3], address, I32(4), inside)
                else:
                    _store_by_halves(builder, args[3], address, builder.trunc(args[2], I32))

    return types.none(array, position, count, value), emit


@intrinsic
def get(_: Any, array: Any, position: Any) -> Any:
    """One element, integers widened. Indexing would test for a negative position, in every inner loop."""
    returns = types.intp if isinstance(array.dtype, types.Integer) else array.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return context.cast(builder, builder.load(builder.gep(data, [args[1]])), array.dtype, returns)

    return returns(array, types.intp), emit


@intrinsic
def put(_: Any, array: Any, position: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(
            args[2], builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        )

    return types.none(array, types.intp, array.dtype), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), I32(0), I32(2), I32(1)])

    return types.none(array, types.intp), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0].type.element(-0.0)
        name = "llvm.vector.reduce.fadd.{}"
        return _call(builder, name, value, start.type, start, args[0], fastmath=("reassoc",))

    return value.dtype(value), emit


@intrinsic
def totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The sums of four vectors, as one vector of four. This takes far fewer shuffles than four `total`s."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def add(left: Any, right: Any, first: list[int], second: list[int]) -> Any:
            halves = (_each(I32, lanes, len(lanes)) for lanes in (first, second))
            return builder.fadd(*(builder.shuffle_vector(left, right, half) for half in halves))

        def halved(x: Any) -> Any:
            half = x.type.count // 2
            return add(x, x, list(range(half)), list(range(half, 2 * half)))

        def paired(left: Any, right: Any) -> Any:
            return add(left, right, [0, 2, 8, 10, 4, 6, 12, 14], [1, 3, 9, 11, 5, 7, 13, 15])

        while args[0].type.count > 8:
            args = [halved(arg) for arg in args]
        return halved(paired(paired(*args[:2]), paired(*args[2:])))

    return Vector(a.dtype, 4)(a, b, c, d), emit


@intrinsic
def repeat(_: Any, value: Any, like: Any) -> Any:
    """Each lane of `value` several times over, in a vector as long as `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [lane * value.lanes // like.lanes for lane in range(like.lanes)]
        return builder.shuffle_vector(args[0], args[0], _each(I32, lanes, like.lanes))

    return like(value, like), emit


@intrinsic
def where_larger(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `a` exceeds `b`, and `otherwise` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args[:2]), *args[2:])

    return then(a, b, then, otherwise), emit


@intrinsic
def unless_off(_: Any, gate: Any, value: Any) -> Any:
    """`value`, but zero where `gate` is at most zero. A NaN passes, as it does through torch's ReLU."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(args[0].type, None)
        return builder.select(builder.fcmp_ordered("<=", args[0], zero), zero, args[1])

    return value(gate, value), emit


@intrinsic
def unless_dropped(_: Any, value: Any, position: Any, key: Any, threshold: Any) -> Any:
    """`value`, but zero where the hash of a lane's position falls below `threshold`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = value.lanes
        first, offset, least = (_splat(builder, builder.trunc(arg, I32), lanes) for arg in args[1:])
        step, shift1, mix1, shift2, mix2 = (_each(I32, constant, lanes) for constant in HASH)
        bits = builder.add(
            builder.mul(builder.add(first, _each(I32, list(range(lanes)), lanes)), step), offset
        )
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, shift1)), mix1)
        bits = builder.mul(builder.xor(bits, builder.lshr(bits, shift2)), mix2)
        return builder.select(
            builder.icmp_signed(">=", bits, least), args[0], ir.Constant(args[0].type, None)
        )

    return value(value, types.int64, types.int64, types.int64), emit


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """e^x for x <= 0. LLVM would call the scalar function on each lane, which only float64 can afford."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, lanes = args[0], value.lanes
        if value.dtype == types.float64:
            return _call(builder, "llvm.exp.{}", value, x.type, x)

        def fma(*terms: Any) -> Any:
            terms = tuple(_each(x.type.element, t, lanes) if isinstance(t, float) else t for t in terms)
            return _call(builder, "llvm.fmuladd.{}", value, x.type, *terms)

        # x = k ln 2 + r. Adding 1.5 * 2^23 rounds k into the low bits; ln 2 is split to keep r exact.
        rounded = fma(x, 1 / math.log(2), 12582912.0)
        k = fma(rounded, 1.0, -12582912.0)
        r = fma(k, 0.693359375 - math.log(2), fma(k, -0.693359375, x))
        series = 1 / math.factorial(7)
        for degree in reversed(range(7)):
            series = fma(series, r, 1 / math.factorial(degree))
        integers = ir.VectorType(I32, lanes)
        exponent = builder.shl(builder.bitcast(rounded, integers), _each(I32, 23, lanes))
        power = builder.bitcast(builder.add(exponent, _each(I32, 127 << 23, lanes)), x.type)
        underflows = builder.fcmp_ordered("<", x, _each(x.type.element, -87.0, lanes))
        return builder.select(underflows, ir.Constant(x.type, None), builder.fmul(series, power))

    return value(value), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [
                arg
                if kind == vector
                else _splat(builder, context.cast(builder, arg, kind, vector.dtype), vector.lanes)
                for arg, kind in zip(args, signature.args, strict=True)
            ]
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return vector(left, right), emit

    @overload(operation)
    def _(left, right):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
