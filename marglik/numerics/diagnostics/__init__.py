"""Looking for what a sampler cannot see for itself."""
