"""Numbers and arrays as text."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from marglik.compat import Array

# A float keeps this many digits of any decimal number, so rounding to them removes only noise.
FLOAT_DIGITS = 15
# A number that is exact in this many digits was probably typed, and is printed as it was typed.
TYPED_DIGITS = 12
# A computed number, such as a third, is rounded to this many significant digits.
ROUNDED_DIGITS = 6
# A large computed number still keeps this many decimals, since its prior may be narrow.
LEAST_DECIMALS = 3
# A list of more entries than those of a 5 × 5 matrix would swamp a paragraph.
MOST_LISTED = 25


def number(value: float) -> str:
    """One number: in full if it is short, and otherwise rounded."""
    value = float(value) + 0.0  # Adding zero turns -0 into 0.
    if not math.isfinite(value) or float(f"{value:.{TYPED_DIGITS}g}") == float(_in_full(value)):
        return _in_full(value)
    digits = max(ROUNDED_DIGITS, math.floor(math.log10(abs(value))) + 1 + LEAST_DECIMALS)
    rounded = f"{value:.{min(digits, FLOAT_DIGITS)}g}"
    # A probability or a correlation that is nearly 1 is not the same prior as one that is 1.
    return _in_full(value) if abs(float(rounded)) == 1 else rounded


def is_one_number(values: Array) -> bool:
    """Whether an array has entries, and all of them are equal."""
    return bool(values.size and values.min() == values.max())


def array(values: Any, *, broadcasts: bool = False) -> str:
    """An array as nested lists, as NumPy would make it, or in words if it is long.

    With `broadcasts`, the array's shape means nothing, so equal entries are given as one number.
    """
    values = np.asarray(values, dtype=float)
    if values.ndim == 0 or (broadcasts and is_one_number(values)):
        return number(values.flat[0])
    if values.size <= MOST_LISTED:
        return f"[{', '.join(map(array, values))}]"
    if is_one_number(values):
        return f"full({shape(values.shape)}, {number(values.flat[0])})"
    if _is_multiple_of_identity(values):
        factor = "" if values[0, 0] == 1 else f"{number(values[0, 0])} * "
        return f"{factor}eye({len(values)})"
    count = " × ".join(map(str, values.shape))
    return f"{count} values between {number(values.min())} and {number(values.max())}"


def shape(lengths: Any) -> str:
    """An array's shape, as NumPy's and PyMC's functions take it."""
    listed = ", ".join(str(int(length)) for length in lengths)
    return listed if len(lengths) == 1 else f"({listed})"


def _in_full(value: float) -> str:
    return f"{value:.{FLOAT_DIGITS}g}"


def _is_multiple_of_identity(values: Array) -> bool:
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        return False
    diagonal = np.diagonal(values)
    return is_one_number(diagonal) and np.count_nonzero(values) == np.count_nonzero(diagonal)
