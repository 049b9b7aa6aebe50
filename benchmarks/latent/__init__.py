"""Mixed, temporal and spatial models: `models` at real size, and `designs` with exact answers.

``python -m benchmarks.latent.calibration`` tests the error bars on the latter.
"""
