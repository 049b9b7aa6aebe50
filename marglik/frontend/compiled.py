"""The graphs and compiled functions of a model, which are built once and then cached.

Compilation is most of a first call, so these pieces are kept for as long as the model lives
unchanged. New ``pm.Data`` of the same shape can usually be passed to the same functions.
"""

from __future__ import annotations

import warnings
import weakref
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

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
from marglik.numerics.latent.candidates import has_many_latents
from marglik.numerics.precision import precision
from marglik.numerics.structure import MANY, Block, Structure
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
    """Drop the model's cached pieces if an array behind them has been changed in place.

    This reads all the data, so it is done once per call and not at every use.
    """
    if any(entry.is_overwritten() for entry in _CACHE.get(model, {}).values()):
        del _CACHE[model]


class Compiled:
    """The graphs, backends and samplers of one model, each of which is built when first used.

    The model is held by a weak reference, so that the cache does not keep it alive. `Graph`
    explains the arguments `only` and `reach`.
    """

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
        """Whether the pieces still describe the model. New data that they can take are adopted."""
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
        """Whether an array that the pieces were built from has been changed in place."""
        if any(checksum(array) != stored for array, stored in self._constants):
            # PyTensor caches facts about a constant, so rebuilding the pieces would not help.
            raise EvidenceError(
                "An array that this model holds as a constant was changed in place; build the "
                "model again, or hold that array in a pm.Data."
            )
        arrays = zip(self._shared, self._data, self._checksums, strict=True)
        if any(
            current(shared) is old and checksum(old) != stored for shared, old, stored in arrays
        ):
            return True
        return self._read_written() != self._written

    @without_compiler()
    def _read_written(self) -> set[int]:
        """The checksums of the constants in the model's hand-written densities.

        Each such density is called again, since it may read any Python variable of the user's.
        """
        model = self.model
        written = [rv for rv in model.basic_RVs if any(map(is_handwritten, parts_of(model, rv)))]
        terms = log_density_terms(model, written) if written else {}
        return set(map(checksum, constant_arrays(list(terms.values()))))

    def _takes(self, shared: Any, old: Array, new: Array) -> bool:
        """Whether new data can be passed to the functions that were compiled for the old data.

        It also drops the cached pieces that depend on the values of the data.
        """
        if old.shape != new.shape or is_structural(shared):
            return False
        vars(self).pop("structure", None)  # An adjacency matrix may be data.
        if self._may_move_initial_point(shared):  # Otherwise a result would depend on earlier data.
            vars(self).pop("initial_point", None)
        vars(self).pop("gradient_backend", None)  # A zero in the data may need the guarded Ops.
        self._accepted = False
        if "_graph" not in vars(self):
            return True
        if new.dtype.kind == "f":  # a design matrix or a mask can decide which states a row reads
            return self._graph.elimination.still_holds()
        # Integers can be indices, on which shapes and the summing out of labels depend.
        return not self._graph.summed_out and variable_shapes(self.model) == self._graph.shapes

    def _may_move_initial_point(self, shared: Any) -> bool:
        """Whether the priors or the user's initial values could read these data."""
        model = self.model
        initial = [x for x in model.rvs_to_initial_values.values() if isinstance(x, Variable)]
        read = set(ancestors([*model.free_RVs, *initial]))
        return shared in read or not read.isdisjoint(model.observed_RVs)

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
        """The backend for values, which is JAX if it can run the graph and otherwise PyTensor."""
        graph, structure = self.graph, self.structure
        # The collapsed route needs no joint gradient.
        expects_gradients = structure.dim <= MANY and not has_many_latents(structure)
        # PyTensor warns about Ops that JAX lacks, for which we fall back anyway.
        with warnings.catch_warnings(action="ignore"):
            backend, self.fallback = with_fallback(
                lambda: JaxBackend(graph, expects_gradients=expects_gradients),
                lambda: PyTensorBackend(graph),
            )
        return backend

    @cached_property
    @without_compiler()
    def gradient_backend(self) -> Any | None:
        """A backend whose gradient is finite on the present data, or None if there is none.

        The usual JAX backend is tried first, and then one with the `GUARDED` Ops. PyTensor is tried
        if JAX raises. Reading this property may therefore compile.
        """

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
        """Whether some backend gives a usable gradient."""
        return self.gradient_backend is not None

    @cached_property
    def _guarded(self) -> JaxBackend:
        return JaxBackend(self.graph, GUARDED)

    @without_compiler()
    def split(self, latent: tuple[Block, ...]) -> Kernels | None:
        """The kernels for the terms with these `latent` blocks, or None unless JAX is used."""
        backend, key = self.backend, tuple(block.name for block in latent)
        if key not in self._splits and isinstance(backend, JaxBackend):
            self._splits[key] = Kernels(
                self.graph, self._summands, latent, self.structure.constraints
            )
        return self._splits.get(key)

    @cached_property
    def _summands(self) -> JaxGraph:
        """The smallest terms of the log joint, converted to JAX.

        Each variable is a separate input, so whatever depends on the global variables alone is
        computed once. The `GUARDED` Ops are always used, since they cost less than compiling the
        joint gradient to see whether they are needed.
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
        """The tests of the cdfs of the truncated and censored variables, by name."""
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
        """A function for the density's discrete choices at points, or None if some are hidden."""
        choices = branches(list(self.graph.terms.values()), self.graph.point)
        return None if choices is None else Batched([self.graph.point], choices)

    @cached_property
    @without_compiler()
    def relaxed(self) -> Batched | None:
        """A function for the log prior without its constraints, and for their smallest margin.

        It is None if no constraint is written in a form whose condition can be read.
        """
        graph, limiting = self.graph, constraints(self.model)
        written = {name: condition_of(self.model[name]) for name in limiting if name in graph.terms}
        conditions = {name: x for name, x in written.items() if x is not None}
        if not conditions:
            return None
        least_margin = pt.min([margin(condition).min() for condition in conditions.values()])
        other_priors = [graph.terms[name] for name in graph.prior if name not in conditions]
        (slack,) = graph.at_point(self.model.replace_rvs_by_values([least_margin]))
        return Batched([graph.point], [*rewritten([pt.sum(other_priors)]), slack])

    def pointwise(self, points: Array) -> Array:
        """The pointwise log likelihood, which NumPy computes if no backend is compiled yet."""
        if "backend" in vars(self):
            return self.backend.pointwise(points)
        return self._pointwise(points)[0]

    @cached_property
    @without_compiler()
    def _pointwise(self) -> Batched:
        return Batched([self.graph.point], rewritten(self.graph.parts()[1:2]))

    @cached_property
    def naming(self) -> Naming:
        """The converter between flat points and named variables."""
        return Naming(self.model, self.graph)

    @cached_property
    def states(self) -> States:
        """The sampler that draws back the discrete variables that were summed out."""
        return States(self.model, self.graph)

    @cached_property
    def sampler(self) -> PriorSampler:
        """The sampler that draws the free variables from their prior."""
        return PriorSampler(self.naming.variables, self.naming.observed, self.graph.shapes)
