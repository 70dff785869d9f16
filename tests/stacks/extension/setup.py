"""A small torch CUDA extension, packaged as flash-attn is: it imports torch and declares no build needs."""

from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="scale",
    version="1.0",
    packages=["scale"],
    install_requires=["torch"],
    ext_modules=[CUDAExtension("scale._ops", ["ops.cpp", "kernel.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
