"""Integrating out a random walk whose steps are not Gaussian, by the forward algorithm."""
