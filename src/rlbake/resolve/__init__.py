"""Locking: a variant becomes a list of files, each by hash."""
