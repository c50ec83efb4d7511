"""A short row of floats held in vector registers, for use inside kernels.

Numba cannot vectorise a loop over a few states by itself, because it must allow for arrays that
overlap. Lanes support + - and *, with each other and with floats.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from adaptctl.arrays import Floats

WIDEST = 32


def width_for(states: int) -> int:
    """The lanes that serve this many states: a power of two, so that few kernels are compiled."""
    return min(max(2, 1 << (states - 1).bit_length()), WIDEST)


def padded(states: int) -> int:
    """The length of a row of whole lanes."""
    return states + -states % width_for(states)


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no load straddles two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 8)
    skip = -memory.ctypes.data % 64 // 8
    return memory[skip : skip + size].reshape(shape)


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes({width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.width))


def _shuffle(builder: Any, vector: Any, picks: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))
    return builder.shuffle_vector(vector, vector, mask)


def _spread(builder: Any, value: Any, width: int) -> Any:
    """A float in every lane; lanes stay as they are."""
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
        return builder.load(address, align=8)

    return Lanes(width.literal_value)(array, index, width), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values, lanes.width), 8)

    return types.none(array, index, lanes), emit


@intrinsic(prefer_literal=True)
def filled(typing: Any, value: Any, width: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(builder, values[0], width.literal_value)

    return Lanes(width.literal_value)(types.float64, width), emit


@intrinsic
def where_above(typing: Any, lanes: Any, bound: Any, chosen: Any, otherwise: Any) -> Any:
    """Lane by lane, `chosen if lanes > bound else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right, yes, no = (_spread(builder, value, lanes.width) for value in values)
        return builder.select(builder.fcmp_ordered(">", left, right), yes, no)

    return lanes(lanes, bound, chosen, otherwise), emit


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector = values[0]
            while (count := vector.type.count) > 1:
                halves = range(count // 2), range(count // 2, count)
                vector = combine(builder, *(_shuffle(builder, vector, half) for half in halves))
            return builder.extract_element(vector, cgutils.int32_t(0))

        return types.float64(lanes), emit

    return reduce


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


def _define(operation: Any, instruction: str) -> None:
    @infer_global(operation)
    class Typing(AbstractTemplate):
        def generic(self, kinds: Any, named: Any) -> Any:
            return next((kind(*kinds) for kind in kinds if isinstance(kind, Lanes)), None)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (_spread(builder, value, signature.return_type.width) for value in values)
        return getattr(builder, instruction)(left, right, flags=("contract",))

    for kinds in ((Lanes, Lanes), (Lanes, types.float64), (types.float64, Lanes)):
        lower_builtin(operation, *kinds)(emit)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
