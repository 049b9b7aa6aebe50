"""How far a fitted model is from a known truth, in nats, and bounds for when it is unknown.

A truth is a distribution of pairs (x, y). A model is a function ``log_q(x, y)`` that returns one
log density per pair along its last axis; any axes before that hold a batch of models.

Examples
--------
>>> from marglik.divergence import Categorical, kl
>>> round(kl(Categorical([0.6, 0.4]), Categorical([0.7, 0.3]).log_density).value, 6)
0.022582
"""

from marglik.divergence.bounds import gap_bound, log_class_size, loss_cap, sample_size, smoothed
from marglik.divergence.integration import Mean, expectation
from marglik.divergence.measures import (
    conditional_entropy,
    conditional_kl,
    cross_entropy,
    entropy,
    kl,
)
from marglik.divergence.predictive import posterior_predictive
from marglik.divergence.truths import Categorical, LinearGaussian, NoisyXor, PlanarMixture, Truth

__all__ = [
    "Categorical",
    "LinearGaussian",
    "Mean",
    "NoisyXor",
    "PlanarMixture",
    "Truth",
    "conditional_entropy",
    "conditional_kl",
    "cross_entropy",
    "entropy",
    "expectation",
    "gap_bound",
    "kl",
    "log_class_size",
    "loss_cap",
    "posterior_predictive",
    "sample_size",
    "smoothed",
]
