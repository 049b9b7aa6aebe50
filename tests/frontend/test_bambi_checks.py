"""A Bambi model is scored only if Bambi built what its formula and its priors say."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import assert_right
from scipy import special, stats

import marglik
from marglik import EvidenceError
from marglik.frontend import bambi_models
from marglik.frontend.bambi_models import as_pymc, identity_of

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"random_seed": 0, "progressbar": False}
RNG, N = np.random.default_rng(0), 48
ROW = np.arange(N)
FRAME = pd.DataFrame(
    {
        "y": RNG.normal(size=N),
        "x": RNG.normal(10, 1, N),
        "z": RNG.normal(size=N),
        "w": RNG.uniform(1, 3, N),
        "k": RNG.poisson(3, N) + 1,
        "m": RNG.poisson(3, N),
        "n": 20,
        "share": RNG.uniform(0.1, 0.9, N),
        "yes": ROW % 5 < 2,
        "g": np.array([*"uvwxyz"])[ROW % 6],
        "h": ROW % 4,
        "f": np.array([*"abc"])[ROW // 16],
        "two": np.array([*"pq"])[ROW // 6 % 2],
        "grade": pd.Categorical(RNG.integers(0, 4, N), ordered=True),
        "status": np.array(["none", "right", "none", "left"])[ROW % 4],
    }
)


def normal(mu=0, sigma=1, **more):
    return bambi.Prior("Normal", mu=mu, sigma=sigma, **more)


def half(sigma=1):
    return bambi.Prior("HalfNormal", sigma=sigma)


def model_of(formula, frame=FRAME, **options):
    return bambi.Model(bambi.Formula(*formula.split(";")), frame, **options)


OWN = {"Intercept": normal(), "common": normal(), "sigma": half()}
ORDINARY = [
    ("y ~ 1", {}),
    ("y ~ 0 + f", {}),
    ("y ~ x * f + x:z + offset(w)", {}),
    ("y ~ x + offset(2)", {"center_predictors": False}),
    ("y ~ x", {"auto_scale": False}),
    ("y ~ bs(x, df=4) + poly(z, 2) + scale(w)", {}),
    ("y ~ x + (x + z|g) + (1|h)", {}),
    ("y ~ (f|g) + (two|h)", {"noncentered": False}),
    ("y ~ (0 + f|g) + (1|g:two) + (1|n)", {}),
    ("y ~ (0 + x:two|g) + (0 + bs(z, df=4)|h) + (center(x)|f)", {}),
    ("y ~ hsgp(x, m=5, c=1.5) + hsgp(z, m=4, c=2, by=two)", {}),
    ("y ~ x + (1|g); sigma ~ z + (1|g)", {}),
    ("y ~ x; sigma ~ 1", {"family": "t"}),
    (
        "y ~ x + f",
        {"priors": {"f": normal([0, 1], [1, 2]), "x": bambi.Prior("Laplace", mu=0, b=1)}},
    ),
    (
        "y ~ x",
        {"priors": {"x": bambi.Prior("TruncatedNormal", mu=0, sigma=1, lower=0), "sigma": 2}},
    ),
    ("y ~ f", {"priors": {"f": bambi.Prior("MvNormal", mu=np.zeros(2), cov=np.eye(2))}}),
    ("y ~ (1|g)", {"priors": {"1|g": normal(normal(), half())}, "noncentered": False}),
    ("y ~ x", {"potentials": [("x", lambda x: -(x**2))]}),
    ("yes ~ x + (1|g)", {"family": "bernoulli", "link": "probit"}),
    ("p(k, n) ~ x + (z|g)", {"family": "binomial"}),
    ("f ~ 1", {"family": "categorical"}),
    ("f ~ x + two + g + (z|h)", {"family": "categorical"}),
    ("f ~ g", {"family": "categorical", "priors": {"g": normal(0, np.arange(1.0, 6))}}),
    ("c(k, m, n) ~ x + (1|g)", {"family": "multinomial"}),
    ("c(k, m, n) ~ x", {"family": "dirichlet_multinomial"}),
    ("grade ~ x + (1|g)", {"family": "cumulative"}),
    ("grade ~ 1", {"family": "cumulative"}),
    ("grade ~ f", {"family": "sratio"}),
    ("m ~ x; psi ~ z", {"family": "zero_inflated_poisson"}),
    ("censored(y, status) ~ x", {}),
    ("censored(k, status) ~ x", {"family": "poisson"}),
    ("truncated(y, -5, 5) ~ x", {}),
    ("truncated(y, lb=-5) ~ x", {"priors": OWN}),
    ("truncated(k, lb=1) ~ x", {"family": "poisson"}),
    ("weighted(y, w) ~ x", {}),
    ("weighted(y, w) ~ x; sigma ~ z", {}),
    ("weighted(k, w) ~ x", {"family": "negativebinomial"}),
    ("weighted(share, w) ~ x", {"family": "beta"}),
    ("weighted(share, w) ~ x", {"family": "weibull"}),
    ("weighted(y, w) ~ x", {"priors": {"sigma": 1.0}}),
]


@pytest.mark.parametrize(("formula", "options"), ORDINARY, ids=[each[0] for each in ORDINARY])
def test_an_ordinary_model_passes(formula, options):
    model = model_of(formula, **options)
    try:
        model.build()
    except TypeError:  # Bambi 0.21 cannot build a Gaussian process on every PyMC
        assert "hsgp" in formula
        with pytest.raises(EvidenceError, match="Bambi cannot build"):
            as_pymc(model)
    else:
        assert isinstance(as_pymc(model), pm.Model)


def test_single_precision_far_from_zero_passes():
    frame = pd.concat([FRAME] * 200, ignore_index=True)
    frame = frame.assign(x=frame["x"] + 2e4, z=frame["z"] + 2e4).astype({"x": "f4", "z": "f4"})
    as_pymc(model_of("y ~ x + z + offset(x) + (z|g)", frame))


def test_aliases_pass():
    model = model_of("y ~ x + f + (x|g)")
    names = {"y": "score", "x": "slope", "f": "kind", "Intercept": "a", "1|g": "u", "sigma": "sd"}
    model.set_alias(names)
    assert identity_of(as_pymc(model)) == identity_of(as_pymc(model_of("y ~ x + f + (x|g)")))


@pytest.mark.parametrize("formula", ["y ~ (x|g) + (f|h)", "y ~ (0 + x:z|g)"])
def test_the_sparse_product_passes(formula, monkeypatch):
    if not hasattr(bambi.config, "SPARSE_DOT"):
        pytest.skip("This release of Bambi has no sparse product.")
    monkeypatch.setattr(bambi.config, "SPARSE_DOT", True)
    as_pymc(model_of(formula))


def group_evidence(y, design):
    """With unit noise, and effects whose sd is half-normal."""
    sd = np.arange(0.01, 5, 0.02)
    each = [
        stats.multivariate_normal(cov=np.eye(N) + s**2 * design @ design.T).logpdf(y) for s in sd
    ]
    return special.logsumexp(each + stats.halfnorm.logpdf(sd), b=0.02)


GROUPS = pd.get_dummies(FRAME["g"]).to_numpy(float)


def test_the_slope_of_a_product_is_right_or_refused_and_the_way_out_is_right():
    priors = {"group_specific": normal(0, half()), "sigma": 1.0}
    frame = FRAME.assign(wz=FRAME["w"] * FRAME["z"])
    right = group_evidence(FRAME["y"], GROUPS * frame[["wz"]].to_numpy())
    try:
        model, refusal = as_pymc(model_of("y ~ 0 + (0 + w:z|g)", priors=priors)), None
    except EvidenceError as error:
        model, refusal = model_of("y ~ 0 + (0 + wz|g)", frame, priors=priors), str(error)
    assert refusal is None or "'w:z|g' differently" in refusal
    assert_right(marglik.estimate(model, target_se=0.03, **QUIET), right)


@pytest.mark.parametrize("copies", [1, 1000])
@pytest.mark.parametrize("formula", ["y ~ x + (0 + w:z|g)", "y ~ x; sigma ~ (1 + w:z|g)"])
def test_only_the_term_at_fault_is_named_however_many_rows_there_are(formula, copies):
    if not hasattr(bambi.config, "SPARSE_DOT"):
        pytest.skip("This release of Bambi builds the term rightly.")
    with pytest.raises(EvidenceError, match=r"built '(sigma_)?w:z\|g' differently"):
        as_pymc(model_of(formula, pd.concat([FRAME] * copies, ignore_index=True)))


def test_the_effects_of_a_factor_on_a_categorical_response_are_refused():
    with pytest.raises(EvidenceError, match=r"'two\|g' differently.*0 and 1"):
        as_pymc(model_of("f ~ (0 + two|g)", family="categorical"))


def test_any_other_predictor_is_noticed():
    model = model_of("y ~ x + z")
    model.build()
    model.center_predictors = False
    with pytest.raises(EvidenceError, match="'x', 'z' differently"):
        as_pymc(model)


def test_formulas_that_dropped_other_rows_are_refused():
    frame = FRAME.assign(x=FRAME["x"].mask(ROW == 0), z=FRAME["z"].mask(ROW == 40))
    with pytest.raises(EvidenceError, match="do not pair up"):
        as_pymc(model_of("y ~ x; sigma ~ z", frame, dropna=True))
    as_pymc(model_of("y ~ x + z; sigma ~ x + z", frame, dropna=True))


@pytest.mark.parametrize(
    "prior",
    [
        normal(2, half()),
        normal(1e-6, half(1e-7)),
        normal(normal(), half()),
        normal(0, half(half())),
        normal(0, half(), transform=pm.distributions.transforms.ordered),
        bambi.Prior("StudentT", nu=3, mu=0, sigma=half()),
        bambi.Prior("Normal", dist=pm.LogNormal, mu=0, sigma=half()),
    ],
    ids=str,
)
def test_a_prior_that_the_noncentred_form_loses_is_refused(prior):
    with pytest.raises(EvidenceError, match="noncentered=False"):
        as_pymc(model_of("y ~ (1|g)", priors={"1|g": prior}))
    with pytest.raises(EvidenceError, match="noncentered=False"):
        as_pymc(model_of("y ~ 1; sigma ~ (1|g)", priors={"sigma": {"1|g": prior}}))
    as_pymc(model_of("y ~ (1|g)", priors={"1|g": prior}, noncentered=False))


def test_the_centred_form_keeps_the_mean():
    priors = {"1|g": normal(2, half()), "sigma": 1.0}
    model = model_of("y ~ 0 + (1|g)", priors=priors, noncentered=False)
    result = marglik.estimate(model, target_se=0.03, **QUIET)
    assert_right(result, group_evidence(FRAME["y"] - 2, GROUPS))


def test_a_prior_that_changed_after_the_build_is_refused():
    model = model_of("y ~ x", priors={"x": normal()})
    model.build()
    marglik.compat.bambi_parameters(model)[1][0].terms["x"].prior.update(sigma=3)
    with pytest.raises(EvidenceError, match="another prior for 'x'"):
        as_pymc(model)


def test_a_horseshoe_is_a_horseshoe_or_is_refused():
    model = model_of("y ~ f", priors={"f": bambi.Prior("Horseshoe")})
    model.build()
    built = model.backend.model
    at = {built["f_raw"]: [2.0, 2.0], built["f_lam"]: [2.0, 2.0], built["f_tau"]: 2.0}
    if built["f"].eval(at, mode="FAST_COMPILE")[0] == 8:
        as_pymc(model)
    else:
        with pytest.raises(EvidenceError, match="upgrade Bambi"):
            as_pymc(model)


@pytest.mark.parametrize(
    ("formula", "frame", "cause"),
    [
        ("y ~ f * two", FRAME.query("f != 'c' or two != 'q'"), r"cell 'f\[c\]:two\[q\]' is empty"),
        ("y ~ (0 + n|g)", FRAME, "column 'n' is constant"),
        ("y ~ np.log(m)", FRAME, "not finite"),
        ("truncated(y, lb=-5) ~ x", FRAME, "one side only"),
        ("constrained(y, ub=5) ~ 1", FRAME, "one side only"),
        ("n ~ x", FRAME, "'n' is constant"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_cause_of_an_undefined_default_prior_is_named(formula, frame, cause):
    with pytest.raises(EvidenceError, match=f"default priors.*{cause}"):
        as_pymc(model_of(formula, frame, extra_namespace={"np": np}))


@pytest.mark.parametrize(
    ("formula", "family", "cause"),
    [
        ("censored(y, x, status) ~ 1", "gaussian", "interval censoring"),
        ("weighted(share, w) ~ 1", "gamma", "wrong places"),
        ("weighted(w, k) ~ 1", "poisson", "cut to a whole number"),
        ("truncated(k, lb=0.5) ~ 1", "poisson", "bound 0.5"),
    ],
)
def test_a_response_that_is_misread_is_refused(formula, family, cause):
    with pytest.raises(EvidenceError, match=cause):
        as_pymc(model_of(formula, family=family))


def test_counts_with_fractional_weights_have_their_evidence():
    model = model_of("weighted(k, w) ~ 1", family="poisson", priors={"Intercept": normal()})
    grid, step = np.linspace(0, 3, 2001, retstep=True)
    terms = stats.poisson.logpmf(FRAME["k"], np.exp(grid[:, None])) @ FRAME["w"].to_numpy()
    right = special.logsumexp(terms + stats.norm.logpdf(grid), b=step)
    assert_right(marglik.estimate(model, **QUIET), right)


def test_a_potential_that_is_added_later_counts():
    model = model_of("y ~ x")
    assert as_pymc(model) is as_pymc(model)
    pm.Potential("pull", -(model.backend.model["x"] ** 2), model=model.backend.model)
    assert len(as_pymc(model).potentials) == 1
    assert identity_of(as_pymc(model)) is None


@pytest.mark.parametrize(
    ("formula", "is_said"),
    [("y ~ (1 + x|g)", True), ("y ~ (0 + f|g)", True), ("y ~ (1|g) + (0 + x|h)", False)],
)
def test_uncorrelated_effects_get_a_note(formula, is_said):
    notes = bambi_models.notes(as_pymc(model_of(formula)))
    assert (bambi_models.UNCORRELATED in notes) == is_said


def test_two_ways_to_write_one_model_share_a_digest():
    def digest(formula, **options):
        return identity_of(as_pymc(model_of(formula, **options)))

    assert digest("y ~ (1 + x|g)") == digest("y ~ (0 + x|g) + (1|g)", noncentered=False)
    assert digest("y ~ x * z + w") == digest("y ~ w + z + x + z:x")
    different = [
        digest("y ~ x"),
        digest("y ~ z"),
        digest("y ~ x", family="t"),
        digest("y ~ x", priors={"x": normal()}),
        digest("y ~ x", center_predictors=False),
        digest("y ~ x + offset(z)"),
        digest("y ~ x + (1|g)"),
        digest("y ~ x + (1|h)"),
        digest("y ~ x; sigma ~ 1"),
        digest("grade ~ x", family="cumulative"),
        digest("grade ~ x", family="cumulative", link="probit"),
    ]
    assert len(set(different) - {None}) == len(different)
    model = as_pymc(model_of("y ~ x"))
    assert identity_of(marglik.restrict(model, model["x"] > 0)) is None


@pytest.mark.parametrize("term", ["np.exp(-z**2)", "I(2**z**2)"])
def test_a_power_that_bambi_misreads_is_refused(term):
    with pytest.raises(EvidenceError, match="put the power in brackets"):
        as_pymc(bambi.Model(f"y ~ {term}", FRAME))
    assert "y" in as_pymc(bambi.Model("y ~ np.exp(-(z**2))", FRAME))
