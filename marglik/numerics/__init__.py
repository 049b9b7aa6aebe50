"""The mathematics. It sees a model only as a `Density`, and imports nothing of PyMC."""
