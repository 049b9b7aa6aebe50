"""The evidence is that of the normalised prior, whatever PyMC's density integrates to."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases import (
    Y,
    assert_right,
    build,
    failed,
    gaussian_evidence,
    location_evidence,
    log_quad,
    observe,
    run,
)
from pymc.distributions import transforms
from scipy import special, stats

import marglik
from marglik.compat import PYMC_5

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
DEGREE = np.diag(PATH.sum(axis=0))
PAIRS = np.array([[0.5, 0.8], [-1.0, -0.4], [0.2, -0.3]])
ONES = np.ones((3, 3))


def ordered_evidence(means):
    def log_sorted(centres, sd):
        low, middle, high = (stats.norm(centre, sd) for centre in centres)
        return log_quad(lambda x: low.cdf(x) * middle.pdf(x) * high.sf(x), -10, 10)

    joint = gaussian_evidence(np.eye(3), means) + log_sorted((means + Y) / 2, 0.5**0.5)
    return joint - log_sorted(means, 1)


def ordered(means):
    observe(pm.Normal("x", means, 1, transform=transforms.ordered, initval=np.arange(3.0)))


def correlated(r):
    pm.Normal("v", r * PAIRS[:, 0], pt.sqrt(1 - r**2), observed=PAIRS[:, 1])


def correlation_evidence(shape):
    """One LKJ correlation is a symmetric Beta on (-1, 1)."""
    prior, (u, v) = stats.beta(shape, shape, -1, 2), PAIRS.T
    return log_quad(
        lambda r: prior.pdf(r) * stats.norm.pdf(v, r * u, np.sqrt(1 - r * r)).prod(), -1, 1
    )


def cholesky_cov(sd_dist):
    correlated(pm.LKJCholeskyCov("x", n=2, eta=2.0, sd_dist=sd_dist)[1][0, 1])


def icar_evidence():
    """PyMC's ICAR lacks a factor sigma**-2 here, which tilts the prior of sigma."""

    def tilted(s):
        return stats.lognorm.pdf(s, 0.4) * s**2

    def given(s):
        return np.exp(gaussian_evidence(np.linalg.inv((DEGREE - PATH) / s**2 + 1 / 0.3**2)))

    return log_quad(lambda s: tilted(s) * given(s), 0.05, 20) - log_quad(tilted, 0.05, 20)


def von_mises_evidence():
    resultant = abs(2 * np.exp(3j) + np.exp(1j * (Y + 2)).sum())
    return np.log(special.i0(resultant) / special.i0(2) / (2 * np.pi * special.i0(1)) ** 3)


def in_float32():
    with pytensor.config.change_flags(floatX="float32"):
        observe(pm.HalfNormal("x"))


