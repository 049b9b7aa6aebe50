"""Whether posterior probabilities of models mean what they say (Schad and others 2023).

Every function takes `probabilities` shaped (truth, data set, model), where the truths are the
models in the same order, and each has the same number of data sets.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.results import Check

# Right evidences exceed this many standard errors in fewer than 1 of 2,000 simulations.
LARGEST_Z = 3.5
# Right evidences fall below this p-value in at most 1 of 1,000 simulations.
SMALLEST_P = 0.001
# The number of relabellings from which that p-value is found.
N_RELABELLINGS = 10_000
_CAUSES = (
    "Either the evidences are wrong, or the data were not drawn from the models that scored them; "
    "use method='auto', and look at the flagged data sets."
)


def mean_probability_check(probabilities: Array) -> Check:
    """Averaged over the data that the models predict, a posterior probability is the prior one."""
    n_truths, n_datasets, _ = probabilities.shape
    surplus = (probabilities - 1 / n_truths).sum(axis=(0, 1))
    # A truth's rare data sets may be absent from its own draws. The other truths' data sets stand
    # in for them, when each is weighted by that truth's probability.
    pooled = probabilities.reshape(-1, n_truths)
    weights = pooled / np.maximum(pooled.sum(axis=0), np.finfo(float).tiny)
    implied = weights.T @ pooled**2 - (weights.T @ pooled) ** 2
    variance = n_datasets * np.maximum(probabilities.var(axis=1), implied).sum(axis=0)
    z = np.abs(surplus) / np.sqrt(variance + 1)  # One data set's worth covers events never seen.
    advice = f"The mean posterior probability of a model is not its prior probability. {_CAUSES}"
    return Check.at_most("mean probability, in standard errors", float(z.max()), LARGEST_Z, advice)


def calibration_check(probabilities: Array) -> Check:
    """The true model should be as surprising as the probabilities themselves expect.

    Overconfident probabilities give it too low a log score, and timid ones too high. The reference
    distribution comes from drawing each data set's truth from its probabilities.
    """
    pooled = probabilities.reshape(-1, len(probabilities))
    with np.errstate(divide="ignore"):
        logs = np.log(pooled)
    score = np.einsum("tdt->", logs.reshape(probabilities.shape))
    rng, relabelled = np.random.default_rng(0), np.zeros(N_RELABELLINGS)
    for row, log_row in zip(pooled, logs, strict=True):
        relabelled += rng.choice(log_row, N_RELABELLINGS, p=row)
    slack = 1e-9 * len(pooled)  # Sums that differ only by rounding are ties.
    tail = min(np.mean(relabelled <= score + slack), np.mean(relabelled >= score - slack))
    advice = f"The probabilities are too confident, or not confident enough. {_CAUSES}"
    return Check.at_least("p-value of calibration", float(min(1, 2 * tail)), SMALLEST_P, advice)
