"""Reading a parameter's graph: what it does, and its value if nothing in it is random."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from pymc.pytensorf import constant_fold
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise

from marglik.frontend.graph.dims import is_labelled, lowered, plain
from marglik.frontend.graph.ops import Tensor, current

# Factorising a matrix of this many entries takes about a millisecond. Larger ones are not computed.
MOST_MATRIX_ENTRIES = 40_000

_UNCHANGING = {"Identity", "ViewOp", "SpecifyShape", "XTensorFromTensor", "TensorFromXTensor"}
_UNCHANGING |= {"ScalarFromTensor", "TensorFromScalar", "SpecifyAssumptions"}
_READS_ONLY_A_SHAPE = {"Shape", "Shape_i"}


class Unwritable(Exception):
    """A part of a graph has no short and true text, so it must be put in words."""


def operation(variable: Tensor) -> str:
    """The class name of the Op that computes a variable, inside elementwise and batched wrappers.

    The names are the same for plain and labelled tensors, and in each release of PyTensor, though
    the classes and their modules are not.
    """
    if variable.owner is None:
        return ""
    op = variable.owner.op
    if type(op).__name__ in ("Elemwise", "XElemwise"):
        op = op.scalar_op
    return type(getattr(op, "core_op", op)).__name__


def bare(variable: Tensor, named: Collection[Tensor] = (), *, broadcasts: bool = False) -> Tensor:
    """The variable without outer steps that change no number, up to one that is `named`.

    With `broadcasts`, steps that only repeat the variable's entries are removed too.
    """
    while variable.owner is not None and variable not in named:
        node, kind = variable.owner, operation(variable)
        if kind in _UNCHANGING or isinstance(node.op, CheckAndRaise) or _widens(variable):
            variable = node.inputs[0]
        elif broadcasts and kind in ("Alloc", "Second"):
            variable = node.inputs[kind == "Second"]
        elif broadcasts and "Subtensor" in kind and "Inc" not in kind:
            source = bare(node.inputs[0], named, broadcasts=True)
            return variable if source.ndim else source
        else:
            break
    return variable


def _widens(variable: Tensor) -> bool:
    """Whether a variable is its input in a wider type, or with new axes that NumPy would add."""
    kind, source = operation(variable), next(iter(variable.owner.inputs), None)
    if kind == "Cast" and source is not None:
        return bool(np.can_cast(source.dtype, variable.dtype))
    if kind == "DimShuffle" and source is not None:
        padding = ["x"] * (variable.ndim - source.ndim)
        return list(variable.owner.op.new_order) == [*padding, *range(source.ndim)]
    return False


def sources(variable: Tensor, named: Collection[Tensor] = ()) -> set[Tensor]:
    """The variables whose values reach a variable, up to the `named` ones. Shapes do not count."""
    found, pending = set(), [variable]
    while pending:
        if (each := pending.pop()) in found:
            continue
        found.add(each)
        if each.owner and each not in named and operation(each) not in _READS_ONLY_A_SHAPE:
            pending += each.owner.inputs[operation(each) == "Second" :]
    return found


def value(variable: Tensor) -> Any:
    """The present value of a variable that is computed from constants and ``pm.Data``.

    Each Op's NumPy code is called directly, which is far quicker than making a function.
    """
    variable = bare(variable)
    if variable.owner is not None and any(map(is_labelled, ancestors([variable]))):
        (variable,) = lowered([variable])
    try:
        found = _computed(variable, {})
    except Exception as error:  # Each Op that cannot be run in this way fails in its own way.
        raise Unwritable from error
    if hasattr(found, "toarray"):
        _require_small(found)
        return found.toarray()
    return np.asarray(found)


def _shape_of(variable: Tensor) -> tuple[int, ...]:
    """A variable's present shape, which is found without drawing or computing the variable."""
    if None not in variable.type.shape:
        return variable.type.shape
    lengths = constant_fold(lowered(list(plain(variable).shape)), raise_not_constant=False)
    if any(hasattr(x, "owner") and _is_drawn(x) for x in lengths):
        raise Unwritable
    return tuple(int(value(x) if hasattr(x, "owner") else x) for x in lengths)


def draws(variable: Tensor) -> bool:
    """Whether a variable is itself the output of a distribution's Op."""
    return hasattr(getattr(variable.owner, "op", None), "ndim_supp") or (
        variable.owner is not None and any(map(is_generator, variable.owner.inputs))
    )


def is_generator(variable: Tensor) -> bool:
    """Whether a variable is a generator of random numbers."""
    return "Random" in type(variable.type).__name__


def inlined(variable: Tensor) -> Tensor:
    """The output of an Op that holds a graph, as that graph of the Op's inputs."""
    node = variable.owner
    known = dict(zip(node.op.inner_inputs, node.inputs, strict=True))

    def outside(inner: Tensor) -> Tensor:
        if inner not in known and inner.owner is not None:
            new = _copied(inner.owner, list(map(outside, inner.owner.inputs)))
            known.update(zip(inner.owner.outputs, new.outputs, strict=True))
        return known.get(inner, inner)

    return outside(node.op.inner_outputs[variable.index])


def _is_drawn(variable: Tensor) -> bool:
    return any(map(draws, ancestors([variable])))


def _computed(variable: Tensor, known: dict[Tensor, Any]) -> Any:
    if variable in known:
        return known[variable]
    node = variable.owner
    if node is None:
        return variable.data if isinstance(variable, Constant) else current(variable)
    if draws(variable):
        raise Unwritable
    if isinstance(node.op, OpFromGraph):
        return known.setdefault(variable, _computed(inlined(variable), known))
    if hasattr(getattr(node.op, "core_op", node.op), "inner_outputs"):
        raise Unwritable  # A scan would have to be compiled, which takes seconds.
    inputs = [_operand(variable, position, known) for position in range(len(node.inputs))]
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    # An Op may leave notes on the node that it runs, so it gets a copy of the model's node.
    node.op.perform(_copied(node, node.inputs), inputs, storage)
    known.update({output: cell[0] for output, cell in zip(node.outputs, storage, strict=True)})
    return known[variable]


def _operand(variable: Tensor, position: int, known: dict[Tensor, Any]) -> Any:
    """One input of a variable's Op. Zeros stand in for a random input that gives only its shape."""
    operand, kind = variable.owner.inputs[position], operation(variable)
    gives_shape = kind in _READS_ONLY_A_SHAPE or (kind == "Second" and position == 0)
    if gives_shape and _is_drawn(operand):
        return np.broadcast_to(np.zeros((), operand.dtype), _shape_of(operand))
    found = _computed(operand, known)
    if not gives_shape:
        _require_small(found)
    if isinstance(variable.owner.op, Elemwise) and variable.dtype.startswith("float"):
        # NumPy would take the logarithm of a small whole number in 16 bits, which has 3 digits.
        return np.asarray(found, dtype=np.promote_types(operand.dtype, variable.dtype))
    return found


def _require_small(values: Any) -> None:
    lengths = [length for length in getattr(values, "shape", ()) if length > 1]
    if len(lengths) > 1 and np.prod(lengths) > MOST_MATRIX_ENTRIES:
        raise Unwritable


def _copied(node: Any, inputs: list[Tensor]) -> Any:
    """A new node that applies the same Op to `inputs`, and leaves the model's graph as it is."""
    return Apply(node.op, inputs, [output.type() for output in node.outputs])
