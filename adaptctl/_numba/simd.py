"""A short row of floats held in vector registers, for use inside kernels.

Numba cannot vectorise a loop over a few states by itself, because it must allow for arrays that
overlap. Lanes support + - * and /, with each other and with numbers. Their width is a power of two;
for arithmetic, `where_above`, `total` and `largest`, any multiple of 8 will do.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from functools import reduce as fold
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from adaptctl.arrays import Floats

WIDEST, PIECE = 32, 8


def width_for(states: int) -> int:
    """The lanes that serve this many states: a power of two, so that few kernels are compiled."""
    if 16 < states <= 24:  # a matrix of 24 is about half of one of 32
        return 8
    return min(max(2, 1 << (states - 1).bit_length()), WIDEST)


def padded(states: int) -> int:
    """The length of a row of whole lanes."""
    return states + -states % width_for(states)


def row_width(states: int) -> int:
    """The lanes that take a whole row at once; or WIDEST, which stands for any multiple of it."""
    return min(padded(states), WIDEST)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no load straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + 8)
    skip = -memory.__array_interface__["data"][0] % 64 // 8
    return memory[skip : skip + size].reshape(shape)


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        width = kind.width if kind.width.bit_count() == 1 else PIECE
        vector = ir.VectorType(ir.DoubleType(), width)
        pieces = ir.ArrayType(vector, kind.width // width)
        super().__init__(manager, kind, vector if width == kind.width else pieces)


def _shuffle(builder: Any, vector: Any, picks: Any, other: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))
    return builder.shuffle_vector(vector, other or vector, mask)


def _held(builder: Any, vector: Any) -> Any:
    """In pieces unless its width is a power of two, or LLVM takes it apart around each loop."""
    if vector.type.count.bit_count() == 1:
        return vector
    firsts = range(0, vector.type.count, PIECE)
    return cgutils.pack_array(
        builder, [_shuffle(builder, vector, range(k, k + PIECE)) for k in firsts]
    )


def _spread(builder: Any, value: Any, width: int) -> Any:
    """One vector, from lanes or from a float for every lane."""
    if isinstance(value.type, ir.ArrayType):
        whole = None
        for k, piece in enumerate(cgutils.unpack_tuple(builder, value)):
            wide = _shuffle(builder, piece, [i % PIECE for i in range(width)])
            picks = [i + width * (i // PIECE == k) for i in range(width)]
            whole = _shuffle(builder, whole or wide, picks, wide)
        return whole
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.Constant(ir.VectorType(value.type, width), None)
    return _shuffle(builder, builder.insert_element(empty, value, cgutils.int32_t(0)), [0] * width)


def _address(context: Any, builder: Any, signature: Any, values: Any, width: int) -> Any:
    kind, index_kinds = signature.args[:2]
    index = [
        context.cast(builder, value, index_kind, types.intp)
        for value, index_kind in zip(
            cgutils.unpack_tuple(builder, values[1]), index_kinds, strict=True
        )
    ]
    array = context.make_array(kind)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, ir.VectorType(ir.DoubleType(), width).as_pointer())


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` neighbours along the last axis, from array[index] on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, width.literal_value)
        return _held(builder, builder.load(address, align=8))

    return Lanes(width.literal_value)(array, index, width), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _spread(builder, values[2], lanes.width)
        builder.store(vector, _address(context, builder, signature, values, lanes.width), 8)

    return types.none(array, index, lanes), emit


@intrinsic(prefer_literal=True)
def filled(typing: Any, value: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _held(builder, _spread(builder, values[0], width.literal_value))

    return Lanes(width.literal_value)(types.float64, width), emit


@intrinsic
def where_above(typing: Any, lanes: Any, bound: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen if lanes > bound else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, yes, no = (_spread(builder, value, lanes.width) for value in values)
        return _held(builder, builder.select(builder.fcmp_ordered(">", left, right), yes, no))

    return lanes(lanes, bound, chosen, otherwise), emit


@intrinsic(prefer_literal=True)
def times(typing: Any, row: Any, array: Any, index: Any, rows: Any, width: Any) -> Any:
    """A row vector times the block of the last two axes, `rows` by `width`, at array[index].

    The row is lanes, which is quicker up to 8, or the start of a contiguous array.
    """
    count, fused = width.literal_value, ("contract",)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def weight(i: int) -> Any:
            if isinstance(row, Lanes):
                return _shuffle(builder, values[0], [i] * count)
            data = context.make_array(row)(context, builder, values[0]).data
            return _spread(builder, builder.load(builder.gep(data, [cgutils.intp_t(i)])), count)

        corner = _address(context, builder, types.none(array, index), values[1:], count)
        strides = context.make_array(array)(context, builder, values[1]).strides
        stride = builder.extract_value(strides, array.ndim - 2)
        sums: list[Any] = []  # several, so that none waits long for its last term
        for i in range(rows.literal_value):
            address = cgutils.pointer_add(builder, corner, builder.mul(stride, stride.type(i)))
            term = builder.fmul(weight(i), builder.load(address, align=8), flags=fused)
            full = len(sums) == (4 if count in (8, 16) else 2)
            sums.append(builder.fadd(sums.pop(0), term, flags=fused) if full else term)
        while len(sums) > 1:
            sums.append(builder.fadd(sums.pop(0), sums.pop(0), flags=fused))
        return _held(builder, sums[0])

    return Lanes(count)(row, array, index, rows, width), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = values[0]
            if isinstance(vector.type, ir.ArrayType):
                vector = fold(partial(combine, builder), cgutils.unpack_tuple(builder, vector))
            while (count := vector.type.count) > 1:
                halves = range(count // 2), range(count // 2, count)
                vector = combine(builder, *(_shuffle(builder, vector, half) for half in halves))
            return builder.extract_element(vector, cgutils.int32_t(0))

        return types.float64(lanes), emit

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _operand(kind: Any) -> Any:
    return kind if isinstance(kind, Lanes) else types.float64


def _if_less(builder: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), chosen, otherwise)


def _lanewise(kinds: Any, operation: Callable[..., Any], result: Any = None) -> Any:
    """Type an operation on lanes, of which all but one may be given as numbers."""
    lanes = next(kind for kind in kinds if isinstance(kind, Lanes))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return operation(builder, *(_spread(builder, value, lanes.width) for value in values))

    return (result or lanes)(*map(_operand, kinds)), emit


@intrinsic
def if_less(typing: Any, a: Any, b: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen if a < b else otherwise`."""
    return _lanewise((a, b, chosen, otherwise), _if_less)


