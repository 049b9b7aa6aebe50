"""Distributions to draw from in place of the posterior."""
