"""A first call of `estimate` beside PyMC's samplers, on models of the shapes that people write."""
