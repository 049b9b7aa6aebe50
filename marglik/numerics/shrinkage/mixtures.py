"""The prior of each coefficient as a finite mixture of Gaussians, by quadrature over its scale.

The nodes are those of the collapsed route's randomly shifted rule, so the mixture has no bias.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from marglik.compat import Array
from marglik.numerics.latent.quadrature import logistic_nodes
from marglik.numerics.shrinkage.regression import Components, Likelihood, Regression

# The nodes of a first rule, which only finds where each local scale lies.
COARSE_NODES = 16
# The width of that rule for the logs of a model's own scales. Its nodes reach 20 either way.
WRITTEN_WIDTH = 6.0
# Its width for the scales within a Laplace prior, which vary far less.
LAPLACE_WIDTH = 1.5
# The nodes of the second rule, which are the components of the mixture.
N_NODES = 32
# The width of the second rule, in posterior sds of the log scale.
SPREAD = 1.5
# Its further width, as a fraction of the distance to the largest log scale that the data allow.
REACH = 0.35
# Its least width, as a fraction of the first rule's, whose nodes may all have missed a narrow peak.
NARROWING = 0.2


class Mixtures(NamedTuple):
    """The Gaussian `components` of each coefficient's prior, and their `log_weights`."""

    components: Components
    log_weights: Array

    @classmethod
    def of(
        cls, regression: Regression, likelihood: Likelihood, shifts: Array, n_nodes: int = N_NODES
    ) -> Mixtures:
        """Place nodes where each coefficient's own estimate puts its scale.

        The result is a smooth function of θ for fixed `shifts`, which lie between 0 and 1. An
        indicator needs no rule, since its two values are all the nodes there are.
        """
        if regression.has_indicators:
            components = regression.components(
                likelihood, np.indices((2, regression.size), float)[0]
            )
            return cls(components, components.log_densities)

        def rule(n_nodes: int, shifts: Array, centers: Array, widths: Array | float) -> Mixtures:
            offsets, log_slopes = logistic_nodes(n_nodes, shifts, widths)
            components = regression.components(likelihood, centers + offsets)
            return cls(components, components.log_densities + log_slopes - np.log(n_nodes))

        width = WRITTEN_WIDTH if regression.scales else LAPLACE_WIDTH
        midpoints = np.full(regression.size, 0.5)
        coarse, log_weights = rule(COARSE_NODES, midpoints, regression.usual_log_scales, width)
        squares = likelihood.estimates[: regression.size] ** 2
        errors = likelihood.covariance.diagonal()
        totals = coarse.variances + errors
        masses = softmax(log_weights - (np.log(totals) + squares / totals) / 2, axis=0)
        means = np.sum(masses * coarse.log_scales, axis=0)
        sds = np.sqrt(np.sum(masses * (coarse.log_scales - means) ** 2, axis=0))
        # The other estimates may show a coefficient to be as large as its own estimate allows.
        gaps = np.sum(masses * np.log1p((squares + errors) / coarse.variances), axis=0) / 2
        widths = np.sqrt((SPREAD * sds) ** 2 + (REACH * gaps) ** 2 + (NARROWING * width) ** 2)
        return rule(n_nodes, shifts, means, widths)

    def chosen(self, nodes: Array) -> Components:
        """Return one component for each coefficient, given the index of its node."""
        return Components(*(part[nodes, np.arange(len(nodes))] for part in self.components))
