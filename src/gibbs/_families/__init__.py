"""The built-in losses. Their kernels are in ``_kernels/losses``, ``softmax`` and ``mahalanobis``."""

from gibbs._families.discrete import BinaryCrossEntropy, CrossEntropy, Poisson, logsumexp
from gibbs._families.mahalanobis import Mahalanobis
from gibbs._families.residual import (
    AbsoluteError,
    Barron,
    EpsilonInsensitive,
    Huber,
    LogCosh,
    Pinball,
    Power,
    ResidualLoss,
    SquaredError,
    StudentT,
)

__all__ = [
    "AbsoluteError",
    "Barron",
    "BinaryCrossEntropy",
    "CrossEntropy",
    "EpsilonInsensitive",
    "Huber",
    "LogCosh",
    "Mahalanobis",
    "Pinball",
    "Poisson",
    "Power",
    "ResidualLoss",
    "SquaredError",
    "StudentT",
    "logsumexp",
]
