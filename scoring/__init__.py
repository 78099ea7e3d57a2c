"""Evaluation of predictions: metrics, thresholds, ensembles, confidence intervals, coresets and reports."""
