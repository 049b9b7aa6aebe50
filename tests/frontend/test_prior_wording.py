"""The text of a prior, read as Python, gives back the prior's density."""

import inspect

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor.graph import rewrite_graph
from pytensor.tensor.random.basic import NormalRV

import marglik
from marglik.frontend.graph.numpy_mode import MODE, without_compiler
from marglik.frontend.priors import in_words
from marglik.frontend.wording import numerals, writer

pytestmark = pytest.mark.filterwarnings("ignore")

COV = np.array([[2.0, 0.5], [0.5, 1.5]])
CHOL = np.array([[1.5, 0.0], [0.25, 0.75]])
PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
SERIES = [0.3, -0.2, 0.6, 0.1]
WALK = [[0.3, -0.2], [0.6, 0.1], [0.2, 0.9]]
IS_PYMC_5 = pm.__version__.startswith("5.")
transforms = pm.distributions.transforms


def drift(x, rate):
    return -rate * x, 0.7


def shifted(mu, size):
    return 2 + pm.math.exp(pm.Normal.dist(mu, 0.5, size=size))


def start():
    return pm.Normal.dist(0.5, 2.5)


def starts():
    return pm.MvNormal.dist([0.5, 0.1], 3 * COV)


# Each case is a point and the constructor's arguments, which differ so that a swap shows.
CASES = {
    "AR": [
        (SERIES, {"rho": [0.4, 0.4], "sigma": 0.7, "init_dist": start, "steps": 2}),
        (SERIES, {"rho": [0.2, 0.6], "tau": 3, "init_dist": start, "constant": True, "shape": 4}),
    ],
    "AsymmetricLaplace": [(0.4, {"kappa": 2, "mu": 0.3, "b": 5}), (1, {"q": 0.2, "mu": 0, "b": 3})],
    "Bernoulli": [(1, {"p": 0.3}), (1, {"logit_p": 0.3})],
    "Beta": [(0.4, {"alpha": 2, "beta": 5}), (0.4, {"mu": 0.3, "sigma": 0.1})],
    "BetaBinomial": [(2, {"alpha": 2, "beta": 3, "n": 7})],
    "Binomial": [(2, {"n": 7, "p": 0.3})],
    "CAR": [
        (SERIES[:3], {"mu": np.zeros(3), "W": W, "alpha": 0.4, "tau": 2})
        for W in (PATH, scipy.sparse.csr_matrix(PATH.astype(float)))
    ],
    "Categorical": [(1, {"p": [0.25] * 4}), (1, {"logit_p": [0.1, 0.5, 2]})],
    "Cauchy": [(0.4, {"alpha": 2, "beta": 5})],
    "Censored": [(x, {"dist": start, "lower": None, "upper": 2}) for x in (0.4, 2.0)],
    "ChiSquared": [(0.4, {"nu": 5})],
    "CustomDist": [(3.0, {"args": [0.3], "dist": shifted})],
    "DiracDelta": [(3, {"c": 3})],
    "Dirichlet": [([0.2, 0.3, 0.5], {"a": [2, 2, 2]}), (np.full(40, 1 / 40), {"a": [2] * 40})],
    "DirichletMultinomial": [([1, 4], {"n": 5, "a": [2, 3]})],
    "DiscreteUniform": [(3, {"lower": 2, "upper": 9})],
    "DiscreteWeibull": [(2, {"q": 0.7, "beta": 1.5})],
    "EulerMaruyama": [
        (SERIES, {"dt": 0.1, "sde_fn": drift, "sde_pars": [3.0], "init_dist": start, "steps": 3})
    ],
    "ExGaussian": [(0.4, {"mu": 0.3, "sigma": 2, "nu": 5})],
    "Exponential": [(0.4, {"lam": 3}), (0.4, {"scale": 3})],
    "Flat": [(0.4, {})],
    "GARCH11": [
        (SERIES, {"omega": 0.5, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1.5, "steps": 3})
    ],
    "Gamma": [(0.4, {"alpha": 2, "beta": 5}), (0.4, {"mu": 2, "sigma": 3})],
    "GaussianRandomWalk": [(SERIES, {"mu": 0.1, "sigma": 0.7, "init_dist": start, "shape": 4})],
    "Geometric": [(2, {"p": 0.3})],
    "Gumbel": [(0.4, {"mu": 2, "beta": 5})],
    "HalfCauchy": [(0.4, {"beta": 5})],
    "HalfFlat": [(0.4, {})],
    "HalfNormal": [(0.4, {"sigma": 3}), (0.4, {"tau": 3})],
    "HalfStudentT": [(0.4, {"nu": 4, "sigma": 3}), (0.4, {"nu": 4, "lam": 3})],
    "HurdleGamma": [(x, {"psi": 0.3, "alpha": 2, "beta": 5}) for x in (0.0, 0.4)],
    "HurdleLogNormal": [(0.4, {"psi": 0.3, "mu": 2, "sigma": 5})],
    "HurdleNegativeBinomial": [(2, {"psi": 0.3, "mu": 2, "alpha": 5})],
    "HurdlePoisson": [([2, 0], {"psi": np.array([0.3, 0.6]), "mu": 4})],
    "HyperGeometric": [(4, {"N": 200, "k": 110, "n": 9})],
    "ICAR": [([0.3, -0.2, -0.1], {"W": PATH, "sigma": 2, "zero_sum_stdev": 0.01})],
    "Interpolated": [(0.4, {"x_points": np.arange(4.0), "pdf_points": np.array([1, 3, 2, 1.0])})],
    "InverseGamma": [(0.4, {"alpha": 2, "beta": 5}), (0.4, {"mu": 2, "sigma": 3})],
    "KroneckerNormal": [(SERIES, {"mu": np.zeros(4), "covs": [COV, COV + 1], "sigma": 0.3})],
    "Kumaraswamy": [(0.4, {"a": 2, "b": 5})],
    "LKJCholeskyCov": [
        (
            [1.5, 0.25, 0.75],
            {"n": 2, "eta": 3, "sd_dist": lambda: pm.Exponential.dist(4), "compute_corr": False},
        )
    ],
    "LKJCorr": [([0.6] if IS_PYMC_5 else [[1, 0], [0.6, 0.8]], {"n": 2, "eta": 3})],
    "Laplace": [(0.4, {"mu": 2, "b": 5})],
    "LogNormal": [(0.4, {"mu": 2, "sigma": 5})],
    "Logistic": [(0.4, {"mu": 2, "s": 5})],
    "LogitNormal": [(0.4, {"mu": 2, "sigma": 5}), (0.4, {"mu": 2, "tau": 5})],
    "MatrixNormal": [(WALK[:2], {"mu": COV, "rowcov": pt.as_tensor(COV), "colchol": CHOL})],
    "Mixture": [
        (0.4, {"w": [0.5, 0.5], "comp_dists": lambda: [start(), pm.Exponential.dist(3)]}),
        (2, {"w": [0.2, 0.8], "comp_dists": lambda: pm.Poisson.dist([1, 4])}),
        (2, {"w": [0.2, 0.8], "comp_dists": lambda: pm.Poisson.dist([4, 4])}),
    ],
    "Moyal": [(0.4, {"mu": 2, "sigma": 5})],
    "Multinomial": [([1, 4], {"n": 5, "p": [0.5, 0.5]})],
    "MvGaussianRandomWalk": [
        (WALK, {"mu": np.zeros(2), "chol": CHOL, "init_dist": starts, "steps": 2})
    ],
    "MvNormal": [
        (WALK[0], {"mu": [1, 2], "cov": COV}),
        (WALK[0], {"mu": 0, "tau": COV}),
        (WALK[0], {"mu": 0, "cov": pt.diag(pt.as_tensor([2.0, 3.0]))}),
        (WALK[0], {"mu": [1, 2], "chol": CHOL.T, "lower": False}),
        (np.ones(9), {"mu": np.zeros(9), "cov": 3 * np.eye(9)}),
    ],
    "MvStudentT": [(WALK[0], {"nu": 4, "mu": [1, 2], key: COV}) for key in ("scale", "tau")],
    "MvStudentTRandomWalk": [
        (WALK, {"nu": 4, "mu": np.zeros(2), "scale": COV, "init_dist": starts, "steps": 2})
    ],
    "NegativeBinomial": [(2, {"mu": 2, "alpha": 5}), (2, {"n": 4, "p": 0.3})],
    "Normal": [(0.4, {"mu": 2, "sigma": 5}), (COV, {"mu": [[1], [2]], "tau": [3, 4]})],
    "NormalMixture": [(0.4, {"w": [0.2, 0.8], "mu": [1, 2], "sigma": [3, 4]})],
    "OrderedLogistic": [(1, {"eta": 0.3, "cutpoints": [-1, 2]})],
    "OrderedMultinomial": [([1, 3, 1], {"eta": 0.3, "cutpoints": [-1, 2], "n": 5})],
    "OrderedProbit": [(1, {"eta": 0.3, "cutpoints": [-1, 2], "sigma": 3})],
    "Pareto": [(6.0, {"alpha": 2, "m": 5})],
    "Poisson": [(2, {"mu": 5})],
    "PolyaGamma": [(0.4, {"h": 2, "z": 5})],
    "RandomWalk": [
        (SERIES, {"init_dist": start, "innovation_dist": lambda: pm.Laplace.dist(1, 2), "steps": 3})
    ],
    "Rice": [(0.4, {"nu": 2, "sigma": 5})],
    "SkewNormal": [(0.4, {"alpha": 3, "mu": 2, "sigma": 5})],
    "SkewStudentT": [(0.4, {"a": 3, "b": 4, "mu": 2, "sigma": 5})],
    "StickBreakingWeights": [([0.2, 0.3, 0.5], {"alpha": 3, "K": 2})],
    "StudentT": [(0.4, {"nu": 3, "mu": 2, "sigma": 5}), (0.4, {"nu": 3, "mu": 2, "lam": 5})],
    "Triangular": [(0.4, {"lower": 0, "upper": 10, "c": 3})],
    "Truncated": [
        (0.4, {"dist": lambda: pm.Exponential.dist(3), "upper": 2}),
        (0.4, {"dist": start, "lower": 0}),
        (0.4, {"dist": lambda: pm.Weibull.dist(2, 3), "lower": 0.1, "upper": 2}),
    ],
    "TruncatedNormal": [(0.4, {"mu": 2, "sigma": 5, "lower": -1, "upper": 3})],
    "Uniform": [(1234567.2, {"lower": 1234567.1, "upper": 1234567.3})],
    "VonMises": [(0.4, {"mu": 2, "kappa": 5})],
    "Wald": [(0.4, {"mu": 2, "lam": 5, "alpha": 0.1}), (0.4, {"mu": 2, "phi": 5})],
    "Weibull": [(0.4, {"alpha": 2, "beta": 5})],
    "Wishart": [(COV, {"nu": 4, "V": COV + 1})],
    "ZeroInflatedBinomial": [(0, {"psi": 0.3, "n": 7, "p": 0.4})],
    "ZeroInflatedNegativeBinomial": [(0, {"psi": 0.3, "mu": 2, "alpha": 5})],
    "ZeroInflatedPoisson": [(0, {"psi": 0.3, "mu": 2})],
    "ZeroSumNormal": [
        ([0.3, -0.2, -0.1], {"sigma": 2, "shape": 3}),
        ([[1, -1], [-1, 1]], {"sigma": 2, "n_zerosum_axes": 2, "shape": (2, 2)}),
    ],
}
WITHOUT_A_CASE = {
    "Continuous": "a base class",
    "Discrete": "a base class",
    "Distribution": "a base class",
    "SymbolicRandomVariable": "a base class",
    "DensityDist": "another name for CustomDist",
    "Lognormal": "another name for LogNormal",
    "Simulator": "a distribution without a density",
    "WishartBartlett": "a function that adds other distributions to the model",
}


