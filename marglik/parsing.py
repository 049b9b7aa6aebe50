"""Reading a model formula such as ``y ~ a * x + (x|g)`` into its terms.

The package formulae supplies the syntax tree and evaluates the function calls. The terms are
expanded here, since its own expansion forgets which effects stood before one bar, and takes ``a:b``
and ``b:a`` for two terms. Nothing here imports PyMC, so a slip in a formula is reported at once.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from formulae import expr
from formulae.terms.call_resolver import LazyCall, LazyOperator, LazyVariable

from marglik.errors import EvidenceError
from marglik.syntax import expression_of, syntax_tree

# The functions that turn their first argument into a factor.
_AS_FACTOR = ("C", "S", "T")
# The codings that may follow that argument. Anywhere else, these are names of columns.
_CODINGS = ("Sum", "Treatment")
# The text of a product of whole powers, such as I(x ** 2 * z). A name has no space or bracket.
_MONOMIAL = re.compile(r"I\(([^ ()]+(?: \* [^ ()]+| \*\* \d+)*)\)")
_WAY_OUT = "write it like 'y ~ x + (1|g)', with `backticks` around a name that is not one word"


@dataclass(frozen=True)
class Term:
    """A product of predictors, whose effect may vary between the levels of a `group`.

    A predictor is the text of a column's name or of a call. The intercept is the empty product.
    """

    predictors: tuple[str, ...] = ()
    group: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The term as lme4 writes it, such as ``a:b`` or ``1|g``."""
        effect = ":".join(self.predictors) or "1"
        return storable(f"{effect}|{':'.join(self.group)}" if self.group else effect)

    @property
    def key(self) -> tuple[frozenset[str], frozenset[str]]:
        """What identifies the term, whatever the order of its predictors."""
        return frozenset(self.predictors), frozenset(self.group)

    def is_marginal_to(self, other: Term) -> bool:
        """Whether this is a lower term that `other` builds on (Nelder 1977).

        For example, ``a`` is marginal to ``a:b``, ``x`` to ``I(x**2)``, and ``1|g`` to ``a|g``.
        The term ``a`` is not marginal to ``a|g``, since an effect may vary between groups and be
        zero on average.
        """
        return self._powers < other._powers and self.key[1] == other.key[1]

    @property
    def _powers(self) -> Counter[str]:
        """The power to which the term raises each predictor, including those inside ``I(...)``."""
        powers = Counter[str]()
        for text in self.predictors:
            monomial = _MONOMIAL.fullmatch(text)
            for factor in monomial[1].split(" * ") if monomial else [text]:
                base, _, power = factor.rpartition(" ** ")
                powers.update({base: int(power)} if base and monomial else {factor: 1})
        return powers


class Parsed(NamedTuple):
    """A formula's parts.

    Attributes
    ----------
    response, success
        The text left of the tilde, and the level that ``y[level]`` names as the success.
    common
        The terms without a group, apart from the intercept.
    blocks
        The group terms. Those in one block are correlated, and different blocks are independent.
    expressions
        What to evaluate for the response and for each predictor, by its text.
    """

    response: str
    success: Any
    has_intercept: bool
    common: tuple[Term, ...]
    blocks: tuple[tuple[Term, ...], ...]
    expressions: dict[str, Any]

    @property
    def terms(self) -> tuple[Term, ...]:
        """The common terms, and then the group terms."""
        return (*self.common, *(term for block in self.blocks for term in block))

    def columns(self, texts: Iterable[str]) -> set[str]:
        """The columns of the data that some of the predictors, or the response, read."""
        return {name for text in texts for name, _ in _read(self.expressions[text], False)}

    def uses(self) -> set[tuple[str, bool]]:
        """Each column that the terms read, with whether that use takes its values as labels."""
        found = set[tuple[str, bool]]()
        for term in self.terms:
            for text in term.predictors:
                found.update(_read(self.expressions[text], False))
            for text in term.group:
                found.update(_read(self.expressions[text], True))
        return found

    def callees(self) -> set[str]:
        """Every function that the formula calls, at any depth."""
        parts = (part for expression in self.expressions.values() for part in _within(expression))
        return {part.callee for part in parts if isinstance(part, LazyCall)}

    def callee(self, text: str) -> str | None:
        """The function that a predictor calls, or None if it is a plain column."""
        return getattr(self.expressions[text], "callee", None)


def storable(name: str) -> str:
    """A name without the slash, which ArviZ's containers do not take."""
    return name.replace("/", "∕")


def parse(formula: str) -> Parsed:
    """Read a formula, or refuse it with the cause."""
    if not isinstance(formula, str):
        raise EvidenceError(f"The formula is a {type(formula).__name__}, not text; {_WAY_OUT}.")
    try:
        tree = syntax_tree(formula)
        if not (isinstance(tree, expr.Binary) and tree.operator.kind == "TILDE"):
            raise EvidenceError("it has no response")
        reader = _Reader()
        response, level = reader.text_of(tree.left), getattr(tree.left, "level", None)
        terms = reader.terms(tree.right)
    except Exception as error:  # The parser's errors have no class in common.
        cause = str(error).rstrip(".")
        raise EvidenceError(
            f"Cannot read the formula {formula!r} ({cause}); {_WAY_OUT}."
        ) from error
    return Parsed(
        response=response,
        success=level and level.value,
        has_intercept=Term() in terms,
        common=tuple(term for term in terms if term.predictors and not term.group),
        blocks=_blocks(reader.bars, [term for term in terms if term.group]),
        expressions=reader.expressions,
    )


