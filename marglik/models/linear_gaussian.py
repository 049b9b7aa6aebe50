"""Linear regression on any design."""

from __future__ import annotations

from operator import itemgetter

import pymc as pm
from numpy.typing import ArrayLike

from marglik import inputs
from marglik.models._regression import RegressionForm, regression


def linear_gaussian(
    design: ArrayLike,
    y: ArrayLike,
    *,
    noise: float | str = "unknown",
    prior_sd: ArrayLike = 1.0,
    prior_mean: ArrayLike = 0.0,
    noise_shape: float = 2.0,
    noise_scale: float = 0.5,
    nu: float = 4.0,
) -> pm.Model:
    """The regression ``y ~ Normal(design @ beta, sd)``, with normal priors on ``beta``.

    The evidence depends on the prior however much data there is, and the defaults suit only
    data of order 1: set the prior in the units of `design` and `y`.

    Parameters
    ----------
    design
        One row per observation and one column per term; no intercept is added. A DataFrame's
        column names become the coords of the dim ``term``. Stored as the Data ``design``.
    y
        The responses, stored as the Data ``y_obs``.
    noise
        A number is the known sd, stored as the Data ``noise_sd``. ``"unknown"`` adds the variable
        ``variance`` with an inverse-gamma prior. ``"student_t"`` does too, and makes the noise
        Student-t with scale √variance; it has no closed form.
    prior_sd, prior_mean
        Of ``beta``: one number, or one per term. **Unless the noise is known, `prior_sd` is in
        units of the noise sd**, which is what makes the prior conjugate.
    noise_shape, noise_scale
        Of the inverse-gamma prior of ``variance``.
    nu
        The degrees of freedom of Student-t noise.

    References
    ----------
    Bishop (2006), Pattern Recognition and Machine Learning, chapter 3.

    Examples
    --------
    >>> import marglik
    >>> from marglik.models import linear_gaussian
    >>> model = linear_gaussian([[1], [1], [1]], [0.5, 1.0, 1.5], noise=1.0)
    >>> round(marglik.estimate(model, "exact").log_evidence, 4)
    -4.075
    """
    responses = inputs.rows("y", y)
    matrix = inputs.rows("design", design, 2, len(responses))
    terms = list(getattr(design, "columns", range(matrix.shape[1])))
    with pm.Model(coords={"term": terms}, model=None) as model:
        columns = pm.Data("design", matrix, dims=("observation", "term"))
    return regression(
        model,
        columns,
        RegressionForm(itemgetter("design")),
        responses,
        noise=noise,
        prior_sd=prior_sd,
        prior_mean=prior_mean,
        noise_shape=noise_shape,
        noise_scale=noise_scale,
        nu=nu,
    )
