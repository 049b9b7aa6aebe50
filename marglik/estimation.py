"""`estimate`: one model, one method, one result with its checks."""

from __future__ import annotations

import inspect
import math
import pkgutil
import warnings
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from numbers import Real
from typing import Any, TypeAlias

import pymc as pm
from threadpoolctl import ThreadpoolController

from marglik import estimators, inputs
from marglik.cells.batch import Batch
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.estimators._caveats import caveats
from marglik.estimators._prior_mass import normalise
from marglik.estimators._states import with_checked_sums
from marglik.frontend import Target, digests, fidelity, priors
from marglik.frontend.formula import formula_of
from marglik.frontend.roles import Roles
from marglik.frontend.trace import posterior_points, with_rows
from marglik.garbage import young_only
from marglik.numerics.budget import Budget
from marglik.numerics.integral import Integral
from marglik.numerics.precision import double_precision
from marglik.progress import progress_bar
from marglik.provenance import versions
from marglik.results import EVIDENCE_KINDS, Check, Estimate
from marglik.results.display import with_link
from marglik.seeds import Seed, generator

Method: TypeAlias = str | Callable[..., Estimate]

_SUPPLIED = ("rng", "budget")
RAN_OUT = "Part of the work was cut short by max_seconds, so the same seed may give another number."
UNCHECKED = (
    "The estimator returned no checks, so nothing shows that it converged; give its Estimate at "
    "least one Check, such as one on the effective sample size."
)


