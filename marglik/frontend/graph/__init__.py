"""A model's variables and log density terms, as PyTensor graphs."""
