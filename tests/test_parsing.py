"""Expanding a formula into terms, as R and lme4 do."""

import numpy as np
import pandas as pd
import pytest

import marglik
from marglik.models.formulas.design import evaluate
from marglik.parsing import parse


@pytest.mark.parametrize(
    ("right_side", "common"),
    [
        ("1", ""),
        ("a * b", "a b a:b"),
        ("a * b - b:a", "a b"),
        ("a:b + b:a + a:a", "a:b a"),
        ("(a + b + c) ** 2", "a b c a:b a:c b:c"),
        ("(a + b)^2 + I((a + b) * 1e-3)", "a b a:b I((a_+_b)_*_0.001)"),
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
        ("y ~ I(`a + b`) + I(a + b)", "both called"),
        (None, "not text"),
    ],
)
def test_slips_are_named(formula, cause):
    with pytest.raises(marglik.EvidenceError, match=cause):
        parse(formula)


@pytest.mark.parametrize("code", ["-x**2", "(-x)**2", "2**x**2", "2**-x * 3", "1 - -x**2 / 4e1"])
def test_arithmetic_means_what_it_does_in_python(code):
    x, parsed = np.array([-1.5, 0.5, 2.0]), parse(f"y ~ I({code})")
    found = evaluate(parsed, parsed.common[0].predictors[0], pd.DataFrame({"x": x}))
    np.testing.assert_allclose(found, eval(code))


@pytest.mark.parametrize(
    ("lower", "higher", "is_marginal"),
    [
        ("x", "I(x**2)", True),
        ("I(x**2)", "I(x**3)", True),
        ("a:x", "a:I(x**2)", True),
        ("z", "I(x**2 * z)", True),
        ("x:z", "I(x * z)", False),
        ("I(x**2)", "x", False),
        ("z", "I(x + w * z)", False),
        ("x", "np.exp(x**2)", False),
    ],
)
def test_a_power_builds_on_the_lower_powers(lower, higher, is_marginal):
    one, other = parse(f"y ~ {lower} + {higher}").common
    assert one.is_marginal_to(other) == is_marginal