@intrinsic
def lesser(typing: Any, a: Any, b: Any) -> Any:
    """b where either is NaN."""
    return _lanewise((a, b), lambda builder, a, b: _if_less(builder, a, b, a, b))


@intrinsic
def greater(typing: Any, a: Any, b: Any) -> Any:
    """b where either is NaN."""
    return _lanewise((a, b), lambda builder, a, b: _if_less(builder, b, a, a, b))


@intrinsic
def any_below(typing: Any, lanes: Any, bound: Any) -> Any:
    def test(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", a, b), ir.IntType(lanes.width))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return _lanewise((lanes, bound), test, types.boolean)


@intrinsic(prefer_literal=True)
def count_from(typing: Any, first: Any, width: Any) -> Any:
    """first, first + 1, ..."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _spread(builder, values[0], width.literal_value)
        return builder.fadd(start, start.type([float(k) for k in range(width.literal_value)]))

    return Lanes(width.literal_value)(types.float64, width), emit


def _smallest_everywhere(builder: Any, vector: Any) -> Any:
    distance = width = vector.type.count
    while distance := distance // 2:
        partners = _shuffle(builder, vector, [k ^ distance for k in range(width)])
        vector = _if_less(builder, partners, vector, partners, vector)
    return vector


@intrinsic
def smallest(typing: Any, lanes: Any) -> Any:
    def reduce(builder: Any, vector: Any) -> Any:
        return builder.extract_element(_smallest_everywhere(builder, vector), cgutils.int32_t(0))

    return _lanewise((lanes,), reduce, types.float64)


@intrinsic
def where_smallest(typing: Any, lanes: Any, places: Any) -> Any:
    """The least of `places`, which are indices, among the lanes that hold the smallest value."""

    def find(builder: Any, vector: Any, indices: Any) -> Any:
        nowhere = vector.type([2.0**30] * lanes.width)
        found = _if_less(builder, _smallest_everywhere(builder, vector), vector, nowhere, indices)
        first = builder.extract_element(_smallest_everywhere(builder, found), cgutils.int32_t(0))
        # Widened as unsigned, so that indexing with it needs no test of the sign.
        return builder.zext(builder.fptosi(first, cgutils.int32_t), ir.IntType(64))

    return _lanewise((lanes, places), find, types.int64)


def _define(operation: Any, instruction: str) -> None:
    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, named: Any) -> Any:
            return next(
                (kind(*map(_operand, kinds)) for kind in kinds if isinstance(kind, Lanes)), None
            )

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (_spread(builder, value, signature.return_type.width) for value in values)
        return _held(builder, getattr(builder, instruction)(left, right, flags=("contract",)))

    for kinds in ((Lanes, Lanes), (Lanes, types.float64), (types.float64, Lanes)):
        lower_builtin(operation, *kinds)(emit)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
