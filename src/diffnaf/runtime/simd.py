"""Eight floats at a time, for the CPU kernels.

Left to itself, LLVM neither transposes in registers nor does well on rows this short. These intrinsics emit portable
vector instructions, which it lowers to what the processor has (AVX, SSE or NEON). They check no bounds.
"""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, register_jitable, register_model

LANES = 8
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "nnan", "nsz"}, "no_cfunc_wrapper": True}
kernel = njit(parallel=True, cache=True, **_OPTIONS)
# Parts of kernels. They allocate nothing, and counting references to arrays would cost as much as a short row.
routine = register_jitable(_nrt=False, **_OPTIONS)
inlined = register_jitable(_nrt=False, forceinline=True, **_OPTIONS)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_HALF = ir.VectorType(ir.FloatType(), LANES // 2)
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class _Vector(types.Type):
    pass


_VECTOR = _Vector("float32x8")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _Vector) -> None:
        super().__init__(manager, numba_type, _FLOATS)


@inlined
def padded(count: int) -> int:
    """Rounded up to whole vectors."""
    return (count + LANES - 1) // LANES * LANES


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _FLOATS.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """array[index : index + 8]"""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4)

    return _VECTOR(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """array[index : index + 8] = vector"""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=4)

    return types.none(array, types.intp, vector), emit


@intrinsic
def zeros(_: Any) -> Any:
    return _VECTOR(), lambda *_: ir.Constant(_FLOATS, [0.0] * LANES)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_FLOATS, ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.Constant(_INDICES, [0] * LANES))


@intrinsic
def add_scaled(_: Any, total: Any, factor: Any, vector: Any) -> Any:
    """total + factor * vector"""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        product = builder.fmul(_repeated(builder, arguments[1]), arguments[2], flags=["contract"])
        return builder.fadd(arguments[0], product, flags=["contract"])

    return _VECTOR(total, types.float32, vector), emit


@intrinsic
def dot(_: Any, one: Any, other: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        total = builder.fmul(*arguments)
        for bit in (4, 2, 1):
            partners = ir.Constant(_INDICES, [lane ^ bit for lane in range(LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, ir.IntType(32)(0))

    return types.float32(one, other), emit


@intrinsic
def overlaps(_: Any, low: Any, high: Any) -> Any:
    """The length that [low, high] shares with each of [0, 1], [1, 2] and so on."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def clamped(value: Any) -> Any:
            vector = _repeated(builder, value)
            for comparison, first in (">", 0.0), ("<", 1.0):
                limit = ir.Constant(_FLOATS, [first + lane for lane in range(LANES)])
                vector = builder.select(builder.fcmp_ordered(comparison, vector, limit), vector, limit)
            return vector

        return builder.fsub(clamped(arguments[1]), clamped(arguments[0]))

    return _VECTOR(types.float32, types.float32), emit


@intrinsic
def transpose_block(_: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Copy the 8 x 8 block at source[start] to target[to], transposed."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(first_argument: int, number: int, lane: int = 0) -> Any:
            array, offset, step = arguments[first_argument : first_argument + 3]
            index = builder.add(builder.add(offset, step.type(lane)), builder.mul(step, step.type(number)))
            return _address(context, builder, signature.args[first_argument], array, index)

        def half_row(number: int, lane: int) -> Any:
            return builder.load(builder.bitcast(row(0, number, lane), _HALF.as_pointer()), align=4)

        def interleaved(one: Any, other: Any, first: int) -> Any:
            lanes = [half + first + offset for half in (0, 4) for offset in (0, LANES, 1, LANES + 1)]
            return builder.shuffle_vector(one, other, ir.Constant(_INDICES, lanes))

        # Shuffles across a vector's halves are slow, so the loads bring the halves together.
        for lane in (0, 4):
            whole = ir.Constant(_INDICES, list(range(LANES)))
            rows = [builder.shuffle_vector(half_row(n, lane), half_row(n + 4, lane), whole) for n in range(4)]
            for _ in range(2):
                rows = [interleaved(rows[n], rows[n + 2], first) for n in (0, 1) for first in (0, 2)]
            for number, vector in enumerate(rows):
                builder.store(vector, row(3, lane + number), align=4)

    return types.none(source, types.intp, types.intp, target, types.intp, types.intp), emit
