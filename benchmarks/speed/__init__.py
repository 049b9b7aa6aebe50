"""The time of each interface, beside its peers. ``python -m benchmarks.speed --help`` says more."""
