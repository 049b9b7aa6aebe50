"""The mixed family against SciPy's densities, Gaussian algebra and quadrature."""

import datetime

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import marglik
from marglik import EvidenceError, Target
from marglik.models import linear_gaussian, mixed

GROUP = np.array(list("cabdacbaca"))
INDEX = np.searchsorted(list("abcd"), GROUP)
X = np.array([-1.0, 0.4, 1.2, -0.3, 0.9, 0.1, -0.8, -1.3, 1.5, 0.2])
DESIGN = np.column_stack([np.ones(10), X])
Y = {
    "normal": np.array([-0.4, 1.6, -0.9, 0.3, 2.2, 0.5, 0.1, -0.2, 1.4, 1.0]),
    "bernoulli": np.array([0, 1, 0, 0, 1, 1, 0, 1, 1, 1]),
    "poisson": np.array([0, 4, 1, 0, 6, 2, 0, 1, 3, 3]),
}
MEAN, SD, SCALE, ETA = np.array([0.3, -0.2]), np.array([0.8, 0.6]), np.array([0.9, 0.5]), 3.0
PRIORS = {"prior_mean": MEAN, "prior_sd": SD, "group_scale": SCALE, "eta": ETA}
STRUCTURES = ("none", "intercepts", "slopes", "correlated")
Z = np.array([[0.5, -1.1], [-0.7, 0.2], [1.3, 0.6], [0.1, -0.4]])


def log_likelihood(response, predictor, sd=0.7):
    if response == "normal":
        return stats.norm.logpdf(Y[response], predictor, sd)
    if response == "bernoulli":
        return stats.bernoulli.logpmf(Y[response], special.expit(predictor))
    return stats.poisson.logpmf(Y[response], np.exp(predictor))


def densities(model, **values):
    target = Target(model)
    point = target.from_named({name: np.array([x]) for name, x in values.items()})
    return [float(part[0]) for part in target.log_densities(point)]


def nodes(distribution, n):
    """Gauss-Legendre nodes over nearly all of a prior, with the logs of their weights."""
    low, high = distribution.ppf([1e-9, 1 - 1e-9])
    x, weights = special.roots_legendre(n)
    x = low + (high - low) * (x + 1) / 2
    return x, np.log(weights * (high - low) / 2) + distribution.logpdf(x)


def gaussian_evidence(random):
    """Fixed and group effects by algebra; the sds and the correlation by quadrature."""
    priors = [*map(stats.halfnorm, [0, 0], SCALE), stats.beta(ETA, ETA, -1, 2)]
    used = STRUCTURES.index(random)
    rules = [nodes(p, 24) if i < used else ([0.0], [0.0]) for i, p in enumerate(priors)]
    (a, b, rho), log_weights = (
        np.reshape(np.meshgrid(*part), (3, -1, 1, 1)) for part in zip(*rules, strict=True)
    )
    within = a**2 + rho * a * b * (X[:, None] + X) + b**2 * np.outer(X, X)
    cov = 0.49 * np.eye(10) + DESIGN * SD**2 @ DESIGN.T + within * (INDEX[:, None] == INDEX)
    residual = Y["normal"] - DESIGN @ MEAN
    squares = np.linalg.solve(cov, residual) @ residual
    log_density = -0.5 * (np.linalg.slogdet(2 * np.pi * cov)[1] + squares)
    return special.logsumexp(log_density + log_weights.sum(axis=0).ravel())


def assert_evidence(model, expected):
    result = marglik.estimate(model, random_seed=0, target_se=0.02)
    assert result.value == pytest.approx(expected, abs=4 * result.se + 1e-3)
    assert result.se < 0.05
    return result


