"""Carries tensors to the kernels and their derivatives back, for `gibbs.torch`."""
