"""A lower bound from gradient descent, stopped early, from many starts."""

from __future__ import annotations

import numpy as np

from marglik import inputs
from marglik.compat import Array
from marglik.estimators._entropy_bound import Ensemble
from marglik.estimators._shared import refuse_unless_continuous
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.density import or_zero_density
from marglik.numerics.variational.descent import Run
from marglik.results import Check, Estimate

# These numbers of steps are tried in turn, until the bound has peaked.
LENGTHS = (200, 1000)


def gd(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    n_steps: int | None = None,
    n_chains: int | None = None,
    step_size: float | None = None,
    whiten: bool = False,
    start: str | float | None = None,
    entropy: str | None = None,
    batch_size: int | None = None,
    dtype: str = "float64",
    keep_path: bool = False,
) -> Estimate:
    """Bound the log evidence from below by the distribution of unfinished gradient descent.

    With U the negative log joint, each step ``w ← w − α∇U`` from random starts changes their
    entropy S by E log det(I − αH), and ``−E U + S`` is a lower bound at every step. It rises
    while the fit improves and falls as the starts collapse together. One set of starts finds
    the peak and another gives the value there, since the maximum of a noisy curve is too high.

    Stiff directions collapse before the others have moved, so the gap is large unless all
    curvatures are alike: 14 nats for a quadratic regression. The conditions are those of `sgld`.

    Parameters
    ----------
    n_steps
        How far to look for the peak. By default 200, and 1,000 if the bound still rises.
    n_chains
        The number of starts in each of the two sets.
    step_size, whiten, start, entropy, batch_size, dtype, keep_path
        As in `sgld`, but without whitening by default, and so starting from the prior.

    References
    ----------
    Maclaurin, Duvenaud and Adams (2015), Early stopping is nonparametric variational inference.
    """
    refuse_unless_continuous(target, "gd")
    lengths = LENGTHS if n_steps is None else (inputs.whole("n_steps", n_steps, 1),)
    ensemble = Ensemble(
        target, rng, budget, False, n_chains, step_size, entropy, whiten, start, batch_size, dtype
    )
    piloting = budget.share(0.5)
    count = 20 if ensemble.large else 50
    for length in lengths:
        pilot = ensemble.safe_run(
            np.ones(length), _checkpoints(length, count), piloting, _past_peak
        )
        peak, reached = _peak(pilot), len(pilot.step_sizes)
        if peak < reached or piloting.expired:
            break

    checkpoints = np.union1d(_checkpoints(reached, count), peak or 1)
    run = ensemble.safe_run(np.ones(reached), checkpoints, budget, lambda run: peak)
    stop = min(peak, len(run.step_sizes))
    peaked = Check.at_least(
        "steps seen beyond the peak",
        reached - peak if stop == peak else 0,
        1,
        "The lower bound was still rising when the run ended, so it is loose; raise n_steps or "
        "max_seconds, or pass whiten=True.",
    )
    return ensemble.result("gd", run, slice(stop, stop), peaked, keep_path)


def _checkpoints(n_steps: int, count: int) -> Array:
    """Evenly spaced in the logarithm, since the peak may come early or late."""
    return np.unique(np.append(np.geomspace(1, n_steps, count).round(), n_steps))


def _peak(run: Run) -> int:
    bound = run.curves()["bound"].mean("chain", skipna=False)
    return int(bound["step"][or_zero_density(bound.to_numpy()).argmax()])


def _past_peak(run: Run) -> int:
    """The condition must hold well beyond the peak, or a run that broke it could fake one."""
    return 2 * _peak(run) + 10
