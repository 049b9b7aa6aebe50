"""Data whose evidences and code lengths are known to six decimals."""

import numpy as np


def parabola(n=40):
    """A parabola with a fixed, noise-like wiggle."""
    x = np.linspace(-1, 1, n)
    return x, 1 + x - 2 * x**2 + 0.7 * np.sin(np.arange(n) ** 2)


def coin(n, ones):
    return (np.arange(n) < ones).astype(int)
