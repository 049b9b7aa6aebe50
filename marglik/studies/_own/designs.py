"""The axis of each study on a user's data, and the family and data that it uses by default."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.models import linear_gaussian
from marglik.models._standardised import piloted_polynomial
from marglik.research import Family

# The highest degree of a full run, and of a quick one.
HIGHEST_DEGREE = {False: 9, True: 3}
# The range of the prior's sd, which is wide enough for most data of order 1.
PRIOR_SDS = (0.01, 100)
# The number of sds in that range for a full run, and for a quick one.
N_PRIOR_SDS = {False: 13, True: 5}
# The number of sample sizes for a full run, and for a quick one.
N_SIZES = {False: 6, True: 2}
# The smallest of those sample sizes.
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Design:
    """How one study uses a family.

    Attributes
    ----------
    axis
        The name of what varies.
    values
        Gives the axis's values from the predictors, and from whether the run is quick.
    subject
        Gives what `sweep` takes, from the family, the predictors and the responses.
    family, description
        The default family, which is given standardised data, and its name in words.
    example
        Simulates the table that is used if the user brings only a family or methods.
    """

    axis: str
    values: Callable[[Array, bool], list[Any]]
    subject: Callable[[Family, Array, Array], pm.Model | Callable[..., pm.Model]]
    family: Family
    description: str
    example: Callable[[np.random.Generator], pd.DataFrame]


def by_degree(example: Callable[[np.random.Generator], pd.DataFrame]) -> Design:
    """The family is called as ``family(x, y, degree)``."""
    return Design("degree", _degrees, _of_degree, _polynomial, "conjugate polynomials", example)


def by_prior_sd(example: Callable[[np.random.Generator], pd.DataFrame]) -> Design:
    """The family is called once as ``family(x, y)``, and its model has the Data ``prior_sd``."""
    description = "a conjugate ridge regression, whose prior sd is in units of the noise's sd"
    return Design("prior_sd", _prior_sds, _whole, _linear, description, example)


def by_size(example: Callable[[np.random.Generator], pd.DataFrame]) -> Design:
    """The family is called as ``family(x, y)``, on ever more of the rows."""
    return Design("n_rows", _sizes, _of_rows, _line, "a conjugate linear regression", example)


def _degrees(x: Array, quick: bool) -> list[int]:
    return list(range(min(HIGHEST_DEGREE[quick], len(x) - 2, len(np.unique(x, axis=0)) - 1) + 1))


def _prior_sds(x: Array, quick: bool) -> list[float]:
    return [float(f"{sd:.3g}") for sd in np.geomspace(*PRIOR_SDS, N_PRIOR_SDS[quick])]


def _sizes(x: Array, quick: bool) -> list[int]:
    return sorted(
        {round(n) for n in np.geomspace(min(FEWEST_ROWS, len(x)), len(x), N_SIZES[quick])}
    )


def _of_degree(family: Family, x: Array, y: Array) -> Callable[..., pm.Model]:
    return lambda degree: family(x, y, degree)


def _whole(family: Family, x: Array, y: Array) -> pm.Model:
    return family(x, y)


def _of_rows(family: Family, x: Array, y: Array) -> Callable[..., pm.Model]:
    """The rows that are kept are evenly spaced, since a file is often sorted."""

    def build(n_rows: int) -> pm.Model:
        kept = np.linspace(0, len(y) - 1, n_rows).round().astype(int)
        return family(x[kept], y[kept])

    return build


def _polynomial(x: Array, y: Array, degree: int) -> pm.Model:
    if x.ndim > 1:
        raise EvidenceError("A polynomial has one predictor; name one column, or pass a family.")
    return piloted_polynomial(x, y, degree)


def _linear(x: Array, y: Array) -> pm.Model:
    """Standardised columns need no intercept."""
    return linear_gaussian(x.reshape(len(y), -1), y)


def _line(x: Array, y: Array) -> pm.Model:
    """A subset of standardised rows does need an intercept."""
    return linear_gaussian(np.column_stack([np.ones(len(y)), x]), y)
