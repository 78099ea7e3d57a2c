"""Sampling designs for coresets, and the study that compares their estimation errors."""
