"""A lower bound from stochastic-gradient Langevin dynamics."""

from __future__ import annotations

import math

import numpy as np

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.estimators._entropy_bound import Ensemble
from marglik.estimators._shared import refuse_unless_continuous
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.variational.descent import Run
from marglik.results import Check, Estimate

# After about this many steps, a decreasing step size starts to fall as a power of the step number.
DECAY_STEPS = 100


def sgld(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    n_steps: int | None = None,
    n_chains: int | None = None,
    step_size: float | None = None,
    decay: float = 0.0,
    whiten: bool | None = None,
    start: str | float | None = None,
    entropy: str | None = None,
    batch_size: int | None = None,
    dtype: str = "float64",
    keep_path: bool = False,
) -> Estimate:
    """Bound the log evidence from below with Langevin chains and the entropy-power inequality.

    With U the negative log joint, a step is ``w ← w − α∇U + √(2α)·noise``. Its drift changes the
    entropy S by Δ = E log det(I − αH), and after its noise S is at least
    ``(d/2)·logaddexp(2(S + Δ)/d, log 4πeα)``. So ``−E U + S`` is a lower bound at every step,
    converged or not. The value is its mean over the second half of the run.

    The inequality is tight only for a round Gaussian, and longer runs do not close the gap.
    Whitening removes the part that comes from unequal curvatures, but not that from skew or
    other modes. The bound needs a continuous gradient and α times every curvature below 1
    (0.68 with Hutchinson's estimate); otherwise the result's kind is "approximation".

    Parameters
    ----------
    n_steps, n_chains
        By default 600 steps of 128 chains; fewer chains and more steps for larger models.
    step_size
        α, in whitened coordinates if those are used. By default it is set from the curvature,
        and lowered if the run breaks the condition.
    decay
        Step t has size α(1 + t/100)^−decay; from 0, for constant steps, to 1.
    whiten
        Run in coordinates in which a fitted Gaussian is round. The default up to 500
        coordinates; beyond that, True scales each coordinate by a mean-field fit.
    start
        Where the chains start: ``"fitted"`` (that Gaussian; the default when whitening),
        ``"prior"``, or the sd of a Gaussian about the unconstrained origin.
    entropy
        ``"exact"`` log-determinants (the default up to 12 coordinates) or ``"hutchinson"``,
        a stochastic lower bound on them that costs one Hessian-vector product.
    batch_size, dtype
        As in `advi`. The log joint in the bound always uses all the data, in float64.
    keep_path
        Keep the unconstrained points at each checkpoint, as ``details["position"]``.

    References
    ----------
    Welling and Teh (2011), Bayesian learning via stochastic gradient Langevin dynamics.
    Stam (1959), Some inequalities satisfied by the quantities of information of Fisher and Shannon.
    """
    refuse_unless_continuous(target, "sgld")
    if not 0 <= inputs.setting("decay", decay) <= 1:
        raise EvidenceError(f"decay is {decay!r}; pass a number from 0 to 1.")
    if n_steps is None:
        n_steps = 600 if target.dim <= 50 else 2000
    n_steps = inputs.whole("n_steps", n_steps, 1)
    ensemble = Ensemble(
        target, rng, budget, True, n_chains, step_size, entropy, whiten, start, batch_size, dtype
    )
    schedule = (1 + np.arange(n_steps) / DECAY_STEPS) ** -float(decay)
    count = min(n_steps, 20 if ensemble.large else 100)
    run = ensemble.safe_run(schedule, np.linspace(0, n_steps, count + 1).round()[1:], budget)
    last = len(run.step_sizes)
    steps = slice((last + 1) // 2, last)
    return ensemble.result("sgld", run, steps, _settled(run, steps), keep_path)


def _settled(run: Run, steps: slice) -> Check:
    """Whether the bound rose, beyond its noise, within the steps that were averaged."""
    bounds = run.curves(steps.stop)["bound"].sel(step=steps).to_numpy()
    rise, allowed = math.inf, 0.5
    if len(bounds) > 1:
        with np.errstate(all="ignore"):
            earlier, later = (half.mean(axis=0) for half in np.array_split(bounds, 2))
            change = later - earlier
            rise = change.mean()
            allowed += np.nan_to_num(4 * change.std(ddof=1) / math.sqrt(len(change)))
    advice = (
        "The chains have not settled, so the lower bound is loose; raise n_steps, or pass "
        "whiten=True if you have not."
    )
    return Check.at_most("rise of the bound", rise, allowed, advice)
