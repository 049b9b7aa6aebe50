"""Model evidence for PyMC, with an error bar and checks that say when to trust it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from marglik._version import __version__ as __version__
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.garbage import young_only as _young_only

if TYPE_CHECKING:
    from marglik import problems
    from marglik.comparison import compare
    from marglik.comparison.averaging import average
    from marglik.comparison.bayes_factor import BayesFactor, bayes_factor
    from marglik.comparison.inclusion import Inclusion, inclusion
    from marglik.estimation import estimate
    from marglik.frontend import Target
    from marglik.frontend.restriction import restrict
    from marglik.planning.sequence import sequential
    from marglik.planning.simulation import Simulation, simulate
    from marglik.plots.benchmarks import plot_benchmark
    from marglik.plots.factors import plot_bayes_factors
    from marglik.plots.planning import plot_sequential
    from marglik.plots.results import plot_compare, plot_sweep
    from marglik.report.description import describe
    from marglik.results import Check, Estimate, load
    from marglik.sweeps import sweep
    from marglik.sweeps.benchmarking import benchmark
    from marglik.sweeps.factors import bayes_factors
    from marglik.sweeps.path import evidence_path
    from marglik.sweeps.tuning import Tuned, tune

__all__ = [
    "BayesFactor",
    "Check",
    "Estimate",
    "EvidenceError",
    "Inclusion",
    "Simulation",
    "Target",
    "Tuned",
    "UnreliableWarning",
    "average",
    "bayes_factor",
    "bayes_factors",
    "benchmark",
    "compare",
    "describe",
    "estimate",
    "evidence_path",
    "inclusion",
    "load",
    "plot_bayes_factors",
    "plot_benchmark",
    "plot_compare",
    "plot_sequential",
    "plot_sweep",
    "problems",
    "restrict",
    "sequential",
    "simulate",
    "sweep",
    "tune",
]

# PyMC and JAX take seconds to import, which `marglik --help` should not pay.
_HOMES = {
    "BayesFactor": "comparison.bayes_factor",
    "Check": "results",
    "Estimate": "results",
    "Inclusion": "comparison.inclusion",
    "Simulation": "planning.simulation",
    "Target": "frontend",
    "Tuned": "sweeps.tuning",
    "average": "comparison.averaging",
    "bayes_factor": "comparison.bayes_factor",
    "bayes_factors": "sweeps.factors",
    "benchmark": "sweeps.benchmarking",
    "compare": "comparison",
    "describe": "report.description",
    "estimate": "estimation",
    "evidence_path": "sweeps.path",
    "inclusion": "comparison.inclusion",
    "load": "results",
    "plot_bayes_factors": "plots.factors",
    "plot_benchmark": "plots.benchmarks",
    "plot_compare": "plots.results",
    "plot_sequential": "plots.planning",
    "plot_sweep": "plots.results",
    "restrict": "frontend.restriction",
    "sequential": "planning.sequence",
    "simulate": "planning.simulation",
    "sweep": "sweeps",
    "tune": "sweeps.tuning",
}


@_young_only()
def __getattr__(name: str) -> Any:
    if name == "problems":
        return import_module("marglik.problems")
    if name not in _HOMES:
        raise AttributeError(f"module 'marglik' has no attribute {name!r}")
    return getattr(import_module(f"marglik.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
