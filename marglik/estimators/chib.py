"""Chib and Jeliazkov's estimate, from the posterior ordinate: the density at one chosen point."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from marglik.compat import Array, InferenceData
from marglik.estimators._from_draws import Posterior, by_draws, student_t
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.integral import USE_AUTO, Integral
from marglik.numerics.monte_carlo import PARETO_K, effective_size, tail_checks, weighted_mean
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.bridge import unconfirmed_error
from marglik.numerics.sampling.posterior import Draws, log_mean_of_chains
from marglik.results import Check, Estimate

SUMS_STATES = True
# The fewest and the most proposals that are made from the chosen point.
PROPOSALS = 2**12, 2**20
# The fewest effective terms in either mean, with which its relative error is at most about 10%.
FEWEST_EFFECTIVE = 100
# The share of the budget for the chains. The rest is for the proposals from the chosen point.
SAMPLING_SHARE = 0.6
ADVICE = (
    "Chib's method estimates the posterior density at one point, and Metropolis moves to or from "
    f"that point are seldom accepted; {USE_AUTO}"
)


class _Arrivals(NamedTuple):
    """What decides the moves from the posterior draws to the chosen point w*.

    `proposal` is q. With p the prior times the likelihood, `at_chosen` is log p/q at w*, and
    `at_draws` is log p/q at each scored draw.
    """

    proposal: Mixture
    at_chosen: float
    at_draws: Array

    @property
    def log_acceptances(self) -> Array:
        """The log probability α of accepting a move from each draw to the chosen point."""
        return np.minimum(self.at_chosen - self.at_draws, 0)


def chib(
    target: Target, *, rng: np.random.Generator, budget: Budget, idata: InferenceData | None = None
) -> Estimate:
    """Log evidence from Bayes' rule at one point w*, ``Z = p(D, w*) / p(w* | D)``.

    A Metropolis-Hastings move with proposal q and acceptance probability α is reversible. So the
    posterior ordinate p(w* | D) is the mean of ``α(w → w*) q(w*)`` over posterior draws w, divided
    by the mean of ``α(w* → w)`` over draws of q. Here all the parameters form one block, and q is a
    Student-t. Half of the chains fit q and give their highest draw as w*, and the other half give
    the first mean. It fails where q covers the posterior badly, as in a funnel.

    References
    ----------
    Chib and Jeliazkov (2001), Marginal likelihood from the Metropolis-Hastings output.
    """

    def error(draws: Draws) -> float:
        # The factor leaves half of the target's variance to the mean over proposals.
        return math.sqrt(2) * log_mean_of_chains(_arrivals(draws).log_acceptances)[1]

    def integrate(posterior: Posterior) -> Integral:
        density, draws = posterior.problem.density, posterior.draws(error, share=SAMPLING_SHARE)
        arrivals, at_proposals = _arrivals(draws), list[Array]()
        log_arriving, arriving_se = log_mean_of_chains(arrivals.log_acceptances)

        def leave(n: int) -> tuple[Array, Array]:
            points = arrivals.proposal.draw(n, rng)
            at_proposals.append(log_joint(density, points) - arrivals.proposal.log_density(points))
            return points, np.minimum(at_proposals[-1] - arrivals.at_chosen, 0)

        limits = PROPOSALS[0], budget.or_unlimited(PROPOSALS[1])
        leaving, log_leaving, _ = weighted_mean(
            leave, density, limits, rng, budget.beside(arriving_se)
        )
        value = arrivals.at_chosen - log_arriving + leaving.value
        fewest = min(map(effective_size, (arrivals.log_acceptances.ravel(), log_leaving)))
        result = draws.integral(value, arriving_se, rng).widened(leaving.se)
        result = result.widened(unconfirmed_error(arrivals.at_draws, np.concatenate(at_proposals)))
        return result.checked(
            Check.at_least("effective moves", fewest, FEWEST_EFFECTIVE, ADVICE),
            *tail_checks(log_leaving, ADVICE, PARETO_K),
        )

    return by_draws(target, "chib", rng, budget, idata, integrate)


def _arrivals(draws: Draws) -> _Arrivals:
    """Fit q and choose w* with one half of the chains, and weigh the draws of the other half."""
    fitting, scored = draws.halves()
    proposal = student_t(fitting.flat)
    chosen = fitting.flat[[fitting.log_joint.argmax()]]
    at_chosen = fitting.log_joint.max() - proposal.log_density(chosen)[0]
    log_q = proposal.log_density(scored.flat).reshape(scored.log_joint.shape)
    return _Arrivals(proposal, at_chosen, scored.log_joint - log_q)
