"""Writing a model's graph as text that a reader can check against the model's code."""
