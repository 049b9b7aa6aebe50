"""Annealed importance sampling with Hamiltonian moves, forward and in reverse."""
