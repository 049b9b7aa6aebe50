"""Model families: functions from data and settings to a PyMC model."""
