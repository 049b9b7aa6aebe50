"""The evidence of a conjugate family, from its closed form."""

from __future__ import annotations

import math

import numpy as np

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.frontend.closed_form import HasPosterior
from marglik.results import Estimate

# The conjugate families' priors are already normalised.
NEEDS_PRIOR_MASS = False


def exact(target: Target, *, rng: np.random.Generator, n_draws: int = 4000) -> Estimate:
    """The log evidence with no Monte Carlo error, for a conjugate model from `marglik.models`.

    It is computed from the model's current ``pm.Data``, and compiles nothing. The closed form
    holds only for the model as it was built: one that has gained a variable, a Potential or a
    transform is refused.

    Parameters
    ----------
    n_draws
        How many independent posterior draws to put in ``idata``; 0 for none.
    """
    n_draws = inputs.whole("n_draws", n_draws, 0)
    form, data = target.closed_form, target.data
    if form is None:
        raise EvidenceError(
            "The model has no closed form for its evidence. Only the conjugate models of "
            "marglik.models have one, unless they have changed since they were built; use "
            "method='auto'."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        value = form.log_evidence(data)
    if not math.isfinite(value):
        raise EvidenceError("The evidence overflows float64; rescale the data and the prior.")
    idata = None
    if n_draws and isinstance(form, HasPosterior):
        draws = form.draw_posterior(data, n_draws, rng)
        idata = target.named_to_idata({name: x[None] for name, x in draws.items()}, "independent")
    return Estimate(value=value, kind="exact", method="exact", idata=idata)
