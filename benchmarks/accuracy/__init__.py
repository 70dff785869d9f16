"""Measures `rlbake check` against what Python really does."""
