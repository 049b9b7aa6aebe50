"""Minimum description length: how briefly a model lets the data be written down."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from marglik import inputs
from marglik.errors import EvidenceError, quoted
from marglik.estimators._prior_mass import normalise
from marglik.frontend import Target
from marglik.frontend.closed_form import HasCodes
from marglik.frontend.observations import observations_of, region_of
from marglik.numerics.budget import Budget
from marglik.numerics.codes import enumeration, fisher, linear
from marglik.numerics.codes.length import CodeLength, Codes
from marglik.results import Estimate
from marglik.routes import integrate

# Only the prequential code uses the prior, and that code measures the prior's mass itself.
NEEDS_PRIOR_MASS = False

CODES = ("nml", "rnml", "luckiness", "fia", "jeffreys", "two_part", "prequential")
# The codes that any linear regression with Gaussian noise has, whoever wrote its model.
REGRESSION_CODES = ("nml", "rnml", "two_part")


def mdl(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    code: str = "nml",
    max_signal: float | None = None,
    min_variance: float | None = None,
    max_rate: float | None = None,
    region: Mapping[str, tuple[Any, Any]] | None = None,
) -> Estimate:
    """The length of the data under a universal code for the model, negated, in nats.

    Normalised maximum likelihood (NML) charges the best fit to these data, plus the log of the
    sum of the best fits to all data sets. It needs no prior, but that sum is infinite for most
    models and intractable for most of the rest; the other codes are the ways round. Compare a
    code only with itself, and fix any limits before seeing the data.

    ``details`` splits the length into ``parameter_cost`` and ``data_cost``. For a conjugate
    family's prequential code it also has ``pointwise_cost``, for each observation in turn.

    Parameters
    ----------
    code
        ``"nml"``
            Exact, for the conjugate families, for any linear regression with Gaussian noise, and
            for small logistic or softmax models.
        ``"rnml"``
            Renormalised NML, for regression with unknown noise. It needs no limits.
        ``"luckiness"``
            NML weighted by the prior density, for the regression and Poisson families.
        ``"fia"``, ``"jeffreys"``
            The Fisher approximation to NML, and the Bayesian code under Jeffreys' prior. For
            the Bernoulli and categorical families, and for regular models with a `region`.
        ``"two_part"``
            Parameters on a grid, then the data. For the Bernoulli and categorical families,
            and regression with known noise.
        ``"prequential"``
            Minus the log evidence. For any model with proper priors, singular ones included.
    max_signal
        For regression: the largest mean square that the fitted values may have.
    min_variance
        For regression with unknown noise: the smallest that the fitted variance may be.
    max_rate
        For Poisson counts: the largest that the fitted rate may be.
    region
        ``(low, high)`` for every free variable, by name. Either end may be an array.

    References
    ----------
    Grünwald (2007), The Minimum Description Length Principle.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import beta_bernoulli
    >>> round(marglik.estimate(beta_bernoulli([1] * 3 + [0] * 7), "mdl").value, 4)
    -7.6477
    """
    inputs.choice("code", code, CODES)
    limits: dict[str, Any] = {
        "max_signal": max_signal,
        "min_variance": min_variance,
        "max_rate": max_rate,
        "region": region,
    }
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    for name in limits.keys() - {"region"}:
        limits[name] = float(inputs.positive(name, limits[name]))
    function = _choose(target, code, region is not None, rng, budget)
    if unused := [name for name in limits if name not in inspect.signature(function).parameters]:
        raise EvidenceError(f"code={code!r} has no use for {quoted(unused)} here; leave it out.")
    with np.errstate(all="ignore"):
        length = function(**limits)
    if not math.isfinite(length.total):
        raise EvidenceError("The code length overflows float64; rescale the data and the limits.")

    details = xr.Dataset({"parameter_cost": length.total - length.data, "data_cost": length.data})
    details.attrs["limits"] = _stated(limits)
    if length.pointwise is not None:
        details["pointwise_cost"] = "observation", length.pointwise
    return Estimate(
        value=-length.total,
        se=length.se,
        kind="code length",
        method=f"mdl ({code})",
        checks=length.checks,
        notes=length.notes,
        details=details,
    )


def _stated(limits: Mapping[str, Any]) -> str:
    """The limits as text, by which `compare` tells codes with different limits apart."""

    def text(limit: Any) -> str:
        if isinstance(limit, Mapping):
            return "{" + ", ".join(f"{name}: {text(limit[name])}" for name in sorted(limit)) + "}"
        return f"({', '.join(map(text, limit))})" if np.iterable(limit) else repr(float(limit))

    return ", ".join(f"{name} = {text(limit)}" for name, limit in limits.items()) or "no limits"


def _choose(
    target: Target, code: str, bounded: bool, rng: np.random.Generator, budget: Budget
) -> Callable[..., CodeLength]:
    """What computes this code for this model, or a refusal that names the codes that apply."""
    form = target.closed_form
    family: Codes = form.codes(target.data) if isinstance(form, HasCodes) else {}
    on_region = {"fia": fisher.fia, "jeffreys": fisher.jeffreys}
    if bounded and code in on_region:
        return lambda region: on_region[code](region_of(target, code, region), rng, budget)
    if not family and code in REGRESSION_CODES:
        observations = observations_of(target, code)
        if linear.is_gaussian(observations):
            with np.errstate(all="ignore"):
                family = linear.regression_codes(observations, target.dim, rng)
    if code in family:
        return family[code]
    if code == "nml":
        return lambda: enumeration.nml(observations_of(target, code), target.dim, rng, budget)
    if code == "prequential":
        return partial(_by_evidence, target, rng, budget)
    others = quoted(family or ["prequential"])
    if code in on_region:
        raise EvidenceError(
            f"code={code!r} needs a regular model and bounds on its parameters; pass "
            f"region={{name: (low, high), ...}}, or use a code that needs neither: {others}."
        )
    homes = {
        "rnml": "linear regression with unknown Gaussian noise",
        "luckiness": "the conjugate priors of marglik.models.linear_gaussian, polynomial and "
        "gamma_poisson",
        "two_part": "linear regression with known noise, and for marglik.models.beta_bernoulli and "
        "dirichlet_categorical",
    }
    raise EvidenceError(f"code={code!r} is for {homes[code]}; for this model use: {others}.")


def _by_evidence(target: Target, rng: np.random.Generator, budget: Budget) -> CodeLength:
    """The prequential code for any model with proper priors, from an estimate of its evidence."""
    if improper := target.structure.improper:
        raise EvidenceError(
            f"The prior of {quoted(improper)} is improper, so it gives no code; make it proper, "
            "or use code='fia' with a region."
        )
    mass = normalise(target, (), rng, budget)
    evidence = integrate(target.normalised(mass.value).density, rng, budget)
    note = f"The code length is minus the log evidence, as estimated by auto ({evidence.route})."
    return CodeLength(
        -evidence.value,
        -target.log_densities(evidence.draws)[1].mean(),
        se=math.hypot(evidence.se or 0, mass.se or 0) or None,
        checks=(*evidence.checks, *mass.checks),
        notes=(note, *evidence.notes, *mass.notes),
    )