SPREAD = np.array([-1.0, 0.0, 1.0])
CORRECTED = {
    "ordered": (lambda: ordered(np.zeros(3)), lambda: ordered_evidence(np.zeros(3))),
    "ordered with spread means": (lambda: ordered(SPREAD), lambda: ordered_evidence(SPREAD)),
    "log transform": (
        lambda: observe(pm.Normal("x", transform=transforms.log, initval=1.0)),
        lambda: location_evidence(stats.norm.pdf, 0, 12),
    ),
    "interval in place of the default": (
        lambda: observe(pm.Uniform("x", -3, 3, default_transform=transforms.Interval(-1, 2))),
        lambda: location_evidence(lambda x: 1, -1, 2),
    ),
    "chained log transforms": (
        lambda: observe(pm.HalfNormal("x", transform=transforms.log, initval=2.0)),
        lambda: location_evidence(stats.norm.pdf, 1, 12),
    ),
    "CAR": (
        lambda: observe(pm.CAR("x", mu=np.zeros(3), W=PATH, alpha=0.5, tau=2.0)),
        lambda: gaussian_evidence(np.linalg.inv(2 * DEGREE - PATH)),
    ),
    "ICAR": (
        lambda: observe(pm.ICAR("x", W=PATH, sigma=pm.LogNormal("s", 0, 0.4), zero_sum_stdev=0.1)),
        icar_evidence,
    ),
    "hand-written density": (
        lambda: observe(pm.CustomDist("x", logp=lambda value: -(value**2) / 2)),
        lambda: gaussian_evidence(ONES),
    ),
    "hand-written density on a Flat dist": (
        lambda: observe(
            pm.CustomDist("x", dist=lambda size: pm.Flat.dist(size=size), logp=lambda x: -x * x / 2)
        ),
        lambda: gaussian_evidence(ONES),
    ),
    "signed LKJ deviations": (
        lambda: cholesky_cov(pm.Normal.dist(0, 1, shape=2)),
        lambda: correlation_evidence(2),
    ),
    "a parent out of range": (
        lambda: pm.Normal("y", pm.Normal("x", 0, pm.Normal("s", 1, 1)), 1, observed=1.0),
        lambda: (
            log_quad(lambda s: stats.norm.pdf(s, 1) * stats.norm.pdf(1, 0, np.hypot(1, s)), 0, 12)
            - stats.norm.logcdf(1)
        ),
    ),
}
OTHERS = {
    "LKJCorr": (
        lambda: correlated(pm.LKJCorr("x", n=3, eta=2.0)[0 if PYMC_5 else (1, 0)]),
        lambda: correlation_evidence(2.5),
    ),
    "LKJCholeskyCov": (
        lambda: cholesky_cov(pm.LogNormal.dist(0, 0.4, shape=2)),
        lambda: correlation_evidence(2),
    ),
    "circular": (
        lambda: pm.VonMises("y", pm.VonMises("x", 3.0, 2.0), 1.0, observed=Y + 2),
        von_mises_evidence,
    ),
    "parameter check": (
        lambda: pm.Bernoulli("y", pm.Uniform("p", 0, 1.5), observed=[1, 1, 1]),
        lambda: np.log(1 / 4 / 1.5),
    ),
    "no transform": (
        lambda: observe(pm.HalfNormal("x", default_transform=None)),
        lambda: location_evidence(stats.norm.pdf, 0, 12),
    ),
    "largest of three draws": (
        lambda: observe(pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=3).max())),
        lambda: location_evidence(lambda x: stats.norm.pdf(x) * special.ndtr(x) ** 2, -9, 9),
    ),
    "float32": (in_float32, lambda: location_evidence(stats.norm.pdf, 0, 12)),
    "imputed": (
        lambda: pm.Normal("y", pm.Normal("x"), 1, observed=np.append(Y, np.nan)),
        lambda: gaussian_evidence(ONES),
    ),
    "zero sum": (
        lambda: observe(pm.ZeroSumNormal("x", sigma=2, shape=3)),
        lambda: gaussian_evidence(4 * (np.eye(3) - 1 / 3)),
    ),
    "random walk": (
        lambda: observe(pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), steps=2)),
        lambda: gaussian_evidence(np.minimum.outer([1, 2, 3], [1, 2, 3])),
    ),
    "censored observations": (
        lambda: pm.Censored("y", pm.Normal.dist(pm.Normal("x")), None, 2.0, observed=[*Y, 2.0]),
        lambda: (
            location_evidence(lambda x: stats.norm.pdf(x) * special.ndtr(x - 2), -9, 9)
            + stats.norm.logcdf(-(2**0.5))
        ),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CORRECTED)
def test_a_lost_constant_is_corrected_and_shown(name):
    define, truth = CORRECTED[name]
    result = run(define)
    assert_right(result, truth())
    (correction,) = (check for check in result.checks if check.name == "log prior mass")
    assert abs(correction.value) > 0.05
    tilted = name in ("ICAR", "a parent out of range")
    assert any("depend on a parent" in note for note in result.notes) == tilted


@pytest.mark.slow
@pytest.mark.parametrize("name", OTHERS)
def test_priors_that_look_dangerous(name):
    define, truth = OTHERS[name]
    result = run(define)
    if name == "LKJCorr" and pm.__version__.startswith("6.3."):  # its density lacks a Jacobian
        assert failed(result) == {"wrong LKJ densities"}
    else:
        assert_right(result, truth())


def test_a_potential_is_prior_only_when_listed():
    model = build(lambda: (x := pm.Normal("x"), pm.Potential("penalty", -1.5 * x**2), observe(x)))
    as_prior, as_likelihood = run(model, prior_potentials=["penalty"]), run(model)
    assert_right(as_prior, gaussian_evidence(ONES / 4))
    assert_right(as_likelihood, gaussian_evidence(ONES / 4) - np.log(2))
    assert "'penalty' was counted as likelihood" in " ".join(as_likelihood.notes)
    assert "counted as likelihood" not in " ".join(as_prior.notes)


def test_a_potential_can_make_a_flat_prior_proper():
    model = build(lambda: (x := pm.Flat("x"), pm.Potential("shape", -(x**2) / 2), observe(x)))
    assert_right(run(model, prior_potentials="shape"), gaussian_evidence(ONES))


def test_the_correction_reaches_other_methods_and_adds_its_error():
    result = run(CORRECTED["hand-written density"][0], "laplace")
    assert result.se > 0
    assert_right(result, gaussian_evidence(ONES))


