"""Finding observed variables whose rows cannot be left out one by one.

Cross-validation leaves a row out by dropping its term from the log likelihood. That is right only
if no other term reads the row's value. A Kalman filter breaks the rule: its terms are
one-step-ahead densities, each of which is computed from all the earlier rows.
"""

from __future__ import annotations

from collections import Counter
from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, clone_replace
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.graph.dims import like, lowered
from marglik.frontend.graph.distributions import is_pymcs_own, parts_of
from marglik.frontend.graph.numpy_mode import MODE, rewritten, without_compiler
from marglik.frontend.graph.ops import Tensor, current, does
from marglik.frontend.graph.terms import log_density_terms
from marglik.frontend.target import Target

# The test is made this far from PyMC's initial point, at which a coefficient is often exactly 0.
JITTER = 0.3
# Two terms whose relative difference is below this differ by rounding alone.
ROUNDING = 1e-10


def sharing_a_density(model: pm.Model) -> list[str]:
    """The observed variables that come from one Op, which gives them a single joint density.

    ``pymc_extras.marginalize`` makes such an Op of all that depends on the marginalised variable.
    """
    observed = [
        rv for rv in dict.fromkeys(model.observed_RVs) if not does(rv.owner, PartialObservedRV)
    ]
    counts = Counter(rv.owner for rv in observed)
    return [rv.name for rv in observed if counts[rv.owner] > 1]


def with_dependent_rows(target: Target) -> list[str]:
    """The observed variables in which the term of one row reads the values of other rows."""
    model, observed = target.compiled.model, target.observed
    return [
        name
        for name, values in observed.items()
        if values.size > 1
        and _may_read_other_rows(model, model[name], values)
        and _reads_other_rows(model, model[name], values)
    ]


def _may_read_other_rows(model: pm.Model, rv: Tensor, values: Array) -> bool:
    """False for one of PyMC's own distributions whose parameters do not hold its data."""
    if _copies(values, rv, blockers=[v for v in model.basic_RVs if v is not rv]):
        return True
    return not all(map(is_pymcs_own, (rv.owner, *parts_of(model, rv))))


@without_compiler()
def _reads_other_rows(model: pm.Model, rv: Tensor, values: Array) -> bool:
    """Change half of the rows, and see whether the term of some other row changes."""
    rng, start = np.random.default_rng(0), model.initial_point(random_seed=0)
    at_point = {}
    for variable in model.value_vars:
        value = start[variable.name]
        if variable.dtype.startswith("float"):
            value = value + JITTER * rng.uniform(-1, 1, value.shape)
        at_point[variable] = like(variable, pt.constant(value))

    term, data = log_density_terms(model, [rv])[rv.name], pt.vector(dtype=values.dtype.name)
    copies = {x: like(x, data.reshape(_array(x).shape)) for x in _copies(values, term)}
    (graph,) = rewritten(lowered([clone_replace(term, at_point | copies)]))

    def terms(given: Array) -> Array:
        return np.ravel(graph.eval({data: given.ravel()}, mode=MODE, on_unused_input="ignore"))

    before = terms(values)
    if before.size == 1:
        return False
    # Terms that do not line up with the rows can only be counted.
    is_aligned = before.size in np.cumprod(values.shape)
    rows = values.reshape(before.size if is_aligned else values.size, -1)
    for chosen, others in product(_choices(len(rows), is_aligned, rng), _other_values(rows, rng)):
        after = terms(np.where(chosen[:, None], others, rows))
        moved = ~np.isclose(before, after, rtol=ROUNDING, atol=0, equal_nan=True)
        if moved[~chosen].any() if is_aligned else moved.sum() > chosen.sum():
            return True
    return False


def _choices(n: int, many: bool, rng: np.random.Generator) -> list[Array]:
    """Return masks of the rows to change, out of `n`.

    With `many`, each mask covers half of the rows: alternate rows separate all neighbours, and a
    random half separates other pairs. Otherwise each mask covers a single row.
    """
    places = np.arange(n)
    if not many:
        return [places == 0, places == n // 2]
    halves = [places % 2 == 0, rng.random(n) < 0.5]
    return [*halves, *(~half for half in halves)]


def _other_values(rows: Array, rng: np.random.Generator) -> list[Array]:
    """Return several sets of replacement values for the rows.

    They come from the data, which are sure to be in the support, unless all rows are equal. The
    minimum and the maximum are included because they cross any threshold.
    """
    if np.all(rows == rows[0]):
        return [rows + np.ones_like(rows)]
    return [rng.permutation(rows), np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)]


def _copies(values: Array, output: Tensor, blockers: list[Tensor] | None = None) -> list[Tensor]:
    """The constants and ``pm.Data`` of a graph that hold the observed values."""
    roots = (v for v in ancestors([output], blockers) if isinstance(v, Constant | SharedVariable))
    arrays = ((v, _array(v)) for v in roots)
    return [
        variable
        for variable, array in arrays
        if isinstance(array, np.ndarray) and np.array_equal(array.ravel(), values.ravel())
    ]


def _array(root: Tensor) -> Array:
    return root.data if isinstance(root, Constant) else current(root)
