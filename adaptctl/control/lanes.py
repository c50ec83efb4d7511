"""Eight floats as one value, for kernels whose loops are too short for the compiler to vectorise.

LLVM maps `Lanes` to whatever vector registers the processor has. Each operation is the IEEE one,
lane by lane, so results do not depend on the processor. Nothing here checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from adaptctl.arrays import Floats

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_INDEX = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _VECTOR)


_LANES = Lanes()


def new_table(rows: int, columns: int) -> Floats:
    """Unset floats, in rows of whole lanes that start on cache lines and share no cache sets."""
    width = WIDTH * (-(-columns // WIDTH) | 1)
    block = np.empty(rows * width + WIDTH)
    skip = -block.__array_interface__["data"][0] // 8 % WIDTH
    return block[skip : skip + rows * width].reshape(rows, width)


def _operation(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that emits LLVM instructions callable from kernels."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return emit(builder, *values)

        typed = result(*arguments), generate
        typers = {
            1: lambda _, a: typed,
            2: lambda _, a, b: typed,
            4: lambda _, a, b, c, d: typed,
        }
        typer = typers[len(arguments)]
        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind = signature.args[0]
    table = context.make_array(kind)(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, kind, table, values[1:3])
    return builder.bitcast(item, _VECTOR.as_pointer())


@intrinsic
def load(_typing: Any, table: Any, row: Any, column: Any) -> Any:
    """table[row, column : column + 8]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=8, typ=_VECTOR)

    return _LANES(table, types.intp, types.intp), generate


@intrinsic
def store(_typing: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    """table[row, column : column + 8] = lanes"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[3], _address(context, builder, signature, values), align=8)

    return types.none(table, types.intp, types.intp, _LANES), generate


def _shuffle(builder: Any, lanes: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, ir.VectorType(_INDEX, WIDTH)(order))


def _spread(builder: Any, value: Any) -> Any:
    return _shuffle(builder, builder.insert_element(_VECTOR(None), value, _INDEX(0)), [0] * WIDTH)


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


spread = _operation(_LANES, types.float64)(_spread)  # one float in every lane
lesser = _operation(_LANES, _LANES, _LANES)(_lesser)  # b where either is NaN


@_operation(_LANES, _LANES, _LANES)
def greater(builder: Any, a: Any, b: Any) -> Any:
    """b where either is NaN."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_operation(_LANES, types.float64)
def count_from(builder: Any, first: Any) -> Any:
    return builder.fadd(_spread(builder, first), _VECTOR([float(k) for k in range(WIDTH)]))


@_operation(_LANES, _LANES, _LANES, _LANES, _LANES)
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_operation(types.int64, _LANES, _LANES)
def at_most(builder: Any, a: Any, b: Any) -> Any:
    """Bit k says whether a <= b in lane k."""
    bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(WIDTH))
    return builder.zext(bits, ir.IntType(64))


@_operation(types.int64, types.int64)
def first_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@_operation(types.float64, _LANES)
def least(builder: Any, lanes: Any) -> Any:
    for distance in (4, 2, 1):
        partners = _shuffle(builder, lanes, [k ^ distance for k in range(WIDTH)])
        lanes = _lesser(builder, partners, lanes)
    return builder.extract_element(lanes, _INDEX(0))


def _define_operator(function: Any, instruction: str) -> None:
    template = type(instruction, (ConcreteTemplate,), {"cases": [_LANES(_LANES, _LANES)]})
    infer_global(function)(template)
    lower_builtin(function, Lanes, Lanes)(
        lambda _context, builder, _signature, values: getattr(builder, instruction)(*values)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
