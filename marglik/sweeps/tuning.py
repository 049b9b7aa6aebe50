"""`tune`: the values of some ``pm.Data`` that maximise the evidence."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pymc as pm

from marglik.cells.borrowing import borrowed, fitted
from marglik.comparison.scoring import quiet_estimate
from marglik.compat import Array
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import Method, Seed
from marglik.frontend import Target
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.graph.ops import current
from marglik.numerics.latent.layout import find_layout
from marglik.numerics.path.curve import FEWEST_NODES
from marglik.numerics.precision import double_precision
from marglik.progress import Report, progress_bar
from marglik.results import Check, Estimate
from marglik.results.display import failure
from marglik.routes import ais
from marglik.seeds import keyed_rng, root_seed
from marglik.sweeps.grid import check_method
from marglik.sweeps.path import evidence_path
from marglik.sweeps.search import LEAST_GAIN, Search, Trial
from marglik.sweeps.tracing import as_bound

MAX_NAMES = 10

# Estimates at a point of the cube, with the stream of random numbers that the string names.
Score: TypeAlias = Callable[[Array, str], Estimate]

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

    Single evidences are out of reach for a network, or for a very large model with no latent
    structure. There one name is tuned by `evidence_path` instead, and the estimate may be a bound.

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
                raise EvidenceError(
                    "A setting in bounds changes the observed data, so the trials could not be "
                    "compared; tune only settings of the prior or the likelihood."
                )

        def score(point: Array, stream: str) -> Estimate:
            seed, moved = keyed_rng(root, stream), build(**box.values(point))
            return quiet_estimate(moved, method, random_seed=seed, progressbar=False, **options)

        if method == "auto" and box.dim == 1 and _needs_a_path(model, root, options):
            report("Tracing the evidence")
            found = _by_path(model, box, score, root, options)
        else:
            found = _by_search(box, score, root, report)

    point, final, inside, trials = found
    checks = inside.values()
    final = replace(final, checks=(*final.checks, *checks), notes=(*final.notes, _OPTIMISTIC))
    if not final.reliable:
        failures = " ".join(failure(check) for check in final.checks if not check.passed)
        warnings.warn(f"tune is not reliable: {failures}", UnreliableWarning, 2)
    return Tuned(
        best=box.values(point),
        estimate=final,
        on_bound=tuple(name for name, check in inside.items() if not check.passed),
        trials=pd.DataFrame(
            trials.values(),
            pd.MultiIndex.from_frame(pd.DataFrame(box.values(np.array(p)) for p in trials)),
        ),
    )


class _Found(NamedTuple):
    """The best point of the cube, its estimate, each name's check on its bounds, and the trials."""

    point: Array
    final: Estimate
    inside: dict[str, Check]
    trials: dict[tuple[float, ...], Trial]


def _by_search(box: _Box, score: Score, root: int, report: Report) -> _Found:
    """Find the optimum by trials, each of which is a whole estimate."""

    def reported(point: Array, stream: str) -> Estimate:
        report(f"Trial {len(search.trials) + 1}", len(search.trials) / (30 * box.dim))
        return score(point, stream)

    search = Search(reported)
    checks = list(search.climb(box.start, keyed_rng(root, "scan")))
    final = reported(point := search.best, "final")
    inside = {x: _inside(x, *search.gain(point, final, i)) for i, x in enumerate(box.names)}
    return _Found(point, replace(final, checks=(*final.checks, *checks)), inside, search.trials)


def _needs_a_path(model: pm.Model, root: int, options: Mapping[str, Any]) -> bool:
    """Whether ``auto`` would have to anneal this model, which takes minutes for one evidence."""
    roles = (options.get(name, ()) for name in ("prior_potentials", "likelihood_potentials"))
    density = Target(model, *roles).density
    if not ais.applies(density.structure) or "max_evaluations" in options:
        return False
    with double_precision(), np.errstate(all="ignore"):
        return find_layout(density, keyed_rng(root, "layout")) is None


def _by_path(
    model: pm.Model, box: _Box, score: Score, root: int, options: Mapping[str, Any]
) -> _Found:
    """Find the optimum as the peak of `evidence_path` between the bounds."""
    (name,), points = box.names, np.linspace(0, 1, FEWEST_NODES)[:, None]
    grid = {name: [box.values(point)[name] for point in points]}
    with warnings.catch_warnings(action="ignore", category=UnreliableWarning):
        curve = evidence_path(model, grid, random_seed=root, progressbar=False, **options).squeeze()
    point = box.point({name: float(curve["best"])})
    final, failures = as_bound(score(point, "final")), str(curve["reason"].values[0])
    on_path = Check.at_most("failures of the path", bool(failures), 0, failures)
    # The peak's interval reaches a bound just when the peak is no better than that bound.
    room = min(curve["best_low"] - grid[name][0], grid[name][-1] - curve["best_high"])
    gain = -float(curve["relative"][[0, -1]].max())
    inside = _inside(name, max(gain, LEAST_GAIN) if room > 0 else 0.0, LEAST_GAIN)
    trials = {
        tuple(point): Trial(float(value), not failures)
        for point, value in zip(points, curve["value"].values, strict=True)
    }
    return _Found(point, replace(final, checks=(*final.checks, on_path)), {name: inside}, trials)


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
        self.dim, self.names, self._bounds = len(bounds), list(bounds), bounds
        self.start = self.point({name: float(current(model[name])) for name in bounds})

    def point(self, values: Mapping[str, float]) -> Array:
        """The point of the cube that is nearest to these data."""
        point = np.empty(self.dim)
        for i, (name, (low, high)) in enumerate(self._bounds.items()):
            ends = np.array([low, np.clip(values[name], low, high), high], dtype=float)
            low, present, high = np.log(ends) if low > 0 else ends
            point[i] = (present - low) / (high - low)
        return point

    def values(self, point: Array) -> dict[str, float]:
        """The data at a point of the cube. Its faces give the bounds exactly."""
        return {
            name: float(low ** (1 - u) * high**u if low > 0 else low * (1 - u) + high * u)
            for (name, (low, high)), u in zip(self._bounds.items(), point, strict=True)
        }
