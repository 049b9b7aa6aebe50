"""From a distribution's Op back to the call of PyMC's constructor that gives the same density.

An Op often has other parameters than its constructor, or has them in another order. So each Op is
known by its exact class, and nothing is assumed of a class that is not listed here.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, NamedTuple

import pymc as pm
from pymc.distributions.multivariate import LKJCorrRV
from pytensor.graph import Constant
from pytensor.tensor.random.op import RandomVariable

from marglik.frontend.graph.distributions import base_of
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.pymc_private import HurdleRV, LKJCholeskyCovRV
from marglik.frontend.reference_priors import ReferenceRV
from marglik.frontend.wording import numerals
from marglik.frontend.wording.reading import (
    Unwritable,
    bare,
    draws,
    inlined,
    is_generator,
    operation,
    sources,
    value,
)

# The constructor's name for each parameter of the Op, in the Op's order. A parameter that is
# called "_" is one that the constructor derives from the others.
PARAMETERS = {
    "AR": "rho sigma init_dist steps",
    "AsymmetricLaplace": "b kappa mu",
    "Bernoulli": "p",
    "Beta": "alpha beta",
    "BetaBinomial": "n alpha beta",
    "Binomial": "n p",
    "CAR": "mu W alpha tau _",
    "Categorical": "p",
    "Cauchy": "alpha beta",
    "Censored": "dist lower upper",
    "DiracDelta": "c",
    "Dirichlet": "a",
    "DirichletMultinomial": "n a",
    "DiscreteUniform": "lower upper",
    "DiscreteWeibull": "q beta",
    "EulerMaruyama": "init_dist steps *sde_pars",
    "ExGaussian": "mu sigma nu",
    "Exponential": "scale",
    "Flat": "",
    "Gamma": "alpha scale",
    "GARCH11": "omega alpha_1 beta_1 initial_vol _ steps",
    "Geometric": "p",
    "Gumbel": "mu beta",
    "HalfCauchy": "beta",
    "HalfFlat": "",
    "HalfNormal": "_ sigma",
    "HalfStudentT": "nu sigma",
    "HyperGeometric": "good bad n",
    "ICAR": "W sigma zero_sum_stdev",
    "Interpolated": "x_points pdf_points _",
    "InverseGamma": "alpha beta",
    "KroneckerNormal": "mu sigma *covs",
    "Kumaraswamy": "a b",
    "Laplace": "mu b",
    "LKJCholeskyCov": "n eta sd_dist",
    "LKJCorr": "n eta",
    "Logistic": "mu s",
    "LogNormal": "mu sigma",
    "MatrixNormal": "mu rowchol colchol",
    "Mixture": "w *comp_dists",
    "Moyal": "mu sigma",
    "Multinomial": "n p",
    "MvNormal": "mu cov",
    "MvStudentT": "nu mu scale",
    "NegativeBinomial": "n p",
    "Normal": "mu sigma",
    "Pareto": "alpha m",
    "Poisson": "mu",
    "PolyaGamma": "h z",
    "RandomWalk": "init_dist innovation_dist steps",
    "Rice": "b sigma",
    "SkewNormal": "mu sigma alpha",
    "SkewStudentT": "a b mu sigma",
    "StickBreakingWeights": "alpha K",
    "StudentT": "nu mu sigma",
    "Triangular": "lower c upper",
    "Truncated": "dist lower upper",
    "TruncatedNormal": "mu sigma lower upper",
    "Uniform": "lower upper",
    "VonMises": "mu kappa",
    "Wald": "mu lam alpha",
    "Weibull": "alpha beta",
    "Wishart": "nu V",
    "ZeroSumNormal": "sigma shape",
}
# These parameters are vectors or matrices whose shapes matter even if all their entries are equal.
_ARRAYS = {"rho", "W", "cov", "covs", "chol", "V", "scale_chol", "w", "x_points", "pdf_points"}
_ARRAYS |= {"rowcov", "rowchol", "colcov", "colchol"}
_ARRAYS_OF = {
    "CAR": {"mu"},
    "Categorical": {"p"},
    "Dirichlet": {"a"},
    "DirichletMultinomial": {"a"},
    "KroneckerNormal": {"mu"},
    "Multinomial": {"p"},
    "MvGaussianRandomWalk": {"mu", "tau"},
    "MvNormal": {"tau"},
    "MvStudentT": {"scale", "tau"},
    "MvStudentTRandomWalk": {"mu", "scale", "tau"},
}
# What each constructor that takes a precision in place of sigma calls it.
_PRECISIONS = dict.fromkeys(("AR", "HalfNormal", "LogNormal", "Normal", "SkewNormal"), "tau")
_PRECISIONS |= dict.fromkeys(("HalfStudentT", "SkewStudentT", "StudentT"), "lam")
_WALKS = {
    "Normal": "GaussianRandomWalk",
    "MvNormal": "MvGaussianRandomWalk",
    "MvStudentT": "MvStudentTRandomWalk",
}
# pymc.dims censors with a plain clip before PyMC 6.5, and with an Op of its own since.
_LABELLED_CENSORING = ("Clip", "DimCensoredRV")
_ZERO_INFLATED = ("Poisson", "Binomial", "NegativeBinomial")


class Call(NamedTuple):
    """A constructor's name and keyword arguments. Each is a variable, a list, a call or text."""

    name: str
    arguments: dict[str, Any]

    def broadcasts(self, parameter: str) -> bool:
        """Whether one number means the same to a parameter as an array of that number."""
        return parameter not in _ARRAYS and parameter not in _ARRAYS_OF.get(self.name, ())


