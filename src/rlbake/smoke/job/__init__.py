"""The part of the smoke job that runs in the environment under test.

This folder is copied out and run under another package name, by that environment's Python (3.10 or
later). So it imports itself relatively and nothing else of rlbake. The supervisor and what it imports
use the standard library alone: they must work when nothing else does.
"""
