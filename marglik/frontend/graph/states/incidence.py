"""Finding, by evaluating them, which states each element of some factors depends on.

Suppose that an element depends on one entry. Then its values for all states are found by giving
every entry the same state in turn. Suppose instead that it depends on two neighbours in a chain.
One of them is at an even place and the other at an odd place, so its values are found by giving one
state to all even entries and another to all odd entries. Either way a few arrays of states, called
patterns here, tabulate all elements at once.

Which entry an element depends on is found by group testing: each test changes the entries whose
index has a certain bit set, so n entries take about log2(n) tests.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from marglik.compat import Array
from marglik.frontend.graph.states.codings import Coding

# From flat arrays of states, shaped (batch, entries), to the elements of all factors side by side.
# The model's other variables are held at some point.
Probe: TypeAlias = Callable[[Array], Array]

# Two log densities whose relative difference is below this differ by rounding alone.
ROUNDING = 1e-10
# An element that also reads another entry passes each trial with a chance of about a half.
N_TRIALS = 24
# So many patterns are always affordable, since they cost no more than a mixture of that size.
FEW_PATTERNS = 32
# Beyond so many values for one point, a density takes too many milliseconds to be integrated.
MOST_VALUES = 2**20
# An element's owner is the entry that it depends on, or else one of these two codes.
NO_ENTRY = -1
SEVERAL_ENTRIES = -2


@dataclass(frozen=True)
class Incidence:
    """The entries on which each element depends, by their flat indices.

    Attributes
    ----------
    earlier, later
        The two neighbours that an element reads. They are equal if it reads a single entry.
    axis
        The axis along which the chains run, or None if no element reads two entries.
    """

    coding: Coding
    earlier: Array
    later: Array
    axis: int | None = None

    @property
    def starts_odd(self) -> Array:
        """For each element, whether its earlier entry is at an odd place in its chain."""
        assert self.axis is not None
        return _places(self.coding, self.axis)[self.earlier] % 2 == 1

    @property
    def n_values(self) -> int:
        """About how many values the tables of all elements hold."""
        n_paired, n_states = int((self.earlier != self.later).sum()), self.coding.n_states
        return n_states * (len(self.later) + n_paired * (n_states - 1))

    def mismatches(self, probes: Sequence[Probe]) -> Array:
        """A mask of the elements that random states show to depend on other entries too."""
        coding, rng = self.coding, np.random.default_rng(0)
        paired, wrong = self.earlier != self.later, np.zeros(len(self.later), dtype=bool)
        for probe in probes:
            states = _random_states(coding, rng)
            earlier, later = states[:, self.earlier], states[:, self.later]
            expected = np.take_along_axis(probe(patterns(coding, None)), later, axis=0)
            if self.axis is not None:
                even, odd = np.where(self.starts_odd, [later, earlier], [earlier, later])
                table = probe(patterns(coding, self.axis))
                of_pairs = np.take_along_axis(table, even * coding.n_states + odd, axis=0)
                expected = np.where(paired, of_pairs, expected)
            wrong |= ~_same(probe(states), expected).all(axis=0)
        return wrong

    def was_seen(self, probes: Sequence[Probe]) -> bool:
        """Whether every element was finite somewhere. One that never was shows no dependence."""
        tried = patterns(self.coding, self.axis)
        return bool(np.any([np.isfinite(probe(tried)).any(axis=0) for probe in probes], 0).all())


def patterns(coding: Coding, axis: int | None) -> Array:
    """Flat arrays of states that are uniform; or, given an axis, that alternate along it.

    Of K states, the alternating pattern ``K * a + b`` has a at even places and b at odd places.
    """
    states = np.arange(coding.n_states)
    if axis is None:
        return np.repeat(states[:, None], coding.size, axis=1)
    even, odd = np.repeat(states, len(states)), np.tile(states, len(states))
    return np.where(_places(coding, axis) % 2 == 1, odd[:, None], even[:, None])


def read(probes: Sequence[Probe], coding: Coding, sizes: Sequence[int]) -> Incidence | None:
    """The verified incidence of factors of those sizes, if they form groups or chains."""
    if not _is_affordable(coding.n_states, sum(sizes)):
        return None
    axes = [axis for axis in coding.axes if _may_be_chains(probes[0], coding, axis)]
    if coding.axes and not axes:
        return None
    uniform = patterns(coding, None)[None]
    owners = _owners(probes, uniform, np.ones(coding.size, dtype=bool))
    # An element that reads no entry may be assigned to any. A row gets the entry of its own index.
    spare = np.concatenate([np.arange(size) * coding.size // max(size, 1) for size in sizes])
    single = np.where(owners < 0, spare, owners)
    groups = Incidence(coding, single, single)
    coupled = (owners == SEVERAL_ENTRIES) | groups.mismatches(probes)
    if not coupled.any():
        return groups
    sources = np.repeat(np.arange(len(sizes)), sizes)
    paired = np.isin(sources, sources[coupled])  # a factor is tabulated as a whole
    for axis in axes if _is_affordable(coding.n_states**2, sum(sizes)) else ():
        chains = _read_chains(probes, groups, paired, axis)
        if chains is not None and not chains.mismatches(probes).any():
            return chains
    return None


def _read_chains(
    probes: Sequence[Probe], groups: Incidence, paired: Array, axis: int
) -> Incidence | None:
    """The incidence in which the `paired` elements read neighbours along `axis`, if they do."""
    coding = groups.coding
    places, stride = _places(coding, axis), int(np.prod(coding.shape[axis + 1 :]))
    grid = patterns(coding, axis).reshape(coding.n_states, coding.n_states, -1)
    odd = _owners(probes, grid, places % 2 == 1)[paired]
    even = _owners(probes, grid.swapaxes(0, 1), places % 2 == 0)[paired]
    if (odd == SEVERAL_ENTRIES).any() or (even == SEVERAL_ENTRIES).any():
        return None
    # An element that reads fewer than two entries is assigned to a link that includes them.
    last = np.maximum(np.maximum(even, odd), 0)
    both = (even != NO_ENTRY) & (odd != NO_ENTRY)
    if (both & ((abs(even - odd) != stride) | (places[last] == 0))).any():
        return None
    earlier, later = groups.earlier.copy(), groups.later.copy()
    later[paired] = np.where(places[last] == 0, last + stride, last)
    earlier[paired] = later[paired] - stride
    return Incidence(coding, earlier, later, axis)


def _owners(probes: Sequence[Probe], grid: Array, movable: Array) -> Array:
    """For each element, the one entry among the `movable` ones that it depends on.

    `grid` holds patterns. Along its second axis only the state of the movable entries changes.
    """
    n_bits = max(1, (len(movable) - 1).bit_length())
    has_bit = (np.arange(len(movable)) >> np.arange(n_bits)[:, None]) & 1 == 1
    owners = None
    for probe in probes:
        table = probe(grid.reshape(-1, len(movable))).reshape(*grid.shape[:2], -1)
        owners = np.full(table.shape[-1], NO_ENTRY) if owners is None else owners
        responds = ~_same(table[:, 1:], table[:, :-1])
        while (open_ := responds & (owners == NO_ENTRY)).any():
            # The change of state that the most unread elements respond to is tested next.
            row, state = np.unravel_index(open_.sum(axis=-1).argmax(), open_.shape[:2])
            before, after = grid[row, state], grid[row, state + 1]
            tests = np.where(np.concatenate([has_bit, ~has_bit]), after, before)
            if_set, if_clear = np.split(_same(probe(tests), table[row, state + 1]), 2)
            index = 2 ** np.arange(n_bits) @ if_set
            is_one = (if_set != if_clear).all(axis=0) & np.isin(index, np.flatnonzero(movable))
            owners = np.where(open_[row, state], np.where(is_one, index, SEVERAL_ENTRIES), owners)
    assert owners is not None
    return owners


def _may_be_chains(probe: Probe, coding: Coding, axis: int) -> bool:
    """A quick test, which fails if an element responds to two entries that are two places apart."""
    places = _places(coding, axis)
    first = max(coding.shape[axis] // 2 - 2, 0)
    changed = [np.flatnonzero(places == place)[:1] for place in (first, first + 2)]
    states = np.zeros((3, coding.size), dtype=int)
    states[1, changed[0]] = states[2, changed[1]] = 1
    base, *others = probe(states)
    return not (~_same(others[0], base) & ~_same(others[1], base)).any()


def _random_states(coding: Coding, rng: np.random.Generator) -> Array:
    """Random arrays of states for the trials, shaped (trial, entry).

    In half of the trials the entries are independent. In the others most entries are at the least
    or the greatest state, which reaches an element that responds only when most of its entries
    agree.
    """
    states = rng.integers(coding.n_states, size=(N_TRIALS, coding.size))
    share = np.where(np.arange(N_TRIALS) % 2, rng.uniform(0.5, 1, N_TRIALS), 0)[:, None]
    extreme = rng.choice([0, coding.n_states - 1], (N_TRIALS, 1))
    return np.where(rng.random(states.shape) < share, extreme, states)


def _places(coding: Coding, axis: int) -> Array:
    """Each entry's place along an axis."""
    return np.indices(coding.shape)[axis].ravel()


def _is_affordable(n_patterns: int, n_elements: int) -> bool:
    return n_patterns <= FEW_PATTERNS or n_patterns * n_elements <= MOST_VALUES


def _same(a: Array, b: Array) -> Array:
    return np.isclose(a, b, rtol=ROUNDING, atol=ROUNDING, equal_nan=True)
