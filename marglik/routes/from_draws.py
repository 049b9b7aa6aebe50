"""Evidence from posterior draws that the user already has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.optimize.multistart import ModeSearch, find_modes
from marglik.numerics.proposals.fitting import fit_mixture
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import bridge
from marglik.numerics.sampling.smc import pooled
from marglik.results import Check, Estimate
from marglik.routes import smc_bridge as ladder

MIN_DRAWS = 100  # in each chain
MAX_DIAGNOSED = 100  # coordinates whose R-hat and ESS are computed
SAMPLE_AGAIN = "sample this model again, or leave idata out"


@dataclass(frozen=True)
class Trace:
    """Draws shaped (chain, draw, dim), their log joint density, and their diagnostics."""

    points: Array
    heights: Array
    n_effective: float
    checks: tuple[Check, ...]


@np.errstate(all="ignore")
def read_trace(
    target: Target, idata: InferenceData, rng: np.random.Generator, by_predictions: bool = False
) -> Trace:
    """Match draws to the model by name, and refuse them if they come from another one.

    With `by_predictions`, mixing is judged on the rows' log likelihoods, not on the parameters.
    """
    groups = compat.groups(idata) if compat.is_container(idata) else {}
    if "posterior" not in groups:
        raise EvidenceError("idata has no posterior group; pass what pm.sample returned.")
    posterior = groups["posterior"]
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    if shape[1] < MIN_DRAWS:
        raise EvidenceError(f"idata has {shape[1]} draws a chain; sample at least {MIN_DRAWS}.")
    _refuse_other_data(target, groups.get("observed_data", xr.Dataset()))

    wanted = [block.name for block in target.compiled.graph.blocks if block.name in posterior]
    named = {name: _flat(target, posterior[name]) for name in wanted}
    points = target.from_named(named, rng)
    heights = log_joint(target, points).reshape(shape)
    if not np.isfinite(heights).all():
        raise EvidenceError(
            f"Some draws in idata have zero density under this model; {SAMPLE_AGAIN}."
        )

    points = points.reshape(*shape, target.dim)
    stats = groups.get("sample_stats", xr.Dataset())
    _refuse_other_density(target, heights, stats)
    watched = predictive.some_rows(target, points) if by_predictions else points
    n_effective, checks = _diagnose(watched, heights, stats, posterior.attrs.get("sampling"))
    return Trace(points, heights, n_effective, checks)


@np.errstate(all="ignore")
def estimate_from_trace(
    target: Target, idata: InferenceData, method: str, rng: np.random.Generator, budget: Budget
) -> Estimate:
    """Fit a proposal to the first half of each chain, and bridge from the second."""
    trace = read_trace(target, idata, rng)
    search = find_modes(target, rng, budget.share(0.3))
    half = trace.points.shape[1] // 2
    # Short stretches stand in for chains, so that the fit can hold some of them out.
    stretches = trace.points[:, : half // 10 * 10].reshape(-1, half // 10, target.dim)
    proposal = fit_mixture(target, rng.permutation(stretches), rng, budget)
    scored = trace.points[:, half:].reshape(-1, target.dim)
    at_posterior = trace.heights[:, half:] - proposal.log_density(scored).reshape(
        len(trace.points), -1
    )

    at_proposal = bridge.proposal_ratios(target, proposal, max(8192, 8 * len(scored)), rng)
    solved = bridge.solve(at_posterior, at_proposal, _variance_of_mean)
    checks = (*trace.checks, *bridge.checks(solved, at_proposal))
    result = Integral(solved.value, solved.se, "bridge", scored, trace.n_effective, checks)
    result = result.checked(*_missed(target, search, proposal, at_posterior, result, rng, budget))
    result = ladder.finished(target, search, result, rng, budget, "idata has too few draws for it")
    return replace(
        result.as_estimate(target, method), idata=target.to_idata(trace.points, "chains")
    )


def _flat(target: Target, draws: xr.DataArray) -> Array:
    """Draws along one axis, with the model's dims in the model's order where they are named."""
    dims = [dim for dim in target.model.named_vars_to_dims.get(draws.name, ()) if dim in draws.dims]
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


def _refuse_other_density(target: Target, heights: Array, stats: xr.Dataset) -> None:
    """Compare with the log density that the sampler stored, where it is the same quantity."""
    name = next((name for name in ("lp", "logp") if name in stats), None)
    graph = target.compiled.graph
    if name is None or stats[name].shape != heights.shape or target.model.discrete_value_vars:
        return
    compound = {"accepted", "nstep_in"} & set(stats)  # other steps moved on after it was stored
    if compound or any(block.circular for block in graph.blocks):
        return
    stored = stats[name].transpose("chain", "draw").to_numpy()
    # NumPyro stores it negated. A constant offset is the same posterior, and so does no harm.
    if min(np.std(heights - stored), np.std(heights + stored)) > 0.02:
        raise EvidenceError(
            "The log density stored in idata is not this model's, so its draws come from another "
            f"model or other data; {SAMPLE_AGAIN}."
        )


def _diagnose(
    points: Array, heights: Array, stats: xr.Dataset, sampling: str | None
) -> tuple[float, tuple[Check, ...]]:
    stride = -(-points.shape[2] // MAX_DIAGNOSED)
    series = [heights, *np.moveaxis(points[:, :, ::stride], 2, 0)]
    if len(points) == 1:  # its two halves stand in for two chains
        series = [x[0, : x.size // 2 * 2].reshape(2, -1) for x in series]
    ess = float(np.min([compat.ess(x) for x in series]))
    longer = "sample for longer, or leave idata out."
    checks = [
        Check.at_least("ESS", ess, 200, f"The chains hold too few independent draws; {longer}")
    ]
    if sampling in (None, "chains"):
        rhat = np.max([compat.rhat(x) for x in series])
        checks.append(Check.at_most("R-hat", rhat, 1.02, f"The chains disagree; {longer}"))
    if "diverging" in stats:
        advice = (
            "The sampler missed part of the posterior; raise target_accept, or leave idata out."
        )
        checks.append(Check.at_most("divergences", int(stats["diverging"].sum()), 0, advice))
    return ess, tuple(checks)


def _variance_of_mean(terms: Array) -> float:
    return float(terms.var(ddof=1) / min(compat.ess(terms, "mean"), terms.size))


def _missed(
    target: Target,
    search: ModeSearch,
    proposal: Mixture,
    at_posterior: Array,
    result: Integral,
    rng: np.random.Generator,
    budget: Budget,
) -> list[Check]:
    """Explore the posterior afresh, and look for mass where the chains never went."""
    other = ladder.by_importance(target, search, rng, budget.with_target(0.02))
    precise = other is not None and other.reliable
    unreached: Sequence[Check] = ()
    if other is None or not precise:
        run = ladder.explore(target, search, rng, budget)
        other, unreached = pooled([run], rng), run.failures
    ratios = log_joint(target, other.draws) - proposal.log_density(other.draws)
    outside = np.mean(ratios > at_posterior.max() + 2) * np.exp(min(other.value - result.value, 0))
    advice = (
        "The chains missed a mode or a funnel's neck, or come from another model; leave idata out."
    )
    # Tempering that mixes badly falls short, so from it only a surplus counts.
    gap = other.value - result.value
    return [
        *(check for check in other.checks if check.name == "temperature reached"),
        *unreached,
        Check.at_most("mass that the chains missed", outside, 0.01, advice),
        agreement(
            "gap to a fresh estimate", abs(gap) if precise else gap, (other.se, result.se), advice
        ),
    ]
