"""Mixed, temporal and spatial models: `speed` at real size, and `calibration` on exact answers.

Run ``python -m benchmarks.latent.speed --help`` or ``python -m benchmarks.latent.calibration``.
"""