def made(constructor, arguments, name="x"):
    """The variable. A nested distribution is given as a function, so that each use has its own."""
    given = {
        key: x() if inspect.isfunction(x) and not inspect.signature(x).parameters else x
        for key, x in arguments.items()
    }
    return constructor(name, *given.pop("args", ()), **given)


def lines(model, potentials=()):
    return in_words(marglik.Target(model, potentials))


def texts(model):
    return dict(line.split(" ~ ") for line in lines(model) if " ~ " in line)


def rebuilt(text):
    """The distribution that a text stands for."""

    def constructor(name):
        def build(**arguments):
            for key, x in arguments.items():
                if isinstance(x, list) and not hasattr(x[0], "owner"):
                    arguments[key] = np.array(x)
            if name == "LKJCholeskyCov":
                arguments["compute_corr"] = False
            return getattr(pm, name).dist(**arguments)

        return build

    names = {name: constructor(name) for name in CASES}
    return eval(text, {**names, "exp": pt.exp, "eye": np.eye, "full": np.full, "drift": drift})


def log_density(rv, point):
    logp = rewrite_graph(pm.logp(rv, np.asarray(point, dtype=rv.dtype)), include=["useless"])
    return logp.eval(mode=MODE)


def test_every_distribution_of_pymc_has_a_case():
    assert set(pm.distributions.__all__) - set(WITHOUT_A_CASE) == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_a_distribution_is_rebuilt_from_its_text(name):
    for point, arguments in CASES[name]:
        with without_compiler():
            with pm.Model() as model:
                made(getattr(pm, name), arguments)
                pm.Normal("y", observed=0.0)
            text = texts(model)["x"]
            if name == "PolyaGamma":  # Its density needs a package that PyMC does not install.
                assert text == "PolyaGamma(h=2, z=5)"
                continue
            right = log_density(model["x"], point)
            assert np.isfinite(right).all()
            assert log_density(rebuilt(text), point) == pytest.approx(right, rel=1e-4), text


