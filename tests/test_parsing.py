"""Expanding a formula into terms, as R and lme4 do."""

import pytest

import marglik
from marglik.parsing import parse


@pytest.mark.parametrize(
    ("right_side", "common"),
    [
        ("1", ""),
        ("a * b", "a b a:b"),
        ("a * b - b:a", "a b"),
        ("a:b + b:a + a:a", "a:b a"),
        ("(a + b + c) ** 2", "a b c a:b a:c b:c"),
        ("(a + b):c", "a:c b:c"),
        ("a / b / c", "a a:b a:b:c"),
        ("a + b - (a + c)", "b"),
        ("`a+b` + {a/b}", "a+b I(a_∕_b)"),
    ],
)
def test_common_terms(right_side, common):
    parsed = parse(f"y ~ {right_side}")
    assert [term.name.replace(" ", "_") for term in parsed.common] == common.split()
    assert parsed.has_intercept


@pytest.mark.parametrize("right_side", ["0 + x", "x - 1", "-1 + x", "x + 0"])
def test_the_intercept_can_be_removed(right_side):
    assert not parse(f"y ~ {right_side}").has_intercept


@pytest.mark.parametrize(
    ("right_side", "blocks"),
    [
        ("(x|g)", ["1|g x|g"]),
        ("(x||g)", ["1|g", "x|g"]),
        ("(1|g) + (0 + x|g)", ["1|g", "x|g"]),
        ("(-1 + x|g)", ["x|g"]),
        ("(1|g) + (x|g)", ["1|g x|g"]),
        ("(a * b|g) + (1|h)", ["1|g a|g b|g a:b|g", "1|h"]),
        ("(1|g/h)", ["1|g", "1|g:h"]),
        ("(x|g) - (0 + x|g)", ["1|g"]),
    ],
)
def test_one_bar_makes_a_block_of_correlated_terms(right_side, blocks):
    parsed = parse(f"y ~ {right_side}")
    assert [" ".join(term.name for term in block) for block in parsed.blocks] == blocks
    assert parsed.has_intercept


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("x + z", "has no response"),
        ("y ~ x z", "where an operator should"),
        ("y ~ x | g", "where an operator should"),
        ("y ~ 2 * x", "inside I"),
        ("y ~ (a|g) + (b|g)", "Two bars both hold '1|g'"),
        ("y ~ a:(1|g)", "cannot be multiplied"),
        ("y ~ I((a + b) * c) + I(a + b * c)", "both called"),
        (None, "not text"),
    ],
)
def test_slips_are_named(formula, cause):
    with pytest.raises(marglik.EvidenceError, match=cause):
        parse(formula)
