"""The weights by which a hand-written likelihood counts its rows, as Bambi's ``weighted`` does."""

from __future__ import annotations

import numpy as np
import pymc as pm
from pymc.logprob.utils import CheckParameterValue
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum

from marglik.compat import Array
from marglik.frontend.graph.distributions import is_handwritten
from marglik.frontend.graph.numpy_mode import MODE, without_compiler
from marglik.frontend.graph.ops import Tensor, does


def weights_of(model: pm.Model, rv: Tensor) -> Array | None:
    """Return the fixed weights by which a hand-written ``logp`` multiplies a density of PyMC's.

    There is one weight for each term of the likelihood, or a single weight for all. The result is
    None if the log density of `rv` does not have this form.
    """
    if not is_handwritten(rv.owner):
        return None
    value = rv.type()
    with without_compiler():
        try:
            node = pm.logp(rv, value, warn_rvs=False).owner
        except Exception:  # a density that cannot be built is refused when the model is compiled
            return None
        while does(node, Sum, DimShuffle):  # the terms may be added up, as a Potential's are
            node = node.inputs[0].owner
        if not (does(node, ps.Mul) and len(node.inputs) == 2):
            return None
        for weights, density in (node.inputs, node.inputs[::-1]):
            is_fixed = {value, *model.basic_RVs}.isdisjoint(ancestors([weights]))
            if is_fixed and _is_log_density(density, rv):
                found = np.asarray(weights.eval(mode=MODE), dtype=float)
                return found if _lie_along_the_rows(model, rv, found) else None
    return None


def _lie_along_the_rows(model: pm.Model, rv: Tensor, weights: Array) -> bool:
    """Whether the shape of the weights fits the observed values.

    A weighted sum may also run over something other than rows, such as a mixture's components.
    """
    shape = model.rvs_to_values[rv].shape.eval(mode=MODE)
    sizes = zip(weights.shape, shape, strict=False)
    return weights.ndim <= len(shape) and all(
        n_weights in (1, n_rows) for n_weights, n_rows in sizes
    )


def _is_log_density(factor: Tensor, rv: Tensor) -> bool:
    """Whether one factor of a product is recognisably a log density.

    PyMC's densities end in a check of their parameters. Bambi's are known by their class names.
    """
    is_checked = does(factor.owner, CheckParameterValue)
    return is_checked or type(rv.owner.op).__name__.startswith("Weighted")
