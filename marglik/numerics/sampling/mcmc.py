"""Markov moves for a population of particles, which are all stepped together.

No single move suits every posterior, so a sweep applies several. Hamiltonian moves follow the
gradient. Random walks by differential evolution need no gradient. Flows travel along funnels (see
`noncentring.py`). Redraws of one coordinate cross between its modes. Jumps lead to the narrow peaks
that a scan has found (see `optimize/scan.py`). Switches change discrete coordinates together with
those that depend on them (see `switches.py`).
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint, log_joint_and_gradient
from marglik.numerics.integral import TOLERATED
from marglik.numerics.optimize.scan import Scan
from marglik.numerics.proposals.affine import Affine, outlying
from marglik.numerics.proposals.marginals import Marginals
from marglik.numerics.proposals.mixture import Proposal
from marglik.numerics.sampling.noncentring import Flow, cost_of_search, find_flows
from marglik.numerics.sampling.switches import Switch, imbalances

# The target acceptance rate, near the optimum for Hamiltonian moves (Beskos and others 2013).
ACCEPTANCE = 0.7
# The length of a trajectory. It is a quarter of a Gaussian's period, after which a particle has
# forgotten its start.
TRAJECTORY = 1.7
# The most leapfrog steps in a sweep. Past this and the next three limits, more sweeps do better.
MAX_LEAPS = 16
# The most random-walk steps in a sweep.
MAX_WALKS = 40
# The most non-centred moves in a sweep.
MAX_FLOWS = 6
# The most coordinates of each kind, irregular or discrete, that are redrawn in a sweep.
MAX_REDRAWS = 16
# The most switches in a sweep.
MAX_SWITCHES = 16
# The most sweeps in which the switches share out the particles.
MAX_SETTLING = 60
# The optimal step of differential evolution in one coordinate (ter Braak 2006).
WALK = 2.38 / 2**0.5
# The fraction of walks that take a whole difference between two pilots, and so can change mode.
FULL_SHARE = 0.15
# The fewest outlying points from which a centre and a spread are estimated.
FEWEST_FAR = 8
# The share of max_evaluations that one search for funnels may take. There is one at each tuning.
FLOWS_SHARE = 0.003


@dataclass
class Particles:
    """Points shaped (particle, dim), and the log density at each."""

    points: Array
    logps: Array

    def offer(
        self, trial: Array, logps: Array, correction: Array | float, rng: np.random.Generator
    ) -> Array:
        """Take trial points by the Metropolis-Hastings rule, and return which were taken."""
        accepted = -rng.standard_exponential(len(trial)) < logps - self.logps + correction
        self.points[accepted], self.logps[accepted] = trial[accepted], logps[accepted]
        return accepted


class Moves:
    """The moves of a sweep, with their tuning.

    Hamiltonian and non-centred moves are used where there is a gradient, and differential evolution
    always. Only the first `n_pilots` particles tune the moves, so that tuning does not bias the
    others. Until then, the Hamiltonian moves take their metric from the `mode`, if one is given.
    """

    def __init__(
        self,
        density: Density,
        pilots: Array,
        rng: np.random.Generator,
        budget: Budget | None = None,
        mode: Affine | None = None,
        scan: Scan | None = None,
    ) -> None:
        self.rng, self.n_pilots, self.scan = rng, len(pilots), scan
        search_cost = cost_of_search(density)
        self.seeks_flows = not budget or budget.within(search_cost, FLOWS_SHARE, 0) == search_cost
        self.smooth = np.flatnonzero(~density.structure.discrete & density.has_gradient)
        if scan:  # A trajectory would stumble at each step of a staircase.
            self.smooth = np.setdiff1d(self.smooth, scan.kinds.stepped)
        # Trajectories end at a constraint's walls, along which only walks can move.
        n_rough = density.dim if density.relaxed else density.dim - len(self.smooth)
        self.n_walks = min(2 + 3 * n_rough, MAX_WALKS) if n_rough else 1
        self.metric = Affine.around(pilots[:, self.smooth])
        if mode is not None and len(self.smooth) == density.dim:
            self.metric = mode
        self.step_size = 0.8 / max(len(self.smooth), 1) ** 0.25
        self.donors, self.flows = pilots.copy(), list[Flow]()
        self.switches: list[Switch] = []
        self.marginals = Marginals.of(pilots)

    def tune(self, density: Density, points: Array) -> None:
        """Fit the moves to where the pilots are now."""
        self.donors = pilots = points[: self.n_pilots].copy()
        self.marginals = Marginals.of(pilots)
        if len(self.smooth):
            gradients = log_joint_and_gradient(density, pilots)[1][:, self.smooth]
            self.metric = self.metric.score_matched(pilots[:, self.smooth], gradients)
            if self.scan:
                is_rugged = np.isin(self.smooth, self.scan.kinds.rugged)
                self.metric = within_a_ripple(self.metric, gradients, is_rugged)
        if len(self.smooth) and self.seeks_flows:
            far = pilots[outlying(pilots)]  # a lesser mode can have a funnel of its own
            spreads = map(Affine.around, [pilots, far] if len(far) >= FEWEST_FAR else [pilots])
            self.flows = [flow for s in spreads for flow in find_flows(density, s.center, s.sd)]

    def sweep(self, density: Density, points: Array, adapt: bool = True) -> Particles:
        """Move the points in place, leaving the density invariant."""
        rng = self.rng
        if len(self.smooth):
            particles, rate = self._hamiltonian(density, points)
            if adapt:  # up to 1.5, as leapfrog is unstable on a standard normal from 2
                self.step_size = min(1.5, self.step_size * np.exp(1.5 * (rate - ACCEPTANCE)))
        else:
            particles = Particles(points, log_joint(density, points))
        for _ in range(self.n_walks):
            trial = points + self._differences(*points.shape)
            particles.offer(trial, log_joint(density, trial), 0.0, rng)
        for maps, most in (self.flows, MAX_FLOWS), (self.switches, MAX_SWITCHES):
            for i in rng.permutation(len(maps))[:most]:
                self._offer(density, particles, maps[i])
        if self.scan:
            self.jump(density, particles, self.scan.proposal, self.scan.coordinates)
        for coordinate in rng.permutation(self._redrawn)[:MAX_REDRAWS]:
            self._redraw(density, particles, coordinate)
        for coordinate in rng.permutation(np.flatnonzero(density.structure.discrete))[:MAX_REDRAWS]:
            self._redraw_discrete(density, particles, coordinate)
        return particles

    def settle(self, density: Density, points: Array, budget: Budget) -> float:
        """Sweep until the switches have shared out the points; return the fraction left to move.

        The shares come from Laplace approximations, so an imbalance may only be their error. A true
        imbalance falls by a factor of e with each turnover. In one turnover, enough points cross to
        empty the lesser state, to fill it again, and to remove the imbalance.
        """
        if not self.switches:
            return 0.0
        switches, turnovers = self.switches, np.zeros(len(self.switches))
        for n_sweeps in itertools.count():
            gaps = imbalances(switches, points)
            left = gaps * np.exp(-turnovers)
            if not (left > TOLERATED).any() or n_sweeps == MAX_SETTLING or budget.expired:
                break
            particles = self.sweep(density, points)
            for i in np.flatnonzero(left > TOLERATED):
                before = switches[i].holds(0, points)
                self._offer(density, particles, switches[i])
                crossed = np.mean(before != switches[i].holds(0, points))
                turnovers[i] += crossed / (2 * switches[i].shares.min() + gaps[i])
        return float(left.max())

    def cost(self, density: Density) -> float:
        """Roughly the work of one sweep of one particle. A gradient counts as three values."""
        n_redraws = min(len(self._redrawn) + density.structure.discrete.sum(), MAX_REDRAWS)
        n_gradients = self._n_leaps + 1 if len(self.smooth) else 0
        n_maps = min(len(self.flows), MAX_FLOWS) + min(len(self.switches), MAX_SWITCHES)
        n_values = 3 * n_gradients + self.n_walks + n_maps + n_redraws + bool(self.scan)
        return n_values * (density.cost + density.dim)

    @property
    def _redrawn(self) -> Array:
        """The continuous coordinates that are redrawn one at a time."""
        irregular = self.marginals.irregular
        return np.union1d(irregular, self.scan.kinds.stepped) if self.scan else irregular

    @property
    def _n_leaps(self) -> int:
        return int(np.clip(np.ceil(TRAJECTORY / self.step_size), 2, MAX_LEAPS))

    def jump(
        self,
        density: Density,
        particles: Particles,
        proposal: Proposal,
        coordinates: Array | slice = slice(None),
    ) -> None:
        """Make an independence move in the `coordinates`, which carries particles between modes."""
        trial, old = particles.points.copy(), particles.points[:, coordinates]
        new = trial[:, coordinates] = proposal.draw(len(trial), self.rng)
        correction = proposal.log_density(old) - proposal.log_density(new)
        particles.offer(trial, log_joint(density, trial), correction, self.rng)

    def _offer(self, density: Density, particles: Particles, move: Flow | Switch) -> None:
        """Offer the particles the points to which a flow or a switch maps them."""
        trial, log_jacobian = move.propose(particles.points, self.rng)
        particles.offer(trial, log_joint(density, trial), log_jacobian, self.rng)

    def _redraw(self, density: Density, particles: Particles, coordinate: int) -> None:
        """Make an independence move in one coordinate, as from a spike to a slab."""
        trial, old = particles.points.copy(), particles.points[:, coordinate]
        new = trial[:, coordinate] = self.marginals.draw_at(np.full(len(old), coordinate), self.rng)
        before, after = (self.marginals.log_density_of(coordinate, x) for x in (old, new))
        particles.offer(trial, log_joint(density, trial), before - after, self.rng)

    def _redraw_discrete(self, density: Density, particles: Particles, coordinate: int) -> None:
        """An independence move, uniform on the integers that the pilots hold and on 0.

        An extra zero is one integer wide and can lie far from the rest, so no walk would find it.
        """
        values = np.union1d(self.donors[:, coordinate].round(), 0)
        trial, old = particles.points.copy(), particles.points[:, coordinate].round()
        trial[:, coordinate] += self.rng.choice(values, len(old)) - old
        log_reversible = np.where(np.isin(old, values), 0.0, -np.inf)
        particles.offer(trial, log_joint(density, trial), log_reversible, self.rng)

    def _hamiltonian(self, density: Density, points: Array) -> tuple[Particles, float]:
        """Make one Hamiltonian move; return the particles and the pilots' acceptance rate."""
        n, rng, metric = len(points), self.rng, self.metric
        smooth = self.smooth if len(self.smooth) < density.dim else slice(None)
        step = self.step_size * rng.uniform(0.6, 1.3, (n, 1))  # a fixed step can resonate

        logps, gradient = log_joint_and_gradient(density, points)
        particles, trial = Particles(points, logps), points.copy()
        momentum = rng.standard_normal((n, len(self.smooth)))
        energy = np.sum(momentum**2, axis=1) / 2
        for leap in range(self._n_leaps):
            momentum += (step if leap else step / 2) * metric.pull_back(gradient[:, smooth])
            trial[:, smooth] += metric.linear(step * momentum)
            logps, gradient = log_joint_and_gradient(density, trial)
        momentum += step / 2 * metric.pull_back(gradient[:, smooth])
        accepted = particles.offer(trial, logps, energy - np.sum(momentum**2, axis=1) / 2, rng)
        return particles, float(accepted[: self.n_pilots].mean())

    def _differences(self, n: int, dim: int) -> Array:
        """Return `n` steps of differential evolution, shaped (n, dim).

        Each is a multiple of the difference between two pilots, in one coordinate, a few or all.
        """
        rng = self.rng
        first, second = rng.choice(self.donors, (2, n))
        chosen = rng.random((n, dim)) < rng.choice([0, 2 / dim, 1], (n, 1))
        chosen[np.arange(n), rng.integers(dim, size=n)] = True
        usual = WALK / np.sqrt(chosen.sum(axis=1)) * 1.5 * 0.1 ** rng.random(n)
        length = np.where(rng.random(n) < FULL_SHARE, 1.0, usual)
        return length[:, None] * chosen * (first - second)


def within_a_ripple(metric: Affine, gradients: Array, is_rugged: Array) -> Affine:
    """Return the metric, with each rugged coordinate no wider than its gradients imply.

    Score matching makes such a coordinate many ripples wide. The step size would then have to
    shrink, which slows every other coordinate. Walks, redraws and jumps cross the ripples at less
    cost. On one Gaussian peak, the metric is left as it is.
    """
    slopes = np.nan_to_num(gradients, posinf=0, neginf=0).std(axis=0)
    # A Gaussian's slope has an sd of one over the coordinate's conditional sd.
    excess = slopes / np.linalg.norm(metric.inverse, axis=0)
    factors = np.where(is_rugged & (excess > 1), excess, 1)
    return Affine(metric.center, metric.scale / factors[:, None])
