"""`sequential`: the evidence of each model as the rows come in."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from marglik import inputs
from marglik.cells.batch import Batch, Checkpoint, Fit
from marglik.comparison.scoring import naming
from marglik.errors import EvidenceError, quoted
from marglik.estimation import Method
from marglik.frontend import Target, digests
from marglik.frontend.roles import Roles
from marglik.frontend.series import first_rows, number_of_rows
from marglik.planning._scoring import comparable, gathered, record
from marglik.progress import progress_bar
from marglik.seeds import Seed, keyed_rng
from marglik.sweeps.records import Record

# The number of evenly spaced points on a curve, unless the user chooses them.
N_POINTS = 20


def sequential(
    models: Mapping[Any, pm.Model],
    rows: Iterable[int] | None = None,
    *,
    method: Method = "auto",
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> xr.Dataset:
    """The evidence of each model's first rows, for a growing number of rows.

    The rows must be in the order in which they came, and in the same order in every model. The
    priors stay those of the whole model, so a formula's covariates are scaled by all the rows.
    `plot_sequential` draws the result.

    Parameters
    ----------
    models
        PyMC or Bambi models of the same data, by name.
    rows
        The numbers of first rows to score. The default is 20 evenly spaced ones that end with all.
    executor, checkpoint
        As in `sweep`.
    method, random_seed, progressbar, **options
        As in `estimate`.

    Returns
    -------
    xarray.Dataset
        Over ``n_rows`` and ``model``: ``log_evidence``, ``se``, ``reliable``, and the ``reason``
        for a failed check or a refusal. Under improper priors, the very first rows have no
        evidence.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.0, 1.5])
    >>> found = marglik.sequential({"mean": model}, random_seed=0)
    >>> found["log_evidence"].sel(model="mean").round(1).values.tolist()
    [-1.3, -2.6, -4.1]
    """
    targets, lengths = comparable(models, method, options), {}
    for name, target in targets.items():
        with naming(name):
            lengths[name] = number_of_rows(target)
            if target.likelihood_terms:
                raise EvidenceError(
                    f"{quoted(target.likelihood_terms)} counts as data and has no rows; write it "
                    "as an observed variable."
                )
    orders = {digests.of_order(x.observed) for x in targets.values()}
    if len(set(lengths.values())) > 1 or len(orders) > 1:
        raise EvidenceError(
            "The models hold the data in different orders or shapes, so their first rows differ; "
            "give every model the same rows in the same order."
        )
    # With no more rows than improper parameters, the evidence is infinite or says nothing.
    structure = next(iter(targets.values())).structure
    fewest = 1 + int(structure.mask(lambda block: block.name in structure.improper).sum())
    counts = _counts(rows, fewest, max(lengths.values()))
    batch = Batch.of(executor, checkpoint)
    root = batch.root(random_seed)

    def fit(name: str, n: int) -> Fit:
        seeded = {**options, "random_seed": keyed_rng(root, name, n)}
        return Fit(_score, targets[name].model, (name, targets[name].roles, n, method, seeded), {})

    with progress_bar(progressbar) as report:
        fits = [fit(name, n) for name in targets for n in counts]
        records = batch.run(fits, len(fits), report)
    return gathered(records, {"model": list(targets), "n_rows": counts}, root)


def _counts(rows: Iterable[int] | None, fewest: int, total: int) -> list[int]:
    if rows is None:
        spaced = np.ceil(np.arange(1, N_POINTS + 1) * total / N_POINTS)
        return np.unique(spaced.clip(fewest, total).astype(int)).tolist()
    if not isinstance(rows, Iterable) or not (listed := list(rows)):
        raise EvidenceError(f"rows must list numbers of rows, as in [{total // 2}, {total}].")
    counts = sorted({inputs.whole("Each of rows", n, 1) for n in listed})
    if counts[-1] > total:
        raise EvidenceError(
            f"rows goes up to {counts[-1]}, and the data have only {total} rows; pass smaller "
            "numbers."
        )
    return counts


def _score(
    model: pm.Model, name: str, roles: Roles, n: int, method: Method, options: Mapping[str, Any]
) -> Record:
    def target() -> Target:
        whole = Target(model, *roles)
        return whole if n == number_of_rows(whole) else first_rows(whole, n)

    return record(name, target, method, options)
