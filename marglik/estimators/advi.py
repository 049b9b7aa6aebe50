"""The evidence lower bound of the best Gaussian."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.frontend.backends.minibatch import Density
from marglik.frontend.structure.audit import refuse_unknown
from marglik.numerics.budget import Budget
from marglik.numerics.variational import advi as variational
from marglik.numerics.variational.elbo import DRAW_ELEMENTS, fresh_bound
from marglik.numerics.variational.starts import (
    LARGEST_DENSE,
    Gaussian,
    laplace_fits,
    refuse_unless_continuous,
)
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
    if family not in ("meanfield", "fullrank"):
        raise EvidenceError(f"family is {family!r}; choose 'meanfield' or 'fullrank'.")
    if family == "fullrank" and target.dim > LARGEST_DENSE:
        raise EvidenceError(
            f"A full-rank Gaussian is limited to {LARGEST_DENSE} coordinates, and the model has "
            f"{target.dim}; use family='meanfield'."
        )
    max_steps = inputs.whole("max_steps", max_steps, 1)
    sd = np.full(target.dim, inputs.positive("initial_sd", initial_sd))
    size = None if batch_size is None else inputs.whole("batch_size", batch_size, 1)
    density = Density(target, size, dtype)

    notes = []
    if initvals is None:
        laplace = laplace_fits(target, rng, budget)
        starts = variational.starts_from(target, laplace, rng)
        if len(laplace) > 1:
            notes.append(f"The posterior has {len(laplace)} or more modes; a Gaussian fits one.")
    else:
        starts = [Gaussian(_point_of(target, initvals), sd)]
    fit = variational.fit(density, starts, family == "fullrank", max_steps, rng, budget.share(0.9))
    bound = fresh_bound(target, partial(variational.log_densities, target, fit.q), rng, budget)

    n_draws = max(min(1000, DRAW_ELEMENTS // target.dim), 16)
    draws = fit.q.place(rng.standard_normal((1, n_draws, target.dim)))
    center, scale = fit.q
    sd = scale if scale.ndim == 1 else np.linalg.norm(scale, axis=1)
    return Estimate(
        value=bound.value,
        se=bound.se if math.isfinite(bound.se) else None,
        kind="lower bound",
        method="advi",
        checks=fit.checks(bound),
        notes=(f"The family is {family}.", *notes),
        idata=target.to_idata(draws, "approximate"),
        details=fit.curves().assign(center=("coordinate", center), sd=("coordinate", sd)),
    )


def _point_of(target: Target, initvals: Mapping[str, Any]) -> np.ndarray:
    """The unconstrained point of `initvals`, with PyMC's initial values for the rest."""
    if not isinstance(initvals, Mapping):
        raise EvidenceError("initvals is not a mapping; pass a dict from names to values.")
    refuse_unknown("initvals", list(initvals), target.compiled.naming.variables)
    named = target.to_named(target.compiled.initial_point[None])
    for name, value in initvals.items():
        array = inputs.finite(f"initvals[{name!r}]", value)
        named[name] = array[None] if array.ndim else np.full(named[name].shape, array)
    point = target.from_named(named)[0]
    if not np.isfinite(point).all():
        raise EvidenceError("initvals has a value outside its prior's support; move it inside.")
    return point