@dataclass
class _Reader:
    """Expands a syntax tree by the rules of Wilkinson and Rogers (1973)."""

    expressions: dict[str, Any] = field(default_factory=dict)
    bars: list[list[Term]] = field(default_factory=list)

    def text_of(self, node: Any) -> str:
        """Record a column or a call, and return its text."""
        if not isinstance(node, expr.Variable | expr.QuotedName | expr.Call):
            raise EvidenceError("arithmetic must stand inside I(...)")
        expression = expression_of(node)
        known = self.expressions.setdefault(text := str(expression), expression)
        # The text leaves out backticks, so the parts are compared too.
        if list(map(str, _within(known))) != list(map(str, _within(expression))):
            raise EvidenceError(f"two terms are both called {text}, so make one of them a column")
        return text

    def terms(self, node: Any, before: Iterable[Term] = ()) -> list[Term]:
        """The terms `before` a node, after it has added its own or taken some away."""
        if isinstance(node, expr.Grouping):
            return self.terms(node.expression, before)
        kind = getattr(getattr(node, "operator", None), "kind", None)
        if kind in ("PLUS", "MINUS"):
            left = self.terms(node.left, before) if isinstance(node, expr.Binary) else before
            if kind == "PLUS":
                return self.terms(node.right, left)
            return _without(left, self.terms(node.right))
        if isinstance(node, expr.Literal) and node.value == 0:
            return _without(before, [Term()])
        return _distinct([*before, *self._own_terms(node, kind)])

    def _own_terms(self, node: Any, kind: str | None) -> list[Term]:
        if isinstance(node, expr.Literal) and node.value == 1:
            return [Term()]
        if kind == "PIPE":
            return self._group_terms(node)
        if kind == "STAR_STAR" and isinstance(order := getattr(node.right, "value", None), int):
            terms = base = self.terms(node.left)
            for _ in range(min(order, len(base)) - 1):
                terms = _distinct([*terms, *_products(terms, base)])
            return terms
        if kind not in ("COLON", "STAR", "SLASH"):
            if getattr(node, "level", None):
                raise EvidenceError("only the response can name a level in square brackets")
            return [Term((self.text_of(node),))]
        left, right = self.terms(node.left), self.terms(node.right)
        if kind == "SLASH":
            whole = Term(tuple(text for term in left for text in term.predictors))
            return [*left, *_products([whole], right)]
        products = _products(left, right)
        return products if kind == "COLON" else [*left, *right, *products]

    def _group_terms(self, node: Any) -> list[Term]:
        effects, groups = self.terms(node.left, [Term()]), self.terms(node.right)
        if any(x.group for x in (*effects, *groups)) or not effects or Term() in groups:
            raise EvidenceError(
                "a bar needs effects on its left, and a grouping column on its right"
            )
        found = []
        for group in groups:
            terms = [Term(effect.predictors, group.predictors) for effect in effects]
            self.bars += [terms] if node.operator.lexeme == "|" else [[term] for term in terms]
            found += terms
        return found


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    if any(term.group for term in (*left, *right)):
        raise EvidenceError("a group term cannot be multiplied, so write (a:b|g)")
    return [
        Term(tuple(dict.fromkeys(a.predictors + b.predictors))) for a, b in product(left, right)
    ]


def _distinct(terms: Iterable[Term]) -> list[Term]:
    first = dict[Any, Term]()
    for term in terms:
        first.setdefault(term.key, term)
    return list(first.values())


def _without(terms: Iterable[Term], removed: Iterable[Term]) -> list[Term]:
    keys = {term.key for term in removed}
    return [term for term in terms if term.key not in keys]


def _blocks(bars: list[list[Term]], kept: list[Term]) -> tuple[tuple[Term, ...], ...]:
    """Sort the group terms by their bars. A bar that only repeats part of another adds nothing."""
    keys = [{term.key for term in bar} for bar in bars]
    blocks = list[tuple[Term, ...]]()
    for bar in sorted(keys, key=len, reverse=True):
        block = tuple(term for term in kept if term.key in bar)
        if not block or any(set(block) <= set(other) for other in blocks):
            continue
        if twice := [term.name for term in block if any(term in other for other in blocks)]:
            raise EvidenceError(
                f"Two bars both hold {twice[0]!r}; join them, as in (a + b|g), or leave the "
                "intercept out of one, as in (0 + b|g)."
            )
        blocks.append(block)
    return tuple(sorted(blocks, key=lambda block: kept.index(block[0])))


def _within(expression: Any) -> Iterator[Any]:
    """An expression, and then each of its parts at any depth."""
    yield expression
    for part in (*getattr(expression, "args", ()), *getattr(expression, "kwargs", {}).values()):
        yield from _within(part)


def _read(expression: Any, as_labels: bool) -> Iterator[tuple[str, bool]]:
    """The columns in an expression. Only a column that is itself made a factor counts as labels."""
    if isinstance(expression, LazyVariable) and not expression.name.startswith("np."):
        yield expression.name, as_labels
    elif isinstance(expression, LazyOperator):
        for operand in expression.args:
            yield from _read(operand, False)
    elif isinstance(expression, LazyCall):
        makes_factor = expression.callee in _AS_FACTOR
        for i, argument in enumerate([*expression.args, *expression.kwargs.values()]):
            if not (makes_factor and i and str(argument) in _CODINGS):
                yield from _read(argument, makes_factor and not i)
