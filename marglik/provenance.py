"""What a saved number was computed from: the versions, the code and the inputs."""

from __future__ import annotations

import hashlib
import pickle
import platform
import site
import sys
import sysconfig
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.op import HasInnerGraph

from marglik.errors import EvidenceError

_PACKAGES = ("marglik", "pymc", "pytensor", "arviz", "jax", "numpy", "scipy", "matplotlib")
_HOME = Path(__file__).parent
_LIBRARIES = (
    _HOME,
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)


def versions() -> str:
    """Python and the packages that decide the numbers."""

    def installed(name: str) -> str:
        try:
            return version(name)
        except PackageNotFoundError:
            return "(from source)"

    packages = ", ".join(f"{name} {installed(name)}" for name in _PACKAGES)
    return f"Python {platform.python_version()}, {packages}"


@cache
def code_version() -> str:
    """A digest of `versions` and of marglik's source, which may change under one version."""
    source = b"".join(path.read_bytes() for path in sorted(_HOME.rglob("*.py")))
    return hashlib.sha256(versions().encode() + source).hexdigest()


def digest(*parts: object) -> str:
    """A key that is the same in every process, and changes with `parts` or `code_version`.

    An installed library's function counts by name. The user's counts by its code and by the
    values that it refers to. A PyTensor graph counts by its structure and constants, without
    the values of its shared variables.
    """
    hashed = hashlib.sha256()
    try:
        _Describer(SimpleNamespace(write=hashed.update), 5).dump((code_version(), parts))
    except (pickle.PicklingError, TypeError, ValueError, RecursionError) as error:
        raise EvidenceError(
            f"The work cannot be recognised again, and so not resumed ({error}); keep open files "
            "and locks out of its functions and options."
        ) from error
    return hashed.hexdigest()[:32]


class _Describer(pickle.Pickler):
    """Writes what objects mean, without their identities and caches. Nothing reads it back."""

    def persistent_id(self, thing: Any) -> bytes | None:
        if type(thing) is str:
            return ascii(thing).encode()  # equal strings are pickled differently if they are one
        if type(thing) in (set, frozenset):
            return repr(sorted(map(digest, thing))).encode()
        if isinstance(thing, np.ndarray | np.generic) and thing.dtype != object:
            return f"{thing.dtype}{thing.shape}".encode() + hashlib.sha256(thing.tobytes()).digest()
        return None

    def reducer_override(self, thing: Any) -> Any:
        meaning = None if thing is object else _meaning(thing)
        # As state, unlike as arguments, the meaning may refer back to the thing.
        return NotImplemented if meaning is None else (object, (), meaning)


def _meaning(thing: Any) -> object:
    match thing:
        case Variable():
            data = thing.data if isinstance(thing, Constant) else None
            return str(thing.type), thing.name, thing.owner, thing.index, data
        case Apply():
            return thing.op, thing.inputs
        case HasInnerGraph():
            graph = thing.inner_inputs, thing.inner_outputs
            return type(thing), graph, repr(getattr(thing, "info", None))
        case Op() if hasattr(thing, "__props__") and _installed(type(thing).__module__):
            return type(thing), [getattr(thing, name) for name in thing.__props__]
        case FunctionType() if _installed(thing.__module__):
            closure = thing.__closure__ if "<" in thing.__qualname__ else None
            return thing.__module__, thing.__qualname__, closure
        case FunctionType():
            known = thing.__globals__
            used = {name: known[name] for name in _names(thing.__code__) if name in known}
            return thing.__code__, thing.__defaults__, thing.__kwdefaults__, thing.__closure__, used
        case type() if _installed(thing.__module__):
            return thing.__module__, thing.__qualname__
        case type():
            own = {name: v for name, v in vars(thing).items() if name not in _CLASS_CACHES}
            return thing.__bases__, own
        case ModuleType():
            file = None if _installed(thing.__name__) else getattr(thing, "__file__", None)
            return thing.__name__, file and Path(file).read_bytes()
        case CodeType():
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        case CellType():
            return [thing.cell_contents]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
        case MappingProxyType():
            return [dict(thing)]
        case GetSetDescriptorType():
            return [thing.__name__]
    if callable(thing) and hasattr(thing, "__wrapped__"):  # cached or jitted
        return [thing.__wrapped__]
    return None


_CLASS_CACHES = ("_abc_impl", "__slotnames__")


def _names(code: CodeType) -> list[str]:
    """The global names that a function, or one defined inside it, may read."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


@cache
def _installed(module: str | None) -> bool:
    if module == "__main__" or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    return file is None or any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
