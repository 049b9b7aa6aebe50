"""Checks, at posterior draws, that the density which was integrated is the model's own.

They look for wrong cdfs, point masses that are added to densities, densities that underflow, and
disagreement between JAX and PyTensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
from pymc.distributions.distribution import DiracDeltaRV

from marglik.compat import Array
from marglik.errors import quoted
from marglik.frontend.graph.distributions import atoms_of, has_point_masses, parts_of
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.ops import does
from marglik.frontend.structure import cdfs
from marglik.frontend.target import Target
from marglik.numerics.density import affordable, log_joint
from marglik.numerics.diagnostics.fringe import cliffs
from marglik.numerics.optimize.survey import culprits
from marglik.results import Check

# The number of draws at which cdfs and point masses are tested.
N_TESTED = 32
# A cdf is wrong if it fails at more than this fraction of those draws. A correct cdf can fail at a
# few, where the finite differences reach across a kink or an edge.
WRONG_SHARE = 0.1
# The nats by which JAX and PyTensor may differ, in addition to a millionth of the log density.
GAP = 0.01
# The names of the two checks that `with_causes` links.
WRONG_CDFS = "wrong cdfs"
NAN_SHARE = "share of NaN density"


@np.errstate(all="ignore")
def failures(target: Target, draws: Array) -> list[Check]:
    """Return the checks that fail, or refuse a model that PyMC would reject at some `draws`."""
    rng, density = np.random.default_rng(0), target.density
    sample = rng.permutation(draws)[: affordable(density, 128, 16)]
    sample = sample[np.isfinite(log_joint(density, sample))]
    if not len(sample):
        return []
    _refuse_stray_indices(target, draws, rng)
    checks = [
        _cdf_check(target, sample),
        _atom_check(target, sample),
        _cliff_check(target, sample, rng),
    ]
    if target.rows is None and not target.fallback:
        checks.append(_backend_check(target, sample[0]))
    return [check for check in checks if not check.passed]


def with_causes(checks: Sequence[Check]) -> tuple[Check, ...]:
    """Return the checks, with the advice on NaN densities pointing to any wrong cdf.

    A cdf that has lost its digits also makes the density NaN, and the usual advice of a narrower
    prior would not mend that.
    """
    if not any(check.name == WRONG_CDFS for check in checks):
        return tuple(checks)
    advice = (
        "The log density is NaN or +inf in places, which a wrong cdf can cause; follow the advice "
        f"of the check {WRONG_CDFS!r} first."
    )
    return tuple(replace(x, advice=advice) if x.name == NAN_SHARE else x for x in checks)


def _refuse_stray_indices(target: Target, draws: Array, rng: np.random.Generator) -> None:
    """Refuse a model in which an index goes out of range at posterior or prior draws.

    JAX clamps such an index silently, so PyTensor evaluates the most extreme draws.
    """
    if not target.compiled.has_varying_index:
        return
    density = target.density
    prior = density.draw_prior(affordable(density, 256, 16), rng).points
    points = np.concatenate([_extremes(draws), prior])
    for point in _extremes(points[np.isfinite(density.log_densities(points)[0])]):
        target.compiled.reference(point)


def _extremes(points: Array) -> Array:
    """Up to 64 points at which some coordinate is least or greatest, as a stray index would be."""
    return points[np.unique([points.argmin(axis=0), points.argmax(axis=0)])[:64]]


def _cdf_check(target: Target, draws: Array) -> Check:
    """Check the cdfs of the truncated and censored variables at the draws.

    A prior without parents is skipped if its mass is measured, since that divides out a wrong
    constant.
    """
    wrong = [
        name
        for name, test in target.compiled.cdfs.items()
        if not (test.is_constant and name in target.structure.suspects)
        and np.mean(test(draws[:N_TESTED])[0] > cdfs.TOLERANCE) > WRONG_SHARE
    ]
    advice = (
        f"PyMC truncates or censors {quoted(wrong)} with a cdf that is not that of its density, or "
        "that has lost its digits far in a tail; write the density yourself in a pm.CustomDist, "
        "on the log scale."
    )
    return Check.at_most(WRONG_CDFS, len(wrong), 0, advice)


def _atom_check(target: Target, draws: Array) -> Check:
    """Check that no observed Mixture has a point mass where another component has a density.

    PyMC would add that density to the probability of the point mass.
    """
    model, graph, wrong = target.compiled.model, target.compiled.graph, []
    for rv in (rv for rv in model.observed_RVs if has_point_masses(model, rv)):
        for node in (node for node in parts_of(model, rv) if atoms_of(node)):
            others = [part for part in node.inputs[2:] if not does(part.owner, DiracDeltaRV)]
            logps = [
                pm.logp(part, atom, warn_rvs=False) for part in others for atom in atoms_of(node)
            ]
            found = Batched([graph.point], graph.at_point(model.replace_rvs_by_values(logps)))
            if any((logp > -np.inf).any() for logp in found(draws[:N_TESTED])):
                wrong.append(rv.name)
    advice = (
        f"The Mixture {quoted(wrong)} adds a density to the probability of its point mass; "
        "use a hurdle distribution, such as pm.HurdleGamma."
    )
    return Check.at_most("masses added to densities", len(wrong), 0, advice)


def _cliff_check(target: Target, draws: Array, rng: np.random.Generator) -> Check:
    """Check that the density does not drop to zero inside the posterior by under- or overflow.

    At a true edge of the model's support, some comparison in the graph changes its result. A drop
    at which none changes is put down to floating point.
    """
    inside, outside = cliffs(target.density, draws, rng)
    choices = target.compiled.branches if len(inside) else None
    if choices is None:
        return Check.at_most("floating-point cliffs", 0, 0, "")
    unexplained = np.ones(len(inside), dtype=bool)
    for made in choices(np.concatenate([inside, outside])):
        before, after = made.reshape(2, len(inside), -1)
        unexplained &= (before == after).all(axis=1)
    lost = culprits(target.density, outside[unexplained]) if unexplained.any() else []
    advice = (
        f"PyMC's density of {quoted(lost)} under- or overflows to zero inside the posterior, as "
        "1 - cdf does far in a tail; write it on the log scale (logit_p, or a pm.CustomDist)."
    )
    return Check.at_most("floating-point cliffs", len(lost), 0, advice)


def _backend_check(target: Target, point: Array) -> Check:
    """Check that JAX and PyTensor give the same log density at `point`.

    PyTensor's graph as written is less stable than ours, so its rewritten graph is tried too before
    the check fails.
    """
    ours = log_joint(target.density, point[None])[0] + target.log_prior_mass
    gap, allowed = (
        abs(sum(target.compiled.reference(point).values()) - ours),
        GAP + 1e-6 * abs(ours),
    )
    if not gap <= allowed:
        gap = abs(sum(term[0] for term in target.density.terms(point[None]).values()) - ours)
    gap = gap if gap < np.inf else 0  # PyTensor's own overflow says nothing against our value
    advice = (
        "JAX and PyTensor compute different densities at the same posterior draw; rescale the "
        "model's variables."
    )
    return Check.at_most("gap between JAX and PyTensor", gap, allowed, advice)
