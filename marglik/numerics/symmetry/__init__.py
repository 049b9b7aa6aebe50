"""Finding the exact symmetries of a density, and integrating one mirror image for all of them."""
