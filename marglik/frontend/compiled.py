"""What is built once per model, and kept for as long as the model lives unchanged."""

from __future__ import annotations

import warnings
import weakref
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend.backends.base import is_structural
from marglik.frontend.backends.jax_backend import JaxBackend
from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.backends.jax_ops import GUARDED
from marglik.frontend.backends.jax_terms import Kernels
from marglik.frontend.backends.pytensor_backend import PyTensorBackend
from marglik.frontend.graph.branches import branches, has_varying_index
from marglik.frontend.graph.distributions import is_handwritten, parts_of, with_plain_counts
from marglik.frontend.graph.naming import Naming
from marglik.frontend.graph.numpy_mode import Batched, rewritten, with_fallback, without_compiler
from marglik.frontend.graph.ops import (
    checksum,
    constant_arrays,
    current,
    graph_signature,
    shared_inputs,
)
from marglik.frontend.graph.prior_draws import PriorSampler
from marglik.frontend.graph.reference import Reference
from marglik.frontend.graph.terms import Graph, log_density_terms, variable_shapes
from marglik.frontend.states import States
from marglik.frontend.structure.audit import read_structure, refuse_unusable
from marglik.frontend.structure.cdfs import CdfTest, cdf_tests
from marglik.frontend.structure.constraints import constraints
from marglik.frontend.structure.margins import condition_of, margin
from marglik.numerics.precision import precision
from marglik.numerics.structure import Block, Structure
from marglik.numerics.variational.traced import Kernel

Names = tuple[str, ...]

_CACHE: weakref.WeakKeyDictionary[pm.Model, dict[Any, Compiled]] = weakref.WeakKeyDictionary()


def compiled(
    model: pm.Model, prior_potentials: Names, only: Names | None = None, reach: int = 0
) -> Compiled:
    """The model's compiled pieces, rebuilt if its graph or the shape of its data has changed."""
    entries, key = _CACHE.setdefault(model, {}), (prior_potentials, only, reach)
    if key not in entries or not entries[key].is_current():
        entries[key] = Compiled(model, prior_potentials, only, reach)
    return entries[key]


def forget_if_overwritten(model: pm.Model) -> None:
    """Drop what was built from arrays that have since been changed in place.

    This reads all the data, so it is done once a call and not at every use.
    """
    if any(entry.is_overwritten() for entry in _CACHE.get(model, {}).values()):
        del _CACHE[model]


