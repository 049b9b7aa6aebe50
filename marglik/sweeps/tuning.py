"""`tune`: the values of some ``pm.Data`` that maximise the evidence."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from marglik.comparison.scoring import quiet_estimate
from marglik.compat import Array
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import Method, Seed
from marglik.frontend import Target
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.graph.ops import current
from marglik.progress import progress_bar
from marglik.results import Check, Estimate
from marglik.results.display import failure
from marglik.seeds import keyed_rng, root_seed
from marglik.sweeps.data import borrowed, fitted
from marglik.sweeps.grid import check_method
from marglik.sweeps.search import Search

MAX_NAMES = 10

_OPTIMISTIC = (
    "The prior was tuned on these data, so this score is optimistic: it pays nothing for the "
    "choice. To compare models, give the tuned values a prior instead."
)


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """What `tune` found.

    Attributes
    ----------
    best
        The value of each name.
    estimate
        A fresh estimate at `best`, with the search's checks added to its own.
    on_bound
        The names whose optimum is on a bound, or no better than one.
    trials
        Every point tried, in order, with its ``value``, ``reliable`` and any refusal's ``reason``.
    """

    best: dict[str, float]
    estimate: Estimate
    on_bound: tuple[str, ...]
    trials: pd.DataFrame

    @property
    def reliable(self) -> bool:
        """Whether the estimate and the search passed every check."""
        return self.estimate.reliable

    def __repr__(self) -> str:
        best = ", ".join(f"{name} = {value:.4g}" for name, value in self.best.items())
        return f"Best of {len(self.trials)} trials: {best}\n{self.estimate!r}"


def tune(
    model: pm.Model,
    bounds: Mapping[str, tuple[float, float]],
    method: Method = "auto",
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> Tuned:
    """Choose values of ``pm.Data`` by maximising the evidence (empirical Bayes).

    The search scans the box and then climbs from its best point, so it can miss a narrow peak.
    Every trial is a whole estimate, with the posterior fitted anew. Trials share their random
    numbers, so that most of the Monte Carlo error cancels between them; the final estimate has
    its own, so that it is not the luckiest of many.

    **A tuned evidence is optimistic**, since the data chose the prior that scores them. Do not
    put it in a Bayes factor: give the tuned values a prior, and `estimate` that model.

    Parameters
    ----------
    model
        It is compiled once, and keeps the data that it had; ``pm.set_data(result.best)`` adopts
        the optimum.
    bounds
        ``(low, high)`` for each scalar ``pm.Data``, up to ten. The search is on the log scale
        where ``low`` is positive.
    method, random_seed, progressbar, **options
        As in `estimate`.

    Warns
    -----
    UnreliableWarning
        Once, if the optimum is on a bound, or the search or its estimate failed another check.

    References
    ----------
    MacKay (1992), Bayesian interpolation.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     theta = pm.Normal("theta", 0, pm.Data("t", 1.0) ** 0.5)
    ...     y = pm.Normal("y", theta, 1, observed=3.0)
    >>> round(marglik.tune(model, {"t": (0.01, 100)}, random_seed=0).best["t"], 1)
    8.0
    """
    if options.get("idata") is not None:
        raise EvidenceError("idata holds the posterior of one prior only; leave it out of tune.")
    check_method(method)
    model = as_pymc(model)
    box, root = _Box(model, bounds), root_seed(random_seed)
    data_id = Target(model).data_id
    with borrowed(model) as build, progress_bar(progressbar) as report:
        for corner in (np.zeros(box.dim), np.ones(box.dim)):
            if Target(build(**box.values(corner))).data_id != data_id:
                raise EvidenceError("The bounds move the observed data; tune only what models it.")

        def score(point: Array, stream: str) -> Estimate:
            report(f"Trial {len(search.trials) + 1}", len(search.trials) / (30 * box.dim))
            seed, moved = keyed_rng(root, stream), build(**box.values(point))
            return quiet_estimate(moved, method, random_seed=seed, progressbar=False, **options)

        search = Search(score)
        checks = list(search.climb(box.start, keyed_rng(root, "scan")))
        point = search.best
        final = score(point, "final")
        inside = {
            name: _inside(name, *search.gain(point, final, i)) for i, name in enumerate(bounds)
        }

    checks += inside.values()
    final = replace(final, checks=(*final.checks, *checks), notes=(*final.notes, _OPTIMISTIC))
    if not final.reliable:
        failures = " ".join(failure(check) for check in final.checks if not check.passed)
        warnings.warn(f"tune is not reliable: {failures}", UnreliableWarning, 2)
    trials = search.trials
    return Tuned(
        best=box.values(point),
        estimate=final,
        on_bound=tuple(name for name, check in inside.items() if not check.passed),
        trials=pd.DataFrame(
            trials.values(),
            pd.MultiIndex.from_frame(pd.DataFrame(box.values(np.array(p)) for p in trials)),
        ),
    )


def _inside(name: str, gain: float, doubt: float) -> Check:
    advice = (
        f"The best {name} is on a bound, or no better than one; widen its bounds, or take it that "
        "the data favour that limit."
    )
    return Check.at_least(f"gain over the bounds of {name}", gain, doubt, advice)


def _ends(name: str, pair: Any) -> tuple[float, float]:
    match np.asarray(pair).tolist() if hasattr(pair, "__array__") else pair:
        case (Real() as low, Real() as high) if -math.inf < float(low) < float(high) < math.inf:
            return float(low), float(high)
    raise EvidenceError(
        f"The bounds of {name!r} are {pair!r}; pass finite (low, high), lower first."
    )


class _Box:
    """The bounds, as the image of a unit cube."""

    def __init__(self, model: pm.Model, bounds: Mapping[str, tuple[float, float]]) -> None:
        Target(model)  # refuses what is no model
        if not isinstance(bounds, Mapping) or not 1 <= len(bounds) <= MAX_NAMES:
            raise EvidenceError(
                f"bounds must map 1 to {MAX_NAMES} names to pairs, as in {{'sd': (0.01, 100)}}."
            )
        bounds = {name: _ends(name, pair) for name, pair in bounds.items()}
        for name in bounds:
            if fitted(model, name, [0.5])[0].ndim:
                raise EvidenceError(
                    f"pm.Data {name!r} is an array; tune a scalar pm.Data that multiplies it."
                )
        self.dim, self._bounds = len(bounds), bounds
        self.start = np.empty(self.dim)
        for i, (name, (low, high)) in enumerate(bounds.items()):
            ends = np.array([low, np.clip(current(model[name]), low, high), high], dtype=float)
            low, present, high = np.log(ends) if low > 0 else ends
            self.start[i] = (present - low) / (high - low)

    def values(self, point: Array) -> dict[str, float]:
        """The data at a point of the cube. Its faces give the bounds exactly."""
        return {
            name: float(low ** (1 - u) * high**u if low > 0 else low * (1 - u) + high * u)
            for (name, (low, high)), u in zip(self._bounds.items(), point, strict=True)
        }
