"""Laplace's approximation with the generalised Gauss-Newton matrix in place of the Hessian."""