class Compiled:
    """Each piece is built when first used. The model is held weakly, so it can be collected."""

    def __init__(
        self, model: pm.Model, prior_potentials: Names, only: Names | None, reach: int
    ) -> None:
        refuse_unusable(model)
        self._original = weakref.proxy(model)
        self.model = with_plain_counts(self._original)
        self._prior_potentials, self._only, self._reach = prior_potentials, only, reach
        self._signature = graph_signature(model)
        observations = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        roots = [*model.basic_RVs, *model.potentials, *observations]
        self._shared = shared_inputs(roots)
        self._data = [current(shared) for shared in self._shared]
        self._checksums = list(map(checksum, self._data))
        self._constants = [(array, checksum(array)) for array in constant_arrays(roots)]
        self._written = self._read_written()
        self.kernels: dict[tuple[Any, int | None, str], Kernel] = {}  # by backend, batch, dtype
        self._splits: dict[Names, Kernels] = {}
        self._accepted = False  # whether PyMC is known to take the present data
        self.fallback: str | None = None  # why JAX could not be the backend

    def is_current(self) -> bool:
        """Whether the pieces still describe the model."""
        if self._signature != graph_signature(self._original):
            return False
        for i, (shared, old) in enumerate(zip(self._shared, self._data, strict=True)):
            if (new := current(shared)) is old:
                continue
            same = (content := checksum(new)) == self._checksums[i] and old.shape == new.shape
            if not same and not self._takes(shared, old, new):
                return False
            self._data[i], self._checksums[i] = new, content
        return True

    def is_overwritten(self) -> bool:
        """Whether an array that the pieces were built from holds other values by now."""
        if any(checksum(array) != was for array, was in self._constants):
            raise EvidenceError(  # PyTensor remembers facts about a constant, so nothing mends this
                "An array that this model holds as a constant was changed in place; build the "
                "model again, or hold that array in a pm.Data."
            )
        arrays = zip(self._shared, self._data, self._checksums, strict=True)
        if any(current(shared) is old and checksum(old) != was for shared, old, was in arrays):
            return True
        return self._read_written() != self._written

    @without_compiler()
    def _read_written(self) -> set[int]:
        """A hand-written density is called again, since it may read any variable of the user's."""
        model = self.model
        written = [rv for rv in model.basic_RVs if any(map(is_handwritten, parts_of(model, rv)))]
        terms = log_density_terms(model, written) if written else {}
        return set(map(checksum, constant_arrays(list(terms.values()))))

    def _takes(self, shared: Any, old: Array, new: Array) -> bool:
        """Whether new data can be passed to the functions that were compiled for the old."""
        if old.shape != new.shape or is_structural(shared):
            return False
        vars(self).pop("structure", None)  # an adjacency matrix may be data
        vars(self).pop("initial_point", None)  # or a result would depend on the data before
        vars(self).pop("gradient_backend", None)  # a zero in the data can call for guards
        self._accepted = False
        if "_graph" not in vars(self):
            return True
        if new.dtype.kind == "f":  # a design matrix or a mask can decide which states a row reads
            return self._graph.elimination.still_holds()
        # Integers can be indices, on which shapes and the summing out of labels depend.
        return not self._graph.summed_out and variable_shapes(self.model) == self._graph.shapes

    @property
    def graph(self) -> Graph:
        """The density as PyTensor graphs. Refuses a model that PyMC would reject."""
        graph = self._graph
        if not self._accepted:
            discrete = any(block.discrete for block in graph.blocks)
            self.reference(self.initial_point if discrete else np.zeros(graph.dim))
            self._accepted = True
        return graph

    @cached_property
    @without_compiler()
    def _graph(self) -> Graph:
        limiting = constraints(self.model)
        return Graph(self.model, self._prior_potentials, self._only, self._reach, limiting)

    @cached_property
    @without_compiler()
    def reference(self) -> Reference:
        """The density as PyMC itself evaluates it."""
        return Reference(self._graph.point, self._graph.terms)

    @cached_property
    @without_compiler()
    def backend(self) -> Any:
        """JAX where it can run the graph, and otherwise PyTensor."""
        graph = self.graph
        with warnings.catch_warnings(action="ignore"):  # about Ops for which we fall back anyway
            backend, self.fallback = with_fallback(
                lambda: JaxBackend(graph), lambda: PyTensorBackend(graph)
            )
        return backend

    @cached_property
    @without_compiler()
    def gradient_backend(self) -> Any | None:
        """A backend whose gradient is finite on the present data, if any is. Asking may compile."""

        def usable(backend: Any) -> Any | None:
            return backend if backend.has_gradient() else None

        if not isinstance(self.backend, JaxBackend):
            return usable(self.backend)
        with warnings.catch_warnings(action="ignore"):
            return with_fallback(
                lambda: usable(self.backend) or usable(self._guarded),
                lambda: usable(PyTensorBackend(self.graph)),
            )[0]

    @property
    def has_gradient(self) -> bool:
        """See `Density`."""
        return self.gradient_backend is not None

    @cached_property
    def _guarded(self) -> JaxBackend:
        return JaxBackend(self.graph, GUARDED)

    @without_compiler()
    def split(self, latent: tuple[Block, ...]) -> Kernels | None:
        """The terms as functions of some variables, if JAX is the backend."""
        backend, key = self.backend, tuple(block.name for block in latent)
        if key not in self._splits and isinstance(backend, JaxBackend):
            self._splits[key] = Kernels(
                self.graph, self._summands, latent, self.structure.constraints
            )
        return self._splits.get(key)

    @cached_property
    def _summands(self) -> JaxGraph:
        """Each variable is an input of its own, so what depends on θ alone is computed once.

        The guards cost less than compiling the joint gradient to see whether they are needed.
        """
        return JaxGraph(*self.graph.summands, versions=GUARDED)

    def kernel(self, dtype: str) -> Kernel | None:
        """The density on all rows for jitted loops, if JAX can differentiate the model."""
        key = (backend := self.gradient_backend, None, dtype)
        if key not in self.kernels and isinstance(backend, JaxBackend):
            if dtype == "float64":
                self.kernels[key] = Kernel(backend.parts, backend.data)
            else:
                with precision(dtype):
                    graph = JaxGraph(
                        [self.graph.point], self.graph.parts(), versions=backend.versions
                    )
                self.kernels[key] = Kernel(graph.parts, graph.arrays)
        return self.kernels.get(key)

    @cached_property
    def structure(self) -> Structure:
        """What the graph says of the model."""
        return read_structure(self.model, self._prior_potentials, self.graph, self.cdfs)

    @cached_property
    @without_compiler()
    def cdfs(self) -> dict[str, CdfTest]:
        """The tests of the truncated and censored variables."""
        return cdf_tests(self.model, self.graph)

    @cached_property
    @without_compiler()
    def initial_point(self) -> Array:
        """PyMC's initial point."""
        return self._graph.initial_point(self.model)

    @cached_property
    def has_varying_index(self) -> bool:
        """Whether an index may be out of range at some points only."""
        return has_varying_index(list(self.graph.terms.values()), self.graph.point)

    @cached_property
    def branches(self) -> Batched | None:
        """The choices that the density makes at a point, unless some are hidden."""
        choices = branches(list(self.graph.terms.values()), self.graph.point)
        return None if choices is None else Batched([self.graph.point], choices)

    @cached_property
    @without_compiler()
    def relaxed(self) -> Batched | None:
        """See `Density`."""
        graph, limiting = self.graph, constraints(self.model)
        written = {name: condition_of(self.model[name]) for name in limiting if name in graph.terms}
        conditions = {name: x for name, x in written.items() if x is not None}
        if not conditions:
            return None
        least = pt.min([margin(condition).min() for condition in conditions.values()])
        rest = [graph.terms[name] for name in graph.prior if name not in conditions]
        (slack,) = graph.at_point(self.model.replace_rvs_by_values([least]))
        return Batched([graph.point], [*rewritten([pt.sum(rest)]), slack])

    def pointwise(self, points: Array) -> Array:
        """The pointwise log likelihood; by NumPy for a method that has compiled nothing."""
        if "backend" in vars(self):
            return self.backend.pointwise(points)
        return self._pointwise(points)[0]

    @cached_property
    @without_compiler()
    def _pointwise(self) -> Batched:
        return Batched([self.graph.point], rewritten(self.graph.parts()[1:2]))

    @cached_property
    def naming(self) -> Naming:
        """The way to and from named variables."""
        return Naming(self.model, self.graph)

    @cached_property
    def states(self) -> States:
        """The way back to the discrete variables that were summed out."""
        return States(self.model, self.graph)

    @cached_property
    def sampler(self) -> PriorSampler:
        """Forward draws of the free variables."""
        return PriorSampler(self.naming.variables, self.naming.observed, self.graph.shapes)
