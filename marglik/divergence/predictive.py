"""A PyMC model's posterior predictive density, as a function that the divergences take."""

from __future__ import annotations

import numpy as np
import pymc as pm
from scipy.special import logsumexp

from marglik import compat, inputs
from marglik.compat import Array, InferenceData
from marglik.divergence.integration import CHUNK, PairFunction
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target


def posterior_predictive(
    model: pm.Model,
    idata: InferenceData,
    *,
    x_name: str = "x",
    y_name: str = "y_obs",
    max_draws: int = 1000,
) -> PairFunction:
    """The function log q(y | x): the log of the likelihood's mean over the posterior draws.

    It works on a copy of the model, so later changes to either leave the other alone. A finite
    number of draws gives tails that are too light, which raises a divergence a little; and the
    errors that the divergences report leave out the scatter of these draws.

    Parameters
    ----------
    model
        A model with one observed variable, in which each row's likelihood depends only on that
        row of two ``pm.Data`` and on parameters that all rows share.
    idata
        Its posterior draws, such as an Estimate's ``idata``.
    x_name, y_name
        The names of the two ``pm.Data``.
    max_draws
        More draws than this are thinned evenly.
    """
    fitted = Target(model)
    names = (x_name, y_name)
    if missing := [name for name in names if name not in fitted.data]:
        raise EvidenceError(
            f"The model has no pm.Data named {quoted(missing)}; hold the inputs and the observed "
            "values in pm.Data, and pass their names as x_name and y_name."
        )
    copy = Target(model.copy())  # it may order the variables differently, so the points are its own
    points = _points(copy, idata, inputs.whole("max_draws", max_draws, 1))
    row_dims = {model.named_vars_to_dims.get(name, (None,))[0] for name in names} - {None}

    def log_likelihood(x: Array, y: Array) -> Array:
        """Rows are repeated up to one fixed length, so that the model compiles once."""
        rows = np.arange(CHUNK) % len(y)
        coords = dict.fromkeys(row_dims, np.arange(CHUNK))
        pm.set_data({x_name: x[rows], y_name: y[rows]}, model=copy.model, coords=coords)
        return copy.pointwise_log_likelihood(points)[:, : len(y)]

    def log_q(x: Array, y: Array) -> Array:
        x, y = np.asarray(x), np.asarray(y)
        if y.ndim != 1 or not len(y) or x.shape != (len(y), *seen_x.shape[1:]):
            raise EvidenceError(
                f"x and y have shapes {x.shape} and {y.shape}; pass one row of each per pair, "
                f"like the model's {seen_x.shape} and {seen_y.shape}."
            )
        parts = (slice(start, start + CHUNK) for start in range(0, len(y), CHUNK))
        sums = [logsumexp(log_likelihood(x[part], y[part]), axis=0) for part in parts]
        return np.concatenate(sums) - np.log(len(points))

    # A row must score the same alone as in company, which it does not if x is centred inside.
    seen_x, seen_y = (fitted.data[name] for name in names)
    try:
        alone = log_likelihood(seen_x[:1], seen_y[:1])[:, 0]
        np.testing.assert_allclose(log_likelihood(seen_x, seen_y)[:, 0], alone, 1e-8, 1e-8)
        np.testing.assert_equal(copy.n_observations, CHUNK)
    except Exception as error:  # shapes that do not fit fail in each Op's own way
        raise EvidenceError(
            f"The likelihood is not one term per row of {quoted(names)} alone; give the observed "
            "variable their dims, and keep per-row variables and statistics of x out of the model."
        ) from error
    return log_q


def _points(target: Target, idata: InferenceData, most: int) -> Array:
    groups = compat.any_groups(idata)
    if "posterior" not in groups:
        raise EvidenceError("idata has no posterior; pass an Estimate's idata, or pm.sample's.")
    posterior = groups["posterior"].transpose("chain", "draw", ...)
    step = -(-posterior.sizes["chain"] * posterior.sizes["draw"] // most)
    return target.from_named(
        {str(name): np.concatenate(x.values)[::step] for name, x in posterior.items()}
    )