REFUSED = {
    "Flat": (lambda: observe(pm.Flat("x")), "'x' is improper"),
    "HalfFlat": (lambda: observe(pm.HalfFlat("x")), "'x' is improper"),
    "flat start": (
        lambda: observe(pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), steps=2)),
        "'x' is improper",
    ),
    "disconnected ICAR": (
        lambda: observe(pm.ICAR("x", W=np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]]))),
        "'x' is improper",
    ),
    "slowly divergent": (
        lambda: observe(pm.CustomDist("x", logp=lambda value: -pt.log1p(abs(value)))),
        "'x' is improper",
    ),
    "censored": (
        lambda: observe(pm.Censored("x", pm.Normal.dist(), -1, 1)),
        "'x' has point masses",
    ),
    "clipped": (
        lambda: observe(
            pm.CustomDist("x", dist=lambda size: pm.Normal.dist(size=size).clip(-1, 1))
        ),
        "'x' has point masses",
    ),
    "no density": (
        lambda: pm.CustomDist("y", pm.Normal("x"), random=lambda x, rng, size: x, observed=1.0),
        "no log density",
    ),
    "hurdle": (lambda: observe(pm.HurdleGamma("x", 0.6, 2, 1)), "'x' has point masses"),
    "total_size": (
        lambda: pm.Normal("y", pm.Normal("x"), observed=Y, total_size=30),
        "'y' has total_size",
    ),
    "minibatch": (
        lambda: pm.Normal(
            "y", pm.Normal("x"), observed=pm.Minibatch(Y, batch_size=2), total_size=3
        ),
        "'y' has total_size or a minibatch",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_variable(name):
    define, message = REFUSED[name]
    with pytest.raises(marglik.EvidenceError, match=message):
        run(define)


def test_wishart_is_right_or_refused():
    model = build(
        lambda: pm.MvNormal(
            "y", np.zeros(2), tau=pm.Wishart("x", nu=5, V=np.eye(2)), observed=PAIRS
        )
    )
    if PYMC_5:
        with pytest.raises(marglik.EvidenceError, match="'x' is a Wishart"):
            run(model)
    else:
        gammas = special.multigammaln(4, 2) - special.multigammaln(2.5, 2)
        log_det = np.linalg.slogdet(np.eye(2) + PAIRS.T @ PAIRS)[1]
        assert_right(run(model), gammas - 3 * np.log(np.pi) - 4 * log_det)


def test_an_improper_prior_can_be_allowed():
    result = run(lambda: observe(pm.Flat("x")), allow_improper=["x"])
    assert_right(result, log_quad(lambda x: stats.norm.pdf(Y, x).prod(), -12, 12))
    assert result.allow_improper == ("x",)


def test_an_improper_posterior_is_flagged():
    result = run(
        lambda: (pm.Flat("idle"), observe(pm.Normal("x"))), allow_improper=["idle"], max_seconds=3
    )
    assert "improper posteriors" in failed(result)


def test_an_observed_density_without_its_constant_is_flagged():
    result = run(lambda: pm.CAR("y", np.zeros(3), PATH, 0.5, pm.Gamma("tau", 5, 5), observed=Y))
    assert "unnormalised likelihoods" in failed(result)


@pytest.mark.parametrize("option", ["allow_improper", "prior_potentials"])
def test_unknown_names_are_refused(option):
    with pytest.raises(marglik.EvidenceError, match=f"{option} lists 'z'"):
        run(lambda: observe(pm.Normal("x")), **{option: ["z"]})


def test_default_transforms_are_recognised():
    """This pins the private PyMC function on which the audit rests."""
    model = build(
        lambda: (
            pm.Uniform("a", 0, pm.Gamma("b", 2, 1)),
            pm.Dirichlet("c", np.ones(3)),
            pm.ZeroSumNormal("d", shape=3),
            pm.Truncated("e", pm.Gamma.dist(2, 1), lower=1),
            pm.Uniform("cut", default_transform=transforms.Interval(0.1, 0.9)),
        )
    )
    assert list(marglik.Target(model).structure.suspects) == ["cut"]


def test_a_truncated_prior_that_pymc_fails_to_draw_from_is_integrated_all_the_same():
    model = build(lambda: observe(pm.Truncated("x", pm.Poisson.dist(1.0), lower=9) - 9))
    k = np.arange(9, 60)
    terms = stats.poisson.logpmf(k, 1) + stats.norm.logpdf(Y, k[:, None] - 9).sum(axis=1)
    assert_right(run(model), special.logsumexp(terms) - stats.poisson.logsf(8, 1))
    with pytest.raises(marglik.EvidenceError, match="do not follow the prior of 'x'"):
        run(model, "prior_mc")


def test_a_wide_ordered_prior_is_proper():
    def define():
        ordered = {"transform": transforms.ordered, "initval": [-1e6, 1e6]}
        observe(pm.Normal("x", 0, 1e6, shape=2, **ordered).sum() / 1e6)

    truth = stats.multivariate_normal(cov=np.eye(3) + 2).logpdf(Y)
    assert_right(run(define), truth)
