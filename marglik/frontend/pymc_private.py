"""Every private name of PyMC's that marglik uses, so that a new release is mended in one place."""

from __future__ import annotations

from typing import Any

from pymc.distributions.custom import default_not_implemented
from pymc.distributions.mixture import _HurdleRV as HurdleRV
from pymc.distributions.multivariate import _LKJCholeskyCovRV as LKJCholeskyCovRV
from pymc.distributions.transforms import _default_transform as default_transform
from pymc.logprob.abstract import _logcdf_helper as log_cdf_of
from pymc.logprob.abstract import _logprob as log_density_of_op
from pymc.logprob.abstract import _logprob_helper as log_density_of

__all__ = [
    "HurdleRV",
    "LKJCholeskyCovRV",
    "default_transform",
    "log_cdf_of",
    "log_density_of",
    "log_density_of_op",
]


def has_draws(node: Any) -> bool:
    """False for a CustomDist that was given a log density and no way to draw from it."""
    random = getattr(node.op, "_random_fn", None)
    return not getattr(random, "__qualname__", "").startswith(default_not_implemented.__name__)
