"""How Python becomes machine code here: two decorators, and a disk cache behind them.

Kernels run without Numba's memory manager. They cannot allocate, return arrays or assign slices,
and in exchange they pay no reference counting and compile in about half the time. The caller
owns every buffer. `fastmath` stays off: it breaks infinities and equality between the drivers.
"""

import time
from collections.abc import Callable, Mapping
from functools import cached_property, partial, wraps
from importlib import import_module
from typing import Any, TypeVar, cast

import numba
from numba._dispatcher import compute_fingerprint
from numba.core.event import TimingListener, install_listener
from numba.core.registry import CPUDispatcher
from numba.extending import overload, register_jitable

from adaptctl._numba.cache import DiskCache
from adaptctl._numba.compiler import InlinedCompiler, KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
INLINED = {**OPTIONS, "forceinline": True, "pipeline_class": InlinedCompiler}
_KERNELS: dict[tuple[str, str], Any] = {}  # by module and name
_ENTRY_POINTS: dict[tuple[Any, bytes], Any] = {}  # by kernel and types


class _Kernel(CPUDispatcher):
    @cached_property
    def _numba_type_(self) -> Any:
        """Called from another kernel, it is a subroutine: its own machine code serves Python."""
        subroutine(self.py_func)
        self.typingctx.refresh()
        return self.typingctx.resolve_value_type(self.py_func)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Kernels made by a factory differ only in the constants that they close over. Those go into
    # the name, which keeps apart both their files and their symbols in machine code.
    for cell in function.__closure__ or ():
        if isinstance(cell.cell_contents, int | float | str | tuple):
            function.__qualname__ += f"_{cell.cell_contents}"
    options = {"nopython": True, "nogil": True, "forceinline": True, **OPTIONS}
    dispatcher = _Kernel(function, targetoptions=options, pipeline_class=KernelCompiler)
    dispatcher._cache = DiskCache(function)
    _KERNELS[function.__module__, function.__qualname__] = dispatcher
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Inline a function into the kernels that call it. From Python it runs as plain Python."""
    return cast(Function, register_jitable(**INLINED)(function))


def subroutine(function: Function) -> Function:
    """`inner` for a function too large to copy into each of its callers."""
    return cast(Function, register_jitable(**{**INLINED, "forceinline": False})(function))


def by_state(functions: Mapping[type, Callable[..., Any]], generic: Function) -> Function:
    """Have kernels call `functions[type(state)]` for `generic(state, ...)`, a NamedTuple's method.

    A kernel is then compiled for each class of state, and holds that class's code alone.
    """

    @wraps(generic)
    def choose(state: Any, *_: Any) -> Any:
        return functions[state.instance_class]

    overload(generic, jit_options=INLINED, strict=False)(choose)
    return generic


def seconds_at_work(work: Callable[..., Any], *arguments: Any) -> float:
    """The time that a call takes, less what it spends compiling or loading kernels."""
    compiling, began = TimingListener(), time.perf_counter()
    with install_listener("numba:compiler_lock", compiling):
        work(*arguments)
    return time.perf_counter() - began - (compiling.duration if compiling.done else 0.0)


class _Bound(partial[Any]):
    """Machine code cannot be pickled, so a copy finds its kernel by name and binds it again."""

    recipe: tuple[Any, ...]

    def __reduce__(self) -> Any:
        return _bind_named, self.recipe


def _bind_named(module: str, name: str, state: tuple[Any, ...], examples: Any) -> Any:
    import_module(module)
    return bind(_KERNELS[module, name], state, *examples)


def bind(function: Any, state: tuple[Any, ...], *examples: Any) -> Callable[..., Any]:
    """`partial(function, *state)` for a kernel, with its types looked up once, not at each call.

    Later arguments must have the types of `examples`; nothing checks them.
    """
    arguments = (*state, *examples)
    key = function, compute_fingerprint(arguments)  # far quicker to find than their types
    if key not in _ENTRY_POINTS:
        _ENTRY_POINTS[key] = function.compile(tuple(map(numba.typeof, arguments)))
    bound = _Bound(_ENTRY_POINTS[key], *state)
    bound.recipe = (function.__module__, function.__qualname__, state, examples)
    return bound
