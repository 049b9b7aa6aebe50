"""Regression models from a formula, with default priors that were made for testing."""
