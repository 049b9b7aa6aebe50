"""The `Density` of the global parameters θ, with a random walk summed over a grid that suits θ."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.latent.annealing import Annealing
from marglik.numerics.latent.collapsed import Collapsed, Evaluation
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.walks.forward import Forward, Grid
from marglik.numerics.walks.walk import Favoured, Walk, path_of

# The work for each state, on a grid of the usual size, in units of `Density.cost`.
COST = 1500
# The most nodes. The work grows as their square.
MOST_NODES = 1024
# Where a grid would need more than `MOST_NODES`, one with this many nodes gives a rough value.
ROUGH_NODES = 256
# The most grids that are tried at one θ.
MOST_GRIDS = 12
# A grid's spacing is at most the smallest posterior sd of any state, divided by this number.
NODES_PER_SD = 1.4
# The factor by which `Filtered.refine` raises that number.
REFINING = 1.5
# The factor on that number for a new grid, so that the grid suits nearby values of θ too.
SPARE = 1.3
# The most by which one new grid is finer than the last, whose coarseness may hide the true sd.
NARROWING = 4.0
# A grid is replaced if it has more than this many times the nodes that a new one would have.
WASTEFUL = 2.0
# The fraction of a grid, at either end, that should be empty.
MARGIN = 1 / 16
# The expected number of states in a margin up to which it counts as empty.
EMPTY = 1e-4
# The nats within which importance sampling must agree with Laplace's approximation for the walk to
# count as nearly Gaussian.
NEARLY_GAUSSIAN = 1.0


class Filtered(Collapsed):
    """The marginal density of θ by the forward algorithm, which is smooth and all but exact.

    It keeps its last grid for as long as that will do, so that finite differences use one grid.

    Where the data fix the states so closely that no affordable grid resolves them, the walk is
    usually close to Gaussian, and it is integrated by importance sampling. Otherwise the value is
    only rough, and `highest_rough` records the highest such log density.
    """

    def __init__(self, walk: Walk, rng: np.random.Generator, budget: Budget) -> None:
        super().__init__(walk.layout, rng, budget)
        self.walk, self.cost, self.highest_rough = walk, COST * walk.length, -np.inf
        self._nodes_per_sd, self._grid = NODES_PER_SD, Grid(0.0, 0.0, 2)
        self._means = np.zeros(walk.length)  # of the states on the last grid
        self._seed = rng.integers(2**63)

    def refine(self) -> None:
        """Use finer grids from now on."""
        self._nodes_per_sd *= REFINING

    def evaluate(self, points: Array, draws: bool = True) -> Iterator[Evaluation]:
        return (self._at(theta, draws) for theta in points)

    def forward(self, theta: Array) -> Forward | None:
        """Return a pass on a grid that suits θ, or None if no affordable grid does."""
        return self._fitted(theta)[0]

    def _fitted(self, theta: Array) -> tuple[Forward | None, Callable[[], float]]:
        """Return the result of `forward`, and a function to call if that is None.

        The function gives a rough log integral, from a grid that is too coarse.
        """
        grid, drifts = self._grid, self.walk.drifts(theta)
        if drifts is None or not (
            favoured := self.walk.favoured(theta, path_of(drifts), self._means)
        ):
            return None, lambda: np.nan

        def roughly() -> float:
            coarse = grid._replace(n_nodes=min(grid.n_nodes, ROUGH_NODES))
            return Forward.run(self.walk, theta, drifts, coarse).log_integral

        low, high, width = favoured
        is_inside = grid.low < low and high < grid.high
        if not (is_inside and grid.spacing < width < grid.high - grid.low):
            grid = Grid.with_spacing(low - 2 * width, high + 2 * width, width / 4)
        for _ in range(MOST_GRIDS):
            if grid.n_nodes > MOST_NODES:
                break
            forward = Forward.run(self.walk, theta, drifts, grid)
            if not np.isfinite(forward.log_integral + forward.smoothed.sum()):
                break
            if (better := self._better_grid(forward, favoured)) is None:
                self._grid, self._means = grid, forward.smoothed @ grid.nodes
                return forward, roughly
            grid = better
        return None, roughly

    def _better_grid(self, forward: Forward, favoured: Favoured) -> Grid | None:
        """Return the grid to try next, or None if this one is adequate and not wasteful."""
        grid, nodes, smoothed = forward.grid, forward.grid.nodes, forward.smoothed
        deviations = nodes - (smoothed @ nodes)[:, None]
        largest_spacing = np.sqrt((smoothed * deviations**2).sum(axis=1).min()) / self._nodes_per_sd
        counts, n_margin = smoothed.sum(axis=0), int(MARGIN * grid.n_nodes)
        below, above = counts.cumsum(), counts[::-1].cumsum()[::-1]
        is_cut = np.array([below[n_margin - 1], above[-n_margin]]) > EMPTY

        occupied = nodes[np.minimum(below, above) > EMPTY / 10]
        low = min(occupied[0] - grid.spacing, favoured.low)
        high = max(occupied[-1] + grid.spacing, favoured.high)
        room = (high - low) * np.where(is_cut, 0.5, 2 * MARGIN)
        spacing = max(largest_spacing / SPARE, grid.spacing / NARROWING)
        new = Grid.with_spacing(low - room[0], high + room[1], spacing)
        will_do = grid.spacing <= largest_spacing and not is_cut.any()
        return None if will_do and grid.n_nodes <= WASTEFUL * new.n_nodes else new

    def _at(self, theta: Array, draws: bool) -> Evaluation:
        """Evaluate the density on a grid, or else by importance sampling from the walk's mode."""
        log_prior, log_rest = self.walk.other_logps(theta)
        if not np.isfinite(log_rest) or not self.allows(theta):
            return Evaluation(0.0, np.nan if np.isnan(log_rest) else -np.inf, self._cold)
        if self._budget.expired:
            return Evaluation(0.0, np.nan, self._cold)
        forward, roughly = self._fitted(theta)
        if forward:
            path = forward.draw(self._rng) if draws else self._cold
            return Evaluation(log_prior, log_rest + forward.log_integral, path)

        if not isinstance(at := self.conditional(theta), Conditional):
            return Evaluation(0.0, at, self._cold)
        rng = self._rng if draws else np.random.default_rng(self._seed)
        log_joint, path = Annealing(self.layout)(at, rng)
        if not abs(log_joint - at.log_mass) < NEARLY_GAUSSIAN:
            log_joint = np.fmax(log_joint, log_rest + roughly())
            self.highest_rough = max(self.highest_rough, log_joint)
        return Evaluation(log_prior, log_joint, path)