@pytest.mark.parametrize(
    ("random", "response"),
    [(random, "normal") for random in STRUCTURES]
    + [("slopes", "bernoulli"), ("correlated", "poisson")],
)
def test_the_model_has_the_stated_density(random, response):
    model = mixed(X, Y[response], GROUP, random, response=response, **PRIORS, noise_shape=3)
    beta, rho = np.array([0.4, 0.7]), -0.6 * (random == "correlated")
    values, prior, effect = {"beta": beta}, stats.norm.logpdf(beta, MEAN, SD).sum(), 0
    if k := min(STRUCTURES.index(random), 2):
        sd, z = np.array([1.2, 0.3])[:k], Z[:, :k]
        values |= {"group_sd": sd.squeeze(), "z": z.squeeze()}
        prior += (stats.halfnorm.logpdf(sd, 0, SCALE[:k]) + np.log(sd)).sum()
        prior += stats.norm.logpdf(z).sum()
        root = np.linalg.cholesky(np.outer(sd, sd) * np.array([[1, rho], [rho, 1]])[:k, :k])
        effect = ((z @ root.T)[INDEX] * DESIGN[:, :k]).sum(axis=1)
    if rho:
        values["unit_correlation"] = (rho + 1) / 2
        lkj = (1 - rho**2) ** (ETA - 1) / special.beta(0.5, ETA)
        prior += np.log(lkj * (1 - rho**2) / 2)  # with the Jacobian of the log odds
    if response == "normal":
        values["variance"] = 0.49
        prior += stats.invgamma.logpdf(0.49, 3, scale=0.5) + np.log(0.49)
    assert {rv.name for rv in model.free_RVs} == set(values)
    likelihood = log_likelihood(response, DESIGN @ beta + effect).sum()
    assert densities(model, **values) == pytest.approx([prior, likelihood])


def test_no_random_effect_is_the_linear_gaussian_model():
    plain = linear_gaussian(DESIGN, Y["normal"], noise=0.7, prior_mean=MEAN, prior_sd=SD)
    exact = marglik.estimate(plain, "exact", n_draws=0).value
    assert gaussian_evidence("none") == pytest.approx(exact)
    assert_evidence(mixed(X, Y["normal"], GROUP, "none", noise=0.7, **PRIORS), exact)


@pytest.mark.slow
@pytest.mark.parametrize("random", ["intercepts", "correlated"])
def test_normal_evidence_matches_gaussian_algebra(random):
    model = mixed(X, Y["normal"], GROUP, random, noise=0.7, **PRIORS)
    posterior = assert_evidence(model, gaussian_evidence(random)).idata["posterior"]
    dims = ("group", "effect") if random == "correlated" else ("group",)
    assert posterior["group_effect"].dims == posterior["z"].dims == ("chain", "draw", *dims)
    assert list(posterior["group"].values) == list("abcd")
    assert list(posterior["term"].values) == ["intercept", "x"]


@pytest.mark.parametrize("response", ["bernoulli", "poisson"])
def test_discrete_evidence_matches_quadrature(response):
    beta, beta_weights = nodes(stats.norm(0.3, 0.8), 40)
    sd, sd_weights = nodes(stats.halfnorm(0, 0.9), 30)
    z, z_weights = nodes(stats.norm(), 120)
    rows = log_likelihood(response, (beta[:, None, None] + np.outer(sd, z))[..., None])
    groups = [special.logsumexp(rows[..., g == INDEX].sum(-1) + z_weights, -1) for g in range(4)]
    expected = special.logsumexp(sum(groups) + beta_weights[:, None] + sd_weights)
    priors = {"prior_mean": 0.3, "prior_sd": 0.8, "group_scale": 0.9}
    assert_evidence(mixed(None, Y[response], GROUP, response=response, **priors), expected)


def test_row_order_and_set_data_give_the_same_density():
    values = {"beta": [0.4, 0.7], "group_sd": [1.2, 0.3], "z": Z, "unit_correlation": 0.2}
    rows = [7, 3, 0, 2, 9, 5]
    built = mixed(X[rows], Y["normal"][rows], GROUP[rows], "correlated", noise=0.7, **PRIORS)
    model = mixed(
        X,
        Y["normal"],
        GROUP,
        "correlated",
        noise=2,
        prior_mean=[0, 0],
        prior_sd=[1, 1],
        group_scale=[1, 1],
    )
    rows.sort()
    data = {"design": DESIGN[rows], "y_obs": Y["normal"][rows], "group_index": INDEX[rows]}
    pm.set_data(data | PRIORS | {"noise_sd": 0.7}, model=model)
    assert densities(model, **values) == pytest.approx(densities(built, **values))