@pytest.mark.parametrize("name", sorted(set(dir(pmd)) & set(CASES)))
def test_a_labelled_variable_has_the_text_of_a_plain_one(name):
    def vector(*values):
        return pmd.as_xtensor(np.array(values), dims=["k"])

    matrix = pmd.as_xtensor(COV, dims=["k", "l"])
    special = {
        "Categorical": ({"p": [0.2, 0.8]}, {"p": vector(0.2, 0.8), "core_dims": "k"}),
        "Censored": (CASES[name][0][1], {"dist": lambda: pmd.Normal.dist(0.5, 2.5), "upper": 2}),
        "CustomDist": None,
        "Dirichlet": ({"a": [2, 2]}, {"a": vector(2.0, 2.0), "core_dims": "k"}),
        "LKJCorr": ({"n": 2, "eta": 3}, {"eta": 3, "core_dims": ("k", "l"), "dims": ("k", "l")}),
        "Multinomial": (
            {"n": 3, "p": [0.2, 0.8]},
            {"n": 3, "p": vector(0.2, 0.8), "core_dims": "k"},
        ),
        "MvNormal": (
            {"mu": [1, 2], "cov": COV},
            {"mu": vector(1.0, 2.0), "cov": matrix, "core_dims": ("k", "l")},
        ),
        "ZeroSumNormal": ({"sigma": 3, "shape": 2}, {"sigma": 3, "core_dims": "k", "dims": "k"}),
    }
    arguments = special.get(name, (CASES[name][0][1], {**CASES[name][0][1], "dims": ("l", "k")}))
    if arguments is None:
        pytest.skip("A labelled CustomDist takes other functions than a plain one.")
    with pm.Model(coords={"k": range(2), "l": range(2)}) as model:
        made(getattr(pm, name), arguments[0], "plain")
        made(getattr(pmd, name), arguments[1], "labelled")
        pm.Normal("y", observed=0.0)
    found = texts(model)
    assert found["labelled"] == found["plain"]


