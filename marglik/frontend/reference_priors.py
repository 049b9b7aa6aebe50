"""Improper priors that a model declares for itself, so that they need no ``allow_improper``.

The declaration is the distribution's class. It is therefore part of the graph, and survives
``pm.do``, `restrict` and pickling.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from marglik.frontend.graph.numpy_mode import MODE, without_compiler
from marglik.frontend.graph.ops import Tensor, does

# The log scale is moved by this much either way, to see whether a comparison depends on it.
LOG_SCALE_SHIFT = 40.0
# The prior draws at which that is tried. A comparison that depends on it changes at half of them.
N_TRIALS = 64


class ReferenceRV(FlatRV):
    """A flat prior. Its parameter is a typical value, which has no part in the density."""

    signature = "()->()"

    @classmethod
    def rng_fn(cls, rng: Any, typical: Any, size: Any) -> Any:
        """Refuse to draw, as PyMC's own flat distribution does."""
        return super().rng_fn(rng, size)


class LogScaleRV(ReferenceRV):
    """A flat prior on the log of a scale σ, which is the prior 1/σ on the scale."""


class Reference(pm.Continuous):
    """A flat prior on a location that every model of a comparison shares.

    Searches start from the value `typical`, and `simulate` draws data with it.
    """

    rv_op = ReferenceRV()

    @classmethod
    def dist(cls, typical: float, **kwargs: Any) -> Tensor:
        """The variable, outside any model."""
        return super().dist([pt.as_tensor(typical, dtype="float64")], **kwargs)

    def support_point(rv: Any, size: Any, typical: Tensor) -> Tensor:
        """The initial value."""
        return typical

    def logp(value: Any, typical: Tensor) -> Tensor:
        """The log density, which is 0 everywhere."""
        return pt.zeros_like(value)


class LogScaleReference(Reference):
    """The same prior, on the log of a scale."""

    rv_op = LogScaleRV()


def typical_values(model: pm.Model, kind: type = ReferenceRV) -> dict[str, float]:
    """The typical value of each variable that has a declared prior of that `kind`, by name."""
    declared = (rv for rv in model.free_RVs if does(rv.owner, kind))
    return {rv.name: float(rv.owner.inputs[-1].data) for rv in declared}


def free_of_scales(model: pm.Model, condition: Tensor) -> Tensor:
    """Fix the improper scales in a condition, if it does not depend on them.

    An effect is its standardised size times σ. So its sign and its order among other effects have a
    prior probability, although σ has no proper prior. Any other condition is returned as it is.
    """
    read = set(ancestors([condition]))
    scales = {model[name]: x for name, x in typical_values(model, LogScaleRV).items()}
    flat = {rv for rv in model.free_RVs if rv in read and does(rv.owner, FlatRV)}
    if not flat or not flat <= set(scales):
        return condition

    def shifted(graphs: list[Tensor], shift: float) -> list[Tensor]:
        values = {rv: pt.as_tensor(scales[rv] + shift, dtype=rv.dtype) for rv in flat}
        return graph_replace(graphs, values, strict=False)

    # Each comparison is tried by itself, since the whole condition may hold too rarely to tell.
    tests = [x for x in ancestors([condition]) if getattr(x, "dtype", None) == "bool"]
    low, high = shifted(tests, -LOG_SCALE_SHIFT), shifted(tests, LOG_SCALE_SHIFT)
    agree = pt.all([pt.eq(*pair).all() for pair in zip(low, high, strict=True)])
    with without_compiler():
        is_free = np.all(pm.draw(agree, N_TRIALS, random_seed=0, mode=MODE))
    return shifted([condition], 0.0)[0] if is_free else condition
