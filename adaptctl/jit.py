"""How Python becomes machine code here: two decorators and a disk cache.

Kernels run without Numba's memory manager. They cannot allocate, return arrays or assign slices,
and in exchange they pay no reference counting and compile in about half the time. The caller
owns every buffer. `fastmath` stays off: it breaks infinities and equality between the drivers.
"""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.serialize import dumps
from numba.extending import register_jitable
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS = {"_nrt": False, "error_model": "numpy"}
_ROOT = Path(__file__).parent


class _InlinedLibrary(JITCodeLibrary):
    """The LLVM code of an inner function, which only ever runs as part of a kernel.

    Numba would optimise it and generate machine code for it, and again in each caller.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InlinedCompiler(Compiler):
    def define_pipelines(self) -> Any:
        state = self.state
        state.library = _InlinedLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        return super().define_pipelines()


INLINED = {**OPTIONS, "forceinline": True, "pipeline_class": _InlinedCompiler}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    # Kernels made by a factory differ only in the constants that they close over. Those go into
    # the name, which keeps apart both their files and their symbols in machine code.
    for cell in function.__closure__ or ():
        if isinstance(cell.cell_contents, int | float | str | tuple):
            function.__qualname__ += f"_{cell.cell_contents}"
    dispatcher = numba.njit(no_cfunc_wrapper=True, **OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Inline a function into the kernels that call it. From Python it runs as plain Python."""
    return cast(Function, register_jitable(**INLINED)(function))


def bind(
    function: Callable[..., Any], state: tuple[Any, ...], *examples: Any
) -> Callable[..., Any]:
    """`partial(function, *state)` for a kernel, with its types looked up once, not at each call.

    Later arguments must have the types of `examples`; nothing checks them.
    """
    types = tuple(numba.typeof(argument) for argument in (*state, *examples))
    return partial(cast(Any, function).compile(types), *state)


def cache_folder() -> Path:
    """Outside the package, whose own folder may be read-only."""
    return Path(os.environ.get("ADAPTCTL_CACHE") or user_cache_path("adaptctl"))


@cache
def _sources(part: str) -> bytes:
    """The text of a subpackage or of a top-level module."""
    files = [*_ROOT.glob(f"{part}.py"), *sorted(_ROOT.glob(f"{part}/**/*.py"))]
    return b"".join(file.read_bytes() for file in files)


@cache
def source_stamp(part: str) -> str:
    """A digest of a subpackage and of all that it imports, since any of it may be inlined."""
    reached, waiting = set(), [part]
    while waiting:
        if (name := waiting.pop()) not in reached:
            reached.add(name)
            waiting += map(
                bytes.decode, re.findall(rb"(?:from|import) adaptctl\.(\w+)", _sources(name))
            )
    return hashlib.sha256(b"".join(map(_sources, sorted(reached)))).hexdigest()[:16]


class _DiskCache(NullCache):
    """One file per signature, named by its content's key and written by atomic rename.

    Numba's own cache misses edits to a callee in another file, and its shared index is not safe
    when worker processes compile at once.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _file(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        part = function.__module__.split(".")[1]
        key = (function.__module__, function.__qualname__, signature)
        platform = (codegen.magic_tuple(), numba.__version__, sys.version, numba.config.BOUNDSCHECK)
        digest = hashlib.sha256(repr((key, platform)).encode()).hexdigest()[:24]
        return cache_folder() / f"{part}-{source_stamp(part)}" / f"{function.__name__}-{digest}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        try:
            payload = pickle.loads(self._file(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return CompileResult._rebuild(context, *payload)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        file = self._file(signature, compiled.codegen)
        draft = file.with_suffix(f".{os.getpid()}")
        with suppress(OSError):  # with nowhere to write, the next process compiles again
            file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(dumps(compiled._reduce()))
            draft.replace(file)
