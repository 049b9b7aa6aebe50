"""Monte Carlo estimates of a density's integral, and draws from it."""
