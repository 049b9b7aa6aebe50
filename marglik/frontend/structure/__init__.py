"""What a model's graph says about it before anything is evaluated."""
