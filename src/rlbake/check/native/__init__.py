"""Judges compiled code by its headers: the libraries and symbols that it needs, and the GPUs it serves."""
