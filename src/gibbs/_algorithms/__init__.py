"""Numeric methods for any loss: log Z, masses, quantiles, sampling, moments and cubature."""