def call_of(variable: Tensor, named: Collection[Tensor]) -> Call | None:
    """The call that makes a distribution, if it is one of PyMC's. `named` variables stay whole."""
    node = variable.owner
    if operation(variable) in _LABELLED_CENSORING:
        dist, lower, upper = node.inputs[:3]
        if draws(dist) and dist not in named:
            # A side that has no bound may be clipped at the variable itself.
            bounds = {
                key: x for key, x in {"lower": lower, "upper": upper}.items() if x is not dist
            }
            return Call("Censored", {"dist": dist, **bounds})
    if isinstance(op_of(variable), ReferenceRV):
        return Call("Flat", {})
    if (name := _constructors().get(type(op_of(variable)))) is None:
        return None
    parameters = parameters_of(variable)
    if name == "Truncated":
        parameters = [base_of(node), *node.inputs[-2:]]
    names = PARAMETERS[name].split()
    if names and names[-1].startswith("*"):
        parameters = [*parameters[: len(names) - 1], parameters[len(names) - 1 :]]
    if len(names) != len(parameters):
        raise Unwritable
    pairs = zip(names, parameters, strict=True)
    call = Call(name, {key.lstrip("*"): parameter for key, parameter in pairs if key != "_"})
    if name in _PRECISIONS:
        call = _with_precision(call, named)
    return _CONVERSIONS[name](call, op_of(variable), named) if name in _CONVERSIONS else call


def op_of(variable: Tensor) -> Any:
    """A distribution's Op, which ``pymc.dims`` wraps in another."""
    return getattr(variable.owner.op, "core_op", variable.owner.op)


def parameters_of(variable: Tensor) -> list[Tensor]:
    """The inputs of a distribution's Op, without its generators and its size."""
    node, op = variable.owner, variable.owner.op
    inputs = [x for x in node.inputs if not is_generator(x)]
    if hasattr(op, "extra_dims"):  # The lengths of these axes are the size in pymc.dims.
        n_lengths = len(op.extra_dims)
        return inputs[n_lengths:] if hasattr(op, "core_op") else inputs[: len(inputs) - n_lengths]
    has_size = isinstance(op, RandomVariable) or "[size]" in (
        getattr(op, "extended_signature", None) or ""
    )
    return inputs[1:] if has_size else inputs


def definition_of(variable: Tensor) -> Tensor | None:
    """What a CustomDist's `dist` returns, if PyMC derives the density from that."""
    return inlined(variable) if getattr(variable.owner.op, "inline_logprob", False) else None


@cache
def _constructors() -> dict[type, str]:
    """The constructor's name for each class of Op."""
    hidden = {LKJCorrRV: "LKJCorr", LKJCholeskyCovRV: "LKJCholeskyCov"}
    public = {getattr(pm, name).rv_type: name for name in PARAMETERS if name not in hidden.values()}
    return {**public, **hidden, HurdleRV: "Mixture"}


def _replacing(call: Call, old: str, **new: Any) -> Call:
    """The call with `new` arguments in the place of an old one."""
    arguments: dict[str, Any] = {}
    for key, argument in call.arguments.items():
        arguments |= new if key == old else {key: argument}
    return Call(call.name, arguments)


def _operands(variable: Tensor, kind: str, named: Collection[Tensor]) -> list[Tensor]:
    """The inputs of a variable's Op if it is of that kind, and otherwise an empty list."""
    variable = bare(variable, named)
    if variable in named or operation(variable) != kind:
        return []
    return [bare(x, named) for x in variable.owner.inputs]


def _is(variable: Tensor, number: float) -> bool:
    variable = bare(variable)
    return isinstance(variable, Constant) and bool((variable.data == number).all())


def _with_precision(call: Call, named: Collection[Tensor]) -> Call:
    """Undo PyMC's ``sigma = abs(tau) ** -0.5 * sign(tau)``."""
    if len(factors := _operands(call.arguments["sigma"], "Mul", named)) == 2:
        power, sign = _operands(factors[0], "Pow", named), _operands(factors[1], "Sign", named)
        if power and sign and _is(power[1], -0.5) and _operands(power[0], "Abs", named) == sign:
            return _replacing(call, "sigma", **{_PRECISIONS[call.name]: sign[0]})
    return call


