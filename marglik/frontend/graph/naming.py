"""Converting between the flat points that the numerical code uses and the named variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.coordinates import coordinates_of
from marglik.frontend.graph.dims import like, lowered, plain
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.ops import Tensor, is_random, names
from marglik.frontend.graph.terms import Graph

# A Deterministic with more elements per draw than this is left out, since it would fill the memory.
LARGEST_DETERMINISTIC = 10_000


class Naming:
    """Converts flat points to named draws and back. Each direction is compiled when first used."""

    def __init__(self, model: pm.Model, graph: Graph) -> None:
        self._model, self._graph = model, graph
        self.variables = [model.named_vars[block.name] for block in graph.blocks]
        self.observed: dict[Tensor, Tensor] = {
            rv: like(rv, model.rvs_to_values[rv])
            for rv in model.observed_RVs
            if _is_parent(model, rv)
        }
        self._backward: tuple[list[str], Batched] | None = None

    def to_named(self, points: Array) -> dict[str, Array]:
        """Free variables and Deterministics at each point."""
        if self._backward is None:
            self._backward = self._backward_within_memory(points[:1])
        labels, function = self._backward
        return {name: np.array(x) for name, x in zip(labels, function(points), strict=True)}

    def from_named(self, draws: Mapping[str, Array], rng: np.random.Generator | None) -> Array:
        """Convert named draws to points shaped (draw, dim).

        A discrete value k stands for the interval from k - 1/2 to k + 1/2 of its coordinate. With
        `rng`, each is placed uniformly within that interval, and otherwise at its centre.
        """
        draws = {stored_name(name): values for name, values in draws.items()}
        missing = [rv.name for rv in self.variables if stored_name(rv.name) not in draws]
        if missing:
            raise EvidenceError(
                f"The draws lack the free variable {quoted(missing)}; "
                "pass draws of this model that keep every free variable."
            )
        arrays = [np.asarray(draws[stored_name(rv.name)]) for rv in self.variables]
        for rv, array in zip(self.variables, arrays, strict=True):
            if array.shape[1:] != self._graph.shapes[rv.name]:
                raise EvidenceError(
                    f"Draws of {rv.name!r} have shape {array.shape[1:]} where the model has "
                    f"{self._graph.shapes[rv.name]}; pass draws of this model."
                )
        points = np.array(self._forward(*arrays)[0])
        for block, array in zip(self._graph.blocks, arrays, strict=True):
            if block.discrete:  # as floats, which keep a draw that failed as NaN
                points[:, block.span] = array.reshape(len(points), -1)
            if block.discrete and rng is not None:
                points[:, block.span] += rng.uniform(-0.5, 0.5, (len(points), block.size))
        return points

    def _backward_within_memory(self, probe: Array) -> tuple[list[str], Batched]:
        """The names that `to_named` returns, and the function from points to their values.

        A Deterministic is left out if it is random, if it reads a summed-out variable, or if it is
        too large at the point `probe`.
        """
        model, graph = self._model, self._graph
        summed = {model.named_vars[name] for name in graph.summed_out}
        wanted = self.variables + [
            d for d in model.deterministics if summed.isdisjoint(ancestors([d]))
        ]
        outputs = graph.at_point(model.replace_rvs_by_values(wanted))
        kept = {name: x for name, x in zip(names(wanted), outputs, strict=True) if not is_random(x)}
        function = Batched([graph.point], list(kept.values()))
        small = [
            name
            for name, x in zip(kept, function(probe), strict=True)
            if x.size <= LARGEST_DETERMINISTIC or name in graph.shapes
        ]
        if len(small) < len(kept):
            function = Batched([graph.point], [kept[name] for name in small])
        return small, function

    @cached_property
    def _forward(self) -> Batched:
        """The function from the values of the free variables to flat points."""
        coordinates = []
        for rv, block in zip(self.variables, self._graph.blocks, strict=True):
            transform = self._model.rvs_to_transforms[rv]
            value = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
            coordinates.append(coordinates_of(block, value))
        # Every variable is replaced, since a transform's bounds may depend on its parents.
        inputs = [plain(rv).type() for rv in self.variables]
        given = {rv: like(rv, x) for rv, x in zip(self.variables, inputs, strict=True)}
        point = clone_replace([pt.concatenate(coordinates)], given | self.observed)
        return Batched(inputs, lowered(point))


def labelled(model: pm.Model, arrays: Mapping[str, Array], leading: tuple[str, ...]) -> xr.Dataset:
    """Label arrays of the model's variables with the `leading` dims, then its dims and coords.

    PyMC lets a variable claim a dim that does not fit it, as Bambi's intercept-only mean does.
    Such an axis is numbered instead.
    """
    sizes = {dim: len(labels) for dim, labels in model.coords.items() if labels is not None}
    variables = {}
    for name, array in arrays.items():
        given, dims = dict(enumerate(model.named_vars_to_dims.get(name, ()))), list(leading)
        for i, size in enumerate(array.shape[len(leading) :]):
            dim = given.get(i)
            fits = dim and dim not in dims and sizes.setdefault(dim, size) == size
            dims.append(str(dim) if fits else f"{name}_dim_{i}")
        variables[stored_name(name)] = xr.Variable(dims, array)
    coords = {
        dim: np.arange(size) if model.coords.get(dim) is None else _index(model.coords[dim])
        for variable in variables.values()
        for dim, size in variable.sizes.items()
    }
    return xr.Dataset(variables, coords)


def stored_name(name: str) -> str:
    """A variable's name in ArviZ, which keeps ``chain`` and ``draw`` for its own dimensions."""
    return f"{name}_" if name in ("chain", "draw") else name


def _index(labels: Iterable[Any]) -> Any:
    """Prepare labels for xarray, which would read a plain list of tuples as a matrix."""
    labels = list(labels)
    has_tuples = any(isinstance(label, tuple) for label in labels)
    return pd.Index(labels, tupleize_cols=False) if has_tuples else labels


def _is_parent(model: pm.Model, observed: Tensor) -> bool:
    """Whether some free variable depends on this observed variable."""
    return observed in ancestors(model.free_RVs)