@young_only()
@double_precision()
def estimate(
    model: pm.Model | Target,
    method: Method = "auto",
    *,
    idata: InferenceData | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    target_se: float | None = None,
    max_seconds: float = 120,
    max_evaluations: float | None = None,
    prior_potentials: Iterable[str] = (),
    allow_improper: Iterable[str] = (),
    likelihood_potentials: Iterable[str] = (),
    n_starts: int | None = None,
    log_likelihood: bool = True,
    **options: Any,
) -> Estimate:
    """Estimate a model's log evidence, or another score, and check the answer.

    The evidence is that of the normalised prior: where PyMC's prior does not integrate to 1,
    its mass is computed and divided out.

    Parameters
    ----------
    model
        Any PyMC model with observed data or a likelihood Potential, or a Bambi model.
    method
        A method's name, or a function ``f(target, **options) -> Estimate``. The function is
        also given ``rng``, a NumPy Generator, and ``max_evaluations``, if it has such parameters.
    idata
        Posterior draws that you already have, for the methods that work from draws.
    random_seed
        The same seed gives the same result, unless `max_seconds` cuts the run short.
    progressbar
        Show a bar on stderr for work that takes more than a moment.
    target_se
        The Monte Carlo standard error to aim for, in nats. By default it is 0.01, but a costly
        model stops at 0.05 or better once about ten seconds' work is done.
    max_seconds
        When to stop sampling and return what there is, flagged if need be. Compilation and a tenth
        more for the last checks come on top.
    max_evaluations
        A budget in evaluations of the density, in which a gradient counts as one. A sampler spends
        all of it, unless you also give a `target_se` and that is reached first. A method that would
        need more than a tenth extra is refused. What a method spends on its checks is not charged.
        ``details.attrs`` always holds both counts, as ``evaluations`` and ``check_evaluations``.
    prior_potentials
        Names of the Potentials that belong to the prior. So does one that is only ever 0 or -inf,
        which is a constraint. The others are likelihood. A transform that bounds a variable, such
        as ``Interval``, is a constraint too, and goes by the variable's name.
    allow_improper
        Names of variables whose improper priors are meant. The evidence then has an arbitrary
        constant, which cancels only between models that share those priors.
    likelihood_potentials
        Names of the constraints that describe the data, as censoring does, and so are likelihood
        after all. A constraint that could be either is refused until it is in one of the lists.
    n_starts
        How many points the search for modes climbs from; 128 by default. More find narrower peaks.
    log_likelihood
        Whether ``idata`` gets that group, and draws of labels that were summed out. It gets neither
        beyond 8 million values, which is about 2,000 observations.
    **options
        The method's own options.

    Raises
    ------
    EvidenceError
        If the model or method is refused. The message names the cause and the way out.

    Warns
    -----
    UnreliableWarning
        Once, if any check failed.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.0, 1.5])
    >>> round(marglik.estimate(model, random_seed=0).log_evidence, 1)
    -4.1
    """
    function = resolve_method(method)
    for name, limit in (("target_se", target_se), ("max_seconds", max_seconds)):
        is_default = name == "target_se" and limit is None
        if not (is_default or (isinstance(limit, Real) and limit > 0)):
            raise EvidenceError(f"{name} must be a positive number, but is {limit!r}.")
    if idata is not None:
        options["idata"] = idata
    if max_evaluations is not None:
        max_evaluations = math.ceil(inputs.positive("max_evaluations", max_evaluations))
    options |= _own_limit(function, max_evaluations)
    supplied = _check_options(function, options)
    improper = inputs.names("allow_improper", allow_improper)
    n_starts = None if n_starts is None else inputs.whole("n_starts", n_starts, 16)
    target = _target(model, prior_potentials, likelihood_potentials)
    improper = target.improper_with(improper)
    if getattr(inspect.getmodule(function), "SUMS_STATES", False):
        target = target.with_states_summed()
    if refuse := getattr(inspect.getmodule(function), "refuse_at_once", None):
        refuse(target, options)  # before the prior audit, which may compile and integrate
    if (formula := formula_of(target.model)) and idata is not None:
        options["idata"] = formula.sampled(idata)
    if random_seed is None and options.get("checkpoint") is not None:
        random_seed = Batch.of(None, options["checkpoint"]).root(None)
    rng = generator(random_seed)

    with (
        progress_bar(progressbar) as report,
        single_threaded_blas(),
        (budget := Budget.starting_now(target_se, max_seconds, n_starts, report)).enforced(),
    ):
        mass = Integral(0.0)
        if getattr(inspect.getmodule(function), "NEEDS_PRIOR_MASS", True):
            mass = normalise(target, improper, rng, budget)
        meter = target.meter.for_call(max_evaluations or math.inf)
        budget = budget.metered(meter, spends_all=target_se is None)
        if mass.se:
            budget = budget.beside(mass.se)
        target = target.normalised(mass.value).held_to(budget)
        context = {"rng": rng, "budget": budget}
        run = partial(function, **{name: context[name] for name in supplied}, **options)
        result, target = with_checked_sums(run, target, lambda: not budget.expired)
        meter.finished()

        if not isinstance(result, Estimate):
            raise EvidenceError(f"The method returned {type(result).__name__}; return an Estimate.")
        if _is_unchecked(result, function):
            result = replace(result, checks=(Check.at_least("checks of its own", 0, 1, UNCHECKED),))
        if budget.ran_out.is_set() and not any("max_seconds" in note for note in result.notes):
            result = replace(result, notes=(*result.notes, RAN_OUT))
        # A result from a closed form never evaluated the model's density, so that is not tested.
        is_closed = result.kind == "exact" or bool(target.reducer and not meter.spent)
        points = posterior_points(target, result.idata) if log_likelihood or not is_closed else None
        result = _complete(result, target, None if is_closed else points, mass, improper)
        result = _with_cost(result, budget)
        if log_likelihood and points is not None:
            result = replace(result, idata=with_rows(target, result.idata, points, rng))
    if formula:
        result = replace(result, idata=formula.reported(result.idata))
    if not result.reliable:
        failures = " ".join(with_link(check) for check in result.checks if not check.passed)
        message = f"{result.method} is not reliable: {failures}"
        warnings.warn(message, UnreliableWarning, 4)  # past the decorators, to the caller
    return result


def method_names() -> list[str]:
    """The built-in methods."""
    return [
        module.name for module in pkgutil.iter_modules(estimators.__path__) if module.name[0] != "_"
    ]


def resolve_method(method: Method) -> Callable[..., Estimate]:
    """The function of a built-in method, or the user's own."""
    if callable(method):
        return method
    if method not in method_names():
        raise EvidenceError(f"Unknown method {method!r}; choose one of {quoted(method_names())}.")
    return getattr(import_module(f"{estimators.__name__}.{method}"), method)


def refuse_unknown_options(method: Method, options: Iterable[str]) -> None:
    """Refuse the keywords that neither `estimate` nor the method takes, before any work."""
    own = inspect.signature(estimate).parameters
    _check_options(resolve_method(method), [name for name in options if name not in own])


