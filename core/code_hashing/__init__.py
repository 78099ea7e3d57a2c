"""Descriptions of code and of the values that it references, from which cache keys are computed."""
