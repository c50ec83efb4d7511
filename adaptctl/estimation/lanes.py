"""Row operations on eight numbers at a time, for rows padded to a multiple of eight.

Numba vectorises a loop only behind checks that cost more than a short row's arithmetic. These
few primitives emit the vector instructions directly; LLVM splits them on narrower processors.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from adaptctl.arrays import Floats
from adaptctl.jit import inner

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def padded_zeros(*shape: int) -> Floats:
    """Zeros whose rows are padded to whole lanes, and start on a cache line."""
    shape = (*shape[:-1], -(-shape[-1] // LANES) * LANES)
    size = int(np.prod(shape))
    spare = np.zeros(size + LANES)
    skip = -spare.ctypes.data // spare.itemsize % LANES
    return spare[skip : skip + size].reshape(shape)


def load(matrix: Floats, row: int, column: int) -> Floats:
    return matrix[row, column : column + LANES].copy()


def store(matrix: Floats, row: int, column: int, lanes: Floats) -> None:
    matrix[row, column : column + LANES] = lanes


def multiply_add(factor: float, lanes: Floats, total: Floats) -> Floats:
    return factor * lanes + total


def no_lanes() -> Floats:
    return np.zeros(LANES)


@inner
def add_rows(
    target: Floats, row: int, first: int, weights: Floats, column: int, rows: Floats, count: int
) -> None:
    """target[row] += weights[:count, column] @ rows[:count], from the lanes of `first` on."""
    for c in range(first & -LANES, target.shape[1], LANES):
        total = load(target, row, c)
        for i in range(count):
            total = multiply_add(weights[i, column], load(rows, i, c), total)
        store(target, row, c, total)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _compiled(function: Callable[..., Any], result: Any, *arguments: Any) -> Any:
    """Register machine code for one of the plain functions above."""
    type_callable(function)(lambda context: _Typer(function, result))
    return lower_builtin(function, *arguments)


class _Typer:
    def __init__(self, function: Callable[..., Any], result: Any) -> None:
        self.__wrapped__, self._result = function, result  # Numba reads the signature

    def __call__(self, *arguments: Any) -> Any:
        return self._result


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, arguments[0])
    place = cgutils.get_item_pointer(context, builder, kind, matrix, arguments[1:3])
    return builder.bitcast(place, _VECTOR.as_pointer())


@_compiled(load, _lanes, types.Array, types.Integer, types.Integer)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature, arguments), align=8)


@_compiled(store, types.none, types.Array, types.Integer, types.Integer, _LanesType)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.store(arguments[3], _address(context, builder, signature, arguments), align=8)
    return context.get_dummy_value()


@_compiled(multiply_add, _lanes, types.float64, _LanesType, _LanesType)
def _multiply_add(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    factor, lanes, total = arguments
    factors = ir.Constant(_VECTOR, None)
    for lane in range(LANES):
        factors = builder.insert_element(factors, factor, ir.IntType(32)(lane))
    return builder.fadd(builder.fmul(factors, lanes), total)


@_compiled(no_lanes, _lanes)
def _no_lanes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return ir.Constant(_VECTOR, None)
