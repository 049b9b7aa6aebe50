"""Figures of comparisons and sweeps, and the style that every figure shares."""
