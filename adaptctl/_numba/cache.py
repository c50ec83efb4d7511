"""Machine code on disk, keyed on all the source that a kernel can reach."""

import hashlib
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from platformdirs import user_cache_path

_ROOT = Path(__file__).parents[1]


def cache_folder() -> Path:
    """Outside the package, whose own folder may be read-only."""
    return Path(os.environ.get("ADAPTCTL_CACHE") or user_cache_path("adaptctl"))


@cache
def _source(module: str) -> tuple[bytes, frozenset[str]]:
    """The digest of one of our modules, and the names that it imports, which may be modules."""
    path = _ROOT.parent.joinpath(*module.split("."))
    for file in (path.with_suffix(".py"), path / "__init__.py"):
        with suppress(OSError):
            text = file.read_text(encoding="utf-8")
            imported = set()
            for home, names in re.findall(r"from (adaptctl\.[\w.]+) import (\([^)]*|.*)", text):
                imported.add(home)
                if _ROOT.parent.joinpath(*home.split(".")).is_dir():
                    imported.update(f"{home}.{name}" for name in re.findall(r"\w+", names))
            return hashlib.sha256(text.encode()).digest(), frozenset(imported)
    return b"", frozenset()


def _stamp(modules: Iterable[str]) -> bytes:
    """A digest of some modules and of all that they import, since any of it may be inlined."""
    reached, waiting = set(), list(modules)
    while waiting:
        if (module := waiting.pop()) not in reached:
            reached.add(module)
            waiting += _source(module)[1]
    return b"".join(_source(module)[0] for module in sorted(reached))


@cache
def source_stamp(package: str) -> str:
    """A digest of a subpackage and of all that it imports."""
    files = _ROOT.glob(f"{package}/**/*.py")
    modules = (".".join(file.relative_to(_ROOT.parent).with_suffix("").parts) for file in files)
    return hashlib.sha256(_stamp(modules)).hexdigest()[:16]


def _homes(types: Iterable[Any]) -> Iterator[str]:
    """The modules of the NamedTuples among some types: a state's class selects its code."""
    for kind in types:
        if isinstance(kind, numba.types.BaseNamedTuple):
            yield kind.instance_class.__module__
        if isinstance(kind, numba.types.BaseTuple):
            yield from _homes(kind.types)


class DiskCache(NullCache):
    """One file per signature, named by its content's key and written by atomic rename.

    Numba's own cache misses edits to a callee in another file, and its shared index is not safe
    when worker processes compile at once. A file starts with its checksum, since damaged machine
    code would crash the process.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _file(self, signature: Any, codegen: Any) -> Path:
        function = self._function
        key = (function.__module__, function.__qualname__, signature)
        platform = (codegen.magic_tuple(), numba.__version__, sys.version, numba.config.BOUNDSCHECK)
        stamp = _stamp({function.__module__, *_homes(signature)})
        digest = hashlib.sha256(repr((key, platform)).encode() + stamp).hexdigest()[:32]
        return cache_folder() / "kernels" / f"{function.__name__}-{digest}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # enough to load code; the rest of Numba is only for compiling
        try:
            content = self._file(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        file = self._file(signature, compiled.codegen)
        draft, payload = file.with_suffix(f".{os.getpid()}"), dumps(compiled._reduce())
        with suppress(OSError):  # with nowhere to write, the next process compiles again
            file.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
            draft.replace(file)