def _check_options(function: Callable[..., Estimate], options: Iterable[str]) -> list[str]:
    """Refuse options that the method lacks, and return which of ours it wants."""
    _, *parameters = inspect.signature(function).parameters.values()
    accepted = [p.name for p in parameters if p.name not in _SUPPLIED]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    unknown = [name for name in options if name in _SUPPLIED or not (takes_any or name in accepted)]
    if unknown:
        raise EvidenceError(
            f"Method {getattr(function, '__name__', function)!r} does not take {quoted(unknown)}; "
            f"its options are: {quoted(accepted) or 'none'}."
        )
    return [p.name for p in parameters if p.name in _SUPPLIED]


def _own_limit(function: Callable[..., Estimate], max_evaluations: float | None) -> dict[str, Any]:
    """The keyword ``max_evaluations`` for an estimator that has a parameter of that name."""
    parameter = inspect.signature(function).parameters.get("max_evaluations")
    if parameter is None:
        return {}
    if max_evaluations is None and parameter.default is parameter.empty:
        raise EvidenceError(
            f"Method {getattr(function, '__name__', function)!r} needs a budget; pass one, such as "
            "max_evaluations=100_000."
        )
    return {} if max_evaluations is None else {"max_evaluations": max_evaluations}


def _with_cost(result: Estimate, budget: Budget) -> Estimate:
    """Record the evaluations, and name their limit in any remedy if it was the one that bound."""
    meter = budget.meter
    counts = {"evaluations": meter.spent, "check_evaluations": meter.on_checks}
    result = replace(result, details=result.details.assign_attrs(counts))
    if meter.limit == math.inf or budget.ran_out.is_set():
        return result

    def reworded(text: str) -> str:
        return text.replace("max_seconds", "max_evaluations").replace("Time ran", "Evaluations ran")

    checks = (replace(check, advice=reworded(check.advice)) for check in result.checks)
    return replace(result, checks=tuple(checks), notes=tuple(map(reworded, result.notes)))


def _is_unchecked(result: Estimate, function: Callable[..., Estimate]) -> bool:
    """Whether a user's estimator gave a number that is neither exact nor backed by any check."""
    is_ours = getattr(function, "__module__", "").startswith(f"{__package__}.")
    return not (is_ours or result.checks or result.kind == "exact")


def _target(model: pm.Model | Target, prior: Iterable[str], likelihood: Iterable[str]) -> Target:
    if isinstance(model, Target):
        target, listed = model, Roles.checked(model.model, prior, likelihood)
        in_prior = {*target.prior_potentials, *target.roles.prior}
        if set(listed.prior) - in_prior or set(listed.likelihood) - set(target.likelihood_terms):
            raise EvidenceError(
                "A Target has its own prior_potentials and likelihood_potentials; pass them to "
                "Target."
            )
        target.refresh()
    else:
        target = Target(model, prior, likelihood)
    if not target.model.observed_RVs and not target.likelihood_terms:
        raise EvidenceError(
            "The model has neither observed data nor a likelihood Potential, so it has no "
            "evidence; pass observed= to the variable that describes the data. If a transform "
            "bounds a variable by the data, list that variable in likelihood_potentials."
        )
    return target


def _complete(
    result: Estimate,
    target: Target,
    points: Array | None,
    mass: Integral,
    improper: tuple[str, ...],
) -> Estimate:
    """Add what concerns the model and not the method.

    `points` are the draws at which the model's density is tested. With None, it is not tested.
    """
    checks, notes = caveats(target)
    checks += dict.fromkeys(target.sampling_failures)
    if points is not None:
        checks += fidelity.failures(target, points)
    if not math.isfinite(result.value):
        advice = "The method gave no finite number; check that the data lie in the model's support."
        checks.append(Check("value", result.value, math.nan, False, advice))
    se = result.se
    if mass.se and result.kind in EVIDENCE_KINDS:
        se = math.hypot(se or 0.0, mass.se)
    return replace(
        result,
        se=se,
        checks=fidelity.with_causes((*result.checks, *mass.checks, *checks)),
        notes=(*result.notes, *mass.notes, *notes),
        **digests.identities(target.model, target.observed, target.likelihood_terms),
        allow_improper=improper,
        priors=priors.in_words(target),
        versions=versions(),
    )


def single_threaded_blas() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread. The matrices are small, and threads that spin starve XLA's."""
    return _threadpools().limit(limits=1, user_api="blas")


@cache
def _threadpools() -> ThreadpoolController:
    return ThreadpoolController()