@pytest.mark.parametrize(("wrap", "slope"), [(pd.DataFrame.copy, "dose"), (np.array, 1)])
def test_slope_chooses_the_column(wrap, slope):
    x = wrap(pd.DataFrame({"age": X**2, "dose": X}))
    model = mixed(x, Y["normal"], GROUP, "slopes", slope=slope, noise=0.7)
    assert model.coords["term"][::2] == ("intercept", str(slope))
    _, likelihood = densities(model, beta=[0.0, 1.0, 0.0], group_sd=[1.0, 1.0], z=Z)
    predictor = X**2 + (Z[INDEX] * DESIGN).sum(axis=1)
    assert likelihood == pytest.approx(log_likelihood("normal", predictor).sum())


DAYS = pd.to_datetime(["2020-01-02", "2020-01-01", "2020-01-02"])


@pytest.mark.parametrize(
    ("group", "coords"),
    [
        ([30, 4, 30], [4, 30]),
        (iter([2.5, 1.0, 2.5]), [1.0, 2.5]),
        (pd.Categorical(["b", "a", "b"], ["unused", "a", "b"]), ["a", "b"]),
        (xr.DataArray(["b", "a", "b"]), ["a", "b"]),
        ([("b", 1), ("a", 2), ("b", 1)], ["('a', 2)", "('b', 1)"]),
        ([True, False, True], ["False", "True"]),
        (DAYS, list(DAYS[1:].to_numpy())),
        ([datetime.time(9), datetime.time(8), datetime.time(9)], ["08:00:00", "09:00:00"]),
    ],
)
def test_labels_of_any_kind_are_sorted_and_can_be_saved(group, coords, tmp_path):
    target = Target(mixed(None, [0.1, 0.2, 0.3], group))
    assert list(target.data["group_index"]) == [1, 0, 1]
    idata = target.named_to_idata({"z": np.zeros((1, 1, 2))}, "independent")
    marglik.Estimate(value=0, kind="exact", method="own", idata=idata).to_netcdf(tmp_path / "e.nc")
    assert list(marglik.load(tmp_path / "e.nc").idata["posterior"]["group"].values) == coords


def test_labels_that_print_alike_stay_apart():
    model = mixed(None, [0.1, 0.2, 0.3], ["1", 1, "1"])
    assert model.coords["group"] == ("'1'", "1")
    assert list(Target(model).data["group_index"]) == [0, 1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"random": "nested"}, "random is 'nested'.*'correlated'"),
        ({"response": "gamma"}, "response is 'gamma'.*'poisson'"),
        ({"response": "bernoulli", "y": Y["poisson"]}, "value 4.*0 to 1"),
        ({"response": "poisson"}, "value -0.4"),
        ({"response": "poisson", "y": Y["poisson"], "noise": 1}, "poisson response has none"),
        ({"y": X * np.nan}, "y has a missing"),
        ({"x": X[:4]}, "x has 4 rows and y has 10"),
        ({"x": DESIGN}, "column 0 of x is all ones"),
        ({"x": pd.DataFrame({"intercept": X})}, "its own name"),
        ({"x": None, "random": "slopes"}, "needs a predictor"),
        ({"x": np.column_stack([X, -X]), "random": "slopes"}, "slope is None.*0, 1"),
        ({"slope": "dose"}, "slope is 'dose'.*'x'"),
        ({"slope": X}, "name the one column"),
        ({"group": GROUP[:4]}, "group has 4 rows and y has 10"),
        ({"group": "laboratory"}, "not one column"),
        ({"group": GROUP[:, None]}, "not one column"),
        ({"group": None}, "not one column"),
        ({"group": [[1]] * 10}, "cannot be hashed"),
        ({"group": np.ma.array(INDEX, mask=INDEX == 0)}, "masked label"),
        ({"group": [None, *GROUP[1:]]}, "missing label"),
        ({"group": X * np.nan}, "missing label"),
        ({"group": [("a", np.nan)] * 10}, "missing label"),
        ({"prior_sd": [1, 2, 3]}, "one number or 2"),
        ({"group_scale": 0}, "group_scale has the value 0"),
        ({"eta": -1}, "eta has the value -1"),
        ({"noise": "student_t"}, "noise is 'student_t'"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(EvidenceError, match=message):
        mixed(**{"x": X, "y": Y["normal"], "group": GROUP} | change)
