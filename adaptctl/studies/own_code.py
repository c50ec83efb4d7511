"""Users' classes: noticing that one has changed, and bringing it to a worker."""

import ast
import hashlib
import inspect
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from adaptctl.errors import InputError
from adaptctl.scenario.digest import digest

_INSTALLED = ("site-packages", "dist-packages")
_FIRST_SEEN: dict[str, str] = {}


@dataclass(frozen=True)
class Code:
    """A user's class, as a worker needs to know it."""

    digest: str
    root: str | None = None  # the folder that its module is imported from
    pickled: bytes | None = None  # a class of a script or a notebook travels by value


def make_importable(component: str, code: Code) -> None:
    """In a worker, which may outlive a study and so hold an older copy of the module."""
    if code.pickled is not None:
        name = component.partition(":")[2].partition(".")[0]
        setattr(sys.modules["__main__"], name, pickle.loads(code.pickled))
    elif _FIRST_SEEN.setdefault(component, code.digest) != code.digest:
        raise InputError(f"{component} has changed since the workers loaded it; restart them")
    if code.root is not None and code.root not in sys.path:
        sys.path.append(code.root)


def code_of(component: str) -> Code:
    """For `module:Class`, once the module has been imported."""
    module_name, _, attribute = component.partition(":")
    module = sys.modules[module_name]
    if module_name == "__main__":
        return _by_value(component, getattr(module, attribute.partition(".")[0]))
    if (root := _root_of(module_name)) is None:
        return Code(digest(component))
    return Code(_source_digest(module_name, root), str(root))


def _root_of(module_name: str) -> Path | None:
    """The folder that a loaded module is imported from, if it has a file."""
    if not (file := getattr(sys.modules.get(module_name), "__file__", None)):
        return None
    path = Path(file).resolve()
    depth = module_name.count(".") + (path.stem == "__init__")
    return path.parents[depth] if depth < len(path.parents) else None


def _source_digest(module_name: str, root: Path) -> str:
    files = _used(module_name, root)
    return digest(sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files))


def _module_definition(name: str) -> tuple[str, ...]:
    """A library is known by its name, and a module of the user's by its source too."""
    if name == "__main__" or name.partition(".")[0] in sys.stdlib_module_names:
        return (name,)
    root = _root_of(name)
    return (
        (name,) if root is None or root.name in _INSTALLED else (name, _source_digest(name, root))
    )


def _used(module_name: str, root: Path) -> set[Path]:
    """The module's file, and those of the user's other modules that it draws on."""
    installed = root.name in _INSTALLED
    files: set[Path] = set()
    waiting, package = [module_name], module_name.partition(".")[0]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top in ("", "adaptctl") or (installed and top != package):
            continue
        if (file := _file_of(name, root)) is not None and file not in files:
            files.add(file)
            parent = name.rpartition(".")[0]
            waiting += [parent, *_held(name)]
            waiting += _imported(file, name if file.stem == "__init__" else parent)
    return files


def _file_of(name: str, root: Path) -> Path | None:
    """Of a module under `root`. One that only a function imports may not be loaded yet."""
    if loaded := getattr(sys.modules.get(name), "__file__", None):
        file = Path(loaded).resolve()
        beside = file.is_relative_to(root / name.partition(".")[0]) or file.parent == root
        return file if beside else None
    place = root.joinpath(*name.split("."))
    return next(filter(Path.is_file, (place / "__init__.py", Path(f"{place}.py"))), None)


def _held(name: str) -> list[str]:
    """The modules behind a loaded one's values, less the parts that a package gains later."""
    values = getattr(sys.modules.get(name), "__dict__", {}).values()
    modules = [value.__name__ for value in values if isinstance(value, ModuleType)]
    homes = [str(getattr(value, "__module__", "")) for value in values]
    return homes + [module for module in modules if not module.startswith(f"{name}.")]


def _imported(file: Path, package: str) -> list[str]:
    """What its import statements may name, since a constant does not say where it is from."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):
        return []
    names: list[str] = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import with no package to start from
                source = resolve_name("." * node.level + (node.module or ""), package)
                names += [source, *(f"{source}.{alias.name}" for alias in node.names)]
    return names


def _by_value(component: str, factory: Any) -> Code:
    import cloudpickle

    try:
        pickled = cloudpickle.dumps(factory)
    except Exception as error:
        raise InputError(
            f"{component} cannot be sent to workers ({error}); put it in a module"
        ) from None
    return Code(digest(_definition(factory, [])), pickled=pickled)


def _definition(value: Any, seen: list[int]) -> Any:
    """What a script's class consists of: its bytecode, and the values that this refers to.

    Its pickle would not do, since that differs from process to process.
    """
    if inspect.iscode(value):
        return value.co_code.hex(), value.co_names, _definition(value.co_consts, seen)
    if isinstance(value, list | tuple | set | frozenset | dict):
        items = [
            _definition(v, seen) for v in (value.items() if isinstance(value, dict) else value)
        ]
        return sorted(map(digest, items)) if isinstance(value, set | frozenset) else items
    if isinstance(value, np.ndarray | np.generic | str | bytes | int | float | None):
        return value
    if inspect.ismodule(value):
        return _module_definition(value.__name__)
    if id(value) in seen:
        return getattr(value, "__name__", "")
    seen.append(id(value))
    if isinstance(value, staticmethod | classmethod | property):
        return _definition(getattr(value, "fget", None) or value.__func__, seen)  # type: ignore[union-attr]
    if not inspect.isclass(value) and not inspect.isfunction(value):
        return _definition((type(value), getattr(value, "__dict__", None)), seen)
    if value.__module__ != "__main__":
        return _module_definition(str(value.__module__)), value.__qualname__
    if inspect.isclass(value):
        own = {k: v for k, v in vars(value).items() if not k.startswith("__") or callable(v)}
        return _definition((value.__bases__, own), seen)
    names = _names(value.__code__)
    used = {name: value.__globals__.get(name) for name in names}
    packages = [item.__name__ for item in used.values() if inspect.ismodule(item)]
    for package in packages:  # it grows, to follow `package.part.value`
        reached = [f"{package}.{name}" for name in names if f"{package}.{name}" in sys.modules]
        used |= {part: sys.modules[part] for part in reached}
        packages += reached
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    parts = (value.__code__, value.__defaults__, value.__kwdefaults__, used, closure)
    return _definition(parts, seen)


def _names(code: Any) -> list[str]:
    inner = filter(inspect.iscode, code.co_consts)
    return [*code.co_names, *(name for constant in inner for name in _names(constant))]
