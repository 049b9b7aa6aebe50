"""How precise a run should be, how much work it may do, and when it has drawn enough.

Work is counted in the units of `Density.cost`, so that a plan does not depend on the machine. The
clock only stops work that has run past its deadline, and the `Budget` remembers that it did. A user
may also limit the number of evaluations, which then stops work just as the deadline does.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from threading import Event

from marglik.errors import EvidenceError
from marglik.numerics.density import WORK
from marglik.numerics.meter import Meter
from marglik.progress import Report, silent
from marglik.results import Check

# The standard error that a run aims for unless the user names one.
USUAL_SE = 0.01
# The standard error with which a costly run may then stop. It leaves a little room below 0.05 for
# the errors that are added afterwards, such as that of rounding.
COSTLY_SE = 0.045
# The work after which a run counts as costly. It takes about six seconds. A user is expected to
# wait ten, and the rest is for the search and the checks.
USUAL_WORK = 6 * WORK
# The factor on the number of draws that an error calls for, so that one more round is usually
# enough.
MARGIN = 1.1
# The most by which the draws grow between two looks at the error, since a large error is noisy.
GROWTH = 2.5
# The share of max_seconds by which the searches that check a result may run past the deadline.
OVERTIME = 0.1
# A call is abandoned once it is past its deadline by its `OVERTIME`, or by these seconds if that is
# longer.
GRACE = 10.0
# The size of a first batch, in draws, as a fraction of the evaluations that are left. It is small
# because only that batch shows how many evaluations a draw takes.
TRIAL_SHARE = 0.005
# A number of draws that no run reaches.
UNLIMITED = 2**62

# The engine's only clock, which a test may replace.
clock: Callable[[], float] = time.monotonic
_last_moment = ContextVar("last_moment", default=math.inf)


def now() -> float:
    """The time in seconds."""
    return clock()


def stop_if_overdue() -> None:
    """Abandon the call if it has used all of its overtime.

    Work stops at its deadline only between batches, and one batch of a likelihood that runs in
    Python can take minutes. So a density of that kind calls this between its points.
    """
    if now() > _last_moment.get():
        raise EvidenceError(
            "max_seconds ran out before there was any estimate, since each evaluation of this "
            "model is slow; raise max_seconds, or write the likelihood in PyTensor or JAX."
        )


@dataclass(frozen=True)
class Budget:
    """The limits of one run.

    Attributes
    ----------
    target_se
        The standard error to aim for.
    deadline
        The time, by `now`, at which work stops.
    report
        Moves the progress bar.
    n_starts
        The number of starts of the search for modes, if the user chose one.
    n_draws
        How many posterior draws the caller needs, even if the error calls for fewer.
    seconds
        The time that the user allowed in all.
    enough_se
        The standard error with which a run stops once it has done `usual_work`. It is 0 if the
        user asked for `target_se`, which is then pursued whatever it costs.
    usual_work
        What is left of `USUAL_WORK` for this part of the run.
    ran_out
        Is set when any part of the run meets its deadline. All parts of a run share it.
    meter
        Counts the evaluations of the whole run, and holds the user's limit on them.
    last_evaluation
        The count of evaluations at which this part of the run stops.
    spends_all
        Whether to sample until `last_evaluation` whatever the error. This is so if the user gave
        max_evaluations and no `target_se`.
    planned
        The number of evaluations of which `within` gives shares. It is usually max_evaluations.
    """

    target_se: float = USUAL_SE
    deadline: float = math.inf
    report: Report = silent
    n_starts: int | None = None
    n_draws: int = 0
    seconds: float = math.inf
    enough_se: float = 0.0
    usual_work: float = USUAL_WORK
    ran_out: Event = field(default_factory=Event, compare=False)
    meter: Meter = field(default_factory=Meter, compare=False)
    last_evaluation: float = math.inf
    spends_all: bool = False
    planned: float = math.inf

    @classmethod
    def starting_now(
        cls,
        target_se: float | None,
        seconds: float,
        n_starts: int | None = None,
        report: Report = silent,
    ) -> Budget:
        """The budget of a call. Without a `target_se`, a costly run may stop at `COSTLY_SE`."""
        target, enough = (USUAL_SE, COSTLY_SE) if target_se is None else (target_se, 0.0)
        return cls(target, now() + seconds, report, n_starts, 0, seconds, enough)

    @property
    def seconds_left(self) -> float:
        """The time until the deadline, which is negative once it has passed."""
        return self.deadline - now()

    @property
    def evaluations_left(self) -> float:
        """How many more evaluations this part of the run may make. Checks have no limit."""
        return self.last_evaluation - self.meter.spent if self.meter.is_limiting else math.inf

    @property
    def expired(self) -> bool:
        """Whether the time is up, or the evaluations are spent."""
        if is_late := self.seconds_left < 0:
            self.ran_out.set()
        return is_late or self.evaluations_left < 1

    def metered(self, meter: Meter, spends_all: bool = False) -> Budget:
        """The same budget, held to the limit of a meter."""
        if spends_all and meter.is_limiting:
            return replace(self.metered(meter), spends_all=True, enough_se=0.0)
        return replace(self, meter=meter, last_evaluation=meter.limit, planned=meter.limit)

    def checking(self) -> AbstractContextManager[None]:
        """A block whose evaluations check a result, and so are counted apart from it."""
        return self.meter.checking()

    def within(self, wanted: int, share: float, fewest: int = 2) -> int:
        """Return the `wanted` count, capped at a `share` of the `planned` evaluations.

        The cap is never below `fewest`, and there is none without max_evaluations or during checks.
        """
        if not self.meter.is_limiting:
            return wanted
        return min(wanted, max(fewest, int(share * self.planned)))

    def or_unlimited(self, most: int) -> int:
        """Return a method's usual limit on its draws, or `UNLIMITED` if the run `spends_all`."""
        return UNLIMITED if self.spends_all and self.meter.is_limiting else most

    def affordable(self, count: float, seconds: float) -> float:
        """Return `count` if there is time for so many steps of `seconds` each, or else fewer."""
        if count * seconds <= (left := self.seconds_left):
            return count
        self.ran_out.set()
        return left / seconds if left > 0 else 0.0

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Within this block, `stop_if_overdue` holds the work to this budget."""
        token = _last_moment.set(self.deadline + max(OVERTIME * self.seconds, GRACE))
        try:
            yield
        finally:
            _last_moment.reset(token)

    def in_time(self) -> Check:
        """The check that a search which has just ended was not cut short."""
        return Check.at_most("searches cut short", int(self.expired), 0, "Raise max_seconds.")

    def with_overtime(self) -> Budget:
        """A budget for a search that checks a result, and so comes after the sampling."""
        return replace(self, deadline=self.deadline + OVERTIME * self.seconds)

    def share(self, fraction: float) -> Budget:
        """A budget for one part of the work, with that fraction of what is left."""
        start = now()
        deadline = start + fraction * (self.deadline - start)
        return replace(self.with_evaluations(fraction), deadline=deadline)

    def with_evaluations(self, fraction: float) -> Budget:
        """A budget with that fraction of the evaluations that are left, and all of the time."""
        spent = self.meter.spent
        return replace(self, last_evaluation=spent + fraction * (self.last_evaluation - spent))

    @property
    def error_for_more(self) -> float:
        """An error that makes `batches` go on to twice the draws, as after a failed check."""
        return math.sqrt(2) * max(self.target_se, self.enough_se)

    def with_target(self, target_se: float) -> Budget:
        """The same budget with another precision.

        A finer target tightens `enough_se` in proportion. A coarser target turns `spends_all` off.
        """
        enough_se = self.enough_se * min(1, target_se / self.target_se) if self.enough_se else 0.0
        spends_all = self.spends_all and target_se <= self.target_se
        return replace(self, target_se=target_se, enough_se=enough_se, spends_all=spends_all)

    def beside(self, error: float) -> Budget:
        """The budget for one part of an estimate whose other part has an independent `error`.

        Both errors together then meet the target. This part always keeps at least half of the
        target's variance, however large the other error is.
        """
        return self.with_target(math.sqrt(max(self.target_se**2 - error**2, self.target_se**2 / 2)))

    def after(self, work: float) -> Budget:
        """The budget with `work` taken from its `usual_work`, of which a third is always kept."""
        return replace(self, usual_work=max(self.usual_work - work, self.usual_work / 3))

    def draws_needed(self, variance: float, cost: float) -> float:
        """How many draws to make in all, given the variance and the cost of a single one."""
        if variance and self.spends_all and self.meter.is_limiting:
            return math.inf
        wanted = variance / self.target_se**2
        if not (self.enough_se and cost):
            return wanted
        return min(wanted, max(self.usual_work / cost, variance / self.enough_se**2))

    def batches(
        self,
        label: str,
        error: Callable[[], float],
        fewest: int,
        most: int,
        size: int = 1,
        cost: float = 0.0,
    ) -> Iterator[int]:
        """Yield how many to draw next, up to `size`, until ``error()`` or a limit is met.

        There is always one batch, and never more than `most` draws in all. ``error()`` is first
        called after `fewest` draws. An error falls as one over the square root of the draws, so it
        is next called when it should have reached the target. An error of 0 stops the draws. `cost`
        is the work of one draw.
        """
        n, wanted, before = 0, min(fewest, most), self.meter.spent
        while n < wanted and not (n and self.expired):
            evaluations_per_draw = max(self.meter.spent - before, 1) / n if n else 1 / TRIAL_SHARE
            if (room := self.evaluations_left / evaluations_per_draw) < 1 and n:
                return
            yield (count := int(min(size, wanted - n, max(room, 1))))
            n += count
            self.report(label, n / wanted)
            if n == wanted < most:
                se = error()
                needed = math.inf if math.isnan(se) else self.draws_needed(n * se * se, cost)
                if needed > n:
                    wanted = min(most, math.ceil(min(GROWTH * n, MARGIN * needed)))
