"""Lower bounds on the evidence, raised by gradient steps under JAX."""
