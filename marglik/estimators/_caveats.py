"""What a reader should know about a model, whichever method scored it."""

from __future__ import annotations

from marglik.errors import quoted
from marglik.frontend import Target, bambi_models
from marglik.frontend.graph.distributions import is_approximate
from marglik.frontend.restriction import is_restriction
from marglik.frontend.structure.audit import lacking_a_jacobian
from marglik.frontend.structure.constraints import constraints
from marglik.results import Check

# A float32 model is flagged above this many observations, since each adds a rounding error of about
# 1e-7 nats, all in one direction.
FLOAT32_ROWS = 10_000


def caveats(target: Target) -> tuple[list[Check], list[str]]:
    """Checks and notes that follow from the model's structure."""
    model, checks, notes = target.model, [], []
    likelihood = [p.name for p in model.potentials if p.name not in target.prior_potentials]
    if likelihood:
        notes.append(
            f"The Potential {quoted(likelihood)} was counted as likelihood; "
            "list it in prior_potentials if it belongs to the prior."
        )
    if censored := target.roles.censored(model):
        notes.append(f"The bound on {quoted(censored)} was counted as data.")
    written = [name for name in constraints(model) if not is_restriction(name)]
    if limiting := [name for name in written if name in target.prior_potentials]:
        notes.append(
            f"The Potential {quoted(limiting)} only allows or forbids, and was counted as a "
            "constraint on the prior; list it in likelihood_potentials if it describes the data."
        )
    notes += bambi_models.notes(model)
    if lacking := target.structure.unnormalised_observed:
        advice = (
            f"PyMC's density of {quoted(lacking)} lacks a normalising constant, so the evidence is "
            "off by that constant; give a time series a proper init_dist, or observe a pm.MvNormal."
        )
        checks.append(Check.at_most("unnormalised likelihoods", len(lacking), 0, advice))
    if misshapen := lacking_a_jacobian(model):
        advice = (
            f"In this release of PyMC, the density of {quoted(misshapen)} is not the LKJ "
            "distribution's; upgrade to PyMC 6.4, or use pm.LKJCholeskyCov."
        )
        checks.append(Check.at_most("wrong LKJ densities", len(misshapen), 0, advice))
    if approximate := [rv.name for rv in model.basic_RVs if is_approximate(rv.owner)]:
        advice = (
            f"The density of {quoted(approximate)} is a Laplace approximation, whose error is "
            "unknown; pass the model as it was before you marginalised it."
        )
        checks.append(Check.at_most("approximate densities", len(approximate), 0, advice))
    if any(rv.dtype == "float32" for rv in model.basic_RVs):
        rows = sum(values.size for values in target.observed.values())
        advice = (
            "In float32, rounding errors add up over this many observations; build the model in "
            "float64."
        )
        checks.append(Check.at_most("float32 observations", rows, FLOAT32_ROWS, advice))
    if summed := target.structure.summed_out:
        notes.append(f"{quoted(summed)} was summed out.")
    if cause := target.fallback:
        notes.append(f"JAX cannot run this model ({cause}), so NumPy did, which is far slower.")
    return checks, notes
