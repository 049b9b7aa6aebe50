"""`benchmark`: every estimator on every problem, at several budgets and seeds."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from marglik import inputs
from marglik import problems as catalogue
from marglik.cells import Cell, Failure, run_cells
from marglik.cells.batch import Batch, Checkpoint
from marglik.cells.snapshots import Snapshot, Subject
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.estimation import Method, estimate, refuse_unknown_options
from marglik.frontend import Target
from marglik.frontend.bambi_models import as_pymc
from marglik.problems import Problem
from marglik.progress import progress_bar
from marglik.provenance import digest, versions
from marglik.results import EVIDENCE_KINDS
from marglik.results.display import failure
from marglik.seeds import Seed, keyed_rng
from marglik.sweeps.grid import MAX_CELLS, Recipe, recipes_of

FORMAT_VERSION = 1
DIMS = ("problem", "method", "budget", "seed")
# The keywords of `estimate` that a benchmark sets for each run.
_RESERVED = ("max_evaluations", "random_seed", "idata")


class Run(NamedTuple):
    """One method on one problem, with one budget and seed. The defaults are those of a refusal."""

    error: float = math.nan
    se: float = math.nan
    reliable: bool = False
    kind: str = ""
    evaluations: float = math.nan
    check_evaluations: float = math.nan
    seconds: float = math.nan
    check_seconds: float = math.nan
    reason: str = ""


def benchmark(
    methods: Iterable[Method] | Mapping[str, Method | Recipe | Mapping[str, Any]],
    problems: Iterable[Problem | str] | Problem | str | None = None,
    *,
    budgets: Iterable[float] = (1e4, 1e5),
    n_seeds: int = 5,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> xr.Dataset:
    """Measure the error of estimators on problems whose evidence is known.

    Each run is ``estimate(problem.model, method, max_evaluations=budget)``, with no limit on its
    time. What a method spends on checking itself is counted apart. A run that is refused is
    recorded with its reason, and the benchmark goes on.

    Parameters
    ----------
    methods
        Names, functions, or a mapping from labels to them, as in `sweep`.
    problems
        Names from `marglik.problems`, or your own ``Problem`` objects. The default is the whole
        catalogue.
    budgets
        The numbers of evaluations of the density that a run may spend. A gradient counts as one.
    n_seeds
        How often each run is repeated.
    random_seed
        A run's seed follows from this and from its place in the result. So its number depends
        neither on the executor nor on the rest of the benchmark.
    progressbar, executor, checkpoint
        As in `sweep`. The seeds of one method, problem and budget are saved together.
    **options
        Passed to `estimate` in every run.

    Returns
    -------
    xarray.Dataset
        Over ``problem``, ``method``, ``budget`` and ``seed``: ``error``, which is the estimate less
        the reference; the method's own ``se``; ``reliable``; ``kind``, which is empty after a
        refusal; ``evaluations`` and ``seconds`` for the estimate, and ``check_evaluations`` and
        ``check_seconds`` for its checks; and the ``reason`` for a refusal or a flag. The first run
        on a problem includes compilation, so take medians of the seconds. Each problem has its
        ``tags``, ``log_evidence`` and ``uncertainty`` as coordinates. Pick a method with a dict, as
        in ``.sel({"method": "thames"})``.

    Warns
    -----
    UnreliableWarning
        Once, if a method raised an error that was no refusal, or gave no result at all.

    Examples
    --------
    >>> import marglik
    >>> options = {"budgets": [100_000], "n_seeds": 2, "random_seed": 0}
    >>> runs = marglik.benchmark(["importance"], "logistic", **options)
    >>> runs["error"].shape, bool(abs(runs["error"]).max() < 0.1)
    ((1, 1, 1, 2), True)
    """
    recipes = _recipes(methods, options)
    chosen, limits = _problems(problems), _budgets(budgets)
    n_seeds = inputs.whole("n_seeds", n_seeds, 1)
    shape = len(chosen), len(recipes), len(limits), n_seeds
    if math.prod(shape) > MAX_CELLS:
        raise EvidenceError(f"That is {math.prod(shape):,} runs; keep it to {MAX_CELLS:,}.")
    batch = Batch.of(executor, checkpoint)
    root, total, counts = batch.root(random_seed), math.prod(shape[:3]), itertools.count(1)

    with progress_bar(progressbar) as report:

        def finished(number: int, resumed: bool) -> None:
            done = next(counts)
            report(f"{done * n_seeds:,} of {total * n_seeds:,} runs", done / total)

        cells = _cells(chosen, recipes, limits, n_seeds, root, batch)
        outcomes = run_cells(cells, executor, batch.store, finished)

    failures, runs = [each for each in outcomes if isinstance(each, Failure)], list[Run]()
    for outcome in outcomes:
        runs += [Run(reason=outcome.reason)] * n_seeds if isinstance(outcome, Failure) else outcome
    data = as_dataset(runs, chosen, list(recipes), limits)
    _warn(data, failures)
    return data.assign_attrs(
        format_version=FORMAT_VERSION, random_seed=str(root), versions=versions()
    )


def as_dataset(
    runs: list[Run], problems: list[Problem], labels: list[str], budgets: list[int]
) -> xr.Dataset:
    """Arrange runs that are listed by problem, then by method, then by budget and then by seed."""
    shape = len(problems), len(labels), len(budgets), -1
    columns = zip(Run._fields, zip(*runs, strict=True), strict=True)
    data = xr.Dataset({name: (DIMS, np.reshape(column, shape)) for name, column in columns})
    return data.assign_coords(
        problem=[problem.name for problem in problems],
        method=labels,
        budget=budgets,
        seed=np.arange(data.sizes["seed"]),
        tags=("problem", [", ".join(problem.tags) for problem in problems]),
        log_evidence=("problem", [problem.log_evidence for problem in problems]),
        uncertainty=("problem", [problem.uncertainty for problem in problems]),
    )


def _recipes(methods: Any, options: Mapping[str, Any]) -> dict[str, Recipe]:
    """Each label's method with all its options, which are checked before any work."""
    recipes: dict[str, Recipe] = {}
    for label, (method, own) in recipes_of(methods).items():
        if reserved := [name for name in _RESERVED if name in {**options, **own}]:
            raise EvidenceError(
                f"A benchmark cannot pass {quoted(reserved)} to a method, as each run has its own; "
                "use its keywords budgets and random_seed."
            )
        refuse_unknown_options(method, {**options, **own})
        recipes[label] = method, {"max_seconds": math.inf, **options, **own}
    return recipes


