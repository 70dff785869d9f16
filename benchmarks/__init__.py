"""Measures the direct builder beside a plain Dockerfile: `nox -s bench`."""