def test_parents_are_given_by_name():
    with pm.Model(coords={"group": range(3), "time": range(5)}) as model:
        a, b = (
            pm.Exponential("a", pm.Data("rate", 2.0)),
            pm.HalfNormal("b", [1, 2, 3], dims="group"),
        )
        spread = pm.Deterministic("spread", pm.math.sqrt(pm.Deterministic("total", a + b.sum())))
        pm.Normal("c", -(a - 1) / (2 * b[0]), tau=a)
        pm.Gamma("d", 2, a)
        pm.Exponential("e", scale=spread)
        pm.Dirichlet("f", a * np.ones(3))
        chol, _, _ = pm.LKJCholeskyCov("g", 2, 3, pm.HalfNormal.dist(a))
        pm.MvNormal("h", 0, chol=chol)
        pm.GaussianRandomWalk("i", 0, a, init_dist=pm.Normal.dist(0, 2), dims="time")
        pm.ZeroSumNormal("j", a, dims="group")
        pm.Uniform("k", -a, a)
        pm.Normal("l", pt.zeros_like(b), pt.sort(b))
        pmd.Gamma("m", 2, pmd.Exponential("n", 3.0) * 2, dims="group")
        pm.ZeroInflatedPoisson("o", pm.Beta("p", 1, 2), a)
        pm.Normal("y", a, 2, observed=np.array([0.5, np.nan]))
    assert set(lines(model)) == {
        "a ~ Exponential(lam=2)",
        "b ~ HalfNormal(sigma=[1, 2, 3])",
        "c ~ Normal(mu=-(a - 1) / (2 * b[0]), tau=a)",
        "d ~ Gamma(alpha=2, beta=a)",
        "e ~ Exponential(scale=spread)",
        "f ~ Dirichlet(a=a * [1, 1, 1])",
        "g ~ LKJCholeskyCov(n=3, eta=2, sd_dist=HalfNormal(sigma=a))",
        "h ~ MvNormal(mu=0, chol=a function of g)",
        "i ~ GaussianRandomWalk(mu=0, sigma=a, init_dist=Normal(mu=0, sigma=2), steps=4)",
        "j ~ ZeroSumNormal(sigma=a, shape=3)",
        "k ~ Uniform(lower=-a, upper=a)",
        "l ~ Normal(mu=0, sigma=a function of b)",
        "m ~ Gamma(alpha=2, beta=n * 2)",
        "n ~ Exponential(lam=3)",
        "o ~ ZeroInflatedPoisson(psi=p, mu=a)",
        "p ~ Beta(alpha=1, beta=2)",
        "y_unobserved ~ Normal(mu=a, sigma=2)",
        "total = a + sum(b)",
        "spread = sqrt(total)",
        "rate = 2",
    }


