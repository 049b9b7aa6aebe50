"""The work behind `evidence_path`: the two walks, round by round, and the estimates at the ends."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pymc as pm

from marglik import inputs
from marglik.cells.batch import Batch, Fit
from marglik.comparison.scoring import quiet_estimate
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.estimation import RAN_OUT, single_threaded_blas
from marglik.estimators._prior_mass import normalise
from marglik.frontend import Target
from marglik.frontend.roles import Roles
from marglik.frontend.setting import Axis, Setting
from marglik.frontend.trace import posterior_points
from marglik.numerics.budget import USUAL_WORK, Budget, now
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.path.curve import with_enough_nodes
from marglik.numerics.path.planning import Measurement, first_plan
from marglik.numerics.path.walkers import LargeWalker, SmallWalker
from marglik.numerics.path.walks import Walk
from marglik.numerics.precision import double_precision
from marglik.progress import Report, silent
from marglik.results import Check, Estimate
from marglik.routes import ais
from marglik.seeds import keyed_rng

# The error that a path aims for unless the user names one.
USUAL_SE = 0.05
# The error with which a costly path may then stop. It is enough to choose among the values.
COSTLY_SE = 0.5
# The work after which a path counts as costly, which is that of a few ordinary estimates.
COSTLY_WORK = 4 * USUAL_WORK
# The share of max_seconds for the estimate at each end of the range.
END_SHARE = 0.12
BOUND = (
    "Annealing gave only a lower bound on the evidence itself, so the whole curve may be too low "
    "by a constant. The shape of the curve, and so the place of its peak, do not depend on that "
    "bound."
)
AT_EDGE = "The peak may lie at an end of the range, or beyond it; widen the range."


class Traced(NamedTuple):
    """The curve, and the estimate that gives its level, with the checks and notes of both."""

    measurement: Measurement
    anchor: Estimate
    anchor_position: float


@dataclass(frozen=True, eq=False)
class Tracer:
    """Traces one model through the positions `grid`. The caller must restore the model's data."""

    target: Target
    axis: Axis
    grid: Array
    batch: Batch
    root: int
    budget: Budget
    options: Mapping[str, Any]
    # For each pair of calls so far, its time over that of its longer call. That is 1 if they ran
    # side by side, and up to 2 if they took turns.
    _turns: list[float] = field(default_factory=lambda: [2.0])

    def traced(self) -> Traced:
        """Return the curve.

        A small model has an ordinary estimate at both ends. Their draws start the walks, and their
        difference checks the curve. A large one has an estimate only at the easier end.
        """
        ends = float(self.grid.min()), float(self.grid.max())
        self._refuse_unfit(ends)
        if ais.applies(self.target.structure):
            found = self._measured(self._run(_annealed, [(t,) for t in ends]))
            easier = min(ends, key=lambda t: found.up.visits[t].walker.stiffness)
            (anchor,) = self._estimates([easier], max(found.error, USUAL_SE))
            return self._with_checks(found, as_bound(anchor), easier)

        estimates = self._estimates(ends, min(self._target_se / 2, USUAL_SE))
        found = self._measured(list(map(self._among_draws, ends, estimates)))
        # If either end is flagged, so is the path, since a walk started from that end's draws.
        better = min((0, 1), key=lambda i: estimates[i].se or 0)
        checks = _against_ends(found, *estimates), *estimates[1 - better].checks
        return self._with_checks(found, estimates[better], ends[better], *checks)

    @property
    def _target_se(self) -> float:
        return USUAL_SE if self.budget.enough_se else self.budget.target_se

    @property
    def _setting(self) -> Setting:
        return Setting(self.target, self.axis)

    def _refuse_unfit(self, ends: tuple[float, float]) -> None:
        """Refuse a model that has no path, before any sampling."""
        data_ids = set()
        for t in ends:
            density = self._setting.at(t)
            data_ids.add(self.target.data_id)
        if len(data_ids) > 1:
            raise EvidenceError(
                f"Changing {self.axis.name!r} changes the observed data, which evidence_path "
                "cannot follow; use sweep for that."
            )
        if not density.dim or density.structure.discrete.any() or not density.has_gradient:
            raise EvidenceError(
                "A path needs a model with continuous parameters and a gradient; use sweep."
            )

    def _measured(self, starts: list[Any]) -> Measurement:
        """Continue both walks until the error meets its target and the checks pass."""
        walks, masses = [Walk(1, starts[0]), Walk(-1, starts[1])], dict[float, Integral]()
        plan, n_rounds = first_plan(with_enough_nodes(self.grid), walks[0]), 0
        while True:
            masses |= {t: self._prior_mass(t) for t in plan if t not in masses}
            keys = [(walk.direction, n_rounds, plan) for walk in walks]
            walks = self._run(_walked, keys, [{"walk": walk} for walk in walks])
            is_costly = self.budget.enough_se and walks[0].work + walks[1].work > COSTLY_WORK
            target_se = COSTLY_SE if is_costly else self._target_se
            found, n_rounds = (
                Measurement(walks[0], walks[1], self.grid, masses, target_se),
                n_rounds + 1,
            )
            self.budget.report(se=found.error)
            if not (plan := found.plan()) or self._for_walks.expired:
                return found

    @property
    def _for_walks(self) -> Budget:
        """The budget less the time for a last estimate."""
        if self.budget.seconds == np.inf:
            return self.budget
        return replace(self.budget, deadline=self.budget.deadline - END_SHARE * self.budget.seconds)

    def _run(
        self,
        function: Callable[..., Any],
        keys: list[tuple[Any, ...]],
        unkeyed: list[dict[str, Any]] | None = None,
        seconds: float | None = None,
    ) -> list[Any]:
        """Call ``function(setting, rng, budget, *key)`` for each key, as the user's batch says.

        A saved result is found by its key. The `unkeyed` keywords follow from earlier results.
        Any of those may have been cut short, so the key also holds all the limits of the call.
        """
        if seconds is None:
            seconds = self._for_walks.seconds_left / self._turns[-1]
        limits = {
            "seconds": seconds,
            "report": silent if self.batch.executor else self.budget.report,
        }
        self._setting.at(float(self.axis.position(self.axis.low)))  # so that saved keys match
        common = function, self.target.roles, self.axis, self.root
        call = self.grid, self.options, self.budget.seconds, self.budget.target_se
        fits = [
            Fit(_along, self.target.model, (*common, key, call), limits | keywords)
            for key, keywords in zip(keys, unkeyed or [{}] * len(keys), strict=True)
        ]
        start, outcomes = now(), self.batch.run(fits, len(fits), lambda label, fraction: None)
        results, ran_out, durations = zip(*outcomes, strict=True)
        if any(ran_out):
            self.budget.ran_out.set()
        # Calls that were resumed took no time, and so say nothing of the executor.
        if self.batch.executor and (turns := (now() - start) / max(durations)) >= 1:
            self._turns.append(min(turns, 2))
        return list(results)

    def _estimates(self, positions: Any, target_se: float) -> list[Estimate]:
        options = {**self.options, "target_se": target_se}
        keys = [(t, options) for t in positions]
        return self._run(_estimated, keys, seconds=END_SHARE * self.budget.seconds)

    def _among_draws(self, t: float, result: Estimate) -> SmallWalker:
        density, draws = self._setting.at(t), posterior_points(self.target, result.idata)
        if draws is None:
            raise EvidenceError("The estimate at an end of the range has no draws; use sweep.")
        return SmallWalker.among(draws, density, keyed_rng(self.root, "start", t))

    def _prior_mass(self, t: float) -> Integral:
        self._setting.at(t)
        improper = inputs.names("allow_improper", self.options.get("allow_improper", ()))
        improper = self.target.improper_with(improper)
        with _numerics():
            return normalise(self.target, improper, keyed_rng(self.root, "mass", t), self.budget)

    def _with_checks(self, found: Measurement, anchor: Estimate, t: float, *more: Check) -> Traced:
        on_masses = [check for mass in found.masses.values() for check in mass.failures][:1]
        notes = list(anchor.notes)
        if self.budget.ran_out.is_set() and RAN_OUT not in notes:
            notes.append(RAN_OUT)
        _, low, high = found.curve.peak(keyed_rng(self.root, "peak"))
        if low == found.nodes[0] or high == found.nodes[-1]:
            notes.append(AT_EDGE)
        checks = (*found.checks, *more, *on_masses, *anchor.checks)
        return Traced(found, replace(anchor, checks=checks, notes=tuple(notes)), t)


