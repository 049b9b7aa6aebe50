"""From the text of a formula to its syntax tree, and from a call in that tree to an expression.

The package formulae does this work. It is adapted here where it would misread what people write.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from formulae import expr
from formulae.parser import Parser
from formulae.scanner import Scanner
from formulae.terms.call_resolver import CallResolver, LazyOperator

from marglik.errors import EvidenceError

# A number in scientific notation, such as 1e-3.
_SCIENTIFIC = re.compile(r"(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


class _Scanner(Scanner):
    """Also reads ``||`` as one bar, R's ``^`` as ``**``, and numbers in scientific notation."""

    current: int

    def scan_token(self) -> None:
        if number := _SCIENTIFIC.match(self.code, self.current):
            self.current = number.end()
            self.add_token("NUMBER", float(number[0]))
        elif self.code.startswith("||", self.current):
            self.current += 2
            self.add_token("PIPE")
        elif self.match("^"):
            self.add_token("STAR_STAR")
        else:
            super().scan_token()


class _Parser(Parser):
    """Reads powers as Python and R do: ``-x**2`` is ``-(x**2)``, and they group to the right."""

    def unary(self) -> Any:
        if self.match(["PLUS", "MINUS"]):
            return expr.Unary(self.previous(), self.unary())
        base = self.call()
        return expr.Binary(base, self.previous(), self.unary()) if self.match("STAR_STAR") else base


class _Bracketed(LazyOperator):
    """An expression in brackets, whose text keeps them."""

    def __init__(self, inner: Any) -> None:
        self.args, self.symbol = (inner,), "()"

    def __str__(self) -> str:
        return f"({self.args[0]})"

    def eval(self, data: Any, environment: Any) -> Any:
        return self.args[0].eval(data, environment)


class _Resolver(CallResolver):
    def visitGroupingExpr(self, node: Any) -> Any:
        return _Bracketed(node.expression.accept(self))


def syntax_tree(formula: str) -> Any:
    """The tree of a formula. A formula that cannot be read raises one of several kinds of error."""
    parser = _Parser(_Scanner(formula).scan())
    tree = parser.parse()
    if not parser.at_end():
        raise EvidenceError(f"{parser.peek().lexeme!r} stands where an operator should")
    return tree


def expression_of(node: Any) -> Any:
    """What evaluates a column's name or a call. As text, it is the name of that predictor."""
    return _Resolver(node).resolve()


def refuse_misread_powers(formula: str) -> None:
    """Refuse a formula whose powers formulae's own parser, which Bambi uses, would misread."""
    for power in filter(_is_power, _nodes(Parser(Scanner(formula).scan()).parse())):
        if isinstance(power.left, expr.Unary) or _is_power(power.left):
            raise EvidenceError(
                "Bambi reads -x**2 as (-x)**2, and a**b**c as (a**b)**c, unlike Python and R; put "
                "the power in brackets, as in -(x**2)."
            )


def _is_power(node: Any) -> bool:
    return isinstance(node, expr.Binary) and node.operator.kind == "STAR_STAR"


def _nodes(node: Any) -> Iterator[Any]:
    """A node of a syntax tree, and then those below it."""
    yield node
    parts = (getattr(node, name, None) for name in ("left", "right", "expression", "value"))
    for part in (*parts, *getattr(node, "args", ())):
        if hasattr(part, "accept"):
            yield from _nodes(part)
