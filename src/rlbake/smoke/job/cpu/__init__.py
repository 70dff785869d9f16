"""Plug-ins that let the engines' CUDA wheels, and verl, run on a CPU.

They are put on the path for one run and are never part of an image. They stand in for kernels only:
the scheduler, caches, model code and weight loading under test are the engine's own.
"""
