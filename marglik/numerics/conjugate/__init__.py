"""Evidences and predictive scores in closed form."""
