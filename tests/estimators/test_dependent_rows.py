"""Rows that are one-step-ahead densities have an evidence, but cannot be left out one by one."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases import assert_right, build, log_quad, run
from scipy import stats

import marglik

SERIES = np.array([0.4, 1.1, 0.7, 1.6, 2.2, 1.5, 2.9, 2.4])


def predictions(series, step_sd):
    """The Kalman filter of a random walk from Normal(0, 1), seen with unit noise."""

    def step(value, mean, variance, _, __, step_sd):
        gain = variance / (variance + 1)
        later = mean + gain * (value - mean), variance * (1 - gain) + step_sd**2
        return *later, mean, pt.sqrt(variance + 1)

    start = [pt.constant(x, dtype="float64") for x in (0, 1, 0, 0)]
    *_, mean, sd = pytensor.scan(step, [series], start, [step_sd], return_updates=False)
    return mean, sd


def in_the_parameters():
    pm.Normal("y", *predictions(pt.as_tensor(SERIES), pm.HalfNormal("sd")), observed=SERIES)


def in_a_written_density():
    def logp(value, step_sd):
        return pm.logp(pm.Normal.dist(*predictions(value, step_sd.mean())), value)

    pm.CustomDist("y", pm.HalfNormal("sd"), logp=logp, observed=SERIES)


def log_evidence(n):
    steps = np.minimum.outer(np.arange(n), np.arange(n))

    def joint(sd):
        covariance = 1 + sd**2 * steps + np.eye(n)
        return stats.halfnorm.pdf(sd) * stats.multivariate_normal.pdf(SERIES[:n], cov=covariance)

    return log_quad(joint, 0, 8)


@pytest.mark.parametrize("define", [in_the_parameters, in_a_written_density])
def test_a_filter_has_an_evidence_and_an_lfo_but_no_loo(define):
    model = build(define)
    assert_right(result := run(model), log_evidence(8))
    assert_right(run(model, "lfo", min_rows=3), log_evidence(8) - log_evidence(3))
    for method in ("loo", "kfold"):
        with pytest.raises(marglik.EvidenceError, match=r"computed from other rows.*'lfo'"):
            run(model, method)
    assert marglik.compare({"filter": result})["elpd_loo"].isna().all()


def test_a_written_density_of_separate_rows_keeps_its_loo():
    def written():
        def logp(value, mu):
            return pm.logp(pm.Normal.dist(mu), value)

        pm.CustomDist("y", pm.Normal("mu"), logp=logp, observed=SERIES)

    n = len(SERIES)
    others = (SERIES.sum() - SERIES) / n
    assert_right(run(written, "loo"), stats.norm.logpdf(SERIES, others, np.sqrt(1 + 1 / n)).sum())


def test_data_that_give_only_a_shape_or_their_own_row_keep_their_loo():
    def define():
        y = pm.Data("data", SERIES)
        pm.Normal("y", pm.Normal("mu"), 1 + 0 * y, observed=y, shape=y.shape)

    assert run(define, "loo").reliable


@pytest.mark.parametrize("lag", [1, 2])
@pytest.mark.parametrize("threshold", [0.5, 1.55, 2.5])
def test_rows_that_depend_on_others_through_a_threshold_are_refused(threshold, lag):
    def logp(value, r):
        above = pt.concatenate([np.zeros(lag), value[:-lag] > threshold])
        return pm.logp(pm.Normal.dist(r * above), value)

    model = build(lambda: pm.CustomDist("y", pm.Normal("r"), logp=logp, observed=SERIES))
    with pytest.raises(marglik.EvidenceError, match=r"computed from other rows.*min_rows"):
        run(model, "loo")
