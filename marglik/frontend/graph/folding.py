"""Computing once what a density derives from a large constant matrix.

PyMC finds an ICAR's edges from its dense adjacency matrix within the log density. Every use of the
graph would do so again, which at 10,000 sites takes longer than the integral.
"""

from __future__ import annotations

from collections.abc import Mapping

import pytensor
import pytensor.tensor as pt
from pytensor.graph import Constant, clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise

from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.graph.reference import rejecting

# A constant square matrix counts as large if it has at least this many rows.
LARGE_SIDE = 1000


def folded(terms: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `terms` with each constant expression in a large square matrix already evaluated."""
    fixed = {x for x in ancestors(terms.values()) if isinstance(x, Constant)}
    derived, wanted = set(filter(_is_large, fixed)), dict[Tensor, None]()
    for node in toposort(terms.values()) if derived else ():
        if fixed.issuperset(node.inputs) and not isinstance(node.op, CheckAndRaise):
            fixed.update(node.outputs)
            derived.update(node.outputs if derived.intersection(node.inputs) else ())
        else:
            wanted |= {x: None for x in node.inputs if x in derived and x.owner}
    if not (outputs := [x for x in wanted if isinstance(x.type, pt.TensorType)]):
        return dict(terms)
    mode = MODE.excluding("topo_constant_folding")  # which keeps every step's matrix in memory
    with rejecting(list(terms)):
        values = pytensor.function([], outputs, mode=mode)()
    constants = {x: pt.constant(value) for x, value in zip(outputs, values, strict=True)}
    return dict(zip(terms, clone_replace(list(terms.values()), constants), strict=True))


def _is_large(constant: Tensor) -> bool:
    """Whether a constant is a square matrix with at least `LARGE_SIDE` rows."""
    shape = getattr(constant.type, "shape", ())
    return isinstance(constant.type, pt.TensorType) and shape[1:] == shape[:1] >= (LARGE_SIDE,)
