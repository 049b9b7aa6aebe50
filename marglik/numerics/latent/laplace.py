"""The Gaussian at the mode of the latent variables, given the global parameters."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.latent.cholesky import Factor
from marglik.numerics.latent.curvature import Expansion
from marglik.numerics.latent.layout import Layout

CONVERGED = 1e-9  # squared Newton step, in sds; the log determinant errs by about its root
CANCELS = 1e6  # a Gaussian's one step is repeated if it gains more, which would cost digits
MAX_STEPS = 40  # of Newton's method
KINKED_STEPS = 3  # of Newton's method among kinks, around which it would zigzag for ever
MAX_CUTS = 20  # of one step's length
KINKED_CUTS = 3  # of a step's length among kinks, where a step from a kink gains at no length
CUT = 0.3  # the share of its length that a step keeps
DAMPINGS = (0.0, *10.0 ** np.arange(-3, 4))
LOG_ROOT = 0.5 * np.log(2 * np.pi)


class Conditional(NamedTuple):
    """`logp` is the log joint at the `center`, and `log_prior` is the part that θ has alone."""

    theta: Array
    center: Array
    factor: Factor
    logp: float
    log_prior: float

    @property
    def log_volume(self) -> float:
        """The log of the Gaussian's normalising constant."""
        return len(self.center) * LOG_ROOT - self.factor.log_det

    @property
    def log_mass(self) -> float:
        """Laplace's approximation of the log joint with the latents integrated out."""
        return self.logp + self.log_volume

    def at(self, z: Array) -> Array:
        """The latents at whitened coordinates shaped (draw, u)."""
        return self.center + self.factor.spread(z)

    def moved(self, means: Array, sds: Array) -> Conditional:
        """The Gaussian that has these means and sds in the whitened coordinates of this one."""
        log_det, whiten, spread = self.factor
        factor = Factor(
            log_det - np.log(sds).sum(), lambda x: whiten(x) * sds, lambda z: spread(z * sds)
        )
        return self._replace(center=self.at(means[None])[0], factor=factor)


def conditional(
    layout: Layout, theta: Array, start: Array, tolerance: float
) -> Conditional | float:
    """By Newton's method; or else the log joint at the `start`, as -inf or NaN.

    An ascent that stops short still gives a Gaussian, which serves as a proposal.
    """
    u, found, local = start, None, layout.expand(theta, start)
    for _ in range(KINKED_STEPS if layout.kinked else MAX_STEPS):
        logp = local.values.sum()
        if not np.isfinite(logp + local.gradient.sum()) or not (definite := _definite(local)):
            return found or (-np.inf if logp == -np.inf else np.nan)
        factor, damped = definite
        z = factor.whiten(local.gradient[None])
        step, gain = factor.spread(z)[0], float(z[0] @ z[0])
        found = Conditional(theta, u, factor, logp, local.values[layout.in_prior].sum())
        if gain < (CANCELS if layout.quadratic and not damped else tolerance):
            return found._replace(center=u + step, logp=logp + gain / 2)
        before, moved = layout.components.totals(local.values), u + step
        local = layout.expand(theta, moved)
        if _worse(layout.components.totals(local.values), before).any():
            moved = _line_search(layout, theta, u, step, before)
            local = layout.expand(theta, moved)
        u = moved
        if local.values.sum() - logp < tolerance / 10:  # at a kink, or at the limit of rounding
            break
    return found or np.nan


def by_chords(layout: Layout, theta: Array, near: Conditional, tolerance: float) -> Array:
    """Newton's steps with the Hessian of a nearby θ, for as long as they shrink.

    A dense Hessian costs as much as a hundred gradients, and after these one is enough.
    """
    u, best, least = near.center, near.center, np.inf
    for _ in range(MAX_STEPS):
        z = near.factor.whiten(layout.terms.gradients(theta, u[None]))
        if not tolerance / 10 < (gain := z[0] @ z[0]) < least:
            return u if gain < least else best
        u, best, least = u + near.factor.spread(z)[0], u, gain
    return best


def _definite(local: Expansion) -> tuple[Factor, bool] | None:
    """The factor with the least damping that gives one, and whether it needed any."""
    for damping in DAMPINGS:
        try:
            factor = local.factor(damping)
        except np.linalg.LinAlgError:
            continue
        return (factor, damping > 0) if np.isfinite(factor.log_det) else None
    return None


def _worse(after: Array, before: Array) -> Array:
    return ~(after >= before - 1e-12 * (1 + np.abs(before)))


def _line_search(layout: Layout, theta: Array, u: Array, step: Array, before: Array) -> Array:
    """Shorten the step in each component that it lowers."""
    lengths = np.ones(len(before))
    for _ in range(KINKED_CUTS if layout.kinked else MAX_CUTS):
        moved = u + lengths[layout.components.of_coordinate] * step
        worse = _worse(layout.components.totals(layout.terms.values(theta, moved[None])[0]), before)
        if not worse.any():
            break
        lengths[worse] *= CUT
    return np.where(worse[layout.components.of_coordinate], u, moved)
