"""Measures detectors: sets of examples, trials, and rates with their intervals."""