def test_the_text_follows_set_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 2 * pm.Data("sd", [1.0, 2.0])), observed=[0, 1.0])
        assert lines(model) == ("mu ~ Normal(mu=0, sigma=[2, 4])",)
        pm.set_data({"sd": [3.0, 4.0]})
        assert lines(model) == ("mu ~ Normal(mu=0, sigma=[6, 8])",)


@pytest.mark.parametrize(
    ("name", "arguments", "effect"),
    [
        ("Normal", {"transform": transforms.ordered}, "ordered (ascending)"),
        ("HalfNormal", {"transform": transforms.ordered}, "ordered (ascending)"),
        ("Uniform", {"transform": transforms.ordered}, "ordered (ascending)"),
        (
            "Normal",
            {"transform": transforms.Ordered(positive=True, ascending=False)},
            "positive and ordered (descending)",
        ),
        (
            "TruncatedNormal",
            {"upper": 1, "transform": transforms.ordered},
            "ordered (ascending) after its Interval transform",
        ),
        ("Normal", {"transform": transforms.log}, "restricted to Interval(lower=0)"),
        ("Normal", {"transform": transforms.Interval(upper=2)}, "restricted to Interval(upper=2)"),
        (
            "Uniform",
            {"default_transform": transforms.Interval(0.25, 1)},
            "restricted to Interval(lower=0.25, upper=1)",
        ),
        (
            "HalfNormal",
            {"transform": transforms.Interval(1, 2)},
            "restricted to Interval(lower=1, upper=2) after its Log transform",
        ),
        ("HalfNormal", {"default_transform": transforms.log_exp_m1}, ""),
        ("HalfNormal", {"default_transform": None}, ""),
    ],
)
def test_a_transform_that_cuts_or_orders_is_told(name, arguments, effect):
    with pm.Model() as model:
        pm.Normal("y", getattr(pm, name)("x", shape=2, **arguments), observed=[0.0, 1.0])
    assert texts(model)["x"].partition(")")[2].removeprefix(", ") == effect


