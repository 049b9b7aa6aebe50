"""Score the models of a comparison, each with its own seed."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pymc as pm

from marglik import inputs
from marglik.comparison import rules
from marglik.compat import InferenceData
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.estimation import Method, Seed, estimate
from marglik.frontend import Target
from marglik.results import Check, Estimate
from marglik.seeds import keyed_rng, root_seed

_FOR_LOO_TOO = ("progressbar", "max_seconds", "allow_improper", "idata", "n_starts")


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
    **options: Any,
) -> dict[Any, Score]:
    """Score every model as `compare` documents, refusing what can be refused before any work."""
    root, draws = root_seed(random_seed), {} if idata is None else idata
    targets = _targets(models, prior_potentials, likelihood_potentials)
    if not isinstance(draws, dict) or not set(draws) <= set(targets):
        raise EvidenceError(f"idata must be a dict whose keys are among {quoted(targets)}.")
    finished = {name: entry for name, entry in models.items() if isinstance(entry, Estimate)}
    rules.refuse_different_data({name: e.data_id for name, e in (finished | targets).items()})
    if improper := inputs.names("allow_improper", allow_improper):
        options["allow_improper"] = improper
        if method not in ("loo", "kfold"):
            rules.refuse_different_improper({n: _improper(t, improper) for n, t in targets.items()})

    scores = {}
    for name in models:
        own = {**options, "idata": draws.get(name)}
        if name in finished:
            result = finished[name]
        else:
            with _naming(name):
                result = quiet_estimate(
                    targets[name], method, random_seed=keyed_rng(root, name), **own
                )
        if rules.family(result) == "loo":
            scores[name] = Score(result, result)
        elif loo:
            own = {key: value for key, value in own.items() if key in _FOR_LOO_TOO}
            seed = keyed_rng(root, name, "loo")
            scores[name] = _with_loo(result, targets.get(name), random_seed=seed, **own)
        else:
            scores[name] = Score(result)
    failed = rules.measure_failures({name: score.result for name, score in scores.items()})
    return {name: _failing(score, failed) for name, score in scores.items()} if failed else scores


def _failing(score: Score, checks: tuple[Check, ...]) -> Score:
    result = replace(score.result, checks=(*score.result.checks, *checks))
    return replace(score, result=result, loo=result if score.loo is score.result else score.loo)


def _targets(
    models: Mapping[Any, object], prior: Iterable[str], likelihood: Iterable[str]
) -> dict[Any, Target]:
    given = {"prior_potentials": prior, "likelihood_potentials": likelihood}
    lists = {option: inputs.names(option, names) for option, names in given.items()}
    targets = {}
    for name, entry in models.items():
        if isinstance(entry, pm.Model):
            own = ([p.name for p in entry.potentials if p.name in x] for x in lists.values())
            targets[name] = Target(entry, *own)
        elif not isinstance(entry, Estimate):
            raise EvidenceError(
                f"{name!r} is a {type(entry).__name__}; pass a pm.Model or an Estimate, and any "
                "draws as idata={name: draws}."
            )
    used = {p.name for target in targets.values() for p in target.model.potentials}
    for option, names in lists.items():
        if unknown := [name for name in names if name not in used]:
            raise EvidenceError(
                f"No model has a Potential named {quoted(unknown)}; remove it from {option}."
            )
    return targets


def _improper(target: Target, allowed: tuple[str, ...]) -> dict[str, Hashable]:
    """The variables left unnormalised, with the shapes on which their constant depends."""
    structure = target.structure
    shapes = {block.name: block.shape for block in structure.blocks}
    names = [*structure.improper, *(name for name in structure.suspects if name in allowed)]
    return {name: shapes.get(name) for name in names}


def _with_loo(result: Estimate, target: Target | None, **options: Any) -> Score:
    if target is None:
        return Score(result, no_loo="A finished Estimate has none; pass the model to get it.")
    if target.data_id is None:
        return Score(result, no_loo="There is no observed variable to leave out.")
    try:
        return Score(result, quiet_estimate(target, "loo", **options))
    except EvidenceError as error:
        return Score(result, no_loo=str(error))


@contextmanager
def _naming(name: object) -> Iterator[None]:
    try:
        yield
    except EvidenceError as error:
        raise EvidenceError(f"Model {name!r}: {error}") from error
