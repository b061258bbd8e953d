"""Cython kernels, each run over blocks by the driver in ``gibbs._core``."""