def test_potentials_are_told_with_their_formulas():
    with pm.Model() as model:
        a, b = pm.Normal("a"), pm.Normal("b", shape=2)
        pm.Potential("cut", pt.switch((a > 0) & ((b[0] < 1) | (b.sum() > 2)), 0, -np.inf))
        pm.Potential("penalty", pt.switch(a > 1, 0, -3.0))
        pm.Normal("y", a, observed=0.0)
    assert lines(model, ["cut", "penalty"])[2:] == (
        "restricted to a > 0 and (b[0] < 1 or sum(b) > 2)",
        "times the exponential of the Potential penalty, which is switch(a > 1, 0, -3)",
    )


def test_what_cannot_be_written_is_said_in_words():
    class _OtherRV(NormalRV):
        """An Op that may give its inputs any meaning."""

    def squared(size):
        x = pm.Normal.dist(size=size)
        return x * x

    with pm.Model() as model:
        pm.CustomDist("a", 2.0, logp=lambda x, rate: -rate * abs(x))
        model.register_rv(_OtherRV()(1.0, 2.0), "b")
        pm.Normal("c", np.arange(100.0))
        pm.MvNormal("d", 0, pt.as_tensor(np.eye(300)) @ np.ones((300, 300)) + np.eye(300))
        pm.CustomDist("e", dist=squared)
        pm.Normal("y", observed=0.0)
    assert texts(model) == {
        "a": "CustomDist_a, as its own code defines it from the inputs 2",
        "b": "Other, as its own code defines it from the inputs 1, 2",
        "c": "Normal(mu=100 values between 0 and 99, sigma=1)",
        "d": "MvNormal(mu=0, cov=fixed values that are not shown)",
        "e": "CustomDist_e, as its own code defines it",
    }


def test_a_fault_in_the_writing_loses_no_estimate(monkeypatch):
    monkeypatch.setattr(writer, "call_of", lambda *_: 1 / 0)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=0.0)
    assert lines(model) == ("mu ~ a distribution that only the model's code can give",)


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (0.1 + 0.2, "0.3"),
        (1 / 3, "0.333333"),
        (2450000.12345, "2450000.12345"),
        (1e6 + 1 / 3, "1000000.333"),
        (1 - 1e-7 / 3, "0.999999966666667"),
        (np.float32(0.1), "0.1"),
        (-0.0, "0"),
    ],
)
def test_a_number_keeps_the_digits_that_matter(number, text):
    assert numerals.number(number) == text
