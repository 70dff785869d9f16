"""Locked packages: reading them, and making installable wheels by source builds and patches."""