def _problems(given: Any) -> list[Problem]:
    """The problems that the user listed, with those that are given by name loaded."""
    if given is None:
        given = catalogue.names()
    listed = [given] if isinstance(given, str | pm.Model) or not np.iterable(given) else list(given)
    if not listed or not all(isinstance(each, str | Problem) for each in listed):
        raise EvidenceError(
            "problems must list names from marglik.problems.names(), or objects such as "
            "marglik.problems.Problem('mine', model, log_evidence)."
        )
    chosen = [catalogue.load(each) if isinstance(each, str) else each for each in listed]
    names = [problem.name for problem in chosen]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise EvidenceError(f"Several problems are called {quoted(repeated)}; rename them.")
    if others := [x.name for x in chosen if not isinstance(as_pymc(x.model), pm.Model)]:
        raise EvidenceError(f"The problem {quoted(others)} holds no PyMC model; give it one.")
    return chosen


def _budgets(given: Any) -> list[int]:
    """The budgets as distinct whole numbers, in rising order."""
    budgets = inputs.rows("budgets", list(given) if np.iterable(given) else [given])
    if (budgets < 1).any():
        raise EvidenceError("budgets must be numbers of evaluations, as in budgets=[1e4, 1e5].")
    return sorted({math.ceil(budget) for budget in budgets})


def _cells(
    problems: list[Problem],
    recipes: Mapping[str, Recipe],
    budgets: list[int],
    n_seeds: int,
    root: int,
    batch: Batch,
) -> Iterator[Cell]:
    """Yield a cell for the seeds of each method and budget, with a problem's cells together."""
    for problem in problems:
        subject = Subject(model := as_pymc(problem.model))
        model_key = subject.key() if batch.store else None
        sent = subject.snapshot() if batch.executor else model
        for (label, recipe), budget in itertools.product(recipes.items(), budgets):
            rngs = [keyed_rng(root, problem.name, label, budget, seed) for seed in range(n_seeds)]
            place = root, problem.name, problem.log_evidence, label, budget, n_seeds
            work = partial(_runs, sent, problem.log_evidence, recipe, budget, rngs)
            yield Cell(work, model_key and digest(model_key, recipe, place))


def _runs(
    model: pm.Model | Snapshot,
    log_evidence: float,
    recipe: Recipe,
    budget: int,
    rngs: list[np.random.Generator],
) -> list[Run]:
    """Run one method once with each generator."""
    model, (method, options) = model.model() if isinstance(model, Snapshot) else model, recipe
    roles = (options.get(name, ()) for name in ("prior_potentials", "likelihood_potentials"))
    target, runs = Target(model, *roles), []
    options = {**options, "progressbar": False, "log_likelihood": False, "max_evaluations": budget}
    for rng in rngs:
        try:
            result = estimate(target, method, random_seed=rng, **options)
        except EvidenceError as refusal:
            runs.append(Run(reason=str(refusal)))
            continue
        meter = target.meter.calls[-1]
        runs.append(
            Run(
                error=result.value - log_evidence if result.kind in EVIDENCE_KINDS else math.nan,
                se=math.nan if result.se is None else result.se,
                reliable=result.reliable,
                kind=result.kind,
                evaluations=float(meter.spent),
                check_evaluations=float(meter.on_checks),
                seconds=meter.seconds,
                check_seconds=meter.check_seconds,
                reason=" ".join(failure(check) for check in result.checks if not check.passed),
            )
        )
    return runs


def _warn(runs: xr.Dataset, failures: list[Failure]) -> None:
    """Warn of errors, and of methods without any result. Flags are what a benchmark measures."""
    has_result = (runs["kind"] != "").any(["problem", "budget", "seed"])
    if failures:
        message = (
            f"Some runs raised an error, which `reason` holds. The first: {failures[0].reason}"
        )
    elif not has_result.all():
        first = runs.isel(method=int(has_result.to_numpy().argmin()))
        name, reason = first["method"].item(), first["reason"][0, -1, 0].item()
        message = f"Every run of {name!r} was refused: {reason}"
    else:
        return
    warnings.warn(message, UnreliableWarning, 3)
