"""From a locked package to a wheel that is ready to install: fetched, built from source, patched."""

from rlbake.wheels.preparing import Builder, Wheel, identity, prepare

__all__ = ["Builder", "Wheel", "identity", "prepare"]
