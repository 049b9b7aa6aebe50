"""Random walks with long-tailed steps, and their evidences by a filter in Fourier space.

The filter multiplies by the step's characteristic function, so it shares no step with marglik's.
"""

import numpy as np
import pymc as pm
from scipy import special, stats

CHARACTERISTIC = {
    "cauchy": lambda w: np.exp(-w),
    "laplace": lambda w: 1 / (1 + w**2),
    "student": lambda w: (1 + np.sqrt(3) * w) * np.exp(-np.sqrt(3) * w),
}
STEPS = {
    "cauchy": lambda drift, scale: pm.Cauchy.dist(drift, scale),
    "laplace": lambda drift, scale: pm.Laplace.dist(drift, scale),
    "student": lambda drift, scale: pm.StudentT.dist(nu=3, mu=drift, sigma=scale),
}
# The grid is far wider than the data, since the Fourier transform joins its ends.
STATES = np.linspace(-80, 80, 4096, endpoint=False)
FREQUENCIES = 2 * np.pi * np.fft.rfftfreq(len(STATES), STATES[1] - STATES[0])
FIRST_SD = 3


def shifting_levels(n, size, seed, noise=1.0):
    """Data whose level is `size` in the middle third, and zero elsewhere."""
    time = np.arange(n)
    return np.random.default_rng(seed).normal(
        size * ((time > n // 3) & (time <= 2 * n // 3)), noise
    )


def walk(name, n, law, scale, drift=0.0):
    first = pm.Normal.dist(0, FIRST_SD)
    return pm.RandomWalk(
        name, init_dist=first, innovation_dist=STEPS[law](drift, scale), steps=n - 1
    )


def log_likelihood(row_logps, law, scale, drift=0.0):
    """The log integral over a walk, given the rows' log densities shaped (time, state)."""
    step = CHARACTERISTIC[law](scale * FREQUENCIES) * np.exp(-1j * drift * FREQUENCIES)
    chances, total = stats.norm.pdf(STATES, 0, FIRST_SD) * (STATES[1] - STATES[0]), 0.0
    for row in np.exp(row_logps):
        chances = np.maximum(chances, 0) * row
        total += np.log(chances.sum())
        chances = np.fft.irfft(np.fft.rfft(chances / chances.sum()) * step)
    return total


def normal_rows(y, sd):
    return stats.norm.logpdf(y[:, None], STATES, sd)


def over_half_normal(log_likelihood_at, prior_sd, logs):
    """Integrate over a half-normal scale, at evenly spaced `logs` of it."""
    priors = stats.halfnorm.logpdf(np.exp(logs), scale=prior_sd) + logs
    values = [log_likelihood_at(scale) for scale in np.exp(logs)]
    return special.logsumexp(priors + values) + np.log(logs[1] - logs[0])