def _with_rate(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    """Undo the reciprocal that makes the Op's scale from the constructor's rate."""
    scale, rate = call.arguments["scale"], "lam" if call.name == "Exponential" else "beta"
    if inverted := _operands(scale, "Reciprocal", named):
        return _replacing(call, "scale", **{rate: inverted[0]})
    if (quotient := _operands(scale, "TrueDiv", named)) and _is(quotient[0], 1):
        return _replacing(call, "scale", **{rate: quotient[1]})
    if not any(map(draws, sources(scale))):
        return _replacing(
            call, "scale", **{rate: numerals.array(1 / value(scale), broadcasts=True)}
        )
    return call if call.name == "Exponential" else _replacing(call, "scale", beta=1 / scale)


def _with_population(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    good, bad, n = call.arguments.values()
    total = good.astype("int64") + bad.astype("int64")  # Small constants have 8 bits.
    return Call(call.name, {"N": total, "k": good, "n": n})


def _with_matrix_as_given(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    """Undo the product or the inverse that makes a covariance from `chol` or `tau`."""
    key = "cov" if call.name == "MvNormal" else "scale"
    if inverted := _operands(call.arguments[key], "MatrixInverse", named):
        return _replacing(call, key, tau=inverted[0])
    factors = _operands(call.arguments[key], "Dot", named)
    if factors and _operands(factors[1], "DimShuffle", named) == factors[:1]:
        *batch, rows, columns = range(factors[0].ndim)
        if list(factors[1].owner.op.new_order) == [*batch, columns, rows]:
            return _replacing(call, key, chol=factors[0])
    return call


def _with_covariances(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    """Undo the Cholesky factorisations that MatrixNormal and PyMC 6's Wishart make."""
    if call.name == "Wishart" and not isinstance(op, RandomVariable):
        call = _replacing(call, "V", scale_chol=call.arguments["V"])
    for factor, matrix in {"rowchol": "rowcov", "colchol": "colcov", "scale_chol": "V"}.items():
        if factor not in call.arguments:
            continue
        factorised = _operands(call.arguments[factor], "Cholesky", named)
        if factorised and op_of(bare(call.arguments[factor], named)).lower:
            call = _replacing(call, factor, **{matrix: factorised[0]})
    return call


def _with_constant(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    return Call(call.name, {**call.arguments, "constant": "True"}) if op.constant_term else call


def _with_equation(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    function = getattr(op.sde_fn, "__name__", "")
    equation = function if function.isidentifier() else "a function in the model's code"
    return Call(call.name, {"dt": op.dt, "sde_fn": equation, **call.arguments})


def _with_zero_sum_axes(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    axes = {"n_zerosum_axes": str(op.ndim_supp)} if op.ndim_supp > 1 else {}
    sigma = call.arguments["sigma"]
    while sigma not in named and operation(sigma) in ("ExpandDims", "Transpose"):
        sigma = sigma.owner.inputs[0]  # These are axes that pymc.dims adds.
    lengths = numerals.shape(value(call.arguments["shape"]).ravel())
    return Call(call.name, {"sigma": sigma, **axes, "shape": lengths})


def _as_named_walk(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    step = call_of(call.arguments["innovation_dist"], named)
    if (
        step is None
        or step.name not in _WALKS
        or (step.name == "Normal" and "tau" in step.arguments)
    ):
        return call
    rest = _replacing(call, "innovation_dist").arguments
    return Call(_WALKS[step.name], {**step.arguments, **rest})


def _as_named_mixture(call: Call, op: Any, named: Collection[Tensor]) -> Call:
    """Give hurdle and zero-inflated distributions their names. They are mixtures to PyMC."""
    weights, components = call.arguments.values()
    if len(components) == 1:  # The components then lie along an axis of one distribution.
        along, lengths = call_of(components[0], named), components[0].type.shape
        if along and op_of(components[0]).ndim_supp == 0 and None not in lengths:
            along.arguments["shape"] = numerals.shape(lengths)
        return _replacing(call, "comp_dists", comp_dists=along or components[0])
    zero, rest = (call_of(component, named) for component in components[:2])
    if isinstance(op, HurdleRV):
        family = "Hurdle"
        if rest and rest.name == "Truncated":
            rest = call_of(rest.arguments["dist"], named)
    else:
        family = "ZeroInflated"
        has_zero = zero and zero.name == "DiracDelta" and _is(zero.arguments["c"], 0)
        if not (len(components) == 2 and has_zero and rest and rest.name in _ZERO_INFLATED):
            return call
    if rest is None:
        raise Unwritable
    listed = _operands(weights, "MakeVector", named)
    psi = listed[1] if listed else weights[..., 1]
    return Call(family + rest.name, {"psi": psi, **rest.arguments})


_CONVERSIONS: dict[str, Callable[[Call, Any, Collection[Tensor]], Call]] = {
    "AR": _with_constant,
    "EulerMaruyama": _with_equation,
    "Exponential": _with_rate,
    "Gamma": _with_rate,
    "HyperGeometric": _with_population,
    "MatrixNormal": _with_covariances,
    "Mixture": _as_named_mixture,
    "MvNormal": _with_matrix_as_given,
    "MvStudentT": _with_matrix_as_given,
    "RandomWalk": _as_named_walk,
    "Wishart": _with_covariances,
    "ZeroSumNormal": _with_zero_sum_axes,
}
