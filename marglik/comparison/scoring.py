"""Score the models of a comparison, each with its own seed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pymc as pm

from marglik import inputs
from marglik.cells.batch import Batch, Checkpoint, Fit
from marglik.comparison import rules
from marglik.comparison.loo import of_draws
from marglik.compat import InferenceData
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.estimation import Method, Seed, estimate, resolve_method
from marglik.frontend import Target
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.roles import Roles, with_a_role
from marglik.progress import progress_bar
from marglik.results import Check, Estimate
from marglik.seeds import keyed_rng

# The options that reach the LOO columns as well as the method, and those that reach LOO alone.
_FOR_LOO_TOO = ("max_seconds", "allow_improper", "idata", "n_starts")
_FOR_LOO_ALONE = ("max_refits",)


@dataclass(frozen=True)
class Score:
    """One model's row: the result to rank, and its LOO or the reason that it has none."""

    result: Estimate
    loo: Estimate | None = None
    no_loo: str = ""


def quiet_estimate(model: pm.Model | Target, method: Method, **options: Any) -> Estimate:
    """`estimate` without its warning, for a caller that warns once for many results."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliableWarning)
        return estimate(model, method, **options)


def score_all(
    models: Mapping[Any, pm.Model | Estimate],
    method: Method = "auto",
    *,
    loo: bool = True,
    idata: Mapping[Any, InferenceData] | None = None,
    random_seed: Seed = None,
    prior_potentials: Iterable[str] = (),
    allow_improper: Iterable[str] = (),
    likelihood_potentials: Iterable[str] = (),
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    progressbar: bool = True,
    keeps_draws: bool = True,
    **options: Any,
) -> dict[Any, Score]:
    """Score every model as `compare` documents, refusing what can be refused before any work.

    A caller that returns no draws says so by `keeps_draws`, which saves their log likelihood.
    """
    batch, draws = Batch.of(executor, checkpoint), {} if idata is None else idata
    targets = targets_of(models, prior_potentials, likelihood_potentials)
    if not isinstance(draws, dict) or not set(draws) <= set(targets):
        raise EvidenceError(f"idata must be a dict whose keys are among {quoted(targets)}.")
    finished = {name: entry for name, entry in models.items() if isinstance(entry, Estimate)}
    rules.refuse_different_data({name: e.data_id for name, e in (finished | targets).items()})
    rules.refuse_different_weights(finished | targets)
    improper = inputs.names("allow_improper", allow_improper)
    if not targets:
        _refuse_unused(finished.values(), method, improper, list(options))
    options.setdefault("log_likelihood", keeps_draws)
    if improper:
        options["allow_improper"] = improper
        if method not in ("loo", "kfold", "lfo"):
            rules.refuse_different_improper(
                {n: improper_of(t, improper) for n, t in targets.items()}
            )

    root, fits = batch.root(random_seed), []
    for name, target in targets.items():
        own = {**options, "idata": draws.get(name)}
        arguments = name, target.roles, method, loo, root, own
        fits.append(
            Fit(_score, target.model, arguments, {"progressbar": progressbar and not executor})
        )
    with progress_bar(progressbar) as report:
        report(f"0 of {len(fits)} fits")
        fitted = dict(zip(targets, batch.run(fits, len(fits), report), strict=True))
    scores = {name: fitted.get(name) or with_loo(finished[name], loo) for name in models}
    failed = rules.measure_failures({name: score.result for name, score in scores.items()})
    return {name: _failing(score, failed) for name, score in scores.items()} if failed else scores


def with_loo(
    result: Estimate, wanted: bool, find: Callable[[Estimate], Estimate] = of_draws
) -> Score:
    """With the LOO that `find` gives, if one is `wanted`. A LOO is its own."""
    if rules.family(result) == "lfo":  # LOO learns from the future, so it would only mislead here.
        return Score(result)
    if rules.family(result) == "loo":
        return Score(result, result)
    try:
        return Score(result, find(result) if wanted else None)
    except EvidenceError as error:
        return Score(result, no_loo=str(error))


def _score(
    model: pm.Model,
    name: Any,
    roles: Roles,
    method: Method,
    loo: bool,
    root: int,
    options: Mapping[str, Any],
    *,
    progressbar: bool,
) -> Score:
    run = partial(quiet_estimate, target := Target(model, *roles), progressbar=progressbar)
    seed = keyed_rng(root, "folds" if method == "kfold" else name)  # the same folds for every model
    withheld = _FOR_LOO_ALONE if loo and method != "loo" else ()
    with naming(name):
        own = {key: value for key, value in options.items() if key not in withheld}
        result = run(method, random_seed=seed, **own)

    def own_loo(_: Estimate) -> Estimate:
        if target.data_id is None:
            raise EvidenceError("There is no observed variable to leave out.")
        own = {key: value for key, value in options.items() if key in _FOR_LOO_TOO + withheld}
        return run("loo", random_seed=keyed_rng(root, name, "loo"), log_likelihood=False, **own)

    return with_loo(result, loo, own_loo)


def _refuse_unused(
    finished: Collection[Estimate], method: Method, improper: tuple[str, ...], unused: list[str]
) -> None:
    """Refuse the keywords that cannot act on finished Estimates, unless they were made just so."""
    resolve_method(method)
    if method != "auto" and not all(result.method.split()[0] == method for result in finished):
        unused.append("method")
    if not all(set(improper) <= set(result.allow_improper) for result in finished):
        unused.append("allow_improper")
    if unused:
        raise EvidenceError(
            f"Every entry is a finished Estimate, so {quoted(unused)} would have no effect; leave "
            "it out, or pass the models."
        )


def _failing(score: Score, checks: tuple[Check, ...]) -> Score:
    result = replace(score.result, checks=(*score.result.checks, *checks))
    return replace(score, result=result, loo=result if score.loo is score.result else score.loo)


def targets_of(
    models: Mapping[Any, object], prior: Iterable[str], likelihood: Iterable[str]
) -> dict[Any, Target]:
    """The Targets of the entries that are models, each with those of the Potentials that it has."""
    given = {"prior_potentials": prior, "likelihood_potentials": likelihood}
    lists = {option: inputs.names(option, names) for option, names in given.items()}
    targets = {}
    for name, entry in models.items():
        if isinstance(entry := as_pymc(entry), pm.Model):
            known = with_a_role(entry) if any(lists.values()) else []
            targets[name] = Target(entry, *(set(x) & set(known) for x in lists.values()))
        elif not isinstance(entry, Estimate):
            raise EvidenceError(
                f"{name!r} is a {type(entry).__name__}; pass a pm.Model or an Estimate, and any "
                "draws as idata={name: draws}."
            )
    used = {name for target in targets.values() for listed in target.roles for name in listed}
    for option, names in lists.items():
        if unknown := [name for name in names if name not in used]:
            raise EvidenceError(
                f"No model has a Potential named {quoted(unknown)}, nor a bounded variable; "
                f"remove it from {option}."
            )
    return targets


def improper_of(target: Target, allowed: tuple[str, ...]) -> dict[str, Hashable]:
    """The variables left unnormalised, with the shapes on which their constant depends."""
    structure = target.structure
    shapes = {block.name: block.shape for block in structure.blocks}
    names = [*structure.improper, *(name for name in structure.suspects if name in allowed)]
    return {name: shapes.get(name) for name in names}


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Put the model's name in a refusal."""
    try:
        yield
    except EvidenceError as error:
        raise EvidenceError(f"Model {name!r}: {error}") from error
