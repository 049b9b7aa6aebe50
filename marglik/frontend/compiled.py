"""What is built once per model, and kept for as long as the model lives unchanged."""

from __future__ import annotations

import warnings
import weakref
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from marglik.compat import Array
from marglik.frontend.backends.base import is_structural
from marglik.frontend.backends.jax_backend import JaxBackend
from marglik.frontend.backends.pytensor_backend import PyTensorBackend
from marglik.frontend.graph.naming import Naming
from marglik.frontend.graph.numpy_mode import with_fallback, without_compiler
from marglik.frontend.graph.ops import current, graph_signature, shared_inputs
from marglik.frontend.graph.prior_draws import PriorSampler
from marglik.frontend.graph.terms import Graph, variable_shapes
from marglik.frontend.structure.audit import read_structure, refuse_unusable
from marglik.numerics.structure import Structure

Names = tuple[str, ...]

_CACHE: weakref.WeakKeyDictionary[pm.Model, dict[Any, Compiled]] = weakref.WeakKeyDictionary()


def compiled(model: pm.Model, prior_potentials: Names, only: Names | None = None) -> Compiled:
    """The model's compiled pieces, rebuilt if its graph or the shape of its data has changed."""
    entries, key = _CACHE.setdefault(model, {}), (prior_potentials, only)
    if key not in entries or not entries[key].is_current():
        entries[key] = Compiled(model, prior_potentials, only)
    return entries[key]


class Compiled:
    """Each piece is built when first used. The model is held weakly, so it can be collected."""

    def __init__(self, model: pm.Model, prior_potentials: Names, only: Names | None) -> None:
        refuse_unusable(model)
        self._model = weakref.proxy(model)
        self._prior_potentials, self._only = prior_potentials, only
        self._signature = graph_signature(model)
        observations = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        self._shared = shared_inputs([*model.basic_RVs, *model.potentials, *observations])
        self._data = [current(shared) for shared in self._shared]
        self.kernels: dict[Any, Any] = {}  # jitted loops, which `minibatch.traced` keeps here
        self.fallback: str | None = None  # why JAX could not be the backend

    def is_current(self) -> bool:
        """Whether the pieces still describe the model."""
        if self._signature != graph_signature(self._model):
            return False
        for i, (shared, old) in enumerate(zip(self._shared, self._data, strict=True)):
            new = current(shared)
            if new is not old and not self._takes(shared, old, new):
                return False
            self._data[i] = new
        return True

    def _takes(self, shared: Any, old: Array, new: Array) -> bool:
        """Whether new data can be passed to the functions that were compiled for the old."""
        if np.array_equal(old, new):
            return True
        if old.shape != new.shape or is_structural(shared):
            return False
        vars(self).pop("structure", None)  # an adjacency matrix may be data
        vars(self).pop("initial_point", None)  # or a result would depend on the data before
        if new.dtype.kind == "f" or "graph" not in vars(self):
            return True
        # Integers can be indices, on which shapes and the summing out of labels depend.
        return not self.graph.summed_out and variable_shapes(self._model) == self.graph.shapes

    @cached_property
    @without_compiler()
    def graph(self) -> Graph:
        """The density as PyTensor graphs."""
        return Graph(self._model, self._prior_potentials, self._only)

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
    def structure(self) -> Structure:
        """What the graph says of the model."""
        return read_structure(self._model, self._prior_potentials, self.graph)

    @cached_property
    @without_compiler()
    def initial_point(self) -> Array:
        """PyMC's initial point."""
        return self.graph.initial_point(self._model)

    @cached_property
    def naming(self) -> Naming:
        """The way to and from named variables."""
        return Naming(self._model, self.graph)

    @cached_property
    def sampler(self) -> PriorSampler:
        """Forward draws of the free variables."""
        return PriorSampler(self.naming.variables, self.graph.shapes)
