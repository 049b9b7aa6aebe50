"""What a saved number was computed from: the versions, the code and the inputs."""

from __future__ import annotations

import dis
import hashlib
import pickle
import platform
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import (
    CellType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.ops import FromFunctionOp
from pytensor.graph import Apply, Constant, Op, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.tensor.random.type import RandomType

from marglik._version import __version__
from marglik.errors import EvidenceError

_PACKAGES = ("marglik", "pymc", "pytensor", "arviz", "jax", "optax", "numpy", "scipy", "matplotlib")
_EXTRAS = ("bambi", "formulae", "scikit-learn")  # These decide some numbers, where installed.
_NO_MEANING = ("_abc_impl", "__slotnames__", "__firstlineno__")  # in a class
_HOME = Path(__file__).parent
_LIBRARIES: tuple[str | Path, ...] = (
    _HOME,
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)


@cache
def versions() -> str:
    """Python and the packages that decide the numbers."""

    def installed(name: str) -> str | None:
        try:
            return __version__ if name == "marglik" else version(name)
        except PackageNotFoundError:
            return None if name in _EXTRAS else "(from source)"

    releases = {name: installed(name) for name in (*_PACKAGES, *_EXTRAS)}
    packages = ", ".join(f"{name} {release}" for name, release in releases.items() if release)
    return f"Python {platform.python_version()}, {packages}"


@cache
def code_version() -> str:
    """A digest of `versions` and of marglik's source, which may change under one version."""
    source = b"".join(path.read_bytes() for path in sorted(_HOME.rglob("*.py")))
    return hashlib.sha256(versions().encode() + source).hexdigest()


def digest(*parts: object) -> str:
    """A key that is the same in every process, and changes with `parts` or `code_version`.

    An installed library's function counts by its name and release. The user's counts by its code
    and by the values and modules that it refers to, but not by files that it reads. A PyTensor
    graph counts by its structure, constants and present data.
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
        plain = type(thing) is np.ndarray or isinstance(thing, np.generic)  # not one with a mask
        if plain and not thing.dtype.hasobject:
            return f"{thing.dtype}{thing.shape}".encode() + hashlib.sha256(thing.tobytes()).digest()
        return None

    def reducer_override(self, thing: Any) -> Any:
        meaning = None if thing is object else _meaning(thing)
        # As state, unlike as arguments, the meaning may refer back to the thing.
        return NotImplemented if meaning is None else (object, (), meaning)


def _meaning(thing: Any) -> object:
    match thing:
        case Variable():
            return str(thing.type), thing.name, thing.owner, thing.index, _content(thing)
        case Apply():
            return thing.op, thing.inputs
        case HasInnerGraph():
            graph = thing.inner_inputs, thing.inner_outputs
            return type(thing), graph, repr(getattr(thing, "info", None))
        case FromFunctionOp():  # which would pickle as the name of its function
            return [vars(thing)]
        case Op() if hasattr(thing, "__props__") and _installed(type(thing).__module__):
            drawn_by = getattr(thing, "_random_fn", None)  # a CustomDist's `random`
            return type(thing), [getattr(thing, name) for name in thing.__props__], drawn_by
        case FunctionType():
            return _function(thing)
        case MethodType():
            return thing.__func__, thing.__self__
        case type() if _installed(thing.__module__):
            return _release(thing.__module__), thing.__qualname__
        case type():
            return thing.__bases__, {k: v for k, v in vars(thing).items() if k not in _NO_MEANING}
        case ModuleType() if _installed(thing.__name__):
            return _release(thing.__name__)
        case ModuleType():  # as it is in memory, which its file need not be
            return [{k: v for k, v in vars(thing).items() if not k.startswith("__")}]
        case CodeType():
            return thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames
        case CellType():
            return [thing.cell_contents]
        case staticmethod() | classmethod():
            return [thing.__func__]
        case property():
            return [thing.fget]
        case cached_property():
            return [thing.func]
        case MappingProxyType():
            return [dict(thing)]
        case GetSetDescriptorType() | MemberDescriptorType():
            return [thing.__name__]
    if callable(thing) and hasattr(thing, "__wrapped__") and _installed(type(thing).__module__):
        return type(thing), thing.__wrapped__  # cached or jitted
    return None


def _content(variable: Any) -> object:
    if isinstance(variable, Constant):
        return variable.data
    is_data = isinstance(variable, SharedVariable) and not isinstance(variable.type, RandomType)
    return variable.get_value(borrow=True) if is_data else None


def _function(function: FunctionType) -> object:
    # A decorator copies __module__ and __qualname__, so only the globals say whose code runs.
    known, code = function.__globals__, function.__code__
    if _installed(home := known.get("__name__")):
        if _installed(function.__module__) and "<" not in function.__qualname__:
            return _release(function.__module__), function.__qualname__
        return _release(home), code.co_qualname, function.__defaults__, function.__closure__
    codes = _nested(code)
    used = {name: known[name] for each in codes for name in each.co_names if name in known}
    imported = [module for each in codes for module in _imports(each, known)]
    defaults = function.__defaults__, function.__kwdefaults__
    return code, defaults, function.__closure__, vars(function), used, imported


def _nested(code: CodeType) -> list[CodeType]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return [code, *(nested for each in inner for nested in _nested(each))]


def _imports(code: CodeType, known: dict[str, Any]) -> Iterator[ModuleType]:
    """The modules that the import statements inside a function would bring."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with suppress(ImportError):
                yield __import__(step.argval, known, None, names.argval, level.argval)


@cache
def _release(module: str) -> str:
    """An installed module's name, with what changes when it is installed anew."""
    package = sys.modules[module.partition(".")[0]]
    file = Path(getattr(sys.modules[module], "__file__", None) or "")
    source = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return f"{module} {vars(package).get('__version__')} {hashlib.sha256(source).hexdigest()}"


def _installed(module: str | None) -> bool:
    name = (module or "").partition(".")[0]
    if name == "__main__" or module not in sys.modules or name not in sys.modules:
        return False
    known = vars(sys.modules[name])
    place = known.get("__file__") or next(iter(known.get("__path__", ())), None)
    return _in_library(name, place) if place else name in sys.stdlib_module_names


@cache
def _in_library(package: str, place: str) -> bool:
    """Whether a package is among Python's libraries, or was put elsewhere by an installer."""
    if any(Path(place).is_relative_to(folder) for folder in _LIBRARIES):
        return True
    return any(Path(place).parent.parent.glob(f"{package}-*.dist-info"))
