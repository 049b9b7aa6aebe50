"""Model evidence for PyMC, with an error bar and checks that say when to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marglik.errors import EvidenceError, UnreliableWarning

if TYPE_CHECKING:
    from marglik.estimation import estimate
    from marglik.results import Check, Estimate, load
    from marglik.target import Target

__all__ = [
    "Check",
    "Estimate",
    "EvidenceError",
    "Target",
    "UnreliableWarning",
    "estimate",
    "load",
]

# PyMC and JAX take seconds to import, which `marglik --help` should not pay.
_HOMES = {
    "Check": "results",
    "Estimate": "results",
    "Target": "target",
    "estimate": "estimation",
    "load": "results",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'marglik' has no attribute {name!r}")
    return getattr(import_module(f"marglik.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
