"""A narrow signal at an unknown position or period, beside other parameters that can hide it.

Each model is Gaussian given the position, so its evidence is a sum over a fine grid of positions.
"""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import assert_right, run
from scipy import special, stats

import marglik

# The prior sd of the signal's amplitude.
AMPLITUDE_SD = 5.0


def line(x, at, xp):
    return xp.exp(-0.5 * ((x - at) / 0.001) ** 2)


def transit(x, at, xp):
    return 1.0 * (abs(x - at) < 0.001)


def wave(x, at, xp):
    return xp.sin(900 * at * x)


def given_background(y, covariance, x, shape, n_positions=20_000):
    """The log evidence of a Gaussian background plus one signal, with a uniform position."""
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    positions = (np.arange(n_positions) + 0.5) / n_positions
    signals = AMPLITUDE_SD * shape(x, positions[:, None], np) @ whitening.T
    precisions, fits = 1 + np.sum(signals**2, axis=1), signals @ (whitening @ y)
    log_factors = fits**2 / precisions / 2 - np.log(precisions) / 2
    background = stats.multivariate_normal(cov=covariance).logpdf(y)
    return background + special.logsumexp(log_factors) - np.log(n_positions)


def signal(x, shape):
    return pm.Normal("amplitude", 0, AMPLITUDE_SD) * shape(x, pm.Uniform("at", 0, 1), pt)


def scaled(values, signal_to_noise):
    return signal_to_noise * values / np.linalg.norm(values)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "n_terms"), [(transit, 12), (line, 3)])
def test_a_narrow_signal_on_a_vague_background_is_found(shape, n_terms, seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 1000)
    basis = np.cos(np.pi * np.outer(x, np.arange(n_terms)))
    y = rng.normal(basis.sum(axis=1) + scaled(shape(x, 0.6123, np), 6))

    def define():
        background = pt.dot(basis, pm.Normal("weights", 0, 20, shape=n_terms))
        pm.Normal("y", background + signal(x, shape), 1, observed=y)

    result = run(define, target_se=0.05, random_seed=seed)
    truth = given_background(y, np.eye(len(x)) + 400 * basis @ basis.T, x, shape)
    assert_right(result, truth, 0.1)
    assert any("ripples" in note for note in result.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "signal_to_noise", "n_groups", "route"),
    [(wave, 10, 150, "collapsed"), (line, 10, 150, "collapsed"), (wave, 4, 20, "smc + bridge")],
)
def test_group_effects_are_integrated_out_only_if_one_peak_holds_the_mass(
    shape, signal_to_noise, n_groups, route
):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(n_groups), 4)
    x = rng.random(len(group))
    y = rng.normal(rng.normal(size=n_groups)[group] + scaled(shape(x, x[0], np), signal_to_noise))

    def define():
        pm.Normal(
            "y", pm.Normal("effects", shape=n_groups)[group] + signal(x, shape), 1, observed=y
        )

    result = run(define, target_se=0.05)
    covariance = np.eye(len(x)) + (group == group[:, None])
    assert_right(result, given_background(y, covariance, x, shape), 0.15)
    assert result.method == f"auto ({route})"


def assert_right_or_flagged(define, truth, seed):
    with warnings.catch_warnings(action="ignore", category=marglik.UnreliableWarning):
        result = run(define, target_se=0.05, random_seed=seed, max_seconds=12)
    assert not result.reliable or abs(result.value - truth) < 4 * result.se + 0.005, (result, truth)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_trend_that_absorbs_a_second_line_does_not_pass_for_the_evidence(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 150)

    def broad_line(x, at, xp):
        return line(x / 6, at / 6, xp)

    lines = 3 * broad_line(x, 0.3, np) + 3 * broad_line(x, 0.7, np)
    y = rng.normal(np.cumsum(rng.normal(0, 0.3, len(x))) + lines, 0.1)

    def define():
        trend = pt.cumsum(pm.Normal("steps", 0, 0.3, shape=len(x)))
        pm.Normal("y", trend + signal(x, broad_line), 0.1, observed=y)

    times = 1 + np.arange(len(x))
    covariance = 0.09 * np.minimum.outer(times, times) + 0.01 * np.eye(len(x))
    assert_right_or_flagged(define, given_background(y, covariance, x, broad_line), seed)


@pytest.mark.slow
def test_every_copy_of_a_phase_with_a_vague_prior_is_counted():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(15), 10)
    x = rng.uniform(0, 2 * np.pi, len(group))
    y = rng.normal(rng.normal(size=15)[group] + np.sin(x + 1))

    def define():
        season = pt.sin(x + pm.Normal("phase", 0, 10))
        pm.Normal("y", pm.Normal("effects", shape=15)[group] + season, 1, observed=y)

    # Wrapped onto one period, so wide a prior is uniform.
    phases = np.linspace(0, 2 * np.pi, 500, endpoint=False)[:, None]
    noise = stats.multivariate_normal(cov=np.eye(len(x)) + (group == group[:, None]))
    truth = special.logsumexp(noise.logpdf(y - np.sin(x + phases))) - np.log(len(phases))
    assert_right(run(define, target_se=0.05), truth, 0.1)
