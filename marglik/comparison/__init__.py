"""`compare`: several models of the same data, ranked."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import pandas as pd
import pymc as pm

from marglik.cells.batch import Checkpoint
from marglik.comparison.scoring import score_all
from marglik.comparison.table import failures, log_prior, tabulate
from marglik.compat import InferenceData
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import Method, Seed
from marglik.results import Estimate


def compare(
    models: Mapping[Any, pm.Model | Estimate],
    method: Method = "auto",
    *,
    prior_probabilities: Mapping[Any, float] | None = None,
    loo: bool = True,
    idata: Mapping[Any, InferenceData] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    prior_potentials: Iterable[str] = (),
    allow_improper: Iterable[str] = (),
    likelihood_potentials: Iterable[str] = (),
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> pd.DataFrame:
    """Rank models of the same data by their evidence, with Bayes factors and probabilities.

    A model's probability is proportional to its prior probability times its evidence, given
    that one of the models is true. Evidence depends on the parameters' priors however much
    data there is, so vary them with `sweep` before you report a Bayes factor.

    Parameters
    ----------
    models
        PyMC or Bambi models, or finished Estimates, by name.
    method
        How to score the models, as in `estimate`. Finished Estimates are taken as they are.
    prior_probabilities
        A positive weight for every name. They need not sum to 1; the default is equal weights.
    loo
        Whether to fill the LOO columns too.
    idata
        Posterior draws that you already have, by name, for any of the models.
    random_seed
        Each model's seed follows from this and its name, whatever the other models are.
    prior_potentials, likelihood_potentials
        As in `estimate`. Each name applies to the models that have such a Potential or bound.
    allow_improper
        As in `estimate`. Every model must have the same improper priors.
    executor, checkpoint
        As in `sweep`.
    progressbar, **options
        Passed to `estimate`: ``target_se``, ``max_seconds``, ``n_starts`` and the method's options.
        ``max_refits`` goes to the LOO columns. Finished Estimates alone take no options.

    Returns
    -------
    pandas.DataFrame
        Indexed by name, best first: ``rank`` (from 0), ``log_evidence``, ``se``, ``log_bf``
        (against the first row), ``log_bf_se``, ``probability``, ``elpd_loo``, ``elpd_se`` and
        ``reliable``, which concerns the ranked value; then ``elpd_diff`` (the best LOO less this
        row's), ``elpd_diff_se``, ``weight`` (by stacking) and ``loo_reliable``. Bounds, code
        lengths and predictive scores give no Bayes factors, and have ``value`` and ``se`` in place
        of the five evidence columns. Notes print under the table, and are kept in
        ``attrs["notes"]``. The table's attribute ``pointwise`` is a DataFrame of each model's
        predictive score of each observation, or None if the observations do not pair up.

    Raises
    ------
    EvidenceError
        If a model is refused, or the models differ in their data, in their improper priors or
        in the quantity scored.

    Warns
    -----
    UnreliableWarning
        Once, naming every model that failed a check.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> def centred_on(centre):
    ...     with pm.Model() as model:
    ...         pm.Normal("y", pm.Normal("mu", centre), 1, observed=[0.5, 1.0, 1.5])
    ...     return model
    >>> table = marglik.compare({"near": centred_on(1), "far": centred_on(5)}, random_seed=0)
    >>> round(float(table.loc["far", "log_bf"]), 1)
    -6.0
    """
    if not isinstance(models, Mapping) or not models:
        raise EvidenceError("Pass the models by name, as in {'line': line, 'cubic': cubic}.")
    log_prior(list(models), prior_probabilities)  # refuse a slip before the slow part
    scores = score_all(
        models,
        method,
        loo=loo,
        idata=idata,
        random_seed=random_seed,
        prior_potentials=prior_potentials,
        allow_improper=allow_improper,
        likelihood_potentials=likelihood_potentials,
        progressbar=progressbar,
        executor=executor,
        checkpoint=checkpoint,
        keeps_draws=False,
        **options,
    )
    table = tabulate(scores, prior_probabilities)
    if failed := failures(scores):
        warnings.warn(" ".join(failed), UnreliableWarning, 2)
    return table
