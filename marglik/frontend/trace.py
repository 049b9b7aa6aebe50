"""Reading the draws in an ArviZ container, whether the user or one of our methods made them."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import xarray as xr

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError, quoted
from marglik.frontend.dependence import sharing_a_density, with_dependent_rows
from marglik.frontend.graph.naming import labelled, stored_name
from marglik.frontend.target import Target
from marglik.numerics.density import log_joint
from marglik.numerics.diagnostics.mixing import Trace, some_rows
from marglik.numerics.integral import N_DRAWS

# The fewest draws that each chain of a user's posterior must have.
MIN_DRAWS = 100
# The most draws times observations for which a result stores pointwise values, which is 64 MB.
MOST_POINTWISE = 2**23
SAMPLE_AGAIN = "sample this model again, or leave idata out"


@np.errstate(all="ignore")
def read_trace(
    target: Target, idata: InferenceData, rng: np.random.Generator, by_predictions: bool = False
) -> Trace:
    """Match draws to the model by name, and refuse them if they come from another model.

    With `by_predictions`, mixing is judged on the rows' log likelihoods, not on the parameters.
    """
    groups = compat.any_groups(idata)
    if "posterior" not in groups:
        raise EvidenceError("idata has no posterior group; pass what pm.sample returned.")
    posterior = groups["posterior"]
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    if shape[1] < MIN_DRAWS:
        raise EvidenceError(f"idata has {shape[1]} draws a chain; sample at least {MIN_DRAWS}.")
    _refuse_other_data(target, groups.get("observed_data", xr.Dataset()))

    points = target.from_named(_named(target, posterior), rng)
    logps = log_joint(target.density, points).reshape(shape)
    if not np.isfinite(logps).all():
        raise EvidenceError(
            f"Some draws in idata have zero density under this model; {SAMPLE_AGAIN}."
        )

    points = points.reshape(*shape, target.dim)
    stats = groups.get("sample_stats", xr.Dataset())
    _refuse_other_density(target, points, logps, stats)
    watched = some_rows(target.density, points) if by_predictions else points
    are_chains = posterior.attrs.get("sampling") in (None, "chains")
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else None
    return Trace(points, logps, watched, are_chains, divergences)


def posterior_points(target: Target, idata: InferenceData | None) -> Array | None:
    """A method's own draws as points shaped (draw, dim), or None if some variable has none."""
    groups = compat.any_groups(idata)
    named = _named(target, groups.get("posterior", xr.Dataset()))
    if idata is not None and not target.structure.blocks and target.compiled.graph.sums:
        return np.empty((N_DRAWS, 0))  # the summed variables can still be drawn
    if not named or len(named) < len(target.structure.blocks):
        return None
    return target.from_named(named)


def with_rows(
    target: Target, idata: InferenceData, points: Array, rng: np.random.Generator
) -> InferenceData:
    """Return `idata` with the pointwise log likelihood and draws of any summed-out variables.

    A row that was summed within a group or a chain has its log likelihood given the drawn states.
    """
    groups, compiled, graph = compat.groups(idata), target.compiled, target.compiled.graph
    n_rows = graph.n_rows + sum(target.observed[name].size for name in graph.rows_given_states)
    n_states = sum(math.prod(graph.shapes[summed.rv.name]) for summed in graph.sums)
    if "log_likelihood" in groups or not 0 < len(points) * max(n_rows, n_states) <= MOST_POINTWISE:
        return idata
    if not target.dim:
        groups = compat.groups(target.to_idata(points[None], "independent"))
    no_draws = xr.Dataset(coords={"chain": [0], "draw": np.arange(len(points))})
    shapes, posterior = graph.row_shapes, groups.get("posterior", no_draws)
    leading = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}

    def dataset(arrays: Mapping[str, Array]) -> xr.Dataset:
        sizes = list(map(len, leading.values()))
        split = {name: x.reshape(*sizes, *x.shape[1:]) for name, x in arrays.items()}
        return labelled(target.model, split, tuple(leading)).assign_coords(leading)

    drawn = compiled.states.draw(points, rng)
    # The terms of dependent rows are not stored, since LOO would treat them as independent.
    if n_rows and not (sharing_a_density(target.model) or with_dependent_rows(target)):
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        columns = np.split(compiled.pointwise(points), ends[:-1], axis=1) if shapes else []
        rows = {name: x.reshape(-1, *shapes[name]) for name, x in zip(shapes, columns, strict=True)}
        groups["log_likelihood"] = dataset(rows | compiled.states.rows(points, drawn))
    if drawn:
        derived = compiled.states.deterministics(points, drawn)
        groups["posterior"] = posterior.assign(dataset(drawn | derived))
    return compat.container(groups)


def _named(target: Target, posterior: xr.Dataset) -> dict[str, Array]:
    """The draws that a posterior has of the free variables."""
    stored = {block.name: stored_name(block.name) for block in target.structure.blocks}
    return {name: _flat(target, name, posterior[x]) for name, x in stored.items() if x in posterior}


def _flat(target: Target, name: str, draws: xr.DataArray) -> Array:
    """Merge chains and draws into one axis, and put any named dims in the model's order."""
    dims = [dim for dim in target.model.named_vars_to_dims.get(name, ()) if dim in draws.dims]
    ordered = draws.transpose("chain", "draw", *(dims if len(dims) == draws.ndim - 2 else [...]))
    return ordered.to_numpy().reshape(-1, *ordered.shape[2:])


def _refuse_other_data(target: Target, observed: xr.Dataset) -> None:
    other = [
        name
        for name, values in target.observed.items()
        if name in observed
        and not (
            observed[name].size == values.size
            and np.allclose(np.sort(observed[name], None), np.sort(values, None), rtol=1e-6, atol=0)
        )
    ]
    if other:
        raise EvidenceError(
            f"idata was sampled with other data for {quoted(other)}; {SAMPLE_AGAIN}."
        )


def _refuse_other_density(target: Target, points: Array, logps: Array, stats: xr.Dataset) -> None:
    """Refuse draws whose stored log density differs from this model's by more than a constant.

    The comparison is skipped if the sampler stored no log density, or stored another quantity.
    """
    name = next((name for name in ("lp", "logp") if name in stats), None)
    if (
        name is None
        or stats[name].shape != logps.shape
        or target.model.discrete_value_vars
        or target.discrete.any()
    ):
        return
    # With these step methods, other steps changed the point after its log density was stored.
    if {"accepted", "nstep_in"} & set(stats):
        return
    log_jacobian = target.compiled.graph.log_jacobian_at(points.reshape(-1, target.dim))
    logps = logps - log_jacobian.reshape(logps.shape)
    stored = stats[name].transpose("chain", "draw").to_numpy()
    # NumPyro stores it negated. A constant offset is the same posterior, and so does no harm.
    if min(np.std(logps - stored), np.std(logps + stored)) > 0.02:
        raise EvidenceError(
            "The log density stored in idata is not this model's, so its draws come from another "
            f"model or other data; {SAMPLE_AGAIN}."
        )
