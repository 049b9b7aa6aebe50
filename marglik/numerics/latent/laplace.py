"""The Gaussian at the mode of the latent variables, given the global parameters.

Newton's method finds the mode, with damping where the Hessian is not negative definite. Independent
components of the latents have separate line searches, so that one difficult group does not shorten
the steps of all the others.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from marglik.compat import Array
from marglik.numerics.latent.cholesky import Factor
from marglik.numerics.latent.curvature import Expansion
from marglik.numerics.latent.layout import Layout

# The squared Newton step, in sds, at which the mode counts as found. The error of the log
# determinant is about the square root of this.
CONVERGED = 1e-9
# Gaussian latents need one Newton step. It is repeated if its squared length is above this limit,
# since so long a step loses digits.
CANCELS = 1e6
# The most steps of Newton's method.
MAX_STEPS = 40
# The most steps if the terms have kinks, around which Newton's method would zigzag for ever.
KINKED_STEPS = 3
# The most times that the line search shortens one step.
MAX_CUTS = 20
# The most times that it does so among kinks, where a step from a kink gains at no length.
KINKED_CUTS = 3
# The fraction of its length that a step keeps when it is shortened.
CUT = 0.3
# The dampings of the Hessian that are tried, in turn, until it can be factorised.
DAMPINGS = (0.0, *10.0 ** np.arange(-3, 4))
# The log of a standard normal's normalising constant.
LOG_ROOT = 0.5 * np.log(2 * np.pi)


class Conditional(NamedTuple):
    """The Gaussian approximation of the latents' posterior, given one `theta`.

    Its mean is `center`, and `factor` is a square root of its precision. `logp` is the log joint at
    the mode, and `log_prior` is the part of it that is the prior of θ alone.
    """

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
        """Return the latents that have the whitened coordinates `z`, shaped (draw, u)."""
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
    """Find the latents' mode by Newton's method, and return the Gaussian at that mode.

    An ascent that stops short still gives a Gaussian, which serves as a proposal. If there is no
    Gaussian even at `start`, the result is -inf where the density is zero, and NaN otherwise.
    """
    u, found, expansion = start, None, layout.expand(theta, start)
    for _ in range(KINKED_STEPS if layout.kinked else MAX_STEPS):
        logp = expansion.values.sum()
        if not np.isfinite(logp + expansion.gradient.sum()) or not (
            definite := _definite(expansion)
        ):
            return found or (-np.inf if logp == -np.inf else np.nan)
        factor, damped = definite
        z = factor.whiten(expansion.gradient[None])
        step, squared_step = factor.spread(z)[0], float(z[0] @ z[0])
        found = Conditional(theta, u, factor, logp, expansion.values[layout.in_prior].sum())
        if squared_step < (CANCELS if layout.quadratic and not damped else tolerance):
            return found._replace(center=u + step, logp=logp + squared_step / 2)
        before, moved = layout.components.totals(expansion.values), u + step
        expansion = layout.expand(theta, moved)
        if _worse(layout.components.totals(expansion.values), before).any():
            moved = _line_search(layout, theta, u, step, before)
            expansion = layout.expand(theta, moved)
        u = moved
        if expansion.values.sum() - logp < tolerance / 10:  # at a kink, or at the limit of rounding
            break
    return found or np.nan


def by_chords(layout: Layout, theta: Array, near: Conditional, tolerance: float) -> Array:
    """Return a start for Newton's method, found with the Hessian of a nearby θ.

    This is the chord method, and it goes on for as long as its steps shrink.

    A dense Hessian costs as much as a hundred gradients, and after these steps one is enough.
    """
    u, best, shortest = near.center, near.center, np.inf
    for _ in range(MAX_STEPS):
        z = near.factor.whiten(layout.terms.gradients(theta, u[None]))
        if not tolerance / 10 < (squared_step := z[0] @ z[0]) < shortest:
            return u if squared_step < shortest else best
        u, best, shortest = u + near.factor.spread(z)[0], u, squared_step
    return best


def _definite(local: Expansion) -> tuple[Factor, bool] | None:
    """Return the factor under the least damping that gives one, and whether any was needed."""
    for damping in DAMPINGS:
        try:
            factor = local.factor(damping)
        except np.linalg.LinAlgError:
            continue
        return (factor, damping > 0) if np.isfinite(factor.log_det) else None
    return None


def _worse(after: Array, before: Array) -> Array:
    """Return a mask of the values that fell by more than rounding, or became NaN."""
    return ~(after >= before - 1e-12 * (1 + np.abs(before)))


def _line_search(layout: Layout, theta: Array, u: Array, step: Array, before: Array) -> Array:
    """Return the latents after the step, shortened in each component whose density it lowers.

    A component stays where it was if even the shortest step lowers its density.
    """
    lengths = np.ones(len(before))
    for _ in range(KINKED_CUTS if layout.kinked else MAX_CUTS):
        moved = u + lengths[layout.components.of_coordinate] * step
        worse = _worse(layout.components.totals(layout.terms.values(theta, moved[None])[0]), before)
        if not worse.any():
            break
        lengths[worse] *= CUT
    return np.where(worse[layout.components.of_coordinate], u, moved)
