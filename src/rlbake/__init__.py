"""Locked, checked, smoke-tested container images for RL on vision-language models."""
