"""Finding the posterior's modes."""
