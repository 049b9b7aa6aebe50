"""Preparing a target for the jitted loops of the gradient methods, with or without minibatches."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytensor.tensor as pt

from marglik import inputs
from marglik.compat import Array
from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.graph import rows as by_rows
from marglik.frontend.target import Target
from marglik.numerics.precision import precision
from marglik.numerics.structure import Block
from marglik.numerics.variational.traced import Kernel, Traced


def traced(
    target: Target,
    batch_size: int | None = None,
    dtype: str = "float64",
    latent: Block | None = None,
) -> Traced:
    """Return the target traced by JAX, on `batch_size` rows at a time if it has more than that.

    `latent` is a free variable with a value per row. A minibatch's point then holds only the
    minibatch's rows of that variable, and their log prior is scaled up like the likelihood.
    """
    inputs.choice("dtype", dtype, ("float64", "float32"))
    target.traceable()  # This refuses a model that JAX cannot differentiate.
    graph, kept = target.compiled.graph, target.rows
    if batch_size is not None:
        batch_size = inputs.whole("batch_size", batch_size, 1)
        layout = by_rows.row_layout(target.model, graph, latent)
        by_row = np.ones(layout.shape, dtype=bool) if kept is None else kept[layout]
        kept, batch_size = (
            (by_row, batch_size) if batch_size < by_row.any(1).sum() else (kept, None)
        )

    # The kernel is cached with the model, so that a later call reuses the compiled loops, and they
    # are freed when the model is.
    backend: Any = target.compiled.gradient_backend
    kernels, key = target.compiled.kernels, (backend, batch_size, dtype)
    if batch_size is None:
        target.compiled.kernel(dtype)
    elif key not in kernels:
        rows = pt.tensor("rows", dtype="int32", shape=(batch_size,))
        point, outputs = by_rows.cut(target.model, graph, rows, latent)
        with precision(dtype):
            converted = JaxGraph([point, rows], outputs, versions=backend.versions)
        kernels[key] = Kernel(converted.parts, converted.arrays)
    result = Traced(
        target.density, kernels[key], dtype, batch_size, kept, target.log_prior_mass, target.meter
    )
    if batch_size:
        _refuse_mixed_rows(result, layout, latent)
    return result


def latent_block(target: Target) -> tuple[Block, int]:
    """The one free variable that has a value per row of the data, and the number of rows."""
    block = by_rows.latent_block(target.model, target.compiled.graph)
    return block, len(by_rows.row_layout(target.model, target.compiled.graph, block))


def _refuse_mixed_rows(batched: Traced, layout: Array, latent: Block | None) -> None:
    """Refuse the model unless one minibatch agrees with the same rows of the whole likelihood."""
    rng = np.random.default_rng(0)
    point = rng.normal(0, 0.1, batched.density.dim)
    rows = rng.permutation(len(layout))[: batched.batch_size].astype(np.int32)
    expected = batched.density.pointwise(point[None])[0, layout[rows]]
    if latent:
        before, latent_values, after = np.split(point, [latent.span.start, latent.span.stop])
        point = np.concatenate([before, latent_values.reshape(latent.shape)[rows].ravel(), after])
    tolerance = 1e-7 if batched.dtype == "float64" else 1e-3
    try:
        with precision(batched.dtype):
            found = batched.kernel.parts(point, [rows, *batched.data[0]])[1]
        np.testing.assert_allclose(found, expected, tolerance, tolerance)
    except Exception as error:  # shapes that do not fit fail in each Op's own way
        raise by_rows.not_by_rows() from error