def as_bound(result: Estimate) -> Estimate:
    """Return an annealed bracket as the lower bound that it is, and any other result as it is.

    The checks that a bracket fails say only that it is no more than a bound, as its kind does.
    """
    if result.kind != "lower bound":
        return result
    checks = tuple(check for check in result.checks if check.name not in ais.CONVERGENCE)
    return replace(result, checks=checks, notes=(*result.notes, BOUND))


def _against_ends(found: Measurement, first: Estimate, last: Estimate) -> Check:
    """Check the curve's whole rise against the ordinary estimates at its two ends."""
    (rise,), (error,) = found.curve.difference(found.nodes[-1:], found.nodes[0])
    advice = (
        "The curve's change from end to end disagrees with separate estimates of the evidence at "
        "its two ends, so the chains have missed a mode on the way, or the density jumps; use "
        "sweep."
    )
    gap = abs(last.value - first.value - rise)
    return agreement("gap to the estimates at the ends", gap, (error, first.se, last.se), advice)


@contextmanager
def _numerics() -> Iterator[None]:
    """The settings under which `estimate` runs the numerical code."""
    with double_precision(), single_threaded_blas(), np.errstate(all="ignore"):
        yield


def _along(
    model: pm.Model,
    function: Callable[..., Any],
    roles: Roles,
    axis: Axis,
    root: int,
    key: tuple[Any, ...],
    call: object,
    *,
    seconds: float,
    report: Report,
    **keywords: Any,
) -> tuple[Any, bool, float]:
    """Make one call of `Tracer._run`, in any process.

    Return its result, whether its time ran out, and the seconds that it took.

    `call` describes the whole path, and serves only to tell saved results apart.
    """
    start = now()
    setting, budget = Setting(Target(model, *roles), axis), Budget.starting_now(None, seconds)
    rng, budget = keyed_rng(root, function.__name__, *key), replace(budget, report=report)
    try:
        with _numerics():
            result = function(setting, rng, budget, *key, **keywords)
        return result, budget.ran_out.is_set(), now() - start
    finally:
        setting.at(float(axis.position(axis.low)))


def _estimated(
    setting: Setting, rng: np.random.Generator, budget: Budget, t: float, options: dict[str, Any]
) -> Estimate:
    setting.at(t)
    budget.report("Estimating at an end of the range")
    own = {"max_seconds": budget.seconds, "progressbar": False, "log_likelihood": False}
    return quiet_estimate(setting.target, "auto", random_seed=rng, **(options | own))


def _annealed(setting: Setting, rng: np.random.Generator, budget: Budget, t: float) -> LargeWalker:
    return LargeWalker.annealed(setting.at(t), rng, budget)


def _walked(
    setting: Setting,
    rng: np.random.Generator,
    budget: Budget,
    direction: int,
    n_rounds: int,
    plan: dict[float, int],
    *,
    walk: Walk,
) -> Walk:
    """Continue a walk. Its `direction` only names the work.

    A first round that misses a node fails here, so that no checkpoint keeps it.
    """
    walk = walk.continued(setting, plan, rng, budget)
    if not n_rounds and not plan.keys() <= walk.visits.keys():
        raise EvidenceError(
            "max_seconds ran out before the chains had reached every value; raise it, list fewer "
            "values, or run again when the machine is less busy."
        )
    return walk
