"""What is built once per model, and kept for as long as the model lives unchanged."""

from __future__ import annotations

import warnings
import weakref
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from marglik.compat import Array
from marglik.frontend.backends.base import Backend, current, is_structural
from marglik.frontend.backends.jax_backend import JaxBackend
from marglik.frontend.backends.pytensor_backend import PyTensorBackend
from marglik.frontend.graph.naming import Naming
from marglik.frontend.graph.numpy_mode import without_compiler
from marglik.frontend.graph.prior_draws import PriorSampler
from marglik.frontend.graph.signature import graph_signature
from marglik.frontend.graph.terms import Graph, shared_inputs, variable_shapes
from marglik.frontend.structure.audit import Audit, audit, refuse_unusable
from marglik.frontend.structure.centring import Centring, centrings

Names = tuple[str, ...]

_CACHE: weakref.WeakKeyDictionary[pm.Model, dict[Any, Compiled]] = weakref.WeakKeyDictionary()


def compiled(model: pm.Model, prior_potentials: Names, only: Names | None) -> Compiled:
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
        self.kernels: dict[Any, Any] = {}  # jitted loops, which `minibatch.Density` keeps here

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
        vars(self).pop("audit", None)  # an adjacency matrix may be data
        vars(self).pop("initial_point", None)  # or a result would depend on the data before
        if new.dtype.kind == "f" or "graph" not in vars(self):
            return True
        # Integers can be indices, on which shapes and the summing out of labels depend.
        return not self.graph.summed_out and variable_shapes(self._model) == self.graph.shapes

    @property
    def summed_out(self) -> list[str]:
        """The discrete variables that have no coordinates."""
        return self.graph.summed_out if self._model.discrete_value_vars else []

    @cached_property
    @without_compiler()
    def graph(self) -> Graph:
        """The density as PyTensor graphs."""
        return Graph(self._model, self._prior_potentials, self._only)

    @cached_property
    @without_compiler()
    def backend(self) -> Backend:
        """JAX where it can run the graph, and otherwise PyTensor."""
        graph = self.graph
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about Ops for which we fall back anyway
                return JaxBackend(graph)
        except Exception:  # each unsupported Op fails in its own way
            return PyTensorBackend(graph)

    @cached_property
    def audit(self) -> Audit:
        """What the model's structure says about its prior."""
        return audit(self._model, self._prior_potentials)

    @cached_property
    @without_compiler()
    def initial_point(self) -> Array:
        """PyMC's initial point."""
        return self.graph.initial_point(self._model)

    @cached_property
    def centrings(self) -> list[Centring]:
        """The variables whose prior makes a funnel."""
        return centrings(self._model, self.graph)

    @cached_property
    def naming(self) -> Naming:
        """The way to and from named variables."""
        return Naming(self._model, self.graph)

    @cached_property
    def sampler(self) -> PriorSampler:
        """Forward draws of the free variables."""
        return PriorSampler(self.naming.variables, self.graph.shapes)
