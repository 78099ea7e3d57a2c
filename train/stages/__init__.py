"""The pipeline's stages. Each takes the previous stage's value and returns its own."""
