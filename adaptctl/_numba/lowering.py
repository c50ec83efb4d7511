"""Numba's translation to LLVM, with shorter code for what kernels do most.

The time to compile follows the length of that code. Numba would take a state apart and build it
again at each call, copy it to and from the stack in each block, and copy an array at each index.
"""

from collections import Counter
from functools import partial, reduce
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.analysis import compute_cfg_from_blocks, compute_use_defs
from numba.core.datamodel import default_manager, models
from numba.core.lowering import Lower
from numba.core.pythonapi import NativeValue, PythonAPI
from numba.np.arrayobj import fix_integer_index, load_item, mark_positive, store_item

# Where the fields of a NumPy array lie, in words after an object's header.
DATA, SHAPE, STRIDES = 0, 2, 3
WORD = types.intp.bitwidth // 8


def _is_ours(kind: Any) -> bool:
    return isinstance(kind, types.BaseNamedTuple) and kind.instance_class.__module__.startswith(
        "adaptctl."
    )


class _WholeTuple(models.TupleModel):
    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


default_manager.register(
    types.NamedTuple,
    lambda manager, kind: (_WholeTuple if _is_ours(kind) else models.TupleModel)(manager, kind),
)


class _Unboxer(PythonAPI):
    """Reads a state, whose types are already known, in place: so unused fields cost nothing."""

    def to_native_value(self, kind: Any, boxed: Any) -> Any:
        if not _is_ours(kind):
            return super().to_native_value(kind, boxed)
        fields, failed = [], cgutils.false_bit
        for place, member in enumerate(kind):
            item = self._read(boxed, tuple.__basicsize__ + place * WORD, self.pyobj)
            if isinstance(member, types.Array):
                fields.append(self._array(member, item))
            else:
                native = self.to_native_value(member, item)
                fields.append(native.value)
                failed = self.builder.or_(failed, native.is_error)
        return NativeValue(self.context.make_tuple(self.builder, kind, fields), failed)

    def _read(self, start: Any, offset: int, kind: Any) -> Any:
        bytes_ = self.builder.bitcast(start, cgutils.voidptr_t)
        address = self.builder.gep(bytes_, [cgutils.intp_t(offset)])
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()))

    def _array(self, kind: Any, boxed: Any) -> Any:
        builder, intp, item = self.builder, cgutils.intp_t, self.context.get_data_type(kind.dtype)

        def field(place: int, kind: Any) -> Any:
            return self._read(boxed, object.__basicsize__ + place * WORD, kind)

        def by_axis(place: int) -> list[Any]:
            start = field(place, cgutils.voidptr_t)
            return [self._read(start, axis * WORD, intp) for axis in range(kind.ndim)]

        shape = by_axis(SHAPE)
        for length in shape:
            mark_positive(builder, length)
        values = {
            "nitems": reduce(partial(builder.mul, flags=["nsw"]), shape, intp(1)),
            "itemsize": intp(self.context.get_abi_sizeof(item)),
            "data": field(DATA, item.as_pointer()),
            "shape": cgutils.pack_array(builder, shape, intp),
            "strides": cgutils.pack_array(builder, by_axis(STRIDES), intp),
        }
        model = self.context.data_model_manager[kind]
        array = model.get_value_type()(None)
        for name, value in values.items():
            array = model.set(builder, array, value, name)
        return array


class KernelLower(Lower):
    def init(self) -> None:
        super().init()
        self.context.get_python_api = partial(_Unboxer, self.context)

    def _find_singly_assigned_variable(self) -> None:
        """These need no place on the stack. Numba finds only those that stay within one block."""
        blocks = self.func_ir.blocks
        assigned = [
            (statement.target.name, label)
            for label, block in blocks.items()
            for statement in block.find_insts(ir.Assign)
        ]
        times = Counter(name for name, _ in assigned)
        home = {name: label for name, label in assigned if times[name] == 1}
        dominators = compute_cfg_from_blocks(blocks).dominators()
        for label, names in compute_use_defs(blocks).usemap.items():
            before = {other for other in dominators.get(label, ()) if other < label}
            for name in names:
                if home.get(name) not in before:
                    home.pop(name, None)
        self._singly_assigned_vars = set(home)
        self._blk_local_varmap: dict[str, Any] = {}

    def delvar(self, name: str) -> None:
        """There are no references to count."""

    def lower_getitem(self, result: Any, node: Any, array: Any, index: Any, *rest: Any) -> Any:
        if (address := self._address(array, index)) is None:
            return super().lower_getitem(result, node, array, index, *rest)
        kind = self.typeof(array.name)
        item = load_item(self.context, self.builder, kind, address)
        return self.context.cast(self.builder, item, kind.dtype, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> None:
        given = self.typeof(value.name)
        is_number = isinstance(given, types.Number | types.Boolean)
        if not is_number or (address := self._address(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        kind = self.typeof(array.name)
        item = self.context.cast(self.builder, self.loadvar(value.name), given, kind.dtype)
        return store_item(self.context, self.builder, kind, item, address)

    def _address(self, array: Any, index: Any) -> Any:
        """Of one item of an array; None if the index picks anything else."""
        context, builder = self.context, self.builder
        kind, indexing = self.typeof(array.name), self.typeof(index.name)
        several = isinstance(indexing, types.BaseTuple)
        kinds = list(indexing) if several else [indexing]
        if type(kind) is not types.Array or len(kinds) != kind.ndim:
            return None
        if not all(isinstance(each, types.Integer) for each in kinds):
            return None
        field = partial(context.data_model_manager[kind].get, builder, self.loadvar(array.name))
        given = self.loadvar(index.name)
        places = cgutils.unpack_tuple(builder, given) if several else [given]
        shape = cgutils.unpack_tuple(builder, field("shape"))
        strides = cgutils.unpack_tuple(builder, field("strides")) if kind.layout == "A" else ()
        axes = zip(kinds, places, shape, strict=True)
        places = [fix_integer_index(context, builder, *axis) for axis in axes]
        layout = field("data"), shape, strides, kind.layout
        return cgutils.get_item_pointer2(
            context, builder, *layout, places, boundscheck=context.enable_boundscheck
        )
