"""The density of a Gaussian mixed model's variances and correlations, under g priors.

Each variance g has the prior InverseGamma(1/2, r²/2), and each partial correlation ρ has a
symmetric Beta prior on (1 + ρ)/2. A point holds every log g, and then the log odds of every
(1 + ρ)/2. All other parameters are integrated out by `VarianceComponents`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
from scipy.special import betaln, expit, log_expit, logit

from marglik.compat import Array
from marglik.numerics.conjugate.variance_components import LARGEST_RATIO, VarianceComponents
from marglik.numerics.density import Marginalised, Parts, PriorDraws
from marglik.numerics.structure import Block, Structure

# The factor below `LARGEST_RATIO` from which a point counts as near that limit. Where the posterior
# falls most slowly, a thirtieth of the mass in this range lies beyond it.
NEAR_LIMIT = 1e3


@dataclass(frozen=True, eq=False)
class Effects:
    """One block of effects, with the names of the model's variables that describe it.

    Attributes
    ----------
    name
        The variable that holds the effects, in units of σ.
    columns
        What multiplies each effect in the predictor, shaped (row, group, width).
    scales
        For each g in turn, its name and its prior scale r. A common term with a single effect has
        no variable for its g, as that effect's prior is written as a Cauchy distribution.
    widths
        How many of a group's effects have each g as their variance.
    shapes
        For each partial correlation in turn, its name and the shape of its Beta prior.
    correlating
        Takes a batch of the values (1 + ρ)/2 to square roots of the correlation matrix.
    is_standard
        Whether the variable holds standard normals, which the square root of the covariance has yet
        to multiply.
    """

    name: str
    columns: Array
    scales: Mapping[str, float]
    widths: Sequence[int]
    shapes: Mapping[str, float]
    correlating: Callable[[Array], Array] | None
    is_standard: bool


class GPriors(Marginalised):
    """The marginal density of the variances and correlations.

    The variables `mean` and `log_sigma` hold μ and log σ. `log_jacobian` is added to each row's
    log likelihood, for a response that was transformed to make it Gaussian.
    """

    def __init__(
        self, y: Array, blocks: Sequence[Effects], mean: str, log_sigma: str, log_jacobian: Array
    ) -> None:
        self._blocks, self._names, self._log_jacobian = blocks, (mean, log_sigma), log_jacobian
        self._y = y
        self.components = VarianceComponents(y, [block.columns for block in blocks])
        self._rates = np.array([r**2 / 2 for block in blocks for r in block.scales.values()])
        self._shapes = np.array([shape for block in blocks for shape in block.shapes.values()])
        self.n_variances = len(self._rates)
        names = [name for part in ("scales", "shapes") for x in blocks for name in getattr(x, part)]
        self.structure = Structure(
            tuple(
                Block(name, slice(i, i + 1), (), transformed=True, positive=True)
                for i, name in enumerate(names)
            )
        )
        # LAPACK handles several entries of a matrix in the time of one unit of cost.
        self.dim, self.cost = len(names), self.components.cost // 8 + len(names)
        # This is the prior's mode.
        self.initial_point = np.append(np.log(2 * self._rates), np.zeros(len(self._shapes)))

    def log_densities(self, points: Array, rows: Array | None = None) -> Parts:
        log_g, log_odds = np.split(points, [self.n_variances], axis=1)
        of_g = (np.log(self._rates / np.pi) - log_g) / 2 - self._rates * np.exp(-log_g)
        of_correlations = self._shapes * (log_expit(log_odds) + log_expit(-log_odds))
        log_prior = of_g.sum(axis=1) + of_correlations.sum(axis=1)
        log_prior -= betaln(self._shapes, self._shapes).sum()
        log_likelihood = self.components.log_likelihood(self._roots(points), len(points))
        return log_prior, log_likelihood + self._log_jacobian.sum()

    def terms(self, points: Array) -> dict[str, Array]:
        return dict(zip(("prior", "likelihood"), self.log_densities(points), strict=True))

    def draw_prior(
        self, n: int, rng: np.random.Generator, held: Sequence[Block] = ()
    ) -> PriorDraws:
        log_g = np.log(self._rates / rng.gamma(0.5, size=(n, self.n_variances)))
        log_odds = logit(rng.beta(self._shapes, self._shapes, (n, len(self._shapes))))
        return PriorDraws(np.hstack([log_g, log_odds]), np.zeros(n, dtype=bool))

    def leave_one_out(self, points: Array) -> Array:
        """The log density of each row given the other rows and a point, shaped (point, row)."""
        return self.components.leave_one_out(self._roots(points), len(points)) + self._log_jacobian

    def without(self, row: int) -> GPriors:
        """The same density given all the rows but one."""
        kept = np.arange(len(self._y)) != row
        blocks = [replace(block, columns=block.columns[kept]) for block in self._blocks]
        return GPriors(self._y[kept], blocks, *self._names, self._log_jacobian[kept])

    def are_near_limit(self, points: Array) -> Array:
        """A mask of the points whose variances are nearly too large for the density's digits."""
        return self.components.variance_ratio(self._roots(points)) > LARGEST_RATIO / NEAR_LIMIT

    def completed(self, points: Array, n_each: int, rng: np.random.Generator) -> dict[str, Array]:
        """Posterior draws of all the model's variables by name, `n_each` for each point."""
        roots = self._roots(points)
        drawn = self.components.draw(roots, len(points), n_each, rng)
        log_g, log_odds = np.split(points.repeat(n_each, axis=0), [self.n_variances], axis=1)
        values = np.hstack([np.exp(log_g), expit(log_odds)])
        named = dict(zip((block.name for block in self.structure.blocks), values.T, strict=True))
        named |= zip(self._names, (drawn.mean, np.log(drawn.sigma)), strict=True)
        for block, root, z in zip(self._blocks, roots, drawn.standard, strict=True):
            if block.is_standard:
                named[block.name] = z
            else:
                sizes = z[..., 0] * root[:, 0].repeat(n_each, axis=0)
                named[block.name] = sizes[:, 0] if sizes.shape[1] == 1 else sizes
        return named

    def _roots(self, points: Array) -> list[Array]:
        """A square root of each block's covariance at each point, in units of σ."""
        sds, units = np.exp(points[:, : self.n_variances] / 2), points[:, self.n_variances :]
        own_sds = _pieces(sds, [len(block.scales) for block in self._blocks])
        own_units = _pieces(expit(units), [len(block.shapes) for block in self._blocks])
        return [
            sd.repeat(block.widths, axis=1)[..., None]
            * (block.correlating(unit) if block.correlating else np.eye(sum(block.widths)))
            for block, sd, unit in zip(self._blocks, own_sds, own_units, strict=True)
        ]


def _pieces(matrix: Array, widths: Sequence[int]) -> list[Array]:
    """Divide the columns of a matrix into runs of these widths."""
    return [matrix[:, start:stop] for start, stop in pairwise(accumulate(widths, initial=0))]
