"""Restricting a model's own graph to a minibatch of its rows.

Each per-row input is replaced by an indexed copy, so the user need not write the model again.
"""

from __future__ import annotations

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, clone_replace
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.graph.terms import Graph
from marglik.numerics.structure import Block

_WAY_OUT = (
    "give the observed variable dims, and make each per-row input a pm.Data with the same first "
    "dim; or leave batch_size out"
)


def cut(
    model: pm.Model, graph: Graph, rows: Tensor, latent: Block | None
) -> tuple[Tensor, list[Tensor]]:
    """Return a symbolic point, and `Graph.parts` at that point for the minibatch `rows`.

    The pointwise log likelihood is shaped (row, term). `latent` is a variable with a value per row,
    if there is one. The point holds that variable's values for the minibatch only, and their log
    prior is multiplied by the number of rows over the size of the minibatch.
    """
    size, point = rows.type.shape[0], graph.point
    replacements = _data_at(model, rows)
    terms, priors = list(graph.pointwise.values()), dict(graph.prior)
    if latent:
        start, shape = latent.span.start, (size, *latent.shape[1:])
        stop, full_size = start + math.prod(shape), latent.size
        point = pt.tensor("point", dtype="float64", shape=(graph.dim - full_size + stop - start,))
        value = model.rvs_to_values[model[latent.name]]
        replacements[value] = point[start:stop].reshape(shape).astype(value.dtype)
        terms.append(priors.pop(latent.name) * (latent.shape[0] / size))
    used, zero = set(ancestors(terms)), pt.constant(0.0, dtype="float64")
    try:
        terms = clone_replace(
            terms,
            {old: new for old, new in replacements.items() if old in used},
            rebuild_strict=False,
        )
        log_prior = sum(priors.values(), terms.pop() if latent else zero)
        pointwise = pt.concatenate([term.reshape((size, -1)) for term in terms], axis=1)
        parts = graph.at_point([log_prior, pointwise, sum(graph.potentials.values(), zero)])
    except (TypeError, ValueError, AssertionError) as error:
        raise not_by_rows() from error
    if rows not in ancestors(parts):
        raise not_by_rows()
    if latent:
        whole = pt.concatenate([point[:start], pt.zeros(full_size, "float64"), point[stop:]])
        parts = clone_replace(parts, {graph.point: whole})
    return point, parts


def row_layout(model: pm.Model, graph: Graph, latent: Block | None) -> Array:
    """The indices of each row's terms in the pointwise log likelihood, shaped (row, term)."""
    if per_row := [name for name in _per_row(model) if not latent or name != latent.name]:
        raise EvidenceError(
            f"{quoted(per_row)} has a value per row, so it cannot be cut into minibatches; "
            "leave batch_size out, or use method='vae'."
        )
    n = int(model.dim_lengths[_row_dim(model)].eval(mode=MODE))
    blocks, start = [], 0
    for shape in graph.row_shapes.values():
        if shape[:1] != (n,):
            raise not_by_rows()
        blocks.append(np.arange(start, start := start + math.prod(shape)).reshape(n, -1))
    return np.concatenate(blocks, axis=1)


def latent_block(model: pm.Model, graph: Graph) -> Block:
    """The coordinates of the one free variable that has a value per row of the data."""
    shared_dim = len({_first_dim(model, rv) for rv in model.observed_RVs} - {None}) == 1
    names = _per_row(model) if shared_dim else []
    found = [block for block in graph.blocks if block.name in names]
    if len(found) != 1 or found[0].circular:
        raise EvidenceError(
            "An encoder needs exactly one free variable, not an angle, whose first dim is that of "
            f"the observed variables, and this model has {quoted(names) or 'none'}; give that dim "
            "to one free variable only, or use method='advi'."
        )
    (block,) = found
    others = [term for name, term in graph.prior.items() if name != block.name]
    if model.rvs_to_values[model[block.name]] in ancestors([*others, *graph.potentials.values()]):
        raise EvidenceError(
            f"A prior or Potential depends on {block.name!r}, so its rows cannot be encoded one "
            "by one; use method='advi'."
        )
    return block


def not_by_rows() -> EvidenceError:
    """The error for a likelihood that cannot be separated into rows."""
    return EvidenceError(
        f"The likelihood of a row depends on more than that row's pm.Data; {_WAY_OUT}."
    )


def _data_at(model: pm.Model, rows: Tensor) -> dict[Tensor, Tensor]:
    """Map each per-row input to its minibatch `rows`, and the row count to the batch size."""
    dim = _row_dim(model)
    inputs = [v for v in model.data_vars if _first_dim(model, v) == dim]
    inputs += [
        v for v in map(model.rvs_to_values.get, model.observed_RVs) if isinstance(v, Constant)
    ]
    replacements = {variable: variable[rows] for variable in inputs}
    if isinstance(length := model.dim_lengths[dim], SharedVariable):
        replacements[length] = pt.constant(rows.type.shape[0], dtype=length.dtype)
    return replacements


def _row_dim(model: pm.Model) -> str:
    """The name of the first dim, which all observed variables must share."""
    dims = {_first_dim(model, rv) for rv in model.observed_RVs}
    if len(dims) != 1 or (dim := dims.pop()) is None:
        raise EvidenceError(
            f"Minibatches need observed variables that share a named first dim; {_WAY_OUT}."
        )
    return dim


def _per_row(model: pm.Model) -> list[str]:
    """The names of the free variables that have a value for each row of the data."""
    dim = _row_dim(model)
    return [rv.name for rv in model.free_RVs if _first_dim(model, rv) == dim]


def _first_dim(model: pm.Model, variable: Tensor) -> str | None:
    return next(iter(model.named_vars_to_dims.get(variable.name, ())), None)
