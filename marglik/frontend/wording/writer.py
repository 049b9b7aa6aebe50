"""Distributions, their parameters and conditions as Python would write them, or else in words."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pymc as pm
from pytensor.tensor.subtensor import get_idx_list

from marglik.frontend.graph.ops import Tensor
from marglik.frontend.wording import numerals
from marglik.frontend.wording.constructors import (
    Call,
    call_of,
    definition_of,
    op_of,
    parameters_of,
)
from marglik.frontend.wording.reading import Unwritable, bare, draws, operation, sources, value

# A formula of more steps than this is too long to read, so only its variables are named.
MOST_STEPS = 40

# How tightly each kind of expression binds, as in Python, which decides where brackets go.
LOGIC, COMPARISON, SUM, PRODUCT, NEGATION, POWER, ATOM = range(7)
_INFIXES = {
    "AND": ("and", LOGIC),
    "OR": ("or", LOGIC),
    "LT": ("<", COMPARISON),
    "LE": ("<=", COMPARISON),
    "GT": (">", COMPARISON),
    "GE": (">=", COMPARISON),
    "EQ": ("==", COMPARISON),
    "NEQ": ("!=", COMPARISON),
    "Add": ("+", SUM),
    "Sub": ("-", SUM),
    "Mul": ("*", PRODUCT),
    "TrueDiv": ("/", PRODUCT),
    "Dot": ("@", PRODUCT),
    "Pow": ("**", POWER),
}
_ELEMENTWISE = "Abs Ceil Clip Cos Exp Expm1 Floor Log Log10 Log1p Log2 Maximum Minimum Sigmoid"
_ELEMENTWISE += " Sign Sin Softplus Sqrt Switch Tan Tanh"
_FUNCTIONS = {name: name.lower() for name in _ELEMENTWISE.split()} | {"Sqr": "square"}
_REDUCTIONS = {name: name.lower() for name in ("All", "Any", "Max", "Min", "Prod", "Sum")}
_NO_BOUND = {("lower", "-inf"), ("upper", "inf")}


class _Text(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        """The text, in brackets if it binds less tightly than its place needs."""
        return self.text if self.binding >= binding else f"({self.text})"


class Writer:
    """Writes the variables of one model. What cannot be written as code is said in words.

    `mentioned` gathers the named variables that the texts so far refer to, in order.
    """

    def __init__(self, model: pm.Model) -> None:
        self._named = set(model.basic_RVs)
        # A Deterministic with nothing random in it is written as its value.
        for each in model.deterministics:
            if not self._named.isdisjoint(sources(each, self._named)):
                self._named.add(each)
        self.mentioned: dict[Tensor, None] = {}
        self._drawn: set[Tensor] = set()
        self._steps = 0

    def distribution(self, rv: Tensor) -> str:
        """A variable's distribution, as in ``"Normal(mu=0, sigma=tau)"``."""
        self._drawn = set()
        # A variable of pymc.dims is transposed to the order of its dims.
        while operation(rv) in ("Transpose", "XTensorFromTensor"):
            rv = rv.owner.inputs[0]
        return self._distribution(rv).text

    def formula(self, variable: Tensor) -> str:
        """How a Deterministic or a Potential is computed from named variables."""
        self._drawn, self._steps = set(), 0
        if variable not in self._named:
            return self.argument(variable)
        self._named.remove(variable)
        try:
            return self.argument(variable)
        finally:
            self._named.add(variable)

    def recognise(self, variables: Iterable[Tensor]) -> None:
        """Write these variables by their names too, although they are not the model's own."""
        self._named.update(variables)

    def condition(self, condition: Tensor) -> str:
        """What a restriction asks of the named variables."""
        self._drawn, self._steps = set(), 0
        try:
            return self._expression(condition).text
        except Unwritable:
            return f"a region given by {self._dependence(condition)}"

    def argument(self, argument: Any, *, broadcasts: bool = True) -> str:
        """A parameter. With `broadcasts`, an array of equal entries is given as one number."""
        if isinstance(argument, str):
            return argument
        if isinstance(argument, Call):
            return self.call(argument)
        if isinstance(argument, list):
            return f"[{', '.join(self.argument(x, broadcasts=broadcasts) for x in argument)}]"
        if not hasattr(argument, "owner"):
            return numerals.array(argument, broadcasts=broadcasts)
        argument = bare(argument, self._named, broadcasts=broadcasts)
        outer, self._steps = self._steps, 0
        try:
            return self._expression(argument, broadcasts=broadcasts).text
        except Unwritable:
            return self._dependence(argument)
        finally:
            self._steps = outer

    def _dependence(self, variable: Tensor) -> str:
        found = sources(variable, self._named)
        parents = sorted(found & self._named, key=lambda parent: parent.name)
        self.mentioned |= dict.fromkeys(parents)
        if parents:
            return f"a function of {' and '.join(parent.name for parent in parents)}"
        return "a random quantity" if any(map(draws, found)) else "fixed values that are not shown"

    def _distribution(self, variable: Tensor) -> _Text:
        if call := call_of(variable, self._named):
            return _Text(self.call(call))
        if operation(variable) == "PartialObservedRV":
            return _Text(f"the missing entries of {self.argument(variable.owner.inputs[0])}", LOGIC)
        if not draws(variable):
            raise Unwritable
        name = _name_of(variable)
        if (definition := definition_of(variable)) is not None:
            if name == "LogitNormal" and operation(definition) == "Sigmoid":
                normal = call_of(definition.owner.inputs[0], self._named)
                if normal and normal.name == "Normal":
                    return _Text(self.call(normal._replace(name=name)))
            try:
                return self._expression(definition)
            except Unwritable:
                pass
        # The inputs of another package's Op need not be those of its constructor, so no name that
        # could be given to them would be sure.
        inputs = [self.argument(x) for x in parameters_of(variable)]
        given = f" from the inputs {', '.join(inputs)}" if inputs else ""
        return _Text(f"{name}, as its own code defines it{given}", LOGIC)

    def call(self, call: Call) -> str:
        """A call with its keywords. An infinite bound is left out, as a user would leave it."""
        written = (
            (key, self.argument(argument, broadcasts=call.broadcasts(key)))
            for key, argument in call.arguments.items()
        )
        listed = ", ".join(f"{key}={text}" for key, text in written if (key, text) not in _NO_BOUND)
        return f"{call.name}({listed})"

    def _expression(self, variable: Tensor, *, broadcasts: bool = False) -> _Text:
        variable = bare(variable, self._named)
        if variable in self._named:
            self.mentioned[variable] = None
            return _Text(variable.name)
        if not any(x in self._named or draws(x) for x in sources(variable, self._named)):
            text = numerals.array(value(variable), broadcasts=broadcasts)
            is_atom = text.startswith("[") or not (" " in text or text.startswith("-"))
            return _Text(text, ATOM if is_atom else LOGIC if " " in text else NEGATION)
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Unwritable
        if not draws(variable) and call_of(variable, self._named) is None:
            return self._operation(variable)
        # One draw that is written twice would read as two independent draws.
        if variable in self._drawn:
            raise Unwritable
        self._drawn.add(variable)
        return self._distribution(variable)

    def _operation(self, variable: Tensor) -> _Text:
        kind, op, inputs = operation(variable), variable.owner.op, variable.owner.inputs
        if kind in _INFIXES and not (kind == "Dot" and hasattr(variable.type, "dims")):
            return self._infix(*_INFIXES[kind], inputs)
        if kind in _FUNCTIONS:
            return _Text(f"{_FUNCTIONS[kind]}({self._listed(inputs)})")
        if kind in _REDUCTIONS:
            return self._reduction(_REDUCTIONS[kind], variable)
        if kind == "MakeVector":
            return _Text(f"[{self._listed(inputs)}]")
        if kind == "Subtensor":
            return self._indexed(inputs[0], get_idx_list(inputs, op.idx_list))
        unary: dict[str, Callable[[_Text], _Text]] = {
            "Neg": lambda x: _Text(f"-{x.within(POWER)}", NEGATION),
            "Reciprocal": lambda x: _Text(f"1 / {x.within(NEGATION)}", PRODUCT),
            "Invert": lambda x: _Text(f"not ({x.text})", LOGIC),
        }
        if kind in unary:
            return unary[kind](self._expression(inputs[0]))
        raise Unwritable

    def _listed(self, variables: Sequence[Tensor]) -> str:
        return ", ".join(self._expression(x).text for x in variables)

    def _infix(self, sign: str, binding: int, operands: Sequence[Tensor]) -> _Text:
        # Only sums and products are read from left to right without brackets.
        first, *rest = map(self._expression, operands)
        left = first.within(binding if binding in (SUM, PRODUCT) else binding + 1)
        right = (x.within(NEGATION if binding == POWER else binding + 1) for x in rest)
        return _Text(f" {sign} ".join([left, *right]), binding)

    def _reduction(self, name: str, variable: Tensor) -> _Text:
        (operand,) = variable.owner.inputs
        if operand.ndim == 0:
            return self._expression(operand)
        axes = f", axis={numerals.shape(variable.owner.op.axis)}" if variable.ndim else ""
        return _Text(f"{name}({self._expression(operand).text}{axes})")

    def _indexed(self, variable: Tensor, indices: Sequence[Any]) -> _Text:
        def index(x: Any) -> str:
            if not isinstance(x, slice):
                return "" if x is None else self._expression(x).text
            ends = [x.start, x.stop] if x.step is None else [x.start, x.stop, x.step]
            return ":".join(map(index, ends))

        return _Text(f"{self._expression(variable).within(ATOM)}[{', '.join(map(index, indices))}]")


def _name_of(variable: Tensor) -> str:
    """The public name of a distribution that is not one of PyMC's own."""
    return type(op_of(variable)).__name__.strip("_").removesuffix("RV")
