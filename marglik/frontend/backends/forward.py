"""Running part of a model's own graph on new inputs, once for each draw of its variables."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import pymc as pm
import xarray as xr
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.graph.terms import variable_shapes
from marglik.numerics.precision import double_precision

_CACHE: weakref.WeakKeyDictionary[pm.Model, dict[Tensor, Any]] = weakref.WeakKeyDictionary()


@double_precision()
def forward(
    model: pm.Model,
    source: Tensor,
    output: Tensor,
    draws: InferenceData | Mapping[str, Any],
    values: Array,
    dims: tuple[str, ...],
) -> xr.DataArray:
    """Evaluate `output` at each draw, with `values` in place of the input `source`.

    `draws` is a posterior, or arrays by variable name with the draws along their first axis. The
    result has the dims of the draws, followed by `dims`.
    """
    functions = _CACHE.setdefault(model, {})
    if output not in functions:
        functions[output] = traced(model, source, output)
    shapes, function = functions[output]
    if compat.is_container(draws):
        draws = compat.groups(draws).get("posterior", xr.Dataset())
    leading = ("chain", "draw") if "chain" in getattr(draws, "dims", ()) else ("draw",)
    arrays, counts = [], set()
    for name, shape in shapes.items():
        array = np.asarray(draws.get(name, ()) if isinstance(draws, Mapping) else (), dtype=float)
        counts.add(count := array.shape[: len(leading)])
        if array.shape != (*count, *shape) or not array.size or not count or len(counts) > 1:
            raise EvidenceError(
                f"There are no draws of {name!r} with shape {shape}; pass a posterior of this "
                "model, or arrays by name with the same number of draws along their first axis."
            )
        arrays.append(array.reshape(-1, *shape))
    result = np.array(function(values, arrays))
    coords = {dim: list(model.coords[dim]) for dim in dims if model.coords.get(dim) is not None}
    return xr.DataArray(result.reshape(*count, *result.shape[1:]), coords, (*leading, *dims))


def traced(
    model: pm.Model, source: Tensor, output: Tensor
) -> tuple[dict[str, tuple[int, ...]], Callable[..., jax.Array]]:
    """Return the shapes of the free variables that `output` needs, and a JAX function for it.

    The function takes the values of `source` and a list with the draws of each of those variables.
    It casts the graph's constants to the precision of the draws, so that none of them widens it.
    """
    upstream = set(ancestors([output], blockers=[source, *model.free_RVs])) - {source}
    variables = {rv: rv.type() for rv in model.free_RVs if rv in upstream}
    rows = source.type.clone(shape=(None, *source.type.shape[1:]))()
    replaced = clone_replace([output], {source: rows} | variables, rebuild_strict=False)
    graph = JaxGraph([rows, *variables.values()], replaced, lambda value: value.dtype.kind == "f")
    shapes = variable_shapes(model)

    @jax.jit
    def at_each_draw(values: jax.Array, arrays: list[jax.Array]) -> jax.Array:
        fixed = [constant.astype(arrays[0].dtype) for constant in graph.arrays()]
        return jax.lax.map(lambda draw: graph.parts(values, [*draw, *fixed])[0], arrays)

    return {rv.name: shapes[rv.name] for rv in variables}, at_each_draw
