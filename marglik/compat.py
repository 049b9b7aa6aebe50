"""Everything that differs between PyMC 5 with ArviZ 0.x and PyMC 6 with ArviZ 1.x."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import version
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import log_softmax

Array: TypeAlias = NDArray[Any]
InferenceData: TypeAlias = Any  # arviz.InferenceData on ArviZ 0.x, xarray.DataTree on 1.x

ARVIZ_0 = version("arviz").startswith("0.")
PYMC_5 = version("pymc").startswith("5.")


def arviz() -> Any:
    """ArviZ, imported when first wanted, since 1.x takes longer to load than many an estimate."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # ArviZ 0.23 announces its successor
        return import_module("arviz")


if ARVIZ_0:

    class _Container(arviz().InferenceData):  # type: ignore[misc]
        """Lets ``pm.compute_log_likelihood`` replace that group, as it does on ArviZ 1.x."""

        def add_groups(self, group_dict: Any = None, *arguments: Any, **groups: Any) -> None:
            if "log_likelihood" in {**(group_dict or {}), **groups} and "log_likelihood" in self:
                delattr(self, "log_likelihood")
            super().add_groups(group_dict, *arguments, **groups)


def container(groups: Mapping[str, xr.Dataset]) -> InferenceData:
    """Put groups such as ``posterior`` into the installed ArviZ's container."""
    return _Container(**groups) if ARVIZ_0 else xr.DataTree.from_dict(dict(groups))


def is_container(idata: object) -> bool:
    """Whether `groups` can open it."""
    return isinstance(idata, xr.DataTree) or (ARVIZ_0 and isinstance(idata, arviz().InferenceData))


def groups(idata: InferenceData) -> dict[str, xr.Dataset]:
    """Take the groups out of either container."""
    if isinstance(idata, xr.DataTree):
        return {name: child.to_dataset() for name, child in idata.children.items()}
    return {name: idata[name] for name in idata.groups()}


def group(idata: object, name: str) -> xr.Dataset | None:
    """One group of either container, or None if `idata` is no container or has no such group."""
    if isinstance(idata, xr.DataTree):
        return idata.children[name].to_dataset() if name in idata.children else None
    return getattr(idata, name, None) if is_container(idata) else None


def any_groups(idata: object) -> dict[str, xr.Dataset]:
    """The `groups` of a container, and none of anything else, such as None."""
    return groups(idata) if is_container(idata) else {}


def bambi_parameters(model: Any) -> tuple[list[Any], list[Any]]:
    """A Bambi model's parameters that have a prior, and those that have a formula."""
    if hasattr(model, "marginal_parameters"):  # the older names are those beside PyMC 5
        return [*model.marginal_parameters.values()], [*model.conditional_parameters.values()]
    return [*model.constant_components.values()], [*model.distributional_components.values()]


def bambi_response(model: Any) -> Any:
    """A Bambi model's response term."""
    return model.response_term if hasattr(model, "response_term") else model.response_component.term


def psis(log_weights: Array) -> tuple[Array, Array]:
    """Pareto-smooth each row of log weights; return them normalised, and Pareto k.

    Where the largest weights are all equal there is no tail to fit: k is then -inf.
    """
    smoothed = log_softmax(log_weights, axis=1)
    k = np.full(len(smoothed), -np.inf)
    n_top = max(2, int(np.sqrt(smoothed.shape[1])))
    fitted = np.partition(smoothed, -n_top, axis=1)[:, -n_top] < smoothed.max(axis=1) - 1e-9
    if not fitted.any():
        return smoothed, k
    with np.errstate(all="ignore"):
        if ARVIZ_0:
            smoothed[fitted], k[fitted] = arviz().psislw(smoothed[fitted])
        else:
            from arviz_stats.base import array_stats

            # It expects log likelihoods, which are the log weights negated.
            smoothed[fitted], k[fitted] = array_stats.psislw(-smoothed[fitted])
    return smoothed, k


def ess(draws: Array, method: str = "bulk") -> float:
    """Effective sample size of one quantity, from draws shaped (chain, draw)."""
    return float(_diagnostics().ess(draws, method=method))


def rhat(draws: Array) -> float:
    """Rank-normalised split R-hat of one quantity, from draws shaped (chain, draw)."""
    return float(_diagnostics().rhat(draws))


def _diagnostics() -> Any:
    """On ArviZ 1.x, without its plots."""
    return arviz() if ARVIZ_0 else import_module("arviz_stats")


def pareto_k(idata: InferenceData) -> Array:
    """The Pareto k of each observation under PSIS-LOO, from the ``log_likelihood`` group."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about large k, which the caller shows
        return np.ravel(arviz().loo(idata, pointwise=True).pareto_k)


def stacking(pointwise: Array) -> Array:
    """ArviZ's stacking weights, from leave-one-out scores shaped (model, observation)."""
    scores = pointwise - pointwise.max(axis=0)  # which changes no weight, and cannot underflow
    entries, n = {}, scores.shape[1]
    for i, row in enumerate(scores):
        each, common = xr.DataArray(row), {"se": 0.0, "warning": False, "scale": "log"}
        if ARVIZ_0:
            fields = {"elpd_loo": row.sum(), "p_loo": 0.0, "loo_i": each}
            entries[str(i)] = arviz().ELPDData(fields | common)
        else:
            from arviz_stats.utils import ELPDDataLOO

            sizes = {"p": 0.0, "n_samples": 1, "n_data_points": n, "good_k": None}
            entries[str(i)] = ELPDDataLOO(elpd=row.sum(), elpd_i=each, **sizes, **common)
    with warnings.catch_warnings(action="ignore"):  # from its own use of pandas
        table = arviz().compare(
            entries, method="stacking", **({} if ARVIZ_0 else {"round_to": "none"})
        )
    weights = table.loc[list(entries), "weight"].to_numpy(float).clip(0)
    return (weights / weights.sum()).round(8)  # the optimiser's zeros are not quite 0


def rank_figure(idata: InferenceData, size: tuple[float, float]) -> Any:
    """ArviZ's rank plots, as a pyplot figure of `size` inches."""
    if ARVIZ_0:
        return np.ravel(arviz().plot_rank(idata, figsize=size))[0].figure
    options = {"col_wrap": 3, "figure_kwargs": {"figsize": size}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # from its own use of xarray
        return arviz().plot_rank(idata, backend="matplotlib", **options).viz["figure"].item()


def predictive_figure(idata: InferenceData, size: tuple[float, float]) -> Any:
    """ArviZ's posterior predictive check, as a pyplot figure of `size` inches."""
    if ARVIZ_0:
        state = np.random.get_state()  # noqa: NPY002 (ArviZ seeds NumPy's global generator)
        try:
            ax = arviz().plot_ppc(idata, num_pp_samples=50, random_seed=0, mean=False, figsize=size)
        finally:
            np.random.set_state(state)  # noqa: NPY002
        return np.ravel(ax)[0].figure
    options = {"backend": "matplotlib", "figure_kwargs": {"figsize": size}}
    return arviz().plot_ppc_dist(idata, kind="kde", **options).viz["figure"].item()


def loo_pit_figure(idata: InferenceData, size: tuple[float, float], name: str = "y") -> Any:
    """ArviZ's LOO-PIT check of one variable, as a pyplot figure of `size` inches."""
    if ARVIZ_0:
        return arviz().plot_loo_pit(idata, y=name, ecdf=True, figsize=size).figure
    options = {"backend": "matplotlib", "figure_kwargs": {"figsize": size}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # from its own use of xarray
        return arviz().plot_loo_pit(idata, var_names=[name], **options).viz["figure"].item()
