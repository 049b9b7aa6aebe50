"""The evidence lower bound of the best Gaussian."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.estimators._shared import by_gaussian, refuse_unless_continuous
from marglik.frontend import Target
from marglik.frontend.minibatch import traced
from marglik.numerics.budget import Budget
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.variational import advi as variational
from marglik.numerics.variational.starts import LARGEST_DENSE, laplace_fits, starts_from
from marglik.results import Estimate


def advi(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    family: str = "meanfield",
    max_steps: int = 50_000,
    batch_size: int | None = None,
    dtype: str = "float64",
    initvals: Mapping[str, Any] | None = None,
    initial_sd: float = 0.1,
) -> Estimate:
    """Bound the log evidence from below by automatic differentiation variational inference.

    For any distribution q, ``E_q[log p(data, w) − log q(w)] = log Z − KL(q ‖ posterior)``. This
    maximises the left side over Gaussians in the unconstrained coordinates, then estimates it
    from fresh draws, on all the data and in float64. The gap is whatever a Gaussian cannot
    express: skew, other modes and, in the mean-field family, correlations. It differs between
    models, so the larger bound need not belong to the larger evidence. ``details`` holds the
    Gaussian's ``center`` and ``sd`` by unconstrained coordinate.

    Parameters
    ----------
    family
        ``"meanfield"`` for independent coordinates, or ``"fullrank"``, up to 500 coordinates.
    max_steps
        When to give up on convergence.
    batch_size
        Rows in a minibatch. The per-row inputs must be ``pm.Data`` on the observed variable's
        first dim.
    dtype
        ``"float32"`` runs the optimisation in single precision.
    initvals, initial_sd
        Values of free variables to start from, and the sd about them in unconstrained
        coordinates. By default the start is the Laplace approximation with the best bound.

    References
    ----------
    Kucukelbir, Tran, Ranganath, Gelman and Blei (2017), Automatic differentiation variational
    inference. Roeder, Wu and Duvenaud (2017), Sticking the landing.
    """
    refuse_unless_continuous(target, "advi")
    inputs.choice("family", family, ("meanfield", "fullrank"))
    if family == "fullrank" and target.dim > LARGEST_DENSE:
        raise EvidenceError(
            f"A full-rank Gaussian is limited to {LARGEST_DENSE} coordinates, and the model has "
            f"{target.dim}; use family='meanfield'."
        )
    max_steps = inputs.whole("max_steps", max_steps, 1)
    sd = np.full(target.dim, inputs.positive("initial_sd", initial_sd))
    batched = traced(target, batch_size, dtype)

    notes = []
    if initvals is None:
        laplace = laplace_fits(target.density, rng, budget)
        starts = starts_from(target.density, laplace, rng)
        if len(laplace) > 1:
            notes.append(f"The posterior has {len(laplace)} or more modes; a Gaussian fits one.")
    else:
        starts = [Affine(_point_of(target, initvals), sd)]
    fit = variational.fit(batched, starts, family == "fullrank", max_steps, rng, budget.share(0.9))
    result = by_gaussian(target, "advi", fit, fit.q, rng, budget)
    details = result.details.assign(
        center=("coordinate", fit.q.center), sd=("coordinate", fit.q.sd)
    )
    return replace(result, notes=(f"The family is {family}.", *notes), details=details)


def _point_of(target: Target, initvals: Mapping[str, Any]) -> np.ndarray:
    """The unconstrained point of `initvals`, with PyMC's initial values for the rest."""
    if not isinstance(initvals, Mapping):
        raise EvidenceError("initvals is not a mapping; pass a dict from names to values.")
    inputs.known("initvals", initvals, (block.name for block in target.structure.blocks))
    named = target.to_named(target.density.initial_point[None])
    for name, value in initvals.items():
        array = inputs.finite(f"initvals[{name!r}]", value)
        named[name] = array[None] if array.ndim else np.full(named[name].shape, array)
    point = target.from_named(named)[0]
    if not np.isfinite(point).all():
        raise EvidenceError("initvals has a value outside its prior's support; move it inside.")
    return point
