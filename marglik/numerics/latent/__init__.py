"""Integrating out many latent variables u, for each value of a few global parameters θ."""
