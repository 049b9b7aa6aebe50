"""Reading a model's `Structure` from its graph."""
