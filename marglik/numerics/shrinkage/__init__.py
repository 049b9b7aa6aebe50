"""Integrating out the coefficients of a Gaussian regression under a horseshoe or a lasso prior."""
